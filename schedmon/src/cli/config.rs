//! `serve`'s variables and its TOML file. Both are other spellings of its flags: a file's values
//! become the flags' defaults, so all three share one parser and the order flag, variable, file.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::builder::{PossibleValue, TypedValueParser};
use clap::{Arg, Command, Id};
use toml::{Table, Value};

const MAX_BYTES: u64 = 1 << 20;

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

/// A file's values, by the id of their flag.
type Defaults = HashMap<Id, Vec<String>>;

pub fn read(path: &Path, serve: &Command) -> Result<Defaults> {
    let mut defaults = Defaults::new();
    parse(path)
        .and_then(|table| collect(table, "", serve, &mut defaults))
        .map_err(|error| super::usage(format!("{}: {error:#}", path.display())))?;
    Ok(defaults)
}

pub fn apply(defaults: &Defaults, serve: Command) -> Command {
    serve.mut_args(|flag| match defaults.get(flag.get_id()).filter(|values| !values.is_empty()) {
        Some(values) => flag.default_values(values),
        None => flag,
    })
}

fn parse(path: &Path) -> Result<Table> {
    let text = File::open(path)
        .and_then(|file| io::read_to_string(file.take(MAX_BYTES + 1)))
        .map_err(|error| anyhow!("{error}. Give --config a readable TOML file, saved as UTF-8"))?;
    ensure!(
        text.len() as u64 <= MAX_BYTES,
        "it is over 1 MiB; give --config a TOML file of settings"
    );
    Ok(text.parse()?)
}

fn collect(table: Table, prefix: &str, serve: &Command, defaults: &mut Defaults) -> Result<()> {
    for (key, value) in table {
        let key = format!("{prefix}{}", key.replace('_', "-"));
        let section = format!("{key}.");
        match (
            serve.get_arguments().find(|flag| flag.get_long() == Some(&key) && is_settable(flag)),
            value,
        ) {
            (None, Value::Table(inner)) if keys(serve).any(|known| known.starts_with(&section)) => {
                collect(inner, &section, serve, defaults)?;
            }
            (None, _) => bail!("unknown key `{}`; {}", key.escape_debug(), suggest(&key, serve)),
            (Some(flag), value) => {
                let values =
                    values_of(flag, value).with_context(|| format!("bad value for `{key}`"))?;
                ensure!(
                    defaults.insert(flag.get_id().clone(), values).is_none(),
                    "`{key}` is set twice; keep one"
                );
            }
        }
    }
    Ok(())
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

/// The value as it would be typed, once the flag's own parser has taken it.
fn values_of(flag: &Arg, value: Value) -> Result<Vec<String>> {
    if !flag.get_action().takes_values() {
        return Ok(vec![value.as_bool().context("write true or false")?.to_string()]);
    }
    let values = match value {
        Value::Array(items) => items.into_iter().map(text_of).collect::<Result<_>>()?,
        single => vec![text_of(single)?],
    };
    let long = flag.get_long().unwrap_or_default();
    let trial = Command::new("").no_binary_name(true).arg(flag.clone().env(None));
    if let Err(error) =
        trial.try_get_matches_from(values.iter().map(|value| format!("--{long}={value}")))
    {
        let message = error.to_string();
        let paragraph =
            message.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
        bail!(paragraph.split_whitespace().collect::<Vec<_>>().join(" "));
    }
    Ok(values)
}

fn text_of(value: Value) -> Result<String> {
    match value {
        Value::String(text) => Ok(text),
        Value::Integer(_) | Value::Float(_) => Ok(value.to_string()),
        // An [[event]] table.
        Value::Table(table) => match table.get("selector") {
            Some(Value::String(selector)) if table.len() == 1 => Ok(selector.clone()),
            _ => bail!("a table here has the one key `selector`, with text in quotes"),
        },
        other => bail!("write text in quotes or a number, not this {}", other.type_str()),
    }
}
