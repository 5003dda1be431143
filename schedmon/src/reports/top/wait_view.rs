//! The screen while a row's worst wait is open. It stands still, and tracing goes on.

use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Wrap};

use super::table::Explanation;
use crate::reports::why::wait_lines;

pub struct WaitView {
    lines: Vec<String>,
    first_line: usize,
    /// How many lines fitted last time.
    page: usize,
}

impl WaitView {
    pub fn new(Explanation { finding, worst_wait, .. }: &Explanation) -> Self {
        let none = || vec!["No wait of it has been kept lately.".into()];
        let mut lines = vec![finding.clone(), String::new()];
        lines.extend(worst_wait.as_deref().map_or_else(none, wait_lines));
        Self { lines, first_line: 0, page: 0 }
    }

    pub fn press(&mut self, key: KeyCode) {
        self.first_line = moved(self.first_line, key, self.page).min(self.lines.len() - 1);
    }

    pub fn draw(&mut self, frame: &mut Frame) {
        let heights = [Constraint::Fill(1), Constraint::Length(1)];
        let [text, keys] = Layout::vertical(heights).areas(frame.area());
        self.page = text.height.into();
        let lines = self.lines[self.first_line..].join("\n");
        frame.render_widget(Paragraph::new(lines).wrap(Wrap { trim: false }), text);
        frame.render_widget(Line::from("esc back  \u{2191}\u{2193} scroll").dim(), keys);
    }
}

/// Where a key takes a place in a list. The caller keeps it within the list's end.
pub fn moved(place: usize, key: KeyCode, page: usize) -> usize {
    match key {
        KeyCode::Down | KeyCode::Char('j') => place + 1,
        KeyCode::Up | KeyCode::Char('k') => place.saturating_sub(1),
        KeyCode::PageDown => place + page,
        KeyCode::PageUp => place.saturating_sub(page),
        KeyCode::Home | KeyCode::Char('g') => 0,
        KeyCode::End | KeyCode::Char('G') => usize::MAX / 2,
        _ => place,
    }
}
