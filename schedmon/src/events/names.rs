//! Each task's name, kept current as records pass.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::text::until_nul;

/// A task has events after its exit record, so this many exited ones are remembered.
const EXITED_KEPT: usize = 8192;
/// The kernel's `PID_MAX_LIMIT`, which bounds the table whatever a file holds.
const TID_LIMIT: u32 = 1 << 22;

#[derive(Default)]
pub struct TaskNames {
    tasks: FxHashMap<u32, NameEntry>,
    exited: VecDeque<u32>,
}

#[derive(Clone, Copy)]
struct NameEntry {
    name: [u8; 16],
    exited: bool,
}

impl TaskNames {
    #[inline]
    pub fn get(&self, tid: u32) -> Option<&[u8]> {
        match self.tasks.get(&tid) {
            Some(task) => Some(until_nul(&task.name)),
            None => (tid == 0).then_some(b"swapper"),
        }
    }

    pub fn set(&mut self, tid: u32, name: &[u8]) {
        let mut task = NameEntry { name: [0; 16], exited: false };
        let length = name.len().min(task.name.len());
        task.name[..length].copy_from_slice(&name[..length]);
        // In a pid namespace, every task outside it is 0 too.
        if (1..TID_LIMIT).contains(&tid) {
            self.tasks.insert(tid, task);
        }
    }

    pub fn fork(&mut self, tid: u32, parent_tid: u32) {
        match self.tasks.get(&parent_tid).copied() {
            Some(parent) => self.set(tid, &parent.name),
            None => _ = self.tasks.remove(&tid),
        }
    }

    pub fn exit(&mut self, tid: u32) {
        let Some(task) = self.tasks.get_mut(&tid) else { return };
        task.exited = true;
        self.exited.push_back(tid);
        if self.exited.len() > EXITED_KEPT
            && let Some(oldest) = self.exited.pop_front()
            && self.tasks.get(&oldest).is_some_and(|task| task.exited)
        {
            self.tasks.remove(&oldest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn churn_forgets_the_long_dead_but_not_a_reused_tid() {
        let mut names = TaskNames::default();
        names.set(1, b"init");
        names.fork(2, 1);
        names.exit(2);
        assert_eq!(names.get(2), Some(&b"init"[..]));
        names.set(2, b"reused");
        for tid in 3..50_000 {
            names.fork(tid, 1);
            names.exit(tid);
        }
        assert_eq!(names.get(2), Some(&b"reused"[..]));
        assert_eq!(names.tasks.len(), EXITED_KEPT + 2);
    }
}
