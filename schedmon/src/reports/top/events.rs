//! `top -e`: one row per key, shared by all events, and emptied each interval.

use std::cmp::Ordering;
use std::collections::hash_map::Entry;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::columns::{Layout, STATISTICS, Slot};
use super::{Cell, Grouping, Output, Table};
use crate::events::language::{Faults, Key, Mistake, Selector};
use crate::events::{Event, Format, Map, Record, Source, UNKNOWN};
use crate::model::{Distribution, Period};
use crate::reports::interval::{self, IntervalReport, Next};
use crate::reports::trace::StackNamer;
use crate::symbols::Kernel;

/// An interval has at most this many keys. The events of further keys go to the row `(other)`.
const MAX_KEYS: usize = 65_536;
/// Wide rows allow fewer keys, so that the rows fit in this even if each grows to its limit.
const MAX_BYTES: usize = 128 << 20;

pub struct EventTotals {
    layout: Layout,
    rows: FxHashMap<Key, Row>,
    max_keys: usize,
    /// The current event's key is kept here, so that reading one allocates nothing.
    key: Key,
    other: Key,
    /// These counts run from the start, across intervals.
    events: u64,
    lost: u64,
    past_the_cap: u64,
}

struct Row {
    name: String,
    sums: Box<[i128]>,
    distributions: Box<[Distribution]>,
}

struct IntervalRows {
    title: String,
    rows: FxHashMap<Key, Row>,
}

struct Report<'a, W> {
    totals: &'a mut EventTotals,
    stacks: StackNamer,
    output: Output<W>,
}

impl<W: Write> IntervalReport for Report<'_, W> {
    type Totals = IntervalRows;

    #[inline]
    fn add(&mut self, record: &Record) -> Result<Next> {
        match record {
            Record::Event(event) => self.totals.add(event, self.stacks.kernel()),
            Record::Lost { count, .. } => {
                self.totals.lost = self.totals.lost.saturating_add(*count);
            }
            Record::Map(Map { pid: UNKNOWN, .. }) => self.stacks.observe(record),
            Record::Tick { .. } => return Ok(self.output.poll_keyboard()?),
            _ => {}
        }
        Ok(Next::Continue)
    }

    fn take(&mut self, _: &mut Period, _: bool) -> Result<IntervalRows> {
        Ok(self.totals.take_rows())
    }

    fn merge(earlier: &mut IntervalRows, later: IntervalRows) {
        earlier.title = later.title;
        for (key, row) in later.rows {
            match earlier.rows.entry(key) {
                Entry::Occupied(mut known) => known.get_mut().merge(&row),
                Entry::Vacant(place) => drop(place.insert(row)),
            }
        }
    }

    fn show(&mut self, rows: IntervalRows, period: Period, is_last: bool) -> Result<()> {
        Ok(self.output.show(self.totals.table(rows, period), is_last)?)
    }
}

impl EventTotals {
    /// `formats` are those of the selectors, in order.
    pub fn new(
        selectors: &[Selector],
        formats: &[Arc<Format>],
        grouping: &Grouping,
    ) -> Result<Self, Mistake> {
        let layout = Layout::new(selectors, formats, grouping)?;
        let row_bytes = 2 * (size_of::<(Key, Row)>() + Key::MAX_TEXT)
            + layout.sums * size_of::<i128>()
            + layout.distributions * Distribution::MAX_BYTES
            + layout.columns.len() * size_of::<Cell>();
        Ok(Self {
            layout,
            rows: FxHashMap::default(),
            max_keys: MAX_KEYS.min(MAX_BYTES / row_bytes),
            key: Key::default(),
            other: Key::other(),
            events: 0,
            lost: 0,
            past_the_cap: 0,
        })
    }

    /// Shows a table each interval, and a last one however the source ends.
    pub fn run(
        mut self,
        source: &mut dyn Source,
        stacks: StackNamer,
        interval: Duration,
        output: Output<impl Write>,
    ) -> Result<()> {
        let outcome = interval::run(
            source,
            Some(interval),
            &mut Report { totals: &mut self, stacks, output },
        );
        self.warn();
        outcome
    }

    fn add(&mut self, event: &Event, kernel: &Kernel) {
        self.events += 1;
        let Layout { readers, named, sums, distributions, .. } = &mut self.layout;
        let reader = &mut readers[event.index];
        let keyed = reader.key.read(event, kernel, &mut self.key).is_some();
        let row = if keyed && let Some(row) = self.rows.get_mut(&self.key) {
            row
        } else {
            let kept = keyed && self.rows.len() < self.max_keys;
            self.past_the_cap += u64::from(keyed && !kept);
            let key = if kept { &self.key } else { &self.other };
            if !self.rows.contains_key(key) {
                let mut name = Key::default();
                if *named && kept {
                    reader.name.read(event, kernel, &mut name);
                }
                let distributions = vec![Distribution::default(); *distributions].into();
                let row = Row { name: name.text, sums: vec![0; *sums].into(), distributions };
                self.rows.insert(key.clone(), row);
            }
            self.rows.get_mut(key).expect("the row was just made")
        };
        for (slot, expression) in &mut reader.values {
            let value = expression.as_mut().map_or(Some(1), |value| value.evaluate(event));
            match (*slot, value) {
                (Slot::Sum(at), Some(value)) => row.sums[at] += value,
                (Slot::Distribution(at), Some(value)) => row.distributions[at].record(value),
                (_, None) => {}
            }
        }
    }

    fn take_rows(&mut self) -> IntervalRows {
        let faults = self.layout.faults().map(Faults::total).sum();
        let counts = [(self.lost, "lost"), (faults, "faults"), (self.past_the_cap, "in (other)")];
        let title = Table::title(format!("sample {} events", self.events), &counts);
        IntervalRows { title, rows: std::mem::take(&mut self.rows) }
    }

    fn table(&self, IntervalRows { title, rows }: IntervalRows, period: Period) -> Table {
        let layout = &self.layout;
        let mut rows: Vec<_> = rows.into_iter().map(|(key, row)| row.cells(key, layout)).collect();
        rows.sort_unstable_by(|a, b| {
            let mut orders = layout.ranking.iter().map(|&at| b[at].compare(&a[at]));
            orders.find(|&order| order != Ordering::Equal).unwrap_or_else(|| a[0].compare(&b[0]))
        });
        Table {
            kind: "top",
            period,
            title,
            columns: layout.columns.clone(),
            rows,
            explanations: Vec::new(),
        }
    }

    fn warn(&self) {
        self.layout.faults().for_each(Faults::warn);
        if self.past_the_cap > 0 {
            tracing::warn!(
                "{} events went to the row (other), since an interval had over {} keys; \
                 shorten the interval, add a filter or choose a coarser key",
                self.past_the_cap,
                self.max_keys
            );
        }
    }
}

impl Row {
    fn merge(&mut self, other: &Self) {
        self.sums.iter_mut().zip(&other.sums).for_each(|(sum, more)| *sum += more);
        let distributions = self.distributions.iter_mut().zip(&other.distributions);
        distributions.for_each(|(values, more)| values.merge(more));
    }

    fn cells(self, key: Key, layout: &Layout) -> Vec<Cell> {
        let mut cells = Vec::with_capacity(layout.columns.len());
        cells.push(Cell::Key(key));
        for slot in &layout.slots {
            match *slot {
                Slot::Sum(at) => cells.push(Cell::Integer(self.sums[at])),
                Slot::Distribution(at) => cells.extend(statistics(&self.distributions[at])),
            }
        }
        cells.extend(layout.named.then_some(Cell::Text(self.name)));
        cells
    }
}

fn statistics(values: &Distribution) -> [Cell; STATISTICS.len()] {
    let Some(p99) = values.percentile(99) else {
        return [Cell::Integer(0), Cell::Empty, Cell::Empty, Cell::Empty, Cell::Empty];
    };
    let [count, min, p99, max] =
        [values.count.into(), values.min, p99, values.max].map(Cell::Integer);
    [count, min, Cell::Decimal(values.mean(), 1), p99, max]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::events::language::Snippet;
    use crate::events::language::sample::Sample;
    use crate::reports::top::USAGE;

    /// Feeds events of `(selector, s32, s64)`, and gives the table's lines with single spaces.
    fn table(text: &str, grouping: &Grouping, events: &[(usize, i128, i128)]) -> Vec<String> {
        let mut sample = Sample::typical();
        let selectors = Selector::parse_list(text, USAGE).unwrap();
        let formats = selectors.iter().map(|_| sample.format.clone().into()).collect::<Vec<_>>();
        let mut totals = EventTotals::new(&selectors, &formats, grouping).unwrap();
        for &(index, s32, s64) in events {
            sample.set("s32", s32);
            sample.set("s64", s64);
            totals.add(&Event { index, ..sample.event() }, &Kernel::from_kallsyms(b""));
        }
        let mut out = Vec::new();
        let rows = totals.take_rows();
        totals.table(rows, Period::default()).write(false, &mut out).unwrap();
        assert!(totals.take_rows().rows.is_empty());
        let single = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
        String::from_utf8(out).unwrap().trim_end().lines().map(single).collect()
    }

    fn by(key: &str) -> Grouping {
        Grouping { key: Some(Snippet::new(key)), only_comm: false }
    }

    #[test]
    fn top_by_orders_first_then_the_other_columns_then_the_key() {
        let events = [(1, 4, 5), (1, 3, 5), (0, 9, 0), (1, 9, 5), (1, 2, 6), (0, 1, 0), (0, 1, 0)];
        let lines = table("a:b,a:b//top-add=2/top-by=s64/alias=twice/", &by("s32"), &events);
        let expected =
            ["S32 SAMPLE TWICE S64", "2 0 2 6", "9 1 2 5", "3 0 2 5", "4 0 2 5", "1 2 0 0"];
        assert_eq!(lines[1..], expected);
    }

    #[test]
    fn names_appear_without_a_key_or_with_comm_and_the_first_one_sticks() {
        let (default, events) = (Grouping::default(), [(0, 1, 0), (0, 1, 1), (0, 2, 1)]);
        assert_eq!(table("a:b", &default, &events)[1..], ["PID SAMPLE COMM", "101 3 worker"]);
        let text = "a:b//key=s32/comm=(s64 ? path : comm)/";
        assert_eq!(
            table(text, &by("u8"), &events)[1..],
            ["S32 SAMPLE COMM", "1 2 bash", "2 1 /etc"]
        );
        let only_comm = Grouping { key: None, only_comm: true };
        assert_eq!(table(text, &only_comm, &events)[1..], ["COMM SAMPLE", "/etc 2", "bash 1"]);
    }

    #[test]
    fn num_summarises_and_a_fault_costs_only_its_own_value() {
        let events = [(0, 1, 2), (0, 1, 0), (0, 1, -4), (0, 0, 1), (1, 1, 0)];
        let lines = table("a:b//num=(12/s64)/,a:b//key=7/", &by("5/s32"), &events);
        assert!(lines[0].ends_with("sample 5 events, 2 faults"), "{}", lines[0]);
        assert_eq!(lines[2..], ["5 2 -3 1.5 6 6 0", "(other) 1 12 12.0 12 12 0", "7 0 - - - - 1"]);
    }

    #[test]
    fn keys_past_the_cap_share_a_row() {
        let events: Vec<_> = (0..MAX_KEYS as i128 + 10).chain([0]).map(|key| (0, key, 0)).collect();
        let lines = table("a:b", &by("s32"), &events);
        assert_eq!(lines[2..4], ["(other) 10", "0 2"]);
        assert_eq!(lines.len(), 2 + MAX_KEYS + 1);
    }
}
