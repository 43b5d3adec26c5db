//! Everything that upkeep needs from the operating system. It is internal, with no stable API.
//!
//! A port changes this crate. Outside [`unix`], its API names no file descriptor, mode or
//! Unix socket, and `clippy.toml` keeps those out of the other crates.
//!
//! - [`process`] identifies and inspects processes and their trees. [`signal`] names signals, and
//!   [`interrupt`] catches those that are sent to this process.
//! - [`launch`] describes how to start a program, possibly as another [`account`]. [`daemon`]
//!   starts upkeep's own processes, and [`init`] runs as PID 1.
//! - [`socket`], [`pipe`] and [`lock`] connect processes. Each has a [`handle`] that [`poll`] can
//!   wait on, and `async_io` adapts them to tokio.
//! - [`fs`], [`disk`] and [`watch`] cover files.
//! - [`unix`] holds what only `upkeep-keeper`, the parent process of each service, uses.
//!
//! What differs between Linux and macOS is in one folder for each, used under the name `sys`.
//! This is the only crate of upkeep with `unsafe` code.

#![allow(unsafe_code, clippy::disallowed_types, clippy::disallowed_methods)]

/// Implements serde and `Debug` for a type through its `Display` and `FromStr`.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                String::deserialize(input)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl std::fmt::Debug for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(self, f)
            }
        }
    };
}

pub mod account;
#[cfg(feature = "tokio")]
pub mod async_io;
pub mod daemon;
pub mod datagram;
pub mod disk;
pub mod fs;
pub mod handle;
pub mod init;
pub mod interrupt;
pub mod launch;
pub mod listen_socket;
pub mod lock;
pub mod os_str;
pub mod pipe;
pub mod poll;
pub mod port;
pub mod privilege;
pub mod process;
pub mod quota;
pub mod random;
pub mod sd_notify;
pub mod shortage;
pub mod signal;
pub mod socket;
pub mod terminal;
pub mod unix;
pub mod watch;

mod descriptors;
mod errno;

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
use linux as sys;

#[cfg(target_os = "macos")]
mod macos;
#[cfg(target_os = "macos")]
use macos as sys;
#[cfg(all(test, not(target_os = "macos")))]
#[path = "macos/decode.rs"]
mod macos_decode;
