//! Where tables go: to a screen, or appended as text or JSON.

use std::io::{self, Write};

use super::Table;
use super::screen::Screen;
use crate::reports::interval::Next;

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

    pub fn is_screen(&self) -> bool {
        self.screen.is_some()
    }

    /// For the last table it gives the terminal back first, so that the table stays in view.
    pub fn show(&mut self, mut table: Table, is_last: bool) -> io::Result<()> {
        if let Some(screen) = self.screen.take_if(|_| is_last) {
            let size = screen.size();
            // The title, the heading, a blank line and the prompt take a line each.
            table.clip(size.width.into(), size.height.saturating_sub(4).into());
        }
        match &mut self.screen {
            Some(screen) => screen.show(table),
            None => table.write(self.json, &mut self.out),
        }
    }

    /// Call this at each tick. It asks to stop once the user has quit.
    pub fn poll_keyboard(&mut self) -> io::Result<Next> {
        let goes_on = self.screen.as_mut().map_or(Ok(true), Screen::poll_keyboard)?;
        Ok(if goes_on { Next::Continue } else { Next::Stop })
    }
}
