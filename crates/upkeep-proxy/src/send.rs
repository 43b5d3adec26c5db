//! Writing several slices to a socket at once.

use std::io::{self, ErrorKind, IoSlice};
use std::task::{Context, Poll, ready};

use socket2::SockRef;
use tokio::io::Interest;
use tokio::net::TcpStream;

/// Like tokio's vectored write, but with `send` or `sendmsg`. They cost less than `writev`, which
/// goes through the kernel's file layer.
pub fn poll_send(
    stream: &TcpStream,
    cx: &mut Context<'_>,
    slices: &[IoSlice<'_>],
) -> Poll<io::Result<usize>> {
    let send = || match slices {
        [only] => SockRef::from(stream).send(only),
        _ => SockRef::from(stream).send_vectored(slices),
    };
    loop {
        match stream.try_io(Interest::WRITABLE, send) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            outcome => return Poll::Ready(outcome),
        }
        ready!(stream.poll_write_ready(cx))?;
    }
}
