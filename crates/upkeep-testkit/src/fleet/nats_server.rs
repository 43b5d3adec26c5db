//! Finds a `nats-server` that is new enough for a fleet.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

const OLDEST: [u32; 3] = [2, 12, 3];

/// The path of a server: one on `PATH`, or else Debian sid's, which is fetched once into `target`.
#[track_caller]
pub fn nats_server() -> &'static Path {
    static FOUND: LazyLock<Result<PathBuf, String>> =
        LazyLock::new(|| on_path().map_or_else(from_debian, Ok));
    match &*FOUND {
        Ok(path) => path,
        Err(cause) => {
            let [major, minor, patch] = OLDEST;
            panic!(
                "there is no nats-server of {major}.{minor}.{patch} or later on PATH, \
                 and Debian sid's could not be fetched: {cause}"
            )
        }
    }
}

fn on_path() -> Option<PathBuf> {
    let path = env::var_os("PATH")?;
    let mut programs = env::split_paths(&path).map(|folder| folder.join("nats-server"));
    programs.find(|program| is_new_enough(program))?.canonicalize().ok()
}

fn from_debian() -> Result<PathBuf, String> {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let target = workspace.join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()));
    let folder = target.join("nats-server");
    let in_folder = |error| format!("{}: {error}", folder.display());
    fs::create_dir_all(&folder).map_err(in_folder)?;
    // Tests and lanes in other processes may need the server at the same moment.
    let lock = File::create(folder.join("lock")).map_err(in_folder)?;
    lock.lock().map_err(in_folder)?;
    let program = folder.canonicalize().map_err(in_folder)?.join("nats-server");
    if is_new_enough(&program) {
        return Ok(program);
    }
    let mut fetch = Command::new("sh");
    fetch.args(["-c", include_str!("fetch-nats-server.sh"), "fetch-nats-server"]).arg(&program);
    let output = fetch.output().map_err(|error| format!("sh: {error}"))?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    is_new_enough(&program).then_some(program).ok_or("it is too old, or does not run here".into())
}

/// `nats-server --version` prints a line such as `nats-server: v2.15.1`.
fn is_new_enough(program: &Path) -> bool {
    let Ok(output) = Command::new(program).arg("--version").output() else { return false };
    let text = String::from_utf8_lossy(&output.stdout);
    let numbers = text.split(|it: char| !it.is_ascii_digit()).filter_map(|it| it.parse().ok());
    numbers.take(OLDEST.len()).collect::<Vec<u32>>().as_slice() >= OLDEST.as_slice()
}
