//! Reads secrets: variables whose value comes from a file or a command, for one spawn.
//!
//! A command runs under a job runner, a helper process that kills the command's whole tree once the
//! read is given up. Reads are made as the daemon's user, whichever user the node runs as.

mod error;

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use upkeep_core::{ReadMethod, SecretRead, SecretValues};
use upkeep_keeper::{ForkServer, Job, JobOutcome};
use upkeep_os::daemon::own_executable;
use upkeep_os::launch::Launch;

use self::error::Cause;
pub use self::error::SecretError;
use crate::keeper::spawner::Spawner;
use crate::{blocking, keeper, launch_context};

/// The longest value, in bytes, with its final line break.
const MAX_VALUE: usize = 64 << 10;

/// Reads the secrets in turn, and stops at the first failure.
pub(crate) async fn read(
    reads: &[SecretRead],
    spawner: &Spawner,
) -> Result<SecretValues, SecretError> {
    read_with(reads, Some(spawner)).await
}

/// Reads secrets as the daemon would, for a command that has no daemon. Blocks until it is done.
pub fn read_secrets(reads: &[SecretRead]) -> Result<SecretValues, SecretError> {
    let Some(first) = reads.first() else { return Ok(SecretValues::default()) };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| SecretError::new(first, Cause::Io(error)))?;
    runtime.block_on(read_with(reads, None))
}

async fn read_with(
    reads: &[SecretRead],
    spawner: Option<&Spawner>,
) -> Result<SecretValues, SecretError> {
    let mut values = SecretValues::default();
    for read in reads {
        let timeout = read.source.timeout;
        let bytes = tokio::time::timeout(timeout, read_bytes(&read.method, spawner)).await;
        let value = bytes.unwrap_or(Err(Cause::TimedOut(timeout))).and_then(parse_value);
        values.insert(read, value.map_err(|cause| SecretError::new(read, cause))?);
    }
    Ok(values)
}

async fn read_bytes(method: &ReadMethod, spawner: Option<&Spawner>) -> Result<Vec<u8>, Cause> {
    let launch = match method {
        ReadMethod::File { path, .. } => {
            let path = path.clone();
            return blocking::run(move || read_file(&path)).await;
        }
        ReadMethod::Command { argv, dir, env } => {
            let env = env.iter().map(|(name, value)| (name.into(), value.into())).collect();
            Launch { env, ..Launch::new(argv, dir) }
        }
    };
    let job = Job { launch, stdin: Vec::new(), keep_leftovers: false, max_stdout: Some(MAX_VALUE) };
    let outcome = match spawner {
        Some(spawner) => spawner.run_job(&job).await?,
        None => run_without_daemon(&job).await?,
    };
    match outcome {
        JobOutcome::Unlaunchable { error } => Err(Cause::Unlaunchable(error)),
        // A command that writes too much fails on its closed stdout, but the size is the cause.
        JobOutcome::Finished { stdout, .. } if stdout.len() > MAX_VALUE => Err(Cause::TooLong),
        JobOutcome::Finished { exit, stdout, .. } if exit.code == Some(0) => Ok(stdout),
        JobOutcome::Finished { exit, output, .. } => {
            Err(Cause::Failed { exit: launch_context::exit(exit), stderr: output })
        }
    }
}

async fn run_without_daemon(job: &Job) -> io::Result<JobOutcome> {
    let mut fork_server = ForkServer::start(own_executable(), None)?;
    let mut runner = keeper::open_connection(fork_server.fork_job_runner()?)?;
    runner.send(job).await?;
    Ok(runner.receive().await?)
}

fn read_file(path: &Path) -> Result<Vec<u8>, Cause> {
    // Opening a named pipe could block this thread for ever.
    if !fs::metadata(path)?.is_file() {
        return Err(Cause::NotRegular);
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_VALUE as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_VALUE { Err(Cause::TooLong) } else { Ok(bytes) }
}

/// Drops the final line breaks, as a shell's `$(…)` does, and the byte order mark that some editors
/// put first.
fn parse_value(bytes: Vec<u8>) -> Result<String, Cause> {
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    match text.ok_or(Cause::NotText)?.trim_start_matches('\u{feff}').trim_end_matches(['\n', '\r'])
    {
        // A pipeline whose first command fails still exits with 0, and prints nothing.
        "" => Err(Cause::Empty),
        value => Ok(value.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_loses_only_its_byte_order_mark_and_final_line_breaks() {
        assert_eq!(parse_value(" a\n\tb \r\n\n".into()).unwrap(), " a\n\tb ");
        assert_eq!(parse_value("\u{feff}a\r\n".into()).unwrap(), "a");
        assert!(matches!(parse_value("\n".into()), Err(Cause::Empty)));
        assert!(matches!(parse_value("a\0".into()), Err(Cause::NotText)));
        assert!(matches!(parse_value(vec![0xff]), Err(Cause::NotText)));
    }
}
