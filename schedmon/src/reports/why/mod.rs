//! `why`'s answer, as text for someone on call and as JSON Lines.

mod page;
mod path;
mod text;
mod wait;

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use schedmon_common::Pid;
use serde::Serialize;

pub use self::page::Style;
pub use self::wait::wait_lines;
use super::titles::{Title, Titled};
use crate::explain::why::{Answer, Comparison, Path, Verdict};

pub struct Report {
    pub comparison: Option<Comparison>,
    pub path: Option<Path>,
    pub answer: Answer,
    pub verdicts: Vec<Verdict>,
    pub titles: BTreeMap<Pid, Title>,
}

impl Report {
    pub fn write_json(&self, out: &mut impl Write) -> Result<()> {
        let Answer { findings, waits, workloads, summary } = &self.answer;
        write_lines(findings, out)?;
        let title = |pid: Option<Pid>| self.titles.get(&pid?).cloned();
        write_lines(waits.iter().map(|item| Titled { item, title: title(item.task.pid) }), out)?;
        write_lines(self.comparison.iter().flat_map(|comparison| &comparison.changes), out)?;
        write_lines(&self.comparison, out)?;
        write_lines(&self.path, out)?;
        write_lines(workloads, out)?;
        write_lines(&self.verdicts, out)?;
        write_lines([summary], out)
    }
}

fn write_lines(lines: impl IntoIterator<Item: Serialize>, out: &mut impl Write) -> Result<()> {
    for line in lines {
        serde_json::to_writer(&mut *out, &line)?;
        writeln!(out)?;
    }
    Ok(())
}
