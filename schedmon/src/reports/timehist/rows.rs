//! The rows, in the layout of `perf sched timehist` down to its spaces, so that scripts which
//! read one read the other.

use std::borrow::Cow;
use std::io::{self, Write};

use schedmon_common::{Nanos, Tid};
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use super::Options;
use crate::model::Frame;
use crate::reports::trace::write_json;
use crate::schedule::TaskIdentity;

const PRIORITY_WIDTH: usize = 8;
/// The three columns of times, in a row that has none.
const NO_TIMES: usize = 34;

#[derive(Serialize)]
pub struct Row<'a> {
    #[serde(flatten)]
    pub what: What<'a>,
    pub time_ns: Nanos,
    pub cpu: u32,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum What<'a> {
    Switch(Run<'a>),
    Wakeup { waker: &'a TaskIdentity, task: &'a TaskIdentity },
    Migration { mover: &'a TaskIdentity, task: &'a TaskIdentity, from_cpu: u32, to_cpu: u32 },
    Lost { count: Option<u64> },
}

#[derive(Serialize)]
pub struct Run<'a> {
    pub task: &'a TaskIdentity,
    #[serde(flatten)]
    pub times: Times,
    pub state: char,
    /// Why it goes to sleep, where the recording says so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<&'static str>,
    pub prio: Option<i32>,
    /// Set if it had another priority when it got the CPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prio_before: Option<i32>,
    pub next: Next<'a>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub stack: &'a [Frame],
}

/// `None` where the recording does not tell, which the text shows as zero.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Times {
    #[serde(rename = "wait_ns")]
    pub wait: Option<Nanos>,
    #[serde(rename = "delay_ns")]
    pub delay: Option<Nanos>,
    #[serde(rename = "run_ns")]
    pub run: Option<Nanos>,
    /// The part of the delay that a quota caused, if any.
    #[serde(rename = "throttled_ns", skip_serializing_if = "Option::is_none")]
    pub throttled: Option<Nanos>,
}

#[derive(Serialize)]
pub struct Next<'a> {
    pub name: Cow<'a, str>,
    pub tid: Tid,
}

pub struct Printer<'a, W> {
    pub out: W,
    options: &'a Options,
    /// The name column grows with the longest name so far.
    pub name_width: usize,
    /// The `-V` column has a place for each CPU, and one to spare.
    visual_width: usize,
    needs_heading: bool,
    line: Line,
}

impl<'a, W: Write> Printer<'a, W> {
    pub fn new(out: W, options: &'a Options, cpus: u32) -> Self {
        let needs_heading = !options.summary_only && !options.json;
        let visual_width = cpus as usize + 1;
        Self { out, options, name_width: 30, visual_width, needs_heading, line: Line(Vec::new()) }
    }

    /// Prints the heading, unless that has been done.
    pub fn heading(&mut self) -> io::Result<()> {
        if !std::mem::take(&mut self.needs_heading) {
            return Ok(());
        }
        let (Options { cpu_visual, show_prio, state, .. }, width) = (self.options, self.name_width);
        let digits = (0..self.visual_width as u32).filter_map(|cpu| char::from_digit(cpu % 16, 16));
        let digits: String = digits.collect();
        let rule = "-".repeat(width.max(self.visual_width));
        let lines = [
            [
                "time",
                "cpu",
                &digits,
                "task name",
                "prio",
                "wait time",
                "sch delay",
                "run time",
                "state",
            ],
            ["", "", "", "[tid/pid]", "", "(msec)", "(msec)", "(msec)", ""],
            [rule.as_str(); 9],
        ];
        for [time, cpu, visual, name, prio, wait, delay, run, letter] in lines {
            write!(self.out, "{time:>15.15} {cpu:>6.6} ")?;
            if *cpu_visual {
                write!(self.out, " {visual:0$.0$} ", self.visual_width)?;
            }
            write!(self.out, " {name:width$.width$}")?;
            if *show_prio {
                write!(self.out, "  {prio:PRIORITY_WIDTH$.PRIORITY_WIDTH$}")?;
            }
            write!(self.out, "  {wait:>9.9}  {delay:>9.9}  {run:>9.9}")?;
            if *state {
                write!(self.out, "  {letter:5.5}")?;
            }
            writeln!(self.out)?;
        }
        Ok(())
    }

    #[inline]
    pub fn row(&mut self, row: &Row) -> anyhow::Result<()> {
        if self.options.json {
            return Ok(write_json(&mut self.out, row)?);
        }
        self.heading()?;
        self.line.0.clear();
        self.line.decimal::<6>(row.time_ns / 1000, 15);
        match row.what {
            What::Switch(ref run) => self.run(row.cpu, run)?,
            What::Wakeup { waker, task } => {
                self.remark(row.cpu, b' ', waker);
                write!(self.line.0, "awakened: {}", task.label)?;
            }
            What::Migration { mover, task, from_cpu, to_cpu } => {
                self.remark(row.cpu, b'm', mover);
                write!(self.line.0, "migrated: {} cpu {from_cpu} => {to_cpu}", task.label)?;
            }
            What::Lost { count } => {
                let count = count.map_or("some".into(), |count| count.to_string());
                write!(self.line.0, "lost {count} events on cpu {}", row.cpu as i32)?;
            }
        }
        self.line.0.push(b'\n');
        Ok(self.out.write_all(&self.line.0)?)
    }

    #[inline]
    fn run(&mut self, cpu: u32, run: &Run) -> io::Result<()> {
        self.lead(cpu, if run.task.is_idle() { b'i' } else { b's' }, &run.task.label);
        let (line, options) = (&mut self.line, self.options);
        if options.show_prio {
            let before = run.prio_before.map_or(String::new(), |before| format!("{before}->"));
            let prio = run.prio.map_or("?".into(), |prio| prio.to_string());
            line.column(&(before + &prio), PRIORITY_WIDTH);
            line.spaces(1);
        }
        for time in [run.times.wait, run.times.delay, run.times.run] {
            line.decimal::<3>(time.unwrap_or(0) / 1000, 10);
        }
        if options.state {
            write!(line.0, " {:>5} ", run.state)?;
        }
        if options.next {
            line.column(&format!("next: {}[{}]", run.next.name, run.next.tid), self.name_width);
        } else if options.wakeups {
            line.spaces(2 + self.name_width);
        }
        if let Some(throttled) = run.times.throttled {
            line.0.extend_from_slice(b" throttled: ");
            line.decimal::<3>(throttled / 1000, 0);
        }
        if let Some(reason) = run.reason.filter(|_| options.state) {
            write!(line.0, " reason: {reason} ")?;
        }
        for (depth, frame) in run.stack.iter().enumerate() {
            line.0.extend_from_slice(if depth == 0 { b"   " } else { b" <- " });
            line.0.extend_from_slice(frame.name().as_bytes());
        }
        Ok(())
    }

    /// Begins a row about something that `actor` did to another task.
    fn remark(&mut self, cpu: u32, mark: u8, actor: &TaskIdentity) {
        self.lead(cpu, mark, if actor.is_idle() { &actor.name } else { &actor.label });
        self.line.spaces(NO_TIMES + if self.options.show_prio { PRIORITY_WIDTH + 2 } else { 0 });
    }

    /// The columns from the CPU to the name.
    #[inline]
    fn lead(&mut self, cpu: u32, mark: u8, name: &str) {
        self.line.0.push(b'[');
        self.line.digits::<4>(cpu.into());
        self.line.0.extend_from_slice(b"] ");
        if self.options.cpu_visual {
            let margin = if mark == b'm' { 2 } else { 1 };
            self.visual_width = self.visual_width.max(cpu as usize + 1);
            self.line.spaces(margin + cpu as usize);
            self.line.0.push(mark);
            self.line.spaces(self.visual_width - cpu as usize - 1 + margin);
        }
        self.name_width = self.line.column(name, self.name_width);
        self.line.spaces(1);
    }
}

/// A row under construction. `format!` would take most of the time of a run.
struct Line(Vec<u8>);

impl Line {
    #[inline]
    fn spaces(&mut self, count: usize) {
        self.0.resize(self.0.len() + count, b' ');
    }

    /// A space, and `text` padded to `width`. It gives the width that this took.
    #[inline]
    fn column(&mut self, text: &str, width: usize) -> usize {
        let own = if text.is_ascii() { text.len() } else { text.width() };
        self.0.push(b' ');
        self.0.extend_from_slice(text.as_bytes());
        self.spaces(width.saturating_sub(own));
        width.max(own)
    }

    /// The last `N` digits.
    #[inline]
    fn digits<const N: usize>(&mut self, mut number: u64) {
        let mut digits = [0; N];
        for digit in digits.iter_mut().rev() {
            *digit = b'0' + (number % 10) as u8;
            number /= 10;
        }
        self.0.extend_from_slice(&digits);
    }

    /// `number` with a point before its last `N` digits, right-aligned in `width`, and a space.
    #[inline]
    fn decimal<const N: usize>(&mut self, number: u64, width: usize) {
        // Nearly every length is under ten milliseconds, and takes one copy of a fixed size.
        if N == 3 && width == 10 && number < 10_000 {
            let digit = |place: u64| b'0' + (number / place % 10) as u8;
            let [a, b, c, d] = [digit(1000), digit(100), digit(10), digit(1)];
            return self
                .0
                .extend_from_slice(&[b' ', b' ', b' ', b' ', b' ', a, b'.', b, c, d, b' ']);
        }
        let mut buffer = itoa::Buffer::new();
        let whole = buffer.format(number / 10_u64.pow(N as u32));
        self.spaces(width.saturating_sub(whole.len() + 1 + N));
        self.0.extend_from_slice(whole.as_bytes());
        self.0.push(b'.');
        self.digits::<N>(number);
        self.0.push(b' ');
    }
}
