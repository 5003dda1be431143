//! How much of the machine's time a source covered, and the words for what it did not.

use anyhow::Result;
use schedmon_common::Nanos;

#[derive(Default)]
pub struct Coverage {
    pub start: Nanos,
    pub end: Nanos,
    /// How often a CPU's outgoing task was not the one last seen to come in.
    pub missing_switches: u64,
    pub has_wakeups: bool,
    /// By CPU, the time for which it is not known what ran there.
    pub unseen: Vec<Nanos>,
    /// In ascending order.
    pub unrecorded_cpus: Vec<u32>,
    /// A recording that does not say whose events it holds may have neither of these.
    pub has_all_tasks: bool,
    pub has_only_some_tasks: bool,
    pub(super) has_losses: bool,
    pub(super) has_selected: bool,
    /// Why the source ended early.
    pub(super) failure: Option<anyhow::Error>,
}

impl Coverage {
    /// A sentence on how much was not seen, and why. There is none for a whole recording.
    pub fn note(&self) -> Option<String> {
        let unseen: f64 = self.unseen.iter().map(|&time| time as f64).sum();
        let whole = self.end.saturating_sub(self.start) as f64 * self.unseen.len() as f64;
        let cpus = match self.unrecorded_cpus[..] {
            [cpu] => format!("CPU {cpu} was not recorded"),
            _ => format!("CPUs {} were not recorded", ranges(&self.unrecorded_cpus)),
        };
        let causes = [
            (!self.unrecorded_cpus.is_empty(), cpus.as_str()),
            (self.has_only_some_tasks, "only some tasks were recorded"),
            (self.has_losses, "events were lost or overwritten"),
            (
                self.missing_switches > 0 && !(self.has_all_tasks || self.has_only_some_tasks),
                "switches are missing",
            ),
        ];
        let causes: Vec<_> = causes.iter().filter(|it| it.0).map(|it| it.1).collect();
        (unseen > 0.0 && !causes.is_empty()).then(|| {
            format!(
                "{:.1}% of the CPUs' time was not seen, as {}. What tasks did then is left out.",
                (100.0 * unseen / whole).max(0.1),
                causes.join(" and ")
            )
        })
    }

    /// An empty report would otherwise read as if nothing had waited.
    pub fn warn_if_none_selected(&self) {
        if !self.has_selected {
            tracing::warn!("no task matches the selection; leave it out to see which tasks ran");
        }
    }

    /// Warns of missing switches, and passes the source's error on. Call it after the report.
    /// `effect` says what the missing switches did to the report.
    pub fn warn_of_gaps(self, effect: &str) -> Result<()> {
        if let (count @ 1.., false) = (self.missing_switches, self.has_only_some_tasks) {
            tracing::warn!("missing switches: {count}; {effect}");
        }
        self.failure.map_or(Ok(()), Err)
    }
}

/// `1-3,8`
fn ranges(cpus: &[u32]) -> String {
    let range = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    cpus.chunk_by(|cpu, next| cpu + 1 == *next).map(range).collect::<Vec<_>>().join(",")
}
