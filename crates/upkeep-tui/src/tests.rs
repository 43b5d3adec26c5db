//! Tests that press keys on an `App`, and check the screen that it renders.

use std::sync::Arc;

use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::{Event, KeyCode};
use ratatui::style::Color;
use upkeep_client::{Cursor, Driver, Kind, NodeStatus, Progress, State as NodeState};
use upkeep_core::{MAX_MESSAGE_BYTES, RunState};
use upkeep_view::usage::{Sample, Usage};
use upkeep_view::{Attention, AttentionKind, HomeSnapshot, RunView};

use crate::action::{Action, ActionKind, Notice, NoticeKind};
use crate::draw;
use crate::keys::{self, Effect};
use crate::log::{LogUpdate, MAX_LINES, StyledLine};
use crate::state::App;
use crate::text::Styled;

fn node(name: &str, state: NodeState) -> NodeStatus {
    let mut node = upkeep_core::initial_status(name.parse().unwrap(), Kind::Service, None);
    node.state = state;
    if matches!(state, NodeState::Running | NodeState::Silent) {
        (node.pid, node.uptime_seconds) = (Some(4121), Some(185));
    }
    node
}

fn run(name: &str, nodes: Vec<NodeStatus>) -> RunView {
    let cursor = Cursor::new(name.parse().unwrap(), 0);
    let mut status = RunState::default().status(cursor, None, Default::default());
    status.nodes = nodes;
    RunView { status, standing: true, project: None, needs: Default::default() }
}

fn attention_line(kind: AttentionKind, node: &str, text: &str) -> Attention {
    let (run, node) = ("shop".parse().unwrap(), node.parse().ok());
    let surface = (kind == AttentionKind::Question).then(|| "s7".parse().unwrap());
    Attention { kind, run, node, release: None, surface, text: text.into(), since: None }
}

fn shop() -> HomeSnapshot {
    let mut approve = node("approve", NodeState::Waiting);
    (approve.kind, approve.reason) = (Kind::Gate, Some("Ship it?".into()));
    let nodes = vec![node("db", NodeState::Running), node("web", NodeState::Silent), approve];
    let attention = vec![
        attention_line(AttentionKind::Silent, "web", "it does not answer"),
        attention_line(AttentionKind::Gate, "approve", "Ship it?"),
        attention_line(AttentionKind::Question, "db", "Which region?"),
    ];
    HomeSnapshot {
        driver: Some(Driver::Active),
        runs: vec![run("shop", nodes)],
        attention,
        ..HomeSnapshot::default()
    }
}

fn sample(cpu: f32, mebibytes: u64) -> Option<Sample> {
    let usage = Usage { cpu_percent: Some(cpu), memory_bytes: mebibytes << 20, ..Usage::default() };
    Some([("shop".parse().unwrap(), [("db".parse().unwrap(), usage)].into())].into())
}

fn action(node: &str, kind: ActionKind, text: &str) -> Effect {
    let (run, node) = ("shop".parse().unwrap(), node.parse().unwrap());
    Effect::Act(Action { run, node, kind, text: text.into() })
}

fn lines(texts: impl IntoIterator<Item: AsRef<str>>) -> Vec<Arc<StyledLine>> {
    let line = |styled| StyledLine { node: "db".parse().unwrap(), ts: Default::default(), styled };
    texts.into_iter().map(|text| Arc::new(line(Styled::parse(text.as_ref())))).collect()
}

fn numbered(numbers: std::ops::Range<usize>) -> LogUpdate {
    LogUpdate::Append(lines(numbers.map(|number| format!("line {number}."))))
}

/// An `App` on an 80 by 24 screen.
struct Top(App);

impl Top {
    fn of(view: HomeSnapshot) -> Self {
        let mut top = Self(App::new(false));
        top.0.update(view, None);
        top.0.area = top.buffer(80, 24, true).area;
        top
    }

    /// Types each character. Enter, Tab and Esc are `\n`, `\t` and `\x1b`.
    fn keys(&mut self, keys: &str) -> Vec<Effect> {
        let code = |key| match key {
            '\n' => KeyCode::Enter,
            '\t' => KeyCode::Tab,
            '\x1b' => KeyCode::Esc,
            '\x08' => KeyCode::Backspace,
            _ => KeyCode::Char(key),
        };
        keys.chars()
            .filter_map(|key| keys::handle(&mut self.0, Event::Key(code(key).into())))
            .collect()
    }

    fn log(&mut self, update: LogUpdate) {
        self.0.update_log(self.0.log_source().unwrap().generation, update);
    }

    fn buffer(&self, width: u16, height: u16, has_colour: bool) -> Buffer {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal.draw(|frame| draw::draw(frame, &self.0, has_colour)).unwrap().buffer.clone()
    }

    fn screen(&self) -> String {
        let buffer = self.buffer(80, 24, true);
        let row = |cells: &[ratatui::buffer::Cell]| {
            cells.iter().map(|cell| cell.symbol()).collect::<String>().trim_end().to_owned() + "\n"
        };
        buffer.content.chunks(80).map(row).collect()
    }

    #[track_caller]
    fn shows(&self, text: &str) -> &Self {
        assert!(self.screen().contains(text), "no {text:?} in\n{}", self.screen());
        self
    }

    #[track_caller]
    fn hides(&self, text: &str) -> &Self {
        assert!(!self.screen().contains(text), "{text:?} in\n{}", self.screen());
        self
    }
}

#[test]
fn all_of_it_fits_on_80_by_24() {
    let mut top = Top::of(shop());
    for (cpu, memory) in [(0.0, 30), (50.0, 40), (100.0, 50), (16.0, 60)] {
        top.0.update(shop(), sample(cpu, memory));
    }
    top.keys("j");
    top.log(LogUpdate::Replace(Vec::new()));
    let screen = top.screen();
    let rows: Vec<_> = screen.lines().filter(|row| !row.is_empty()).collect();
    let expected = [
        " upkeep  1 running  1 silent  1 waiting            cpu 16%  mem 60.0MiB  ● live",
        " ▌SILENT    shop/web  it does not answer",
        " ▌GATE      shop/approve  Ship it?",
        " ▌QUESTION  shop/db  Which region?",
        " NAME          STATE        UPTIME RESTARTS    CPU             MEMORY",
        " shop          1 running, 1 silent, 1 waiting",
        "›  db          ● running     3m05s        0    16%     ▁▄▇▂   60.0MiB     ▁▃▅▇",
        "   web         ▲ silent      3m05s        0",
        "   approve     ◆ waiting   Ship it?",
        "─ shop/db service · pid 4121 ─────────────────────────────────────── following ─",
        " No output yet.",
        " a reply  Tab needs you  s start  x stop  r restart  / search    ? help  q quit",
    ];
    assert_eq!(rows, expected, "\n{screen}");
}

#[test]
fn no_size_and_no_mode_breaks_the_drawing() {
    let mut view = shop();
    view.runs.push(run(&"r".repeat(60), vec![node(&"n".repeat(60), NodeState::Running)]));
    (view.driver, view.unreadable) = (None, vec!["no such file".into()]);
    for keys in ["", "G", "?", "\n", "ja日本", "jx", "/e", "nzzz", "n"] {
        let mut top = Top::of(view.clone());
        top.0.update(view.clone(), sample(1e6, 1 << 30));
        top.log(LogUpdate::Append(lines(["e".repeat(999), "日本語".repeat(99)])));
        top.keys(keys);
        for width in [0, 1, 59, 60, 61, 70, 97, 110, 133, 400] {
            for height in [0, 13, 14, 15, 70] {
                let is_blank =
                    top.buffer(width, height, true).content.iter().all(|cell| cell.symbol() == " ");
                assert_eq!(is_blank, width * height == 0);
            }
        }
    }
}

#[test]
fn without_a_daemon_nothing_is_shown_as_well() {
    let top = Top::of(HomeSnapshot { driver: Some(Driver::Absent), ..shop() });
    top.shows("not live").shows("No daemon is running").shows("running?").hides("running ");
}

#[test]
fn a_failed_rollback_comes_first_and_what_does_not_fit_is_counted() {
    let mut view = shop();
    view.attention
        .insert(0, attention_line(AttentionKind::RollbackCriticalFailed, "", "both failed"));
    let top = Top::of(view);
    assert!(top.screen().lines().nth(1).unwrap().contains("ROLLBACK_CRITICAL_FAILED  shop  both"));
    top.shows("+1 more");
}

#[test]
fn stop_and_restart_ask_first_and_start_does_not() {
    let mut top = Top::of(shop());
    assert_eq!(top.keys("x"), []);
    top.shows("Select a node first");
    assert_eq!(top.keys("js"), [action("db", ActionKind::Start, "")]);
    assert_eq!(top.keys("xnr\nx"), []);
    top.shows("Stop shop/db?");
    assert_eq!(
        top.keys("yry"),
        [action("db", ActionKind::Stop, ""), action("db", ActionKind::Restart, "")]
    );
    top.shows("Restarting shop/db…");
}

#[test]
fn the_nodes_of_a_task_run_are_offered_no_start_stop_or_restart() {
    let mut view = shop();
    view.runs[0].standing = false;
    let mut top = Top::of(view);
    assert_eq!(top.keys("j"), []);
    top.hides("x stop");
    assert_eq!(top.keys("sxyryx"), []);
    top.shows("`upkeep edit`");
}

#[test]
fn an_update_moves_neither_the_selection_nor_a_command_to_another_node() {
    let (mut top, mut view) = (Top::of(shop()), shop());
    top.keys("jj");
    view.runs.insert(0, run("blog", vec![node("web", NodeState::Running)]));
    top.0.update(view.clone(), None);
    top.shows("─ shop/web");
    top.keys("x");
    view.runs.pop();
    top.0.update(view, None);
    assert_eq!(top.keys("y"), [action("web", ActionKind::Stop, "")]);
}

#[test]
fn tab_leads_to_each_gate_and_question_and_a_answers_it() {
    let mut top = Top::of(shop());
    top.keys("\ta");
    top.shows("No gate or question on this row");
    assert_eq!(top.keys("\ta\n"), [action("approve", ActionKind::Attest, "")]);
    top.keys("\taquix\x08t");
    top.shows("shop/db asks").shows("Reply: quit");
    assert_eq!(top.keys("\n"), [action("db", ActionKind::Reply("s7".parse().unwrap()), "quit")]);
    assert_eq!(top.keys("ano\x1b\t"), []);
    top.shows("─ shop/web");
}

#[test]
fn a_long_error_is_shown_whole_and_a_question_that_cannot_be_says_so() {
    let mut view = shop();
    view.attention[2].text = "why? ".repeat(1000);
    let mut top = Top::of(view);
    top.0.notice = Some(Notice::new(NoticeKind::Error, "no ".repeat(40) + "good\nhelp: try this"));
    top.shows("no good").shows("│ help: try this");
    top.keys("ja");
    top.hides("no good").shows("Cut short");
}

#[test]
fn the_end_of_a_long_line_can_be_reached() {
    let mut top = Top::of(shop());
    top.log(LogUpdate::Append(lines([format!("start{}end", ".".repeat(100))])));
    top.keys("lll");
    top.shows(".end").hides("start.");
    top.keys(&("l".repeat(99) + &"h".repeat(7)));
    top.shows("start.").hides(".end");
}

#[test]
fn a_paste_is_text_or_nothing_and_has_a_limit() {
    let mut top = Top::of(shop());
    let mut paste = |keys, text: &str| {
        top.keys(keys);
        assert_eq!(keys::handle(&mut top.0, Event::Paste(text.into())), None);
        top.screen()
    };
    assert!(!paste("j", "xyq").contains("Stop"));
    assert!(paste("a", "eu\rus\r").contains("Reply: eu ↵ us "));
    assert!(paste("", &"x".repeat(MAX_MESSAGE_BYTES)).contains("more than 64 KiB"));
    assert_eq!(top.keys("\n"), [action("db", ActionKind::Reply("s7".parse().unwrap()), "eu\nus")]);
}

#[test]
fn any_of_a_thousand_nodes_is_a_few_keys_away() {
    let nodes = (0..1000).map(|number| node(&format!("n{number}"), NodeState::Running));
    let mut top = Top::of(HomeSnapshot {
        runs: vec![run("big", nodes.collect())],
        attention: vec![],
        ..shop()
    });
    top.shows("1000 running").hides("n999");
    top.keys("G");
    top.shows("›  n999");
    top.keys("nN51\x08\x08\x08n517\n");
    top.shows("›  n517").hides("n516");
    top.keys("\x1b");
    top.shows("›  n517").shows("n516");
}

#[test]
fn a_run_that_has_ended_shows_only_what_failed() {
    let mut ci = run("ci", vec![node("build", NodeState::Done), node("lint", NodeState::Failed)]);
    ci.status.progress = Some(Progress::Failed);
    let mut top = Top::of(HomeSnapshot { runs: vec![ci], ..shop() });
    top.shows("lint").hides("build");
    top.keys("nci/\n");
    top.shows("build");
}

#[test]
fn a_paused_log_stands_still_under_a_flood_and_then_catches_up() {
    let mut top = Top::of(shop());
    top.log(numbered(0..100));
    top.keys("\nk");
    top.log(numbered(100..10_000));
    top.shows("line 98.").hides("line 99.").shows("paused, 1 line below");
    top.keys("g");
    top.shows("line 0.");
    top.keys("G");
    top.shows("line 9999.").shows("following");
    assert_eq!(top.0.log.all().len(), MAX_LINES);
}

#[test]
fn a_log_that_is_paused_before_it_has_loaded_shows_its_first_lines() {
    let mut top = Top::of(shop());
    top.keys("f");
    top.log(numbered(0..1));
    top.log(numbered(1..2));
    top.shows("line 0.").hides("line 1.").shows("paused");
}

#[test]
fn lines_that_were_read_for_an_earlier_selection_are_dropped() {
    let mut top = Top::of(shop());
    let earlier = top.0.log_source().unwrap();
    top.keys("jk");
    top.0.update_log(earlier.generation, numbered(0..1));
    top.hides("line 0");
    assert_ne!(top.0.log_source(), Some(earlier));
}

#[test]
fn a_search_keeps_following_and_minds_case_only_with_a_capital() {
    let mut top = Top::of(shop());
    top.log(LogUpdate::Append(lines(["an \x1b[31mEr\x1b[0mror", "fine"])));
    top.keys("/error\n");
    top.log(LogUpdate::Append(lines(["error again", "also fine"])));
    top.shows("an Error").shows("error again").hides("fine").shows("2 of 4");
    top.keys("\x1b/Error");
    top.shows("an Error").hides("again");
    top.keys("\x1b");
    top.shows("also fine");
}

#[test]
fn escapes_stay_text_and_only_colours_take_effect() {
    let written = "\x1b]0;title\x07\x1b[2J\u{9b}a\tb\r\x1b[38;5;208m<i>\x1b[K\x1b[m\r";
    let mut view = shop();
    view.attention[0].text = written.into();
    let mut top = Top::of(view);
    top.log(LogUpdate::Append(lines([written])));
    assert_eq!(top.screen().matches("^[]0;title^G^[[2J\u{fffd}a     b^M<i>\n").count(), 2);
    let coloured =
        top.buffer(80, 24, true).content.into_iter().filter(|cell| cell.fg == Color::Indexed(208));
    assert_eq!(coloured.map(|cell| cell.symbol().to_owned()).collect::<String>(), "<i>");
}

#[test]
fn no_line_keeps_a_control_character() {
    let pieces =
        ["\x1b", "[", "]", "38", ";", "5", "m", "K", "\r", "\n", "\u{9b}", "é", "\0", "999"];
    for number in 0..pieces.len().pow(4) {
        let piece = |place| pieces[number / pieces.len().pow(place) % pieces.len()];
        let Styled { text, styles } = Styled::parse(&(0..4).map(piece).collect::<String>());
        assert!(!text.contains(char::is_control), "{text:?}");
        assert!(styles.iter().all(|(at, _)| text.is_char_boundary(*at)));
    }
}

#[test]
fn without_colour_the_selection_and_the_states_can_still_be_told() {
    let mut top = Top::of(shop());
    top.keys("j");
    top.log(LogUpdate::Append(lines(["\x1b[31mred"])));
    let buffer = top.buffer(80, 24, false);
    assert!(buffer.content.iter().all(|cell| (cell.fg, cell.bg) == (Color::Reset, Color::Reset)));
    top.shows("›  db").shows("▲ silent");
}

#[test]
fn the_help_is_closed_by_any_key_which_then_does_nothing_else() {
    let mut top = Top::of(shop());
    top.keys("?");
    top.shows("Approve a gate").shows("Everything keeps running");
    assert_eq!(top.keys("q"), []);
    top.hides("Approve a gate");
    assert_eq!(top.keys("q"), [Effect::Quit]);
}
