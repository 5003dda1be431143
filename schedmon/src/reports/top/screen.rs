//! The terminal: taking it over, reading its keys, and always giving it back.

use std::fs::File;
use std::io::{self, BufWriter, Stdout};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use nix::fcntl::OFlag;
use nix::unistd::{dup, dup2_stderr, getpgrp, isatty, pipe2, tcgetpgrp};
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use ratatui::crossterm::terminal::{
    BeginSynchronizedUpdate, EndSynchronizedUpdate, EnterAlternateScreen, LeaveAlternateScreen,
    disable_raw_mode, enable_raw_mode,
};
use ratatui::crossterm::{cursor, execute};
use ratatui::layout::Size;
use signal_hook::consts::{SIGHUP, SIGQUIT, SIGTSTP};

use super::Table;
use super::view::View;

pub struct Screen {
    terminal: Terminal<CrosstermBackend<BufWriter<Stdout>>>,
    /// This is `None` while the process is suspended.
    raw_terminal: Option<RawTerminal>,
    view: View,
    signalled: Arc<AtomicBool>,
}

impl Screen {
    /// A job in the background would be stopped as soon as it touched the terminal.
    pub fn is_available() -> bool {
        tcgetpgrp(io::stdout()) == Ok(getpgrp())
            && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
    }

    pub fn open() -> io::Result<Self> {
        crate::os::stop::catch_signals();
        let signalled = Arc::<AtomicBool>::default();
        for signal in [SIGHUP, SIGQUIT] {
            signal_hook::flag::register(signal, signalled.clone())?;
        }
        let raw_terminal = Some(RawTerminal::begin()?);
        let backend = CrosstermBackend::new(BufWriter::with_capacity(1 << 16, io::stdout()));
        let terminal = Terminal::new(backend)?;
        let mut screen = Self { terminal, raw_terminal, view: View::default(), signalled };
        screen.draw()?;
        Ok(screen)
    }

    pub fn size(&self) -> Size {
        self.terminal.size().unwrap_or(Size::MAX)
    }

    pub fn show(&mut self, table: Table) -> io::Result<()> {
        if self.view.receive(table) { self.repaint() } else { Ok(()) }
    }

    /// Gives `false` once the user has quit.
    pub fn poll_keyboard(&mut self) -> io::Result<bool> {
        // crossterm would read a terminal that has hung up for ever.
        if self.signalled.load(Relaxed) || isatty(io::stdout()) != Ok(true) {
            return Ok(false);
        }
        while event::poll(Duration::ZERO)? {
            if let Event::Key(KeyEvent { code, modifiers, .. }) = event::read()? {
                match (code, modifiers.contains(KeyModifiers::CONTROL)) {
                    (KeyCode::Char('c'), true) => return Ok(false),
                    (KeyCode::Char('z'), true) => self.suspend()?,
                    (KeyCode::Char('l'), true) => self.repaint()?,
                    _ if self.view.quits_on(code) => return Ok(false),
                    _ => self.view.press(code),
                }
            }
            self.draw()?;
        }
        Ok(true)
    }

    fn suspend(&mut self) -> io::Result<()> {
        self.raw_terminal = None;
        signal_hook::low_level::raise(SIGTSTP)?;
        self.raw_terminal = Some(RawTerminal::begin()?);
        self.repaint()
    }

    /// Draws every cell again, since a traced command may have written over some.
    fn repaint(&mut self) -> io::Result<()> {
        execute!(self.terminal.backend_mut(), BeginSynchronizedUpdate)?;
        let size = self.terminal.size()?;
        self.terminal.resize(size.into())?;
        self.draw()?;
        execute!(self.terminal.backend_mut(), EndSynchronizedUpdate)
    }

    fn draw(&mut self) -> io::Result<()> {
        self.terminal.draw(|frame| self.view.draw(frame)).map(drop)
    }
}

/// While this lives the terminal is raw, and messages wait in a pipe: they would tear the screen,
/// and vanish with it. That includes a panic's.
struct RawTerminal {
    /// The real stderr, and the end of the pipe to read from.
    held: Option<(OwnedFd, File)>,
}

impl RawTerminal {
    fn begin() -> io::Result<Self> {
        let mut raw_terminal = Self { held: None };
        if isatty(io::stderr()) == Ok(true) {
            let (reader, writer) = pipe2(OFlag::O_NONBLOCK | OFlag::O_CLOEXEC)?;
            raw_terminal.held = Some((dup(io::stderr())?, reader.into()));
            dup2_stderr(writer)?;
        }
        enable_raw_mode()?;
        execute!(io::stdout(), EnterAlternateScreen)?;
        Ok(raw_terminal)
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        let _ = execute!(io::stdout(), LeaveAlternateScreen, cursor::Show);
        let _ = disable_raw_mode();
        if let Some((stderr, messages)) = &mut self.held {
            let _ = dup2_stderr(stderr);
            let _ = io::copy(messages, &mut io::stderr());
        }
    }
}
