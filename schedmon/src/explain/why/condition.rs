//! A condition on a selection's waits, such as `throttled > 10%` or `p99 > 2x baseline`.

use std::str::FromStr;
use std::sync::LazyLock;

use regex_lite::Regex;
use schedmon_common::{Reason, State};
use serde::Serialize;

use super::comparison::Comparison;
use super::evidence::Scope;
use super::totals::Totals;
use crate::explain::WAITING;
use crate::explain::words::list;

const EXAMPLES: &str = "write one such as 'throttled > 10%', 'p99 runqueue > 5ms', 'longest > \
                        100ms', 'p99 > 2x baseline' or 'worse'";
/// A percentile is kept in this many parts of the whole, which is enough for `p99.999`.
const PARTS: u64 = 100_000;

static WORD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"p\d+(\.\d+)?|[^ _.:()-]+").expect("the pattern is valid"));

#[derive(Clone, Debug)]
pub struct Condition {
    /// As the user wrote it.
    pub text: String,
    test: Test,
}

#[derive(Clone, Debug)]
enum Test {
    Limit {
        measure: Measure,
        operator: Operator,
        limit: Limit,
    },
    /// The comparison with the baseline found a change for the worse.
    Worse,
}

#[derive(Clone, Copy, Debug)]
struct Operator {
    is_above: bool,
    or_equal: bool,
}

#[derive(Clone, Debug)]
struct Measure {
    statistic: Statistic,
    /// What the user calls the states and the reason.
    name: String,
    states: Vec<State>,
    reason: Option<Reason>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Statistic {
    Share,
    Total,
    Mean,
    Percentile(u64),
    Longest,
}

/// It is `times` the baseline's value, `plus` seconds or a share.
#[derive(Clone, Copy, Debug)]
struct Limit {
    times: Option<f64>,
    plus: f64,
}

#[derive(Clone, Copy)]
enum Amount {
    Share(f64),
    Seconds(f64),
}

/// What came of one condition.
#[derive(Debug, Serialize)]
#[serde(tag = "type", rename = "condition")]
pub struct Verdict {
    pub condition: String,
    pub failed: bool,
    /// These three are in seconds, or shares from 0 to 1.
    value: Option<f64>,
    limit: Option<f64>,
    baseline: Option<f64>,
    pub text: String,
}

impl FromStr for Condition {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let plain = text.to_lowercase().replace('≥', ">=").replace('≤', "<=").replace('×', "x");
        if plain == "worse" {
            return Ok(Self { text, test: Test::Worse });
        }
        let Some((left, right)) = plain.split_once(['>', '<']) else {
            return Err(format!("it has no > or <, which a shell takes unless quoted; {EXAMPLES}"));
        };
        if right.contains(['>', '<']) {
            return Err("it has two comparisons; repeat --fail-if for each".into());
        }
        let operator = Operator { is_above: plain.contains('>'), or_equal: right.starts_with('=') };
        let split = split_limit(&right.trim_start_matches('=').replace(' ', ""));
        // A wrong measure is told first, as the right limit depends on it.
        let measure = Measure::parse(left, split.as_ref().ok().and_then(|&(_, amount)| amount))?;
        let (times, amount) = split?;
        let limit = measure.limit(times, amount)?;
        Ok(Self { text, test: Test::Limit { measure, operator, limit } })
    }
}

/// The factor on the baseline, if that is named, and the amount.
fn split_limit(text: &str) -> Result<(Option<f64>, Option<Amount>), String> {
    let factor = [("", "xbaseline"), ("", "*baseline"), ("", "x"), ("baseline*", "")]
        .into_iter()
        .find_map(|(start, end)| number(text.strip_prefix(start)?.strip_suffix(end)?));
    if factor.is_some() || text == "baseline" {
        return Ok((factor.or(Some(1.0)), None));
    }
    let change = text.strip_prefix("baseline").unwrap_or(text);
    let (times, sign, size) = match (change.strip_prefix('+'), change.strip_prefix('-')) {
        (Some(size), _) => (Some(1.0), 1.0, size),
        (_, Some(size)) if change != text => (Some(1.0), -1.0, size),
        _ => (None, 1.0, text),
    };
    let amount = if let Some(percent) = size.strip_suffix('%').and_then(number) {
        Amount::Share(sign * percent / 100.0)
    } else if number(size).is_some_and(|number| number > 0.0) {
        return Err(format!("{size} needs a unit, as in {size}% or {size}ms"));
    } else {
        let length = crate::duration::parse(size);
        let length = length.map_err(|_| format!("{text:?} is not a limit; {EXAMPLES}"))?;
        Amount::Seconds(sign * length.as_secs_f64())
    };
    Ok((times, Some(amount)))
}

fn number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite() && number.is_sign_positive())
}

impl Measure {
    fn parse(text: &str, amount: Option<Amount>) -> Result<Self, String> {
        let (mut statistic, mut states, mut reason, mut names) = (None, None, None, Vec::new());
        let words = WORD.find_iter(text).map(|word| word.as_str());
        for word in words.filter(|word| !["wait", "waits", "of"].contains(word)) {
            let is_second = if let Some(found) = Statistic::named(word)? {
                statistic.replace(found).is_some()
            } else if let Some(found) = states_named(word) {
                names.push(word);
                states.replace(found).is_some()
            } else if let Some(found) = Reason::ALL.into_iter().find(|it| it.name() == word) {
                names.push(word);
                reason.replace(found).is_some()
            } else {
                return Err(unknown(word));
            };
            if is_second {
                return Err(format!("{word:?} is a second measure; repeat --fail-if for each"));
            }
        }
        if statistic.is_none() && names.is_empty() {
            return Err(format!("it does not say what to measure; {EXAMPLES}"));
        }
        let statistic = statistic.unwrap_or(match amount {
            Some(Amount::Seconds(_)) => Statistic::Total,
            _ => Statistic::Share,
        });
        let states = states.unwrap_or_else(|| match reason {
            Some(_) => Reason::STATES.into(),
            None => WAITING.into(),
        });
        let name = if names.is_empty() { "waiting".into() } else { names.join(" ") };
        let is_length = !matches!(statistic, Statistic::Share | Statistic::Total);
        if is_length && (reason.is_some() || states == [State::Other]) {
            return Err(format!("lengths are not kept for {name}; use its share, or a state"));
        }
        if reason.is_some() && !states.iter().any(|state| state.has_reasons()) {
            return Err("only sleeping, blocked and iowait have reasons".into());
        }
        Ok(Self { statistic, name, states, reason })
    }

    fn limit(&self, times: Option<f64>, amount: Option<Amount>) -> Result<Limit, String> {
        let plus = |plus| Ok(Limit { times, plus });
        match (self.statistic, amount, times) {
            (Statistic::Total, _, Some(_)) => {
                Err("spans may differ in length, so compare a share, as in '> baseline + 5%'"
                    .into())
            }
            (_, None | Some(Amount::Seconds(0.0)), _) => plus(0.0),
            (Statistic::Share, Some(Amount::Share(1.000_001..)), _) => {
                Err("no share is above 100%".into())
            }
            (Statistic::Share, Some(Amount::Share(share)), _) => plus(share),
            (Statistic::Share, ..) => Err("a share needs a percentage, such as 10%".into()),
            (_, Some(Amount::Seconds(seconds)), _) => plus(seconds),
            (_, Some(Amount::Share(more)), Some(_)) => {
                Ok(Limit { times: Some(1.0 + more), plus: 0.0 })
            }
            (_, Some(Amount::Share(_)), None) => {
                Err("a length needs a duration such as 5ms, or 'baseline + 20%'".into())
            }
        }
    }

    /// Sleep is no part of the time awake, of which findings give their shares.
    fn is_of_time_awake(&self) -> bool {
        !self.states.iter().any(|state| matches!(state, State::Sleeping | State::Other))
    }

    /// With no such wait, a length is zero.
    fn of(&self, totals: &Totals) -> f64 {
        let time = totals.time(&self.states, self.reason);
        match self.statistic {
            Statistic::Share if time == 0.0 => 0.0,
            Statistic::Share if self.is_of_time_awake() => time / totals.awake(),
            Statistic::Share => time / totals.time(&State::ALL, None),
            Statistic::Total => time,
            Statistic::Mean => totals.mean(&self.states).unwrap_or(0.0),
            Statistic::Percentile(parts) => {
                totals.quantile(&self.states, parts, PARTS).unwrap_or(0.0)
            }
            Statistic::Longest => totals.longest(&self.states),
        }
    }

    /// It has three digits, as a value near its limit must not print as the limit.
    fn format(&self, value: f64) -> String {
        let (number, unit) = match value.abs() {
            _ if self.statistic == Statistic::Share => (value * 100.0, "%"),
            0.0 | 1.0.. => (value, "s"),
            0.001.. => (value * 1e3, "ms"),
            _ => (value * 1e6, "µs"),
        };
        let digits = [100.0, 10.0].iter().filter(|&&bound| number.abs() < bound).count();
        format!("{} {unit}", format!("{number:.digits$}").parse().unwrap_or(number))
    }

    fn sentence(&self, value: f64) -> String {
        let (name, value) = (&self.name, self.format(value));
        let waits = if name == "waiting" { "wait".into() } else { format!("{name} interval") };
        match self.statistic {
            Statistic::Share if self.is_of_time_awake() => {
                format!("{name} was {value} of the time awake")
            }
            Statistic::Share => format!("{name} was {value} of the threads' time"),
            Statistic::Total => format!("{name} took {value} in all"),
            Statistic::Mean => format!("the mean {waits} was {value}"),
            Statistic::Percentile(parts) => {
                format!("the p{} of {waits}s was {value}", parts as f64 / (PARTS / 100) as f64)
            }
            Statistic::Longest => format!("the longest {waits} was {value}"),
        }
    }
}

impl Statistic {
    fn named(word: &str) -> Result<Option<Self>, String> {
        Ok(Some(match (word, word.strip_prefix('p').and_then(number)) {
            ("share", _) => Self::Share,
            ("total", _) => Self::Total,
            ("mean" | "avg" | "average", _) => Self::Mean,
            ("median", _) => Self::Percentile(PARTS / 2),
            ("longest" | "max", _) => Self::Longest,
            (_, Some(percent @ 0.001..=100.0)) => {
                Self::Percentile((percent * (PARTS / 100) as f64).round() as u64)
            }
            (_, Some(_)) => return Err(format!("{word} is no percentile; write p99 or p99.9")),
            (_, None) => return Ok(None),
        }))
    }
}

fn states_named(word: &str) -> Option<Vec<State>> {
    match word {
        "waiting" => Some(WAITING.into()),
        "runqueue" => Some(vec![State::Woken, State::Preempted]),
        _ => State::ALL.into_iter().find(|state| state.name() == word).map(|state| vec![state]),
    }
}

fn unknown(word: &str) -> String {
    let all =
        |names: Vec<&str>| list(names.into_iter().map(String::from).collect(), usize::MAX - 1);
    format!(
        "{word:?} is not a measure. The states are {}; the reasons are {}; and the lengths are \
         pNN, mean and longest",
        all([&State::ALL.map(State::name)[..], &["runqueue", "waiting"]].concat()),
        all(Reason::ALL[1..].iter().map(|reason| reason.name()).collect()),
    )
}

impl Condition {
    pub fn needs_baseline(&self) -> bool {
        !matches!(self.test, Test::Limit { limit: Limit { times: None, .. }, .. })
    }

    pub fn check(&self, scope: &Scope, comparison: Option<&Comparison>) -> Verdict {
        let worse = comparison.and_then(Comparison::worse).map(|change| &*change.text);
        self.judge(&Totals::of(scope.subjects()), comparison.map(|it| &it.before), worse)
    }

    /// `worse` describes the largest change for the worse, if there was one.
    fn judge(&self, totals: &Totals, before: Option<&Totals>, worse: Option<&str>) -> Verdict {
        let Test::Limit { measure, operator, limit } = &self.test else {
            return self.verdict(worse.is_some(), worse.unwrap_or("nothing got much worse."));
        };
        let value = measure.of(totals);
        let baseline = limit.times.and(before).map(|before| measure.of(before));
        let limit = limit.times.unwrap_or(0.0) * baseline.unwrap_or(0.0) + limit.plus;
        let excess = if operator.is_above { value - limit } else { limit - value };
        let against = baseline.map_or_else(String::new, |baseline| {
            let [baseline, limit] = [baseline, limit].map(|it| measure.format(it));
            format!(", against {baseline} in the baseline and a limit of {limit}")
        });
        let text = format!("{}{against}.", measure.sentence(value));
        let failed = excess > 0.0 || operator.or_equal && excess == 0.0;
        Verdict { value: Some(value), limit: Some(limit), baseline, ..self.verdict(failed, &text) }
    }

    fn verdict(&self, failed: bool, text: &str) -> Verdict {
        let (condition, text) = (self.text.clone(), text.into());
        Verdict { condition, failed, value: None, limit: None, baseline: None, text }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::explain::tests::group;

    /// It runs for 6 s, is queued for 1 s in waits of 1 ms, and sleeps for 10 s.
    fn totals(throttled: f64, each: f64) -> Totals {
        let mut subject = group("app", 6.0)
            .spent(State::Woken, 1.0, 0.001)
            .spent(State::Throttled, throttled, each)
            .spent(State::Sleeping, 10.0, 0.5);
        let futex = schedmon_common::reason::Pair::index(State::Sleeping, Reason::Futex).unwrap();
        subject.usage.counters.reasons[futex] = 5_000_000_000;
        Totals::of([&subject])
    }

    fn check(text: &str) -> Verdict {
        let condition: Condition = text.parse().unwrap_or_else(|error| panic!("{text}: {error}"));
        condition.judge(&totals(3.0, 0.06), Some(&totals(1.0, 0.02)), None)
    }

    #[test]
    fn each_measure_fails_on_one_side_of_its_value_only() {
        for (fails, passes) in [
            ("throttled > 29%", "throttled > 31%"),
            ("Throttled>=29.5 %", "throttled ≥ 30.5%"),
            ("running < 61%", "running < 59%"),
            ("runqueue > 9%", "runqueue > 11%"),
            ("waiting > 39%", "waiting > 41%"),
            ("sleeping > 49%", "sleeping > 51%"),
            ("futex > 24%", "futex > 26%"),
            ("sleeping.futex > 24%", "blocked futex > 0"),
            ("throttled > 2.9s", "total throttled > 3100 ms"),
            ("p99 > 55ms", "p99 > 65ms"),
            ("p95 > 0.9ms", "p95 > 1.1ms"),
            ("p99.9(runqueue) > 900us", "runqueue_p99.9 > 1100µs"),
            ("mean throttled > 59ms", "mean throttled > 61ms"),
            ("longest wait > 55ms", "max > 65ms"),
            ("longest sleeping > 0.4s", "longest iowait > 0"),
            ("p99 > 2.5x baseline", "p99 > baseline * 3.5"),
            ("p99 > baseline + 150%", "p99 > +250%"),
            ("longest > baseline + 30ms", "longest > baseline+50ms"),
            ("throttled > baseline + 17%", "throttled > baseline + 18%"),
            ("throttled > 2x", "throttled > 3x"),
            ("running < baseline - 14%", "running < baseline - 16%"),
        ] {
            assert!(check(fails).failed, "{fails}: {}", check(fails).text);
            assert!(!check(passes).failed, "{passes}: {}", check(passes).text);
        }
    }

    #[test]
    fn a_verdict_has_the_measured_value() {
        assert_eq!(check("throttled > 10%").text, "throttled was 30 % of the time awake.");
        assert_eq!(
            check("throttled > 2x").text,
            "throttled was 30 % of the time awake, against 12.5 % in the baseline and a limit of 25 %."
        );
    }

    #[test]
    fn a_mistake_is_refused_with_its_reason() {
        for (text, reason) in [
            ("throttled", "no > or <"),
            ("throtled > 10%", "\"throtled\" is not a measure"),
            ("bogus > 1", "\"bogus\" is not a measure"),
            ("throttled > 10", "needs a unit"),
            ("throttled > 110%", "above 100%"),
            ("throttled > -1%", "not a limit"),
            ("throttled > nan%", "not a limit"),
            ("throttled >", "not a limit"),
            ("> 5%", "what to measure"),
            ("p99 > 10%", "needs a duration"),
            ("p999 > 1ms", "p99.9"),
            ("p99 futex > 1ms", "not kept for futex"),
            ("throttled futex > 1%", "have reasons"),
            ("woken throttled > 1%", "second measure"),
            ("woken > 1% or p99 > 1s", "two comparisons"),
            ("throttled > baseline + 1s", "compare a share"),
        ] {
            let error = text.parse::<Condition>().unwrap_err();
            assert!(error.contains(reason), "{text}: {error}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn nothing_makes_it_panic(text in r"(p|[0-9]{1,3}|[-+*.%<>= x]|ms|baseline|woken|é){0,9}") {
            if let Ok(condition) = text.parse::<Condition>() {
                condition.judge(&totals(1.0, 0.1), None, None);
            }
        }
    }
}
