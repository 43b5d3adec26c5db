//! Shows the steps and result of an upgrade, and the line in `upkeep status` for a release (an
//! application whose versions upkeep deploys). A status has no exit code until its upgrade ends.

use std::time::Duration;

use upkeep_client::{
    LogStart, NodeName, ReleaseStatus, Run, UpgradeRecord, UpgradeStatus as Status, Version,
};
use upkeep_client_core::RunExt;
use upkeep_client_core::release_upgrade::{PendingUpgrade, UpgradeUpdate};
use upkeep_core::upgrade::{
    NOTHING_TO_START_MESSAGE, NOTHING_TO_STOP_MESSAGE, ROLLBACK_FAILED_MESSAGE, UpgradeStep,
    UpgradeTask,
};
use upkeep_release::Progress;
use upkeep_text::style::{BAD, BOLD, GOOD, HINT, WARN, paint};
use upkeep_text::{list, local_time, quote_lines, single_line, size, wrap_if_some};

use super::progress;
use crate::{CliError, output};

const TERMINAL_POLL_INTERVAL: Duration = Duration::from_millis(200);
const NO_TERMINAL_POLL_INTERVAL: Duration = Duration::from_secs(5);

const BAR_WIDTH: u64 = 24;

/// Prints what an upgrade will run, start and restart, and which stopped services it skips.
pub fn announce(upgrading: &PendingUpgrade) {
    let mut planned = upgrading.planned().clone();
    // The upgrade's own tasks are printed later, as steps.
    planned.changes.retain(|change| !upgrading.is_own_task(&change.node));
    super::changes::announce_all(&planned);
    let left_out = upgrading.left_out();
    if !left_out.is_empty() {
        output::warning(&format!(
            "stopped services are not started or checked by this upgrade: {}\n\
             help: start them with `upkeep up`",
            list(&left_out)
        ));
    }
}

/// Prints each step to stderr until the upgrade ends, and returns its final record.
pub fn follow(mut upgrading: PendingUpgrade, name: &NodeName) -> Result<UpgradeRecord, CliError> {
    let (bar, mut last_printed) = (progress::bar(), String::new());
    let interval = if bar.is_hidden() { NO_TERMINAL_POLL_INTERVAL } else { TERMINAL_POLL_INTERVAL };
    while upgrading.record.status.exit_code().is_none() {
        let updates = upgrading.poll(interval).map_err(|error| {
            CliError::failed(format!(
                "{error}\n\
                 help: the upgrade has not finished; `upkeep upgrade {name} --status` shows it"
            ))
        })?;
        let has_no_updates = updates.is_empty();
        bar.suspend(|| {
            updates.into_iter().filter_map(|update| line(name, update)).for_each(output::note)
        });
        let download =
            upgrading.is_fetching().then(|| download_progress(&upgrading.run, name)).flatten();
        match download.unwrap_or_default() {
            text if !bar.is_hidden() => bar.set_message(text),
            text if has_no_updates && !text.is_empty() && text != last_printed => {
                output::note(&text);
                last_printed = text;
            }
            _ => {}
        }
    }
    Ok(upgrading.record)
}

fn line(name: &NodeName, update: UpgradeUpdate) -> Option<String> {
    let fetch = UpgradeTask::Fetch.name(name);
    match update {
        UpgradeUpdate::Stepped(record, reached) => {
            reached.filter(|at| !matches!(at, UpgradeStep::Requested | UpgradeStep::Concluding))?;
            let empty_steps = [NOTHING_TO_STOP_MESSAGE, NOTHING_TO_START_MESSAGE];
            let detail = record.detail.filter(|detail| !empty_steps.contains(&detail.as_str()))?;
            Some(step(record.status, &detail))
        }
        UpgradeUpdate::OldProcessEnded(id) => {
            Some(format!("{} the old process of {} has ended", paint(WARN, "!"), paint(BOLD, id)))
        }
        // The fetch task's log is JSON, and its error is in the record.
        UpgradeUpdate::Failed(id, _) if fetch.as_ref() == Some(id.node()) => None,
        UpgradeUpdate::Failed(id, lines) => {
            Some(format!("{} {} failed{}", paint(BAD, "✗"), paint(BOLD, id), quote_lines(&lines)))
        }
    }
}

pub fn step(status: Status, doing: &str) -> String {
    let mark = if status == Status::RollingBack { paint(WARN, "↩") } else { paint(HINT, "·") };
    format!("{mark} {}", single_line(doing))
}

/// The download's progress, from the last JSON line in the fetch task's log.
fn download_progress(run: &Run, name: &NodeName) -> Option<String> {
    let task = UpgradeTask::Fetch.name(name)?.into();
    let start = std::time::SystemTime::from(run.state().ok()?.current(&task)?.since);
    let last = run.logs(&[task], &LogStart::Last(1)).ok()?.last()?.ok();
    let last = last.filter(|line| std::time::SystemTime::from(line.ts) >= start)?;
    serde_json::from_slice(&last.bytes).ok().map(fetch_step)
}

pub fn fetch_step(step: Progress) -> String {
    match step {
        Progress::Fetching { done, total: Some(total @ 1..) } => {
            let filled = (done.min(total) * BAR_WIDTH / total) as usize;
            let bar = format!("{:─<width$}", "━".repeat(filled), width = BAR_WIDTH as usize);
            format!("  {bar} {} of {}", size(done), size(total))
        }
        Progress::Fetching { done, .. } => format!("  {} so far", size(done)),
        Progress::Retrying { attempt, cause } => {
            format!("  {}; attempt {attempt} is next", single_line(&cause))
        }
        Progress::Verifying => "  verifying".into(),
        Progress::Unpacking => "  unpacking".into(),
    }
}

pub fn outcome(name: &str, record: &UpgradeRecord) -> String {
    let pending = format!("`upkeep upgrade {name} --status` shows its progress");
    let detail = single_line(record.detail.as_ref().unwrap_or(&pending));
    let alarm = wrap_if_some("", critical_warning(record), "\n");
    format!("{alarm}{} {}: {detail}", paint(BOLD, name), status(record))
}

pub fn critical_warning(record: &UpgradeRecord) -> Option<String> {
    (record.status == Status::RollbackCriticalFailed)
        .then(|| paint(BAD.bold(), ROLLBACK_FAILED_MESSAGE))
}

/// The output of `upgrade --status`.
pub fn record(name: &str, record: &UpgradeRecord) -> String {
    let from = wrap_if_some("from ", record.previous_version.as_ref(), " ");
    let to = wrap_if_some("to ", record.target_version.as_ref(), " ");
    format!(
        "{}\n  {from}{to}(method: {})\n  started {}, last step {}",
        outcome(name, record),
        record.method,
        local_time(record.started_at),
        local_time(record.updated_at)
    )
}

pub fn summary(release: &ReleaseStatus) -> String {
    let version_text = release.current.as_ref().map(|version| format!("is at version {version}"));
    let version_text = version_text.unwrap_or("has no known version".into());
    let last = release.last_upgrade.as_ref().filter(|last| last.status != Status::Success);
    let in_flight = last.filter(|last| last.status.exit_code().is_none());
    let upgrade_text = match (in_flight.or(release.needs_attention.as_ref()), last) {
        (Some(record), _) => {
            let detail = single_line(record.detail.as_deref().unwrap_or("started"));
            format!(". {}: {detail}", status(record))
        }
        (None, Some(last)) if !last.status.needs_a_person() => {
            let target = last.target_version.as_ref().map_or("", Version::as_str);
            format!("; the change to {target} ended in {}", status(last))
        }
        (None, _) => String::new(),
    };
    let notes = notes(&release.bad, release.has_restored_settings);
    format!("release {} {version_text}{upgrade_text}{notes}", paint(BOLD, &release.name))
}

/// The lines that follow a release's state if it has bad versions or restored settings.
pub fn notes(bad: &[Version], has_restored_settings: bool) -> String {
    let bad = (!bad.is_empty()).then(|| list(bad));
    let restored = has_restored_settings
        .then_some("it keeps the restored settings until the config changes or an upgrade runs");
    wrap_if_some("\n  bad versions, which `rollback` skips: ", bad, "")
        + &wrap_if_some("\n  ", restored, "")
}

fn status(record: &UpgradeRecord) -> String {
    let style = match record.status {
        Status::Success => GOOD,
        Status::InProgress | Status::Swapped => HINT,
        Status::RollingBack | Status::RolledBack => WARN,
        _ => BAD,
    };
    paint(style, format!("{}{}", record.status, wrap_if_some(" (", record.reason, ")")))
}
