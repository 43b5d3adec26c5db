//! Everything that upkeep asks of the operating system. It is internal, with no stable API.
//!
//! The public modules speak of names, handles and intents, and are portable Unix code. What one
//! system does its own way sits behind `sys`, which is one folder for each system.
//!
//! - [`process`] tells one process from the next with the same PID, and walks process trees.
//! - [`launch`] starts a program in a known state, as an [`account`], behind a gate.
//! - [`lock`], [`socket`], [`pipe`], [`notify`] and [`port`] are what processes meet through.
//! - [`daemon`] and [`helper`] start upkeep's own processes, and [`ready`] lets them sleep.
//! - [`sd_notify`] reports to systemd, and [`privilege`] lets root act as another user.
//!
//! This is the only crate of upkeep with `unsafe` code.

#![allow(unsafe_code)]

pub mod account;
#[cfg(feature = "tokio")]
pub mod async_io;
pub mod daemon;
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
pub mod serde_os_str;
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
