//! The Prometheus text format, read back.

use std::collections::BTreeMap;

const MANUAL: &str = include_str!("../../docs/reference/metrics.md");
pub const STATES: [&str; 8] =
    ["running", "woken", "preempted", "throttled", "sleeping", "blocked", "iowait", "other"];

#[derive(Clone, Debug)]
pub struct Sample {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

#[derive(Clone, Debug)]
pub struct Scrape {
    pub samples: Vec<Sample>,
}

impl Scrape {
    pub fn parse(text: &str) -> Self {
        let lines = text.lines().filter(|line| !line.starts_with('#') && !line.is_empty());
        let parse = |line| Sample::parse(line).unwrap_or_else(|| panic!("not a sample: {line}"));
        Self { samples: lines.map(parse).collect() }
    }

    /// The samples of this name that have all these labels. There may be none, but a name that
    /// neither this scrape nor the manual knows is taken for a misspelling.
    #[track_caller]
    pub fn select<'a>(
        &'a self,
        name: &'a str,
        labels: &'a [(&str, &str)],
    ) -> impl Iterator<Item = &'a Sample> {
        self.check_spelling(name, labels);
        self.samples.iter().filter(move |sample| {
            sample.name == name && labels.iter().all(|&(key, value)| sample.label(key) == value)
        })
    }

    /// The sum of the samples that have these labels. There must be one at least.
    #[track_caller]
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        assert!(self.select(name, labels).next().is_some(), "the scrape has no {name}{labels:?}");
        self.sum_or_zero(name, labels)
    }

    /// For series that may be absent: a gauge at zero, or a group that is yet to appear.
    #[track_caller]
    pub fn sum_or_zero(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        self.select(name, labels).map(|sample| sample.value).sum()
    }

    /// The sum over these states, of the samples that have these labels. Some state must have such
    /// a sample; these need not, since a histogram appears only with its first interval.
    #[track_caller]
    pub fn sum_states(&self, name: &str, labels: &[(&str, &str)], states: &[&str]) -> f64 {
        self.sum(name, labels);
        let mut sum = 0.0;
        for state in states {
            sum += self.sum_or_zero(name, &[labels, &[("state", state)]].concat());
        }
        sum
    }

    #[track_caller]
    fn check_spelling(&self, name: &str, labels: &[(&str, &str)]) {
        let in_manual = |word: &str| MANUAL.contains(&format!("`{word}`"));
        let suffixes = ["_bucket", "_count", "_sum"];
        let family = suffixes.iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(name);
        let is_known = in_manual(family) || self.samples.iter().any(|sample| sample.name == name);
        assert!(is_known, "there is no metric {name}");
        for &(key, value) in labels {
            let is_known = in_manual(key.trim_start_matches("culprit_"))
                || self.samples.iter().any(|sample| sample.labels.contains_key(key));
            assert!(is_known, "there is no label {key}");
            assert!(key != "state" || STATES.contains(&value), "there is no state {value}");
        }
    }

    /// Each series' growth since an earlier scrape.
    pub fn since(&self, earlier: &Self) -> Self {
        let before: BTreeMap<_, _> = earlier
            .samples
            .iter()
            .map(|sample| ((&sample.name, &sample.labels), sample.value))
            .collect();
        let grown = |sample: &Sample| Sample {
            value: sample.value - before.get(&(&sample.name, &sample.labels)).unwrap_or(&0.0),
            ..sample.clone()
        };
        Self { samples: self.samples.iter().map(grown).collect() }
    }
}

impl Sample {
    /// Empty when it has no such label, as in Prometheus.
    pub fn label(&self, key: &str) -> &str {
        self.labels.get(key).map_or("", String::as_str)
    }

    fn parse(line: &str) -> Option<Self> {
        let (series, value) = line.rsplit_once(' ')?;
        let (name, mut rest) = series.split_once('{').unwrap_or((series, "}"));
        let mut labels = BTreeMap::new();
        while rest != "}" {
            let (key, quoted) = rest.split_once("=\"")?;
            let mut characters = quoted.chars();
            let mut text = String::new();
            loop {
                text.push(match characters.next()? {
                    '"' => break,
                    '\\' => characters
                        .next()
                        .map(|escaped| if escaped == 'n' { '\n' } else { escaped })?,
                    plain => plain,
                });
            }
            labels.insert(key.to_owned(), text);
            rest = characters.as_str().trim_start_matches(',');
        }
        Some(Self { name: name.into(), labels, value: value.parse().ok()? })
    }
}
