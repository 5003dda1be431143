//! The Prometheus text format, read back.

use std::collections::BTreeMap;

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

    /// The samples of this name that have all these labels.
    pub fn select<'a>(
        &'a self,
        name: &'a str,
        labels: &'a [(&str, &str)],
    ) -> impl Iterator<Item = &'a Sample> {
        self.samples.iter().filter(move |sample| {
            sample.name == name && labels.iter().all(|&(key, value)| sample.label(key) == value)
        })
    }

    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        self.select(name, labels).map(|sample| sample.value).sum()
    }

    /// The sum over these states, of the samples that have these labels.
    pub fn sum_states(&self, name: &str, labels: &[(&str, &str)], states: &[&str]) -> f64 {
        let samples = self.select(name, labels);
        samples
            .filter(|sample| states.contains(&sample.label("state")))
            .map(|sample| sample.value)
            .sum()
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
