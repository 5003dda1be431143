//! Any tracepoint as metrics.
//!
//! One thread reads the events and publishes a copy of its counts at each tick. A scrape takes the
//! latest copy, so it never waits for that thread, however many events there are.

mod allowance;
mod family;
mod histogram;
mod names;

use std::sync::{Arc, Mutex, PoisonError};
use std::{fmt, thread};

use anyhow::Result;
use prometheus_client::encoding::DescriptorEncoder;

use self::allowance::Allowance;
use self::family::{Accumulator, Family};
use self::names::Register;
use super::Contributor;
use crate::events::language::{Attribute, Mistake, Selector, Usage};
use crate::events::{Live, Record, Source};
use crate::symbols::Kernel;

pub const USAGE: Usage = {
    use Attribute::{Alias, Comm, Key, Num, TopAdd, TopBy};
    Usage { command: "serve", attributes: &[Alias, Key, Comm, TopBy, TopAdd, Num] }
};

pub struct Reader {
    source: Live,
    /// For each of the source's formats.
    accumulators: Vec<Accumulator>,
    kernel: Kernel,
    shed: u64,
}

#[derive(Default)]
struct Counts {
    families: Vec<Family>,
    shed: u64,
    skipped: u64,
}

#[derive(Default)]
struct Published(Mutex<Arc<Counts>>);

impl Reader {
    /// `selectors` are those of the source's formats, in order.
    pub fn new(selectors: &[Selector], source: Live) -> Result<Self, Mistake> {
        let mut register = Register::default();
        let accumulators = selectors.iter().zip(source.formats()).map(|(selector, format)| {
            Accumulator::new(selector, format, register.claim_for(selector, &format.name)?)
        });
        let accumulators = accumulators.collect::<Result<_, _>>()?;
        let kernel = Kernel::running();
        // The table is read at first use, which must come before the daemon gives up its rights.
        if selectors.iter().flat_map(Selector::attributes).any(|(_, text)| text.contains("ksymbol"))
        {
            kernel.frame(0);
        }
        Ok(Self { source, accumulators, kernel, shed: 0 })
    }

    /// Every event from the return of this call on is counted.
    pub fn start(mut self) -> Result<Arc<dyn Contributor>> {
        self.source.advance()?;
        let published = Arc::new(Published(Mutex::new(self.counts())));
        let shared = published.clone();
        thread::Builder::new().name("custom-metrics".into()).spawn(move || {
            if let Err(error) = self.read(&shared) {
                tracing::error!("custom metrics have stopped: {error:#}");
            }
        })?;
        Ok(published)
    }

    fn read(&mut self, published: &Published) -> Result<()> {
        let mut allowance = Allowance::new();
        let mut changed = false;
        while let Some(record) = self.source.next()? {
            changed |= matches!(record, Record::Event(_) | Record::Lost { .. });
            match record {
                Record::Event(event) => self.accumulators[event.index].add(&event, &self.kernel),
                Record::Lost { count, .. } => self.shed += count,
                // Resting only between the source's rounds leaves the excess to the kernel.
                Record::Tick { time } => {
                    if std::mem::take(&mut changed) {
                        self.accumulators.iter_mut().for_each(|each| each.expire(time));
                        self.publish(published);
                    }
                    allowance.rest_if_overdrawn();
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn counts(&self) -> Arc<Counts> {
        Arc::new(Counts {
            families: self.accumulators.iter().map(|each| each.family.clone()).collect(),
            shed: self.shed,
            skipped: self.accumulators.iter().map(Accumulator::skipped).sum(),
        })
    }

    /// Each kind of loss is also logged, once.
    fn publish(&mut self, published: &Published) {
        self.accumulators.iter_mut().for_each(Accumulator::warn_once);
        let (earlier, counts) = (published.latest(), self.counts());
        if earlier.shed == 0 && counts.shed > 0 {
            tracing::warn!(
                "custom metrics are shedding events; give the busiest selector a filter"
            );
        }
        *published.0.lock().unwrap_or_else(PoisonError::into_inner) = counts;
    }
}

impl Published {
    fn latest(&self) -> Arc<Counts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Contributor for Published {
    fn losses(&self) -> Vec<(&'static str, u64)> {
        let counts = self.latest();
        vec![("custom_shed", counts.shed), ("custom_value", counts.skipped)]
    }

    fn encode(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        self.latest().families.iter().try_for_each(|family| family.encode(encoder))
    }
}
