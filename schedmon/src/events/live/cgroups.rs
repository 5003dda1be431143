//! A live source that also keeps a [`Membership`] in step with the records that it delivers.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;

use super::{Live, Options, Tracefs};
use crate::events::{Event, Format, Machine, Record, Request, Source};
use crate::identity::Membership;
use crate::os::namespace;
use crate::text::until_nul;

/// This flag of `clone3` starts a process in another cgroup. systemd starts services with it.
const CLONE_INTO_CGROUP: u64 = 1 << 33;

pub struct CgroupFollower {
    live: Live,
    /// The events with this index or a higher one are the follower's own.
    first_own: usize,
    membership: Rc<RefCell<Membership>>,
    has_host_pids: bool,
    /// Whether any thread was selected at the start, until the first tick.
    found_any: Option<bool>,
}

impl CgroupFollower {
    /// The arguments are those of [`Live::open`].
    pub fn open(
        tracefs: &Tracefs,
        requests: &[Request],
        options: &Options,
        membership: Rc<RefCell<Membership>>,
    ) -> Result<Self> {
        let own = |system, name, filter| Request {
            filter,
            everywhere: true,
            ..Request::new(system, name)
        };
        let moves = own("cgroup", "cgroup_attach_task", String::new());
        let forks = own("task", "task_newtask", format!("clone_flags & {CLONE_INTO_CGROUP}"));
        Ok(Self {
            live: Live::open(tracefs, &[requests, &[moves, forks]].concat(), options)?,
            first_own: requests.len(),
            membership,
            has_host_pids: namespace::has_host_pids(),
            found_any: Some(false),
        })
    }
}

fn apply(event: &Event, membership: &mut Membership) -> Option<()> {
    let integer = |name| Some(event.format.field(name)?.integer(event.payload)? as u32);
    match event.format.field("dst_path") {
        Some(path) => {
            let path = until_nul(path.bytes(event.payload)?);
            membership.on_move(integer("pid")?, integer("dst_root")?, path);
        }
        None => membership.on_fork_into_cgroup(integer("pid")?),
    }
    Some(())
}

impl Source for CgroupFollower {
    fn formats(&self) -> &[Arc<Format>] {
        &self.live.formats()[..self.first_own]
    }

    fn machine(&self) -> &Machine {
        self.live.machine()
    }

    fn advance(&mut self) -> Result<bool> {
        let membership = &mut *self.membership.borrow_mut();
        while self.live.advance()? {
            match self.live.current() {
                Record::Event(event) if event.index >= self.first_own => {
                    // The fields hold the host's ids, which mean nothing in a pid namespace.
                    if !self.has_host_pids || apply(&event, membership).is_none() {
                        membership.forget();
                    }
                    continue;
                }
                // Before the first tick, the source names every thread that is already there.
                Record::Name { pid, tid, .. } if let Some(found) = &mut self.found_any => {
                    *found |= membership.contains(pid, tid);
                }
                Record::Tick { .. } if self.found_any.take() == Some(false) => tracing::warn!(
                    "no task is in a cgroup that matches yet; /proc/PID/cgroup gives a task's path"
                ),
                Record::Fork { pid, tid, parent_pid, parent_tid, .. } => {
                    membership.on_fork((pid, tid), (parent_pid, parent_tid));
                }
                Record::Lost { .. } => membership.forget(),
                _ => {}
            }
            return Ok(true);
        }
        Ok(false)
    }

    #[inline]
    fn current(&self) -> Record<'_> {
        self.live.current()
    }

    fn finish(&mut self) -> bool {
        self.live.finish()
    }
}
