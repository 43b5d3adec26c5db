//! Shows the progress of `up`, `stop` and the like: a line as each instance (a service's replica,
//! or a task) succeeds or fails, and on a terminal a live list of the rest. A gate awaits approval.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use upkeep_client::{Goal, InstanceId, Kind, NodeReport, NodeStatus, Pending, Report, State};
use upkeep_client_core::commands::{StartProgress, is_retrying, waits_for_rollout};
use upkeep_text::alert::headline;
use upkeep_text::node::uptime;
use upkeep_text::style::{self, BOLD, DIM, GOOD, HINT, has_colour, paint};
use upkeep_text::{join, list, millis, quote_lines, single_line, wrap_if_some};

use crate::{CliError, output};

pub const FRAME_INTERVAL: Duration = Duration::from_millis(80);
const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];

pub const MAX_LISTED: usize = 12;

/// Without a terminal, how often to check for slow instances to report.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Without a terminal, how often to repeat the latest output of a slow start.
const REPEAT_INTERVAL: Duration = Duration::from_secs(10);

/// Shows a command's progress until it finishes. With `as_json`, nothing is printed to stdout.
pub fn follow(mut pending: Pending, as_json: bool) -> Result<Report, CliError> {
    let bar = bar();
    let is_live = !bar.is_hidden();
    let (started, mut printed_count, mut last_notes) = (Instant::now(), 0, BTreeMap::new());
    let mut slow = SlowStarts::default();
    let pause = if is_live { FRAME_INTERVAL } else { POLL_INTERVAL };
    let mut next_check = if is_live { started } else { started + POLL_INTERVAL };

    loop {
        let finished = &pending.settled()[printed_count..];
        printed_count += finished.len();
        if !finished.is_empty() {
            bar.suspend(|| finished.iter().for_each(|node| print_result(node, &slow, as_json)));
        }
        if pending.is_finished() {
            break;
        }
        if Instant::now() >= next_check || is_live && !finished.is_empty() {
            next_check = Instant::now() + pause;
            let (mut open, omitted) = unfinished(&pending);
            for node in open.iter().filter(|node| is_starting(node)) {
                slow.refresh(&pending, node);
            }
            if is_live {
                open.iter_mut().for_each(|node| add_slow_start_details(node, &slow));
                bar.set_message(live_list(&open, omitted, started.elapsed()));
            } else {
                note_slow_nodes(&pending, &open, &slow, &mut last_notes);
            }
        }
        pending.poll(next_check.saturating_duration_since(Instant::now()))?;
    }
    bar.finish_and_clear();

    let report = pending.finish()?;
    for alarm in &report.alarms {
        output::warning(&format!("meanwhile, {}", headline(alarm)));
    }
    if let Some(cause) = &report.unrecorded {
        output::warning(&format!(
            "the command is not saved to disk yet: {cause}\n\
             help: free some space or repair the disk; if the daemon exits first, the command may \
             be undone"
        ));
    }
    Ok(report)
}

/// A bar for the live list, hidden unless stderr is a capable terminal. Dropping it clears it.
pub fn bar() -> ProgressBar {
    let is_live =
        io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
    let bar = if is_live { ProgressBar::new_spinner() } else { ProgressBar::hidden() };
    let message_only = ProgressStyle::with_template("{msg}");
    bar.with_style(message_only.unwrap_or_else(|_| ProgressStyle::default_spinner()))
}

fn print_result(node: &NodeReport, slow: &SlowStarts, as_json: bool) {
    let name = &node.status.name;
    if let Some(error) = &node.error {
        let mut message = single_line(error) + &quote_lines(&node.output);
        if let (Some(ports), State::Failed) = (slow.listening(name), node.status.state) {
            message +=
                &format!("\nhelp: it was {ports}; check that against its `port` and `ready`");
        }
        if is_retrying(node) {
            message += &format!("\nhelp: upkeep keeps retrying; stop it with `upkeep stop {name}`");
        }
        if !node.output.is_empty() {
            message += &format!("\nhelp: see all of its output with `upkeep logs {name}`");
        }
        output::error(&message);
    } else if !as_json {
        // The command continues even if this cannot be printed.
        let (mark, name) = (paint(GOOD, "✓"), paint(BOLD, name));
        let _ = output::line(format_args!("{mark} {name} {}", describe_success(node)));
    }
}

fn describe_success(node: &NodeReport) -> String {
    let took = wrap_if_some(" in ", node.took_ms.map(millis), "");
    let address = address_suffix(node.status.url.as_deref(), node.status.port);
    let pid = node.status.pid.map_or(String::new(), |pid| paint(DIM, format!(" (pid {pid})")));
    let already = if node.changed { "" } else { "already " };
    match (node.goal, node.status.kind) {
        (Goal::Up, Kind::Gate) => format!("is {already}open"),
        (Goal::Up, Kind::Task) if node.changed && node.status.cached => "is cached".into(),
        (Goal::Up, Kind::Task) if node.changed => {
            format!(
                "is done{took}{}",
                wrap_if_some(" (", node.status.reason.as_deref().map(single_line), ")")
            )
        }
        (Goal::Up, Kind::Task) => "is already done".into(),
        (Goal::Up, _) if node.status.state == State::Waiting => {
            format!("is listening{address}, and starts on the first connection")
        }
        // A keeper (upkeep's parent process) outlives the command only if the service daemonized.
        (Goal::Up, _) if node.status.state == State::Exited && node.status.keeper_pid.is_some() => {
            format!("has {already}run its command; upkeep cannot see what that started")
        }
        (Goal::Up, _) if node.status.state == State::Exited => {
            format!("ran and exited successfully{took}")
        }
        (Goal::Up, _) if !node.changed => format!("is already running{address}{pid}"),
        (Goal::Up, _) if node.status.keeper_pid.is_none() && node.status.pid.is_none() => {
            format!("was found running{address}")
        }
        (Goal::Up, _) => format!("is ready{address}{took}{pid}"),
        _ if !node.changed => "was not running".into(),
        _ if node.killed => "is stopped; it had to be killed".into(),
        _ => "is stopped".into(),
    }
}

/// Where a service is reached, as a suffix: its URL if it is exposed, or else its port.
pub fn address_suffix(url: Option<&str>, port: Option<u16>) -> String {
    let Some(url) = url else { return wrap_if_some(" on port ", port, "") };
    format!(" at {}", single_line(url))
}

/// The unfinished instances to list, active ones first, and the number that did not fit.
fn unfinished(pending: &Pending) -> (Vec<NodeStatus>, usize) {
    let mut open: Vec<NodeStatus> = pending.open().collect();
    open.sort_by_key(|node| !is_busy(node) && !is_waiting_gate(node));
    let omitted = open.len().saturating_sub(MAX_LISTED);
    open.truncate(MAX_LISTED);
    for gate in open.iter_mut().filter(|node| is_waiting_gate(node)) {
        let prompt = gate.reason.take().unwrap_or_default();
        gate.reason =
            Some(format!("{prompt} Approve with `upkeep attest {} {}`", pending.run(), gate.name));
    }
    (open, omitted)
}

fn is_waiting_gate(node: &NodeStatus) -> bool {
    node.kind == Kind::Gate && node.state == State::Waiting
}

fn is_busy(node: &NodeStatus) -> bool {
    matches!(node.state, State::Starting | State::Stopping)
        || node.kind == Kind::Task && node.state == State::Running
}

pub fn live_list(open: &[NodeStatus], omitted: usize, elapsed: Duration) -> String {
    let spinner =
        SPINNER[(elapsed.as_millis() / FRAME_INTERVAL.as_millis()) as usize % SPINNER.len()];
    let line = |node: &NodeStatus| {
        let mark = if is_busy(node) { paint(HINT, spinner) } else { paint(DIM, "·") };
        let state = paint(style::of_state(node.state), node.state);
        let time = node.uptime_seconds.filter(|seconds| *seconds > 0 && is_starting(node));
        let detail = single_line(&node.reason.clone().or(time.map(uptime)).unwrap_or_default());
        // Avoid "waiting waiting for db".
        let detail = detail.strip_prefix(&format!("{} ", node.state)).unwrap_or(&detail);
        format!("{mark} {} {state} {}", paint(BOLD, &node.name), paint(DIM, detail))
    };
    let mut lines: Vec<String> = open.iter().map(line).collect();
    lines.extend((omitted > 0).then(|| paint(DIM, format!("  and {omitted} more"))));
    let list = lines.join("\n");
    if has_colour(&io::stderr()) { list } else { console::strip_ansi_codes(&list).into_owned() }
}

/// Adds the ports and the last line of output to a slow instance's line in the live list.
fn add_slow_start_details(node: &mut NodeStatus, slow: &SlowStarts) {
    if is_slow_start(node) {
        let state = node.reason.take().or(node.uptime_seconds.map(uptime));
        let last = slow.output(&node.name).last().map(|line| single_line(line));
        let last = last.map(|line| console::truncate_str(&line, 60, "…").into_owned());
        node.reason = Some(join([state, slow.listening(&node.name), last], " · "));
    }
}

/// The last note printed about a slow instance, so that it is not repeated.
struct LastNote {
    summary: String,
    output: Vec<String>,
    at: Instant,
}

fn note_slow_nodes(
    pending: &Pending,
    open: &[NodeStatus],
    slow: &SlowStarts,
    last_notes: &mut BTreeMap<InstanceId, LastNote>,
) {
    let is_notable = |node: &&NodeStatus| {
        node.state == State::Stopping
            || is_waiting_gate(node)
            || is_slow_start(node)
            || node.crash_loop
            || waits_for_rollout(pending, &node.name)
    };
    for node in open.iter().filter(is_notable) {
        let pid = node.pid.map(|pid| format!("pid {pid}"));
        let listening = slow.listening(&node.name).filter(|_| is_starting(node));
        let details =
            join([Some(node.state.to_string()), pid, listening, node.reason.clone()], ", ");
        let summary = format!("waiting for {} ({})", node.name, single_line(&details));
        let output = if is_starting(node) { slow.output(&node.name).to_vec() } else { Vec::new() };
        let has_changed = last_notes.get(&node.name).is_none_or(|last| {
            let is_output_due = last.output.is_empty() || last.at.elapsed() >= REPEAT_INTERVAL;
            last.summary != summary || (last.output != output && is_output_due)
        });
        if has_changed {
            output::note(format_args!("{summary}{}", quote_lines(&output)));
            last_notes.insert(node.name.clone(), LastNote { summary, output, at: Instant::now() });
        }
    }
}

fn is_starting(node: &NodeStatus) -> bool {
    is_busy(node) && node.state != State::Stopping
}

fn is_slow_start(node: &NodeStatus) -> bool {
    is_starting(node) && node.uptime_seconds.is_some_and(|seconds| seconds >= 3)
}

/// Limits how often one instance is inspected, since that reads its log and the system's sockets.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

/// Clues to why instances are slow to start: the latest output and open ports of each.
#[derive(Default)]
struct SlowStarts(BTreeMap<InstanceId, (Instant, StartProgress)>);

impl SlowStarts {
    /// Inspects a starting instance, unless it is under a second old or was inspected recently.
    fn refresh(&mut self, pending: &Pending, node: &NodeStatus) {
        let is_fresh =
            self.0.get(&node.name).is_some_and(|(at, _)| at.elapsed() < REFRESH_INTERVAL);
        if node.uptime_seconds.unwrap_or(0) == 0 {
            self.0.remove(&node.name);
        } else if !is_fresh {
            let progress = StartProgress::read(pending, &node.name);
            self.0.insert(node.name.clone(), (Instant::now(), progress));
        }
    }

    fn output(&self, id: &InstanceId) -> &[String] {
        self.0.get(id).map_or(&[], |(_, progress)| &progress.output)
    }

    /// For example, `listening on port 3001`. `None` if none of its processes listens.
    fn listening(&self, id: &InstanceId) -> Option<String> {
        let (_, progress) = self.0.get(id)?;
        match progress.ports.as_slice() {
            [] => None,
            [port] => Some(format!("listening on port {port}")),
            ports => Some(format!("listening on ports {}", list(ports))),
        }
    }
}
