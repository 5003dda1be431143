//! Any tracepoint as metrics.
//!
//! Each source of events has rings and a thread of its own, so a flood in one costs the others
//! nothing. A thread publishes a copy of its counts at each tick. A scrape takes the latest copies,
//! so it never waits for those threads, however many events there are.

mod contenders;
mod cpu_budget;
mod family;
mod histogram;
mod names;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{fmt, mem, thread};

use anyhow::Result;
use prometheus_client::encoding::DescriptorEncoder;

use self::cpu_budget::CpuBudget;
use self::family::{Accumulator, Family};
use self::names::Register;
use super::Contributor;
use crate::events::language::{Attribute, Mistake, Selector, Usage};
use crate::events::{Live, Record, Source};
use crate::os::clock;
use crate::symbols::Kernel;

pub const USAGE: Usage = {
    use Attribute::{Alias, Comm, Key, Num, TopAdd, TopBy};
    Usage { command: "serve", attributes: &[Alias, Key, Comm, TopBy, TopAdd, Num] }
};

/// The open sources, before their threads start.
pub struct CustomMetrics {
    readers: Vec<Reader>,
    kernel: Kernel,
}

struct Reader {
    source: Live,
    /// One for each of the source's formats.
    accumulators: Vec<Accumulator>,
    shed: u64,
}

struct Counts {
    families: Vec<Family>,
    shed: u64,
    skipped: u64,
}

/// What the readers and the scrapes share.
struct Shared {
    /// Each reader's latest counts.
    published: Vec<Mutex<Arc<Counts>>>,
    budget: CpuBudget,
    kernel: Kernel,
}

impl CustomMetrics {
    /// Each source comes with the selector of each of its formats.
    pub fn new(sources: Vec<(Live, Vec<&Selector>)>) -> Result<Self, Mistake> {
        let kernel = Kernel::running();
        let selectors = sources.iter().flat_map(|(_, selectors)| selectors);
        // The table is read at first use, which must come before the daemon gives up its rights.
        if selectors.flat_map(|it| it.attributes()).any(|(_, text)| text.contains("ksymbol")) {
            kernel.frame(0);
        }
        let (mut register, mut readers) = (Register::default(), Vec::new());
        for (source, selectors) in sources {
            let accumulators = selectors.iter().zip(source.formats()).map(|(selector, format)| {
                Accumulator::new(selector, format, register.claim_for(selector, &format.name)?)
            });
            let accumulators = accumulators.collect::<Result<_, _>>()?;
            readers.push(Reader { source, accumulators, shed: 0 });
        }
        Ok(Self { readers, kernel })
    }

    /// Every event from the return of this call on is counted.
    pub fn start(self) -> Result<Arc<dyn Contributor>> {
        let published = self.readers.iter().map(|reader| Mutex::new(reader.counts())).collect();
        let budget = CpuBudget::new(self.readers.len());
        let shared = Arc::new(Shared { published, budget, kernel: self.kernel });
        for (index, mut reader) in self.readers.into_iter().enumerate() {
            reader.source.advance()?;
            let shared = shared.clone();
            thread::Builder::new().name("custom-metrics".into()).spawn(move || {
                if let Err(error) = reader.read(index, &shared) {
                    tracing::error!("{} has stopped: {error:#}", reader.name());
                }
            })?;
        }
        Ok(shared)
    }
}

impl Reader {
    fn read(&mut self, index: usize, shared: &Shared) -> Result<()> {
        let (mut changed, mut cpu_time) = (false, 0);
        while let Some(record) = self.source.next()? {
            changed |= matches!(record, Record::Event(_) | Record::Lost { .. });
            match record {
                Record::Event(event) => self.accumulators[event.index].add(&event, &shared.kernel),
                Record::Lost { count, .. } => self.shed(count),
                // Sleeping only between the source's rounds leaves the excess to the kernel.
                Record::Tick { time } => {
                    if mem::take(&mut changed) {
                        for accumulator in &mut self.accumulators {
                            accumulator.review(time);
                            accumulator.warn_once();
                        }
                        *shared.published[index].lock().unwrap_or_else(PoisonError::into_inner) =
                            self.counts();
                    }
                    let before = mem::replace(&mut cpu_time, clock::thread_cpu_time());
                    let used = Duration::from_nanos(cpu_time - before);
                    thread::sleep(shared.budget.charge(index, used, Instant::now()));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn shed(&mut self, count: u64) {
        if self.shed == 0 {
            tracing::warn!("{} is shedding events; give its selector a filter", self.name());
        }
        self.shed += count;
    }

    fn name(&self) -> String {
        let first = self.accumulators[0].family.name();
        match self.accumulators.len() - 1 {
            0 => first,
            others => format!("{first}, with {others} more of its selector,"),
        }
    }

    fn counts(&self) -> Arc<Counts> {
        Arc::new(Counts {
            families: self.accumulators.iter().map(|each| each.family.clone()).collect(),
            shed: self.shed,
            skipped: self.accumulators.iter().map(Accumulator::skipped).sum(),
        })
    }
}

impl Shared {
    fn latest(&self) -> impl Iterator<Item = Arc<Counts>> {
        self.published.iter().map(|it| it.lock().unwrap_or_else(PoisonError::into_inner).clone())
    }
}

impl Contributor for Shared {
    fn losses(&self) -> Vec<(&'static str, u64)> {
        vec![
            ("custom_shed", self.latest().map(|counts| counts.shed).sum()),
            ("custom_value", self.latest().map(|counts| counts.skipped).sum()),
        ]
    }

    fn encode(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        self.latest()
            .try_for_each(|counts| counts.families.iter().try_for_each(|it| it.encode(encoder)))
    }
}
