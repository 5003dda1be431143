//! What `task-state` saw, and what it missed.

use schedmon_common::waits::traced::Loss;

use super::assembler::TracedWait;
use crate::model::{Wait, seconds};
use crate::probe::waits::Tracer;

#[derive(Default, serde::Serialize)]
#[serde(tag = "type", rename = "statistics")]
pub struct Statistics {
    waits_printed: u64,
    waits_lost: u64,
    stacks_missing: u64,
    wakers_missing: u64,
    intervals_lost: u64,
    events_missed: u64,
    threads_untraced: u64,
    idle_waits: u64,
    idle_seconds: f64,
}

impl Statistics {
    pub fn note_wait(&mut self, TracedWait { wait, lacks_stack, .. }: &TracedWait) {
        self.waits_printed += 1;
        self.stacks_missing += u64::from(*lacks_stack);
        let ended_sleep = wait.state.is_asleep() && !wait.open;
        self.wakers_missing += u64::from(ended_sleep && wait.waker.is_none());
    }

    pub fn note_idle(&mut self, wait: &Wait) {
        self.idle_waits += 1;
        self.idle_seconds += seconds(wait.length);
    }

    pub fn note_losses(&mut self, tracer: &Tracer) -> anyhow::Result<()> {
        self.waits_lost = tracer.lost(Loss::Wait)?;
        self.intervals_lost = tracer.lost(Loss::Span)?;
        self.events_missed = tracer.lost(Loss::MissedEvent)?;
        self.threads_untraced = tracer.lost(Loss::Allocation)?;
        Ok(())
    }

    pub fn log(&self) {
        let Self { waits_printed, waits_lost, stacks_missing, wakers_missing, .. } = self;
        tracing::info!(
            "{waits_printed} waits printed, {waits_lost} lost; \
             {stacks_missing} lack a stack and {wakers_missing} a waker"
        );
        if let Self { idle_waits: count @ 1.., idle_seconds, .. } = self {
            tracing::info!("{count} idle waits, of {idle_seconds:.1} s in all, were left out");
        }
        for (count, what) in [
            (
                *waits_lost,
                "waits came faster than they were printed; raise --than, or select fewer tasks",
            ),
            (
                self.intervals_lost,
                "intervals are missing from the table's rows; select fewer tasks",
            ),
            (
                self.events_missed,
                "switches or wakeups were not seen, so the waits around them are dropped or longer",
            ),
            (self.threads_untraced, "threads were not traced, for lack of kernel memory"),
        ] {
            if count > 0 {
                tracing::warn!("{count} {what}");
            }
        }
    }
}
