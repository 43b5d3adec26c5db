//! What `fleet invite` prints and `fleet join` reads: all that one machine needs to become a host.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};
use upkeep_fleet_model::Signed;
use upkeep_fleet_model::member::Member;

use crate::settings::Settings;
use crate::{Error, ErrorExt, Result};

const VERSION: u32 = 1;
const MAX_BYTES: u64 = 1 << 20;

/// It is secret, because of its credentials.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Invite {
    pub settings: Settings,
    /// The text of the host's NATS `.creds` file. It is empty if the servers ask for none.
    pub credentials: String,
    /// The host's signed [`Member`].
    pub member: Signed,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    v: u32,
    #[serde(flatten)]
    fields: T,
}

/// Matches any JSON object.
#[derive(Deserialize)]
struct AnyFields {}

impl Invite {
    /// Reads a file, or stdin if `path` is `-`, and checks the signature of the member.
    pub fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        let mut read = |source: &mut dyn Read| source.take(MAX_BYTES).read_to_end(&mut bytes);
        let (name, outcome) = if path == Path::new("-") {
            ("the input".into(), read(&mut io::stdin()))
        } else {
            (path.display().to_string(), File::open(path).and_then(|mut file| read(&mut file)))
        };
        outcome.map_err(|cause| Error::refused(format!("cannot read {name}: {cause}")))?;
        Self::parse(&bytes).map_err(|cause| {
            Error::refused(format!("{name} is not a usable invite: {cause}"))
                .with_help("an operator makes one with `upkeep fleet invite NAME > NAME.invite`")
        })
    }

    /// One line of JSON.
    pub fn to_text(&self) -> String {
        let versioned = Versioned { v: VERSION, fields: self };
        serde_json::to_string(&versioned).expect("an invite has only string keys")
    }

    /// The error never quotes the text, which may be secret.
    fn parse(bytes: &[u8]) -> Result<Self, String> {
        // PowerShell's `>` writes UTF-16 with a byte order mark.
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        if text.trim().is_empty() {
            return Err("it is empty".into());
        }
        let damaged = |error: serde_json::Error| match error.is_eof() {
            true => "it is cut short".to_owned(),
            false => format!(
                "it has been changed at line {}, column {}, or is another kind of file",
                error.line(),
                error.column()
            ),
        };
        let Versioned::<AnyFields> { v, .. } = serde_json::from_str(&text).map_err(damaged)?;
        if v != VERSION {
            return Err(format!("its format is version {v}, and this upkeep reads {VERSION}"));
        }
        let invite: Self = serde_json::from_str(&text).map_err(damaged)?;
        let member = invite.settings.verifier().verify::<Member>(&invite.member);
        member.map(|_| invite).map_err(|cause| cause.to_string())
    }
}
