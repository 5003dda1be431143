//! From selectors to the table's columns, and to what each event adds to them.

use std::sync::Arc;

use super::Column;
use crate::events::language::{
    Attribute, Faults, KeyReader, Mistake, Numeric, Selector, Snippet, Usage,
};
use crate::events::{Field, Format, Shape};
use crate::text::printable;

pub const USAGE: Usage = {
    use Attribute::{Alias, Comm, Key, Num, Pull, Push, TopAdd, TopBy, Vm};
    Usage { command: "top", attributes: &[TopBy, TopAdd, Num, Key, Comm, Alias, Push, Pull, Vm] }
};

/// What `num=` shows, in order.
pub const STATISTICS: [&str; 5] = ["count", "min", "avg", "p99", "max"];

#[derive(Default)]
pub struct Grouping {
    /// This is the key of the events that have no `key=`.
    pub key: Option<Snippet>,
    /// Whether to group by name instead.
    pub only_comm: bool,
}

#[derive(Default)]
pub struct Layout {
    /// The key, the values, and then the name if `named`.
    pub columns: Vec<Column>,
    pub named: bool,
    /// What fills the columns between the key and the name.
    pub slots: Vec<Slot>,
    pub sums: usize,
    pub distributions: usize,
    /// The columns that order the rows, most significant first.
    pub ranking: Vec<usize>,
    /// There is a reader for each selector.
    pub readers: Vec<Reader>,
}

/// A place among a row's sums, or among its distributions.
#[derive(Clone, Copy)]
pub enum Slot {
    Sum(usize),
    Distribution(usize),
}

pub struct Reader {
    pub key: KeyReader,
    pub name: KeyReader,
    /// Without an expression, an event adds 1.
    pub values: Vec<(Slot, Option<Numeric>)>,
}

impl Layout {
    pub fn new(
        selectors: &[Selector],
        formats: &[Arc<Format>],
        grouping: &Grouping,
    ) -> Result<Self, Mistake> {
        let keys =
            selectors.iter().map(|selector| selector.get(Attribute::Key).or(grouping.key.as_ref()));
        let keys: Vec<_> = keys.collect();
        let mut layout = Self::default();
        layout.columns.push(match keys.first() {
            _ if grouping.only_comm => Column::text("comm"),
            Some(Some(key)) => Column { name: "key".into(), ..column(key) },
            _ => Column::number("PID", "key"),
        });
        for ((selector, format), key) in selectors.iter().zip(formats).zip(&keys) {
            let (mut key, mut name) = key_and_name(selector, format, *key)?;
            if grouping.only_comm {
                std::mem::swap(&mut key, &mut name);
            }
            let values = layout.add_values(selector, format)?;
            layout.readers.push(Reader { key, name, values });
        }
        let others: Vec<_> =
            (1..layout.columns.len()).filter(|at| !layout.ranking.contains(at)).collect();
        layout.ranking.extend(others);
        layout.columns[0].is_text = grouping.only_comm
            || layout.readers.iter().all(|reader| matches!(reader.key, KeyReader::Text(..)));
        layout.named = !grouping.only_comm
            && (keys.iter().all(Option::is_none)
                || selectors.iter().any(|selector| selector.has(Attribute::Comm)));
        layout.columns.extend(layout.named.then(|| Column::text("comm")));
        Ok(layout)
    }

    fn add_values(
        &mut self,
        selector: &Selector,
        format: &Format,
    ) -> Result<Vec<(Slot, Option<Numeric>)>, Mistake> {
        let first = self.columns.len();
        let mut values = Vec::new();
        for (attribute, text) in selector.attributes() {
            let slot = match attribute {
                Attribute::TopBy => {
                    self.ranking.push(self.columns.len());
                    self.add_sum(text)
                }
                Attribute::TopAdd => self.add_sum(text),
                Attribute::Num => self.add_distribution(text),
                _ => continue,
            };
            values.push((slot, Some(Numeric::compile(text, format)?)));
        }
        if values.is_empty() {
            values.push((self.add_sum(&format.name), None));
        }
        if let Some(alias) = selector.get(Attribute::Alias) {
            self.columns[first] = column(alias);
        }
        self.slots.extend(values.iter().map(|&(slot, _)| slot));
        Ok(values)
    }

    fn add_sum(&mut self, name: &str) -> Slot {
        self.columns.push(column(name));
        self.sums += 1;
        Slot::Sum(self.sums - 1)
    }

    fn add_distribution(&mut self, name: &str) -> Slot {
        self.columns.extend(STATISTICS.map(|statistic| Column {
            name: format!("{name}_{statistic}"),
            ..column(&format!("{statistic}({name})"))
        }));
        self.distributions += 1;
        Slot::Distribution(self.distributions - 1)
    }

    pub fn faults(&self) -> impl Iterator<Item = &Faults> {
        self.readers.iter().flat_map(|Reader { key, name, values }| {
            let values = values.iter().filter_map(|(_, value)| Some(&value.as_ref()?.faults));
            key.faults().into_iter().chain(name.faults()).chain(values)
        })
    }
}

fn column(name: &str) -> Column {
    Column::number(&printable(name.to_uppercase().as_bytes()), name)
}

/// The key is the one given, else the event's `pid` field, else the running thread.
fn key_and_name(
    selector: &Selector,
    format: &Format,
    given: Option<&Snippet>,
) -> Result<(KeyReader, KeyReader), Mistake> {
    let pid = format.field("pid").filter(|field| field.shape == Shape::Integer);
    let key = given.cloned().or(pid.map(|_| Snippet::new("pid")));
    let name = match (selector.get(Attribute::Comm), &key) {
        (Some(comm), _) => KeyReader::compile_text(comm, format)?,
        (None, Some(_)) if format.field("comm").is_some_and(Field::is_text) => {
            KeyReader::compile_text(&Snippet::new("comm"), format)?
        }
        (None, Some(pid)) if given.is_none() => KeyReader::NameOf(Numeric::compile(pid, format)?),
        _ => KeyReader::ThreadName,
    };
    Ok((key.map_or(Ok(KeyReader::Thread), |key| KeyReader::compile(&key, format))?, name))
}
