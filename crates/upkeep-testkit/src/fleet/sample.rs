//! A project for a fleet to deploy. Its release `app` has the web service `api` and the task
//! `migrate`. Files in the project's folder on a host steer it there, and
//! [`Host`](super::Host) has a method for each.
//!
//! | File | Meaning |
//! |---|---|
//! | `migrations` | Each migration adds a line with its version |
//! | `hold-VERSION` | While it exists, that version's migration waits |
//! | `broken-VERSION` | While it exists, that version's service exits with 3 at its start |

use crate::Archive;

/// A test may add keys of the release, or further tables, at the end.
pub const CONFIG: &str = "\
[service.api]
release = 'app'
run = ['./api']
port = 'auto'
ready = { http = '/healthz' }

[task.migrate]
run = ['./migrate']

[release.app]
before_swap = ['migrate']
settle = '200ms'
";

/// A version that works, unless a host's files say otherwise.
pub fn archive(version: &str) -> Archive {
    // The fixture is found from the project's folder, since `PATH` is up to the host's agent.
    let script = |body: String| {
        format!("#!/bin/sh\ncd \"${{PWD%/releases/*}}\"\nPATH=$PWD/../../bin:$PATH\n{body}\n")
    };
    let api = format!(
        "if [ -e broken-{version} ]; then echo no such table >&2; exit 3; fi\n\
         exec fixture 'print=serving version {version}' site"
    );
    let migrate = format!("echo {version} >> migrations\nexec fixture hold=hold-{version} exit=0");
    Archive::new().program("app/api", script(api)).program("app/migrate", script(migrate))
}
