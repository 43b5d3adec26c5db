//! Renders the `App`, with one module for each pane. It uses the terminal's sixteen colours, so it
//! suits any theme, and never conveys anything by colour alone.

mod common;
mod dialog;
mod footer;
mod header;
mod log;
mod sparkline;
mod table;

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};
use ratatui::widgets::{Paragraph, Wrap};

use crate::layout::{MIN_HEIGHT, MIN_WIDTH, Panes};
use crate::state::App;

pub fn draw(frame: &mut Frame<'_>, state: &App, has_colour: bool) {
    let area = frame.area();
    if area.width < MIN_WIDTH || area.height < MIN_HEIGHT {
        let message = format!("upkeep top needs {MIN_WIDTH}×{MIN_HEIGHT} or more. q quits.");
        return frame.render_widget(Paragraph::new(message).wrap(Wrap { trim: true }), area);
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
