//! Reserves TCP ports so that concurrent tests, even in other processes, never share one.

use std::net::{Ipv4Addr, UdpSocket};
use std::ops::Range;

/// Below upkeep's automatic ports and the OS's ephemeral ports.
const RANGE: Range<u16> = 10_000..19_000;

/// Finds `count` consecutive free TCP ports. By convention, a test that has bound a UDP port owns
/// the TCP port with the same number, so the returned sockets are the reservation.
pub fn reserve(count: u16) -> (u16, Vec<UdpSocket>) {
    let claim = |port| {
        UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).ok().filter(|_| upkeep_os::port::is_free(port))
    };
    crate::wait_for("free ports", || {
        let first = fastrand::u16(RANGE);
        Some((first, (first..first + count).map(claim).collect::<Option<_>>()?))
    })
}
