//! A picture of the state. It uses the terminal's own sixteen colours, so it suits any theme, and
//! says nothing by colour alone.

mod dialog;
mod footer;
mod header;
mod log;
mod sparkline;
mod table;

use ratatui::{
    Frame,
    buffer::Buffer,
    layout::Rect,
    style::{Color, Style},
    text::{Line, Span},
    widgets::{Paragraph, Widget, Wrap},
};
use upkeep_client::{NodeStatus, State as NodeState};
use upkeep_text::style;

use super::{
    layout::{MIN_HEIGHT, MIN_WIDTH, Panes},
    state::App,
};

const GOOD: Style = Style::new().green();
const WARN: Style = Style::new().yellow();
const BAD: Style = Style::new().red();
const ACCENT: Style = Style::new().cyan();
const DIM: Style = Style::new().dim();
const BOLD: Style = Style::new().bold();

pub fn draw(frame: &mut Frame<'_>, state: &App, has_colour: bool) {
    let area = frame.area();
    if area.width < MIN_WIDTH || area.height < MIN_HEIGHT {
        let plea = format!("upkeep top needs {MIN_WIDTH}×{MIN_HEIGHT} or more. q quits.");
        return frame.render_widget(Paragraph::new(plea).wrap(Wrap { trim: true }), area);
    }
    let (panes, buffer) = (Panes::of(area, state), frame.buffer_mut());
    header::draw(&panes, buffer, state);
    table::draw(&panes, buffer, state);
    log::draw(&panes, buffer, state);
    dialog::draw(Rect { height: area.height - 1, ..area }, buffer, state);
    let cursor = footer::draw(panes.footer, buffer, state);
    if !has_colour {
        buffer.set_style(area, Style::new().fg(Color::Reset).bg(Color::Reset));
    }
    if let Some(cursor) = cursor {
        frame.set_cursor_position(cursor);
    }
}

/// Draws one line, and ends it with `…` if it does not fit.
fn fit<'a>(line: impl Into<Line<'a>>, area: Rect, buffer: &mut Buffer) {
    let line = line.into();
    if line.width() <= area.width.into() {
        line.render(area, buffer);
    } else if !area.is_empty() {
        line.left_aligned().render(Rect { width: area.width - 1, ..area }, buffer);
        buffer.set_string(area.right() - 1, area.y, "…", DIM);
    }
}

/// Draws `right` at the end of a row, and `left` in the room that this leaves.
fn justify(left: Line<'_>, right: Line<'_>, area: Rect, buffer: &mut Buffer) {
    let width = area.width.saturating_sub(right.width().try_into().unwrap_or(u16::MAX));
    fit(left, Rect { width, ..area }, buffer);
    fit(right, Rect { x: area.x + width, width: area.width - width, ..area }, buffer);
}

fn percent(share: f32) -> String {
    if share < 9.95 { format!("{share:.1}%") } else { format!("{share:.0}%") }
}

fn style_of(state: NodeState) -> Style {
    match style::of_state(state) {
        style::GOOD => GOOD,
        style::WARN => WARN,
        style::BAD => BAD,
        _ => DIM,
    }
}

/// Such as `5 running  1 silent`, with last what matters least, since the end may not fit.
fn state_counts<'a>(
    nodes: impl Iterator<Item = &'a NodeStatus>,
    is_live: bool,
) -> Vec<Span<'static>> {
    let mut counts: Vec<(NodeState, usize)> = Vec::new();
    for node in nodes {
        match counts.iter_mut().find(|(state, _)| *state == node.state) {
            Some((_, count)) => *count += 1,
            None => counts.push((node.state, 1)),
        }
    }
    counts.sort_by_key(|&(state, _)| {
        (state != NodeState::Running, style_of(state) != BAD, style_of(state) != WARN)
    });
    let span = |(state, count)| {
        let (word, style) = state_label(state, is_live);
        Span::styled(format!("  {count} {word}"), style)
    };
    counts.into_iter().map(span).collect()
}

/// With no daemon at work a process is seen to be alive, and nobody checks that it answers.
fn state_label(state: NodeState, is_live: bool) -> (String, Style) {
    match state {
        NodeState::Starting | NodeState::Running | NodeState::Silent if !is_live => {
            (format!("{state}?"), DIM)
        }
        _ => (state.to_string(), style_of(state)),
    }
}
