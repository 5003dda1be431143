//! The programs of `task-state` and `stuck`, and what they send.

use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use aya::maps::{Array, HashMap, MapData, PerCpuArray, PerCpuValues, RingBuf};
use bytemuck::Zeroable;
use schedmon_common::cgroup::CgroupId;
use schedmon_common::waits::tally::Tally;
use schedmon_common::waits::traced::{
    Identity, Loss, OpenWait, ROOT_PROCESS, ROOT_THREAD, Settings, Span, StackHead, UserStack, Wait,
};
use schedmon_common::{Nanos, Pid, State, Tid};

use super::frames::KernelFrames;
use crate::probe::CgroupPaths;
use crate::probe::object::{Object, Plain};

/// The rings hold 3,000 waits, or about 500 with user stacks, and 110,000 spans.
const WAITS_BYTES: u32 = 4 << 20;
const WAITS_WITH_STACKS_BYTES: u32 = 16 << 20;
const SPANS_BYTES: u32 = 8 << 20;
/// A ring that stays empty gets this size, which is a multiple of every page size.
const UNUSED_BYTES: u32 = 64 << 10;
/// No program runs this long, so after it none still writes to the tallies that were swapped out.
const GRACE: Duration = Duration::from_millis(1);

/// Where `pt_regs` has the instruction pointer, and the stack pointer. The later of them is the
/// last general register.
const IP_OFFSET: u32 = 8 * if cfg!(target_arch = "aarch64") { 32 } else { 16 };
const SP_OFFSET: u32 = 8 * if cfg!(target_arch = "aarch64") { 31 } else { 19 };

#[derive(Default)]
pub struct Plan {
    pub states: Vec<State>,
    pub threshold: Duration,
    pub stacks: bool,
    pub per_thread: bool,
    /// Wakeups by TCP packets are told apart as requests and replies.
    pub follows_tcp: bool,
    pub pids: Vec<Pid>,
    pub tids: Vec<Tid>,
    /// A process to follow from its `exec` on.
    pub command: Option<Pid>,
    /// Tasks are also selected by name or workload, through [`Tracer::set_verdict`].
    pub by_identity: bool,
}

pub enum Message {
    Wait(Box<Wait>),
    UserStack(Box<StackHead>, Vec<u8>),
}

pub struct Tracer {
    /// This is `None` once tracing has ended.
    object: Option<Object>,
    pub frames: KernelFrames,
    paths: CgroupPaths,
    waits: RingBuf<MapData>,
    spans: RingBuf<MapData>,
    verdicts: HashMap<MapData, Plain<Identity>, u32>,
    tallies: PerCpuArray<MapData, Plain<Tally>>,
    filling: Array<MapData, u32>,
    losses: PerCpuArray<MapData, u64>,
}

impl Plan {
    fn settings(&self) -> Settings {
        let by_id = self.command.is_some() || !self.pids.is_empty() || !self.tids.is_empty();
        Settings {
            threshold: self.threshold.as_nanos() as Nanos,
            states: self.states.iter().map(|&state| 1 << state as u32).sum(),
            by_id: by_id.into(),
            command: self.command.unwrap_or(0),
            by_identity: self.by_identity.into(),
            stacks: self.stacks.into(),
            per_thread: self.per_thread.into(),
            own_pid: std::process::id(),
            registers_bytes: IP_OFFSET.max(SP_OFFSET) + 8,
            ip_offset: IP_OFFSET,
            sp_offset: SP_OFFSET,
        }
    }

    /// `task_newtask` comes last, so that no record exists before the programs that keep it.
    fn attach(&self, object: &mut Object) -> Result<()> {
        if self.stacks {
            attach_resume(object);
        }
        if self.follows_tcp {
            crate::probe::exchanges::attach_to_tcp(object)?;
        }
        if self.states.contains(&State::Throttled) {
            object.attach(&["sched_migrate_task", "cgroup_attach_task"])?;
        }
        object.attach(&["sched_waking", "sched_wakeup", "sched_switch", "sched_wakeup_new"])?;
        object.attach(&["sched_process_exit", "task_newtask"])?;
        if self.command.is_some() {
            object.attach(&["sched_process_exec"])?;
        }
        Ok(())
    }
}

/// Attaches to a thread's return from the scheduler, in the cheapest way that the kernel allows.
fn attach_resume(object: &mut Object) {
    let attached = object.attach(&["sched_exit_tp"]).or_else(|_| object.attach_exit("schedule"));
    if let Err(error) = attached.or_else(|_| object.attach_return_probe("finish_task_switch")) {
        tracing::warn!("waits will have no user stacks: {error:#}");
    }
}

impl Tracer {
    pub fn start(plan: &Plan) -> Result<Self> {
        Self::load(plan, |object| plan.attach(object))
    }

    /// Attaches nothing, so it has only the waits that [`Self::end`] finds open.
    pub fn look(plan: &Plan) -> Result<Self> {
        Self::load(plan, |_| Ok(()))
    }

    fn load(plan: &Plan, attach: impl FnOnce(&mut Object) -> Result<()>) -> Result<Self> {
        let mut object = Object::open(
            aya::include_bytes_aligned!("../../../bpf/tracer.o"),
            &[("SETTINGS", bytemuck::bytes_of(&plan.settings()))],
            &[
                ("WAITS", if plan.stacks { WAITS_WITH_STACKS_BYTES } else { WAITS_BYTES }),
                (
                    "SPANS",
                    if plan.per_thread || plan.by_identity { SPANS_BYTES } else { UNUSED_BYTES },
                ),
                ("ROOTS", (plan.pids.len() + plan.tids.len() + 1) as u32),
            ],
        )?;
        let mut roots: HashMap<_, u32, u32> = object.take_map("ROOTS")?;
        plan.tids.iter().try_for_each(|tid| roots.insert(tid, ROOT_THREAD, 0))?;
        plan.pids.iter().try_for_each(|pid| roots.insert(pid, ROOT_PROCESS, 0))?;
        let frames = KernelFrames::load(&mut object)?;
        object.load_iterator("adopt_tasks")?;
        object.load_iterator("open_waits")?;
        attach(&mut object)?;
        object.done_loading();
        object.iterate("adopt_tasks")?.read_to_end(&mut Vec::new())?;
        Ok(Self {
            frames,
            paths: CgroupPaths::take_from(&mut object)?,
            waits: object.take_map("WAITS")?,
            spans: object.take_map("SPANS")?,
            verdicts: object.take_map("VERDICTS")?,
            tallies: object.take_map("TALLIES")?,
            filling: object.take_map("FILLING")?,
            losses: object.take_map("LOSSES")?,
            object: Some(object),
        })
    }

    /// A descriptor that is readable while waits are in the ring.
    pub fn waits_fd(&self) -> Result<OwnedFd> {
        Ok(self.waits.as_fd().try_clone_to_owned()?)
    }

    pub fn next_message(&mut self) -> Option<Message> {
        let record = self.waits.next()?;
        Some(match bytemuck::try_from_bytes::<UserStack>(&record) {
            Ok(UserStack { head, memory }) => Message::UserStack(
                Box::new(*head),
                memory.as_flattened()[..head.copied as usize].into(),
            ),
            Err(_) => Message::Wait(Box::new(*bytemuck::from_bytes(&record))),
        })
    }

    pub fn next_span(&mut self) -> Option<Span> {
        self.spans.next().map(|record| *bytemuck::from_bytes(&record))
    }

    /// Without a verdict, the kernel goes on sending that identity's intervals to be judged.
    pub fn set_verdict(&mut self, identity: &Identity, verdict: Option<bool>) {
        let _ = match verdict {
            Some(verdict) => self.verdicts.insert(Plain(*identity), u32::from(verdict), 0),
            None => self.verdicts.remove(&Plain(*identity)),
        };
    }

    pub fn cgroup_path(&self, id: CgroupId) -> Option<Vec<u8>> {
        self.paths.path(id)
    }

    /// Visits each CPU's tallies since the last call.
    pub fn take_tallies(&mut self, mut visit: impl FnMut(State, &Tally)) -> Result<()> {
        let first = self.filling.get(&0, 0)?;
        self.filling.set(0, State::COUNT as u32 - first, 0)?;
        thread::sleep(GRACE);
        for (index, state) in (first..).zip(State::ALL) {
            let tallies = self.tallies.get(&index, 0)?;
            let used = tallies.iter().filter(|tally| tally.0.calls > 0);
            if used.inspect(|tally| visit(state, &tally.0)).count() > 0 {
                let zeroes = PerCpuValues::try_from(vec![Plain(Tally::zeroed()); tallies.len()])?;
                self.tallies.set(index, zeroes, 0)?;
            }
        }
        Ok(())
    }

    /// Ends tracing, and gives the waits over the threshold that have not ended. What is in the
    /// rings and the tallies can still be taken.
    pub fn end(&mut self) -> Result<Vec<OpenWait>> {
        let mut bytes = Vec::new();
        if let Some(mut object) = self.object.take() {
            object
                .iterate("open_waits")?
                .read_to_end(&mut bytes)
                .context("cannot list the threads")?;
        }
        Ok(bytemuck::pod_collect_to_vec(&bytes))
    }

    pub fn lost(&self, loss: Loss) -> Result<u64> {
        Ok(self.losses.get(&(loss as u32), 0)?.iter().sum())
    }
}
