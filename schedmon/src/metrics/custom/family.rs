//! One selector's series: how events add to them, and how they are exposed.

use std::fmt;
use std::sync::Arc;

use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder};
use prometheus_client::metrics::MetricType;
use rustc_hash::FxHashMap;

use super::contenders::Contenders;
use super::histogram::Histogram;
use super::names::{self, Names};
use crate::events::language::{Attribute, Faults, Key, KeyReader, Mistake, Numeric, Selector};
use crate::events::{Event, Format};
use crate::symbols::Kernel;

/// Label sets for each selector, besides `(other)`.
const MAX_SERIES: usize = 256;
/// At the cap, a series that has had no event for this long gives up its place.
const EXPIRY_NANOS: u64 = 300_000_000_000;
/// This often, the busiest keys in `(other)` take the places of the quietest series.
const REVIEW_NANOS: u64 = 10_000_000_000;
/// To do so, a key needs this many events since the last review, and twice those of that series.
const MIN_EVENTS: u64 = 4;
/// A displaced series stays this long without growing, so that its last value is scraped.
const LINGER_NANOS: u64 = 120_000_000_000;
const MAX_DISPLACED: usize = 32;
const LABELS: [Attribute; 2] = [Attribute::Key, Attribute::Comm];

/// A value for each of [`LABELS`].
type Labels = [Key; 2];

/// The reading thread's side.
pub struct Accumulator {
    labels: [Option<KeyReader>; 2],
    sums: Vec<Numeric>,
    values: Option<Numeric>,
    /// The current event's labels. They are kept so that their buffers are reused.
    current: Labels,
    contenders: Contenders<Labels>,
    reviewed_at: u64,
    /// How many of the series have been displaced.
    displaced: usize,
    /// How many values were left out because a counter cannot go down.
    negative: u64,
    has_warned: bool,
    pub family: Family,
}

/// What a scrape sees.
#[derive(Clone, Debug)]
pub struct Family {
    event: String,
    names: Arc<Names>,
    labelled: [bool; 2],
    series: FxHashMap<Labels, Series>,
    /// The only series if there are no labels, and otherwise `(other)`.
    rest: Series,
}

#[derive(Clone, Debug)]
struct Series {
    count: u64,
    sums: Vec<u128>,
    histogram: Option<Histogram>,
    last_event: u64,
    /// Its events, halved at each review.
    activity: u64,
    displaced_at: Option<u64>,
}

impl Series {
    fn new(sums: usize) -> Self {
        let sums = vec![0; sums];
        Self { count: 0, sums, histogram: None, last_event: 0, activity: 0, displaced_at: None }
    }
}

impl Accumulator {
    pub fn new(selector: &Selector, format: &Format, names: Names) -> Result<Self, Mistake> {
        let [key, comm] = LABELS.map(|label| selector.get(label));
        let numeric = |text| Numeric::compile(text, format);
        let labelled = [key.is_some(), comm.is_some()];
        let mut rest = Series::new(names.sums.len());
        rest.histogram = (labelled == [false; 2]).then(Histogram::default);
        let (event, names) = (format.to_string(), names.into());
        Ok(Self {
            labels: [
                key.map(|key| KeyReader::compile(key, format)).transpose()?,
                comm.map(|comm| KeyReader::compile_text(comm, format)).transpose()?,
            ],
            sums: names::sums(selector).map(numeric).collect::<Result<_, _>>()?,
            values: selector.get(Attribute::Num).map(numeric).transpose()?,
            current: Labels::default(),
            contenders: Contenders::default(),
            reviewed_at: 0,
            displaced: 0,
            negative: 0,
            has_warned: false,
            family: Family { event, names, labelled, series: FxHashMap::default(), rest },
        })
    }

    pub fn add(&mut self, event: &Event, kernel: &Kernel) {
        let mut labels = self.labels.iter_mut().zip(&mut self.current);
        // A task can be named `(other)`, and equal label sets must be one series.
        let own_labels = labels.all(|(reader, label)| {
            reader.as_mut().is_none_or(|reader| reader.read(event, kernel, label).is_some())
                && label.text != Key::OTHER
        });
        let Family { series: all, rest, labelled, .. } = &mut self.family;
        let has_room = all.len() - self.displaced < MAX_SERIES;
        let series = if !own_labels || *labelled == [false; 2] {
            rest
        } else if let Some(series) = all.get_mut(&self.current) {
            if series.displaced_at.is_some() { rest } else { series }
        } else if has_room {
            all.entry(self.current.clone()).or_insert_with(|| Series::new(self.sums.len()))
        } else {
            self.contenders.add(&self.current);
            rest
        };
        series.count += 1;
        series.activity += 1;
        series.last_event = event.time;
        for (sum, expression) in series.sums.iter_mut().zip(&mut self.sums) {
            match expression.evaluate(event).map(u128::try_from) {
                Some(Ok(value)) => *sum += value,
                Some(Err(_)) => self.negative += 1,
                None => {}
            }
        }
        if let Some(value) = self.values.as_mut().and_then(|values| values.evaluate(event)) {
            series.histogram.get_or_insert_default().record(value);
        }
    }

    /// Frees the places of idle series, and gives those of quiet ones to busier keys.
    pub fn review(&mut self, now: u64) {
        if now < self.reviewed_at + REVIEW_NANOS {
            return;
        }
        let is_first = std::mem::replace(&mut self.reviewed_at, now) == 0;
        if is_first {
            return;
        }
        let all = &mut self.family.series;
        let is_full = all.len() - self.displaced == MAX_SERIES;
        all.retain(|_, series| match series.displaced_at {
            Some(then) => now < then + LINGER_NANOS,
            None => !is_full || now < series.last_event + EXPIRY_NANOS,
        });
        let length = all.len();
        let mut placed: Vec<_> = all.values_mut().filter(|it| it.displaced_at.is_none()).collect();
        self.displaced = length - placed.len();
        let mut free = MAX_SERIES - placed.len();
        placed.sort_by_key(|series| series.activity);
        let (mut quietest, mut admitted) = (placed.into_iter(), Vec::new());
        for (labels, count) in self.contenders.take() {
            let is_outdone = |series: &&mut Series| count >= MIN_EVENTS.max(2 * series.activity);
            if free > 0 {
                free -= 1;
            } else if self.displaced < MAX_DISPLACED
                && let Some(series) = quietest.next().filter(is_outdone)
            {
                series.displaced_at = Some(now);
                self.displaced += 1;
            } else {
                break;
            }
            let empty = Series::new(self.sums.len());
            admitted.push((labels, Series { last_event: now, activity: count, ..empty }));
        }
        all.extend(admitted);
        for series in all.values_mut() {
            series.activity /= 2;
        }
    }

    fn faults(&self) -> impl Iterator<Item = &Faults> {
        let numbers = self.sums.iter().chain(&self.values).map(|number| &number.faults);
        self.labels.iter().flatten().filter_map(KeyReader::faults).chain(numbers)
    }

    /// Values that were left out.
    pub fn skipped(&self) -> u64 {
        self.negative + self.faults().map(Faults::total).sum::<u64>()
    }

    pub fn warn_once(&mut self) {
        if self.has_warned || self.skipped() == 0 {
            return;
        }
        self.has_warned = true;
        self.faults().for_each(Faults::warn);
        if self.negative > 0 {
            let event = &self.family.event;
            tracing::warn!(
                "a counter cannot go down, so the negative values of {event} are left out; filter them, or use num="
            );
        }
    }
}

impl Family {
    pub fn name(&self) -> String {
        format!("{}_total", self.names.count)
    }

    pub fn encode(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let Self { event, names, .. } = self;
        let help = format!("Events of {event}");
        let mut metric =
            encoder.encode_descriptor(&names.count, &help, None, MetricType::Counter)?;
        self.each_series(&mut metric, |series| Some(series.count as f64), encode_counter)?;
        for (index, name) in names.sums.iter().enumerate() {
            let help = format!("A sum over the events of {event}");
            let mut metric = encoder.encode_descriptor(name, &help, None, MetricType::Counter)?;
            self.each_series(
                &mut metric,
                |series| Some(series.sums[index] as f64),
                encode_counter,
            )?;
        }
        let mut all = self.series.values().chain([&self.rest]);
        // Prometheus refuses a protobuf family that has no series.
        if let Some(name) = &names.histogram
            && all.any(|series| series.histogram.is_some())
        {
            let help = format!("A value of each event of {event}");
            let mut metric = encoder.encode_descriptor(name, &help, None, MetricType::Histogram)?;
            self.each_series(&mut metric, |series| series.histogram.as_ref(), Histogram::encode)?;
        }
        Ok(())
    }

    fn each_series<'a, T>(
        &'a self,
        metric: &mut MetricEncoder,
        value: impl Fn(&'a Series) -> Option<T>,
        encode: impl Fn(T, &mut MetricEncoder) -> fmt::Result,
    ) -> fmt::Result {
        let own =
            self.series.iter().map(|(keys, series)| (keys.each_ref().map(Key::to_string), series));
        for (values, series) in own.chain([([Key::OTHER; 2].map(String::from), &self.rest)]) {
            let labels = (0..LABELS.len()).filter(|&at| self.labelled[at]);
            let labels: Vec<_> =
                labels.map(|at| (LABELS[at].name(), values[at].as_str())).collect();
            match value(series) {
                Some(value) if labels.is_empty() => encode(value, metric)?,
                Some(value) => encode(value, &mut metric.encode_family(&labels)?)?,
                None => {}
            }
        }
        Ok(())
    }
}

fn encode_counter(value: f64, encoder: &mut MetricEncoder) -> fmt::Result {
    crate::metrics::counter(encoder, &value)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::events::language::sample::Sample;
    use crate::metrics::custom::USAGE;
    use crate::metrics::custom::names::Register;

    fn accumulator(text: &str, sample: &Sample) -> Accumulator {
        let selector = &Selector::parse_list(text, USAGE).unwrap()[0];
        Accumulator::new(
            selector,
            &sample.format,
            Register::default().claim_for(selector, "b").unwrap(),
        )
        .unwrap()
    }

    /// Adds an event of each key in this second, and gives the series and the count of `(other)`.
    fn add(
        counted: &mut Accumulator,
        keys: impl IntoIterator<Item = i128>,
        second: u64,
    ) -> (usize, u64) {
        let (mut sample, kernel) = (Sample::typical(), Kernel::from_kallsyms(b""));
        let time = (100 + second) * 1_000_000_000;
        for key in keys {
            sample.set("s32", key);
            counted.add(&Event { time, ..sample.event() }, &kernel);
        }
        counted.review(time);
        (counted.family.series.len(), counted.family.rest.count)
    }

    #[test]
    fn keys_past_the_cap_are_other_until_idle_ones_expire() {
        let counted = &mut accumulator("a:b//key=s32/", &Sample::typical());
        assert_eq!(add(counted, 0..300, 0), (256, 44));
        assert_eq!(add(counted, [7], 290), (256, 44));
        assert_eq!(add(counted, [299], 300), (2, 45));
        assert_eq!(add(counted, [299, 300], 301), (3, 45));
    }

    #[test]
    fn a_busy_key_displaces_a_quiet_one_amid_churn_and_the_series_stay_bounded() {
        let counted = &mut accumulator("a:b//key=s32/", &Sample::typical());
        add(counted, 0..256, 0);
        for round in 1..=20 {
            // The first keys stay alive, a thousand others come and go, and one is busy.
            let churn = (0..1000).map(|key| round * 1000 + key);
            let keys = (0..256).chain(churn.flat_map(|key| [key, -1]));
            let (series, _) = add(counted, keys, round as u64 * 10);
            assert_eq!(series, if round <= 12 { 257 } else { 256 }, "round {round}");
        }
        let busiest = counted.family.series.values().map(|series| series.count).max();
        assert_eq!(busiest, Some(19 * 1000));
    }

    #[test]
    fn an_event_counts_even_if_its_values_do_not() {
        let sample = Sample::typical();
        let text = "a:b//comm='\"(other)\"'/top-by=s32/top-add=u8/num=ports[4]/";
        let mut counted = accumulator(text, &sample);
        counted.add(&sample.event(), &Kernel::from_kallsyms(b""));
        let Series { count, sums, histogram, .. } = &counted.family.rest;
        assert_eq!((*count, &sums[..], histogram.is_some()), (1, &[0, 200][..], false));
        assert_eq!(counted.skipped(), 2);
    }
}
