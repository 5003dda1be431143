//! What happened between two polls, and the bytes that stand for it.

use std::sync::Arc;

use anyhow::Result;
use schedmon_common::Nanos;

use super::codec::{self, Stored};
use crate::explain::{Subject, Window};
use crate::groups::slow::{GroupWaits, KeptWaits, Thresholds};
use crate::groups::{GroupId, Labels};

#[derive(Clone, Default)]
pub struct Step {
    pub window: Window,
    pub waits: KeptWaits,
}

/// A step is stored in parts, so that a question unpacks only what it needs.
#[derive(Clone, Copy)]
pub enum Part {
    /// The window without its subjects.
    Node,
    Groups,
    Waits,
}

/// A step's parts in the order of [`Part`]. A recording has only the first.
pub type Parts = [Vec<u8>; 3];

impl Step {
    /// Adds the step that follows this one. The sums stay exact, and the worst waits are kept.
    pub fn merge(&mut self, later: Self, thresholds: &Thresholds) {
        self.window.merge(later.window);
        self.waits.merge(later.waits);
        // Under a churn of names, a long step would otherwise hold every group that ever lived.
        let most = 2 * self.window.max_groups.max(512);
        self.window.keep_busiest(most);
        self.waits.trim(thresholds, most);
    }

    /// It leaves the step as it was.
    pub fn pack(&mut self) -> Result<Parts> {
        let subjects = std::mem::take(&mut self.window.subjects);
        let node = codec::pack(|out| self.window.put(out));
        self.window.subjects = subjects;
        let waits: Vec<_> = self.waits.groups().cloned().collect();
        Ok([
            node?,
            codec::pack(|out| self.window.subjects.put(out))?,
            codec::pack(|out| waits.put(out))?,
        ])
    }

    pub fn unpack([node, groups, waits]: &Parts, wall_offset: Option<i64>) -> Result<Self> {
        let subjects = unpack_groups(groups, wall_offset, None)?;
        Ok(Self {
            window: Window { subjects, ..unpack_node(node, wall_offset)? },
            waits: unpack_waits(waits, wall_offset, &|_, _| true)?,
        })
    }

    /// From the earliest start of a finished wait to the latest end of any, with the step's own time.
    pub(super) fn reach(&self) -> (Nanos, Nanos) {
        let period = self.window.period;
        let waits = self.waits.groups().flat_map(|group| &group.waits);
        waits.fold((period.start.monotonic, period.end.monotonic), |(from, to), wait| {
            let from = if wait.open { from } else { from.min(wait.start.monotonic) };
            (from, to.max(wait.end().monotonic))
        })
    }
}

pub(super) fn unpack_node(packed: &[u8], wall_offset: Option<i64>) -> Result<Window> {
    codec::unpack(packed, wall_offset, Window::take)
}

pub(super) fn unpack_groups(
    packed: &[u8],
    wall_offset: Option<i64>,
    only: Option<GroupId>,
) -> Result<Vec<Subject>> {
    let wanted = |id: GroupId| only.is_none_or(|only| only == id);
    codec::unpack(packed, wall_offset, |input| input.list_where(wanted))
}

pub(super) fn unpack_waits(
    packed: &[u8],
    wall_offset: Option<i64>,
    wanted: &dyn Fn(GroupId, &Labels) -> bool,
) -> Result<KeptWaits> {
    let wanted = |(id, labels): (GroupId, Arc<Labels>)| wanted(id, &labels);
    let groups: Vec<GroupWaits> =
        codec::unpack(packed, wall_offset, |input| input.list_where(wanted))?;
    Ok(groups.into_iter().collect())
}
