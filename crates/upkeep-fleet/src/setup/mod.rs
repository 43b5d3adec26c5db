//! Sets up a fleet, and decides who is in it: `fleet init`, `invite` and `revoke`.
//!
//! NATS checks a chain of signed tokens (JWTs). The servers trust a *NATS operator*, which signs
//! the fleet's *account*, which signs a *user* for each host. So a new host needs no change on the
//! servers, and a revocation is a new token for the account, sent over the network.
//!
//! - `init` writes the fleet's folder, with the help of `address`, `certificates` and `configs`.
//! - `membership` invites and revokes hosts, and `revocations` tells the servers.
//! - `authority` holds the keys of the chain, and `jwt` is the format of its tokens.

mod address;
mod authority;
mod certificates;
mod configs;
mod init;
mod jwt;
mod local_server;
mod membership;
mod revocations;

pub use self::address::ServerAddress;
pub use self::authority::Authority;
pub use self::init::{ExistingNats, InitOptions, Initialized, ServerFolder, init};
pub use self::jwt::Credentials;
pub use self::membership::{Invited, Revoked, RevokedHost};

use std::fs::File;
use std::io::Read;
use std::path::Path;

use upkeep_store::IoContext;

use crate::{Error, ErrorExt, Result};

/// A CA file is copied into each invite, which has a limit of its own.
const MAX_INPUT_BYTES: u64 = 512 << 10;

/// Reads a file of keys or certificates that the user has named.
fn read_input(path: &Path) -> Result<String> {
    let mut text = String::new();
    let read =
        File::open(path).and_then(|file| file.take(MAX_INPUT_BYTES + 1).read_to_string(&mut text));
    if read.context("read", path).map_err(Error::refused)? as u64 > MAX_INPUT_BYTES {
        let limit = upkeep_text::size(MAX_INPUT_BYTES);
        return Err(Error::refused(format!("{} is larger than {limit}", path.display())));
    }
    Ok(text)
}
