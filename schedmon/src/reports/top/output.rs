//! Where tables go: to a screen, or appended as text or JSON.

use std::io::{self, Write};

use super::Table;
use super::screen::Screen;

pub struct Output<W> {
    out: W,
    json: bool,
    screen: Option<Screen>,
}

impl<W: Write> Output<W> {
    /// `out` must be stdout if `may_draw`. The screen is used if stdout is also a terminal.
    pub fn new(out: W, json: bool, may_draw: bool) -> io::Result<Self> {
        let draws = may_draw && !json && Screen::is_available();
        Ok(Self { out, json, screen: draws.then(Screen::open).transpose()? })
    }

    pub fn show(&mut self, table: Table) -> io::Result<()> {
        match &mut self.screen {
            Some(screen) => screen.show(table),
            None => table.write(self.json, &mut self.out),
        }
    }

    /// Answers the keyboard; call it many times a second. Gives `false` once the user has quit.
    pub fn attend(&mut self) -> io::Result<bool> {
        self.screen.as_mut().map_or(Ok(true), Screen::attend)
    }

    /// Gives the terminal back, and prints the last table where it stays.
    pub fn finish(mut self, mut table: Table) -> io::Result<()> {
        if let Some(screen) = self.screen.take() {
            let size = screen.size();
            // The title, the heading, a blank line and the prompt take a line each.
            table.clip(size.width.into(), size.height.saturating_sub(4).into());
        }
        self.show(table)
    }
}
