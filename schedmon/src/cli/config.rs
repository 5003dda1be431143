//! `serve`'s variables and its TOML file. Both are other spellings of its flags: a file's values
//! become the flags' defaults, so all three share one parser and the order flag, variable, file.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::builder::{PossibleValue, TypedValueParser};
use clap::{Arg, ArgAction, Command};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::events::language::Selector;
use crate::metrics::custom;
use crate::os::settings_file::{self, find_lookalike, line_at};

/// `--web.listen-address` is also `SCHEDMON_WEB_LISTEN_ADDRESS`.
pub fn with_variable(flag: Arg) -> Arg {
    let Some(long) = flag.get_long() else { return flag };
    let variable = format!("SCHEDMON_{}", long.to_uppercase().replace(['-', '.'], "_"));
    flag.env(variable).hide_env_values(true)
}

/// Lets an item of a list have spaces around it.
#[derive(Clone)]
pub struct Trimmed<P>(pub P);

impl<P: TypedValueParser> TypedValueParser for Trimmed<P> {
    type Value = P::Value;

    fn parse_ref(
        &self,
        command: &Command,
        flag: Option<&Arg>,
        value: &OsStr,
    ) -> Result<P::Value, clap::Error> {
        self.0.parse_ref(command, flag, value.to_string_lossy().trim().as_ref())
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        self.0.possible_values()
    }
}

/// The file of `--config`. The default one sets nothing.
#[derive(Default)]
pub struct ConfigFile {
    path: PathBuf,
    text: String,
    /// Each flag's values as they would be typed, by the flag's name.
    values: HashMap<String, Vec<Spanned<String>>>,
}

impl ConfigFile {
    pub fn read(path: &Path, serve: &Command) -> Result<Self> {
        let read = || {
            let text = settings_file::read(path).map_err(|error| {
                anyhow!("{error}. Give --config a readable TOML file, saved as UTF-8")
            })?;
            let mut file = Self { path: path.into(), text: text.clone(), values: HashMap::new() };
            let table = DeTable::parse(&text).map_err(|error| syntax_error(&text, &error))?;
            file.collect(table.get_ref(), "", serve)?;
            anyhow::Ok(file)
        };
        read().map_err(|error| super::usage(format!("{}: {error:#}", path.display())))
    }

    /// Makes the file's values the defaults of their flags.
    pub fn apply(&self, serve: Command) -> Command {
        serve.mut_args(|flag| match flag.get_long().and_then(|name| self.values.get(name)) {
            Some(values) if !values.is_empty() => {
                flag.default_values(values.iter().map(Spanned::get_ref))
            }
            _ => flag,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    pub fn forget(&mut self, flag: &str) {
        self.values.remove(flag);
    }

    /// Puts the file's name and a line before an error in one of these flags. The line is that of
    /// the value which the error quotes, or else of the only value that the file gave them.
    pub fn locate(&self, flags: &[&str], error: anyhow::Error) -> anyhow::Error {
        let message = format!("{error:#}");
        let values: Vec<_> =
            flags.iter().filter_map(|&flag| self.values.get(flag)).flatten().collect();
        let quoted = values.iter().filter(|value| message.contains(value.get_ref().trim()));
        let place = match (quoted.max_by_key(|value| value.get_ref().len()), &values[..]) {
            (Some(value), _) | (None, [value]) => format!(": {}", self.line_of(value)),
            (None, []) => return error,
            (None, _) => String::new(),
        };
        error.context(format!("{}{place}", self.path.display()))
    }

    fn line_of<T>(&self, part: &Spanned<T>) -> String {
        format!("line {}", line_at(&self.text, part.span().start))
    }

    fn collect(&mut self, table: &DeTable, prefix: &str, serve: &Command) -> Result<()> {
        for (written, value) in table {
            let key = format!("{prefix}{}", written.get_ref().replace('_', "-"));
            let (section, line) = (format!("{key}."), self.line_of(written));
            let is_section = keys(serve).any(|known| known.starts_with(&section));
            let mut flags = serve.get_arguments().filter(|flag| is_settable(flag));
            match (flags.find(|flag| flag.get_long() == Some(&key)), value.get_ref()) {
                (None, DeValue::Table(inner)) if is_section => {
                    self.collect(inner, &section, serve)?;
                }
                (None, _) => {
                    bail!("{line}: unknown key `{}`; {}", key.escape_debug(), suggest(&key, serve));
                }
                (Some(flag), _) => {
                    let values = self.values_of(flag, value)?;
                    let is_new = self.values.insert(key.clone(), values).is_none();
                    ensure!(is_new, "{line}: `{key}` is set twice; keep one");
                }
            }
        }
        Ok(())
    }

    /// A key's values as they would be typed, once the flag's own parser has taken them.
    fn values_of(&self, flag: &Arg, value: &Spanned<DeValue>) -> Result<Vec<Spanned<String>>> {
        let key = flag.get_long().unwrap_or_default();
        let bad = |part| format!("{}: bad value for `{key}`", self.line_of(part));
        let items = match value.get_ref() {
            DeValue::Array(items) if flag.get_action().takes_values() => &items[..],
            _ => std::slice::from_ref(value),
        };
        let is_list = matches!(flag.get_action(), ArgAction::Append);
        ensure!(is_list || items.len() <= 1, "{}: write one value, not a list", bad(value));
        let read = |item: &Spanned<DeValue>| {
            anyhow::Ok(Spanned::new(item.span(), checked_text(flag, item.get_ref())?))
        };
        items.iter().map(|item| read(item).with_context(|| bad(item))).collect()
    }
}

/// The parser's own rendering would print the whole line, however long that is.
fn syntax_error(text: &str, error: &toml::de::Error) -> anyhow::Error {
    if let Some(lookalike) = find_lookalike(text) {
        return anyhow!(lookalike);
    }
    let line = error.span().map(|span| format!("line {}: ", line_at(text, span.start)));
    anyhow!("{}{}", line.unwrap_or_default(), error.message())
}

fn is_settable(flag: &Arg) -> bool {
    flag.get_env().is_some() && flag.get_long() != Some("config")
}

fn keys(serve: &Command) -> impl Iterator<Item = &str> {
    serve.get_arguments().filter(|flag| is_settable(flag)).filter_map(Arg::get_long)
}

fn suggest(key: &str, serve: &Command) -> String {
    // A key that follows a table's header lands in that table.
    let last = key.rsplit('.').next().unwrap_or(key);
    if keys(serve).any(|known| known == last) {
        return format!("move `{last}` above the first [table]");
    }
    let likeness = |known: &&str| strsim::jaro_winkler(key, known);
    match keys(serve)
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
        .filter(|known| likeness(known) > 0.85)
    {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None => format!("the keys are {}", keys(serve).collect::<Vec<_>>().join(", ")),
    }
}

/// One value as it would be typed, if its flag takes it.
fn checked_text(flag: &Arg, value: &DeValue) -> Result<String> {
    let text = match (flag.get_action(), value) {
        (ArgAction::Count, DeValue::Boolean(on)) => return Ok(u8::from(*on).to_string()),
        (ArgAction::Count, other) => {
            let count = text_of(other).ok().filter(|count| count.parse::<u8>().is_ok());
            return count.context("write 0, 1 or 2");
        }
        (action, other) if !action.takes_values() => {
            return Ok(other.as_bool().context("write true or false")?.to_string());
        }
        (_, other) => text_of(other)?,
    };
    let long = flag.get_long().unwrap_or_default();
    let trial = Command::new("").no_binary_name(true).arg(flag.clone().env(None));
    if let Err(error) = trial.try_get_matches_from([format!("--{long}={text}")]) {
        let message = error.to_string();
        let paragraph =
            message.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
        bail!(paragraph.split_whitespace().collect::<Vec<_>>().join(" "));
    }
    if long == "event" {
        Selector::parse_list(&text, custom::USAGE)?;
    }
    Ok(text)
}

fn text_of(value: &DeValue) -> Result<String> {
    match value {
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Integer(whole) => {
            Ok(i64::from_str_radix(whole.as_str(), whole.radix())?.to_string())
        }
        DeValue::Float(number) => Ok(number.as_str().parse::<f64>()?.to_string()),
        // This is an [[event]] table.
        DeValue::Table(table) => match value.get("selector").map(Spanned::get_ref) {
            Some(DeValue::String(selector)) if table.len() == 1 => Ok(selector.to_string()),
            _ => bail!("a table here has the one key `selector`, with text in quotes"),
        },
        other => bail!("write text in quotes or a number, not this {}", other.type_str()),
    }
}
