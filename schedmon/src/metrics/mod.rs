//! From groups to Prometheus.

pub mod custom;
mod disks;
mod histogram;
mod process;
mod scheduler;

use std::fmt;
use std::sync::Arc;

use anyhow::Result;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeCounterValue, MetricEncoder, NoLabelSet, prometheus_protobuf,
    prometheus_text, text,
};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
pub use scheduler::GroupHistograms;

use crate::groups::Snapshot;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    OpenMetrics,
    /// The only one with native histograms.
    Protobuf,
}

impl Format {
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Text => prometheus_text::CONTENT_TYPE,
            Self::OpenMetrics => "application/openmetrics-text; version=1.0.0; charset=utf-8",
            Self::Protobuf => {
                "application/vnd.google.protobuf; proto=io.prometheus.client.MetricFamily; encoding=delimited"
            }
        }
    }
}

/// A part of the daemon that has metrics or losses of its own.
pub trait Contributor: Send + Sync {
    /// Its counts for `schedmon_lost_events_total`, by reason. Every reason is there from the start.
    fn losses(&self) -> Vec<(&'static str, u64)>;

    fn encode(&self, _encoder: &mut DescriptorEncoder) -> fmt::Result {
        Ok(())
    }
}

/// What a scrape holds.
#[derive(Clone)]
pub struct Exposition {
    pub histograms: GroupHistograms,
    pub per_cpu: bool,
    pub contributors: Vec<Arc<dyn Contributor>>,
}

impl Exposition {
    pub fn encode(&self, snapshot: Arc<Snapshot>, format: Format) -> Result<Vec<u8>> {
        let mut registry = Registry::default();
        registry.register_collector(Box::new(Scrape { exposition: self.clone(), snapshot }));
        let mut body = String::new();
        match format {
            Format::Text => prometheus_text::encode(&mut body, &registry)?,
            Format::OpenMetrics => text::encode(&mut body, &registry)?,
            Format::Protobuf => return Ok(prometheus_protobuf::encode_to_vec(&registry)?),
        }
        Ok(body.into_bytes())
    }
}

struct Scrape {
    exposition: Exposition,
    snapshot: Arc<Snapshot>,
}

impl fmt::Debug for Scrape {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("Scrape")
    }
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let Exposition { histograms, per_cpu, contributors } = &self.exposition;
        scheduler::encode(&mut encoder, &self.snapshot, *histograms)?;
        if *per_cpu {
            scheduler::encode_cpus(&mut encoder, &self.snapshot)?;
        }
        disks::encode(&mut encoder, &self.snapshot, *histograms)?;
        for contributor in contributors {
            contributor.encode(&mut encoder)?;
        }
        let help = "Events that schedmon dropped or missed.";
        let mut family =
            encoder.encode_descriptor("schedmon_lost_events", help, None, MetricType::Counter)?;
        let theirs = contributors.iter().flat_map(|contributor| contributor.losses());
        for (reason, count) in self.snapshot.losses.iter().copied().chain(theirs) {
            counter(&mut family.encode_family(&[("reason", reason)])?, &count)?;
        }
        process::encode(&mut encoder)
    }
}

fn counter(series: &mut MetricEncoder, value: &impl EncodeCounterValue) -> fmt::Result {
    series.encode_counter::<NoLabelSet, _, u64>(value, None)
}

fn seconds(nanos: impl Into<u128>) -> f64 {
    nanos.into() as f64 / 1e9
}
