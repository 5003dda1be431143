//! What the daemon runs with: its flags, its variables and its file, taken together.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;
use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches};

use super::Args;
use crate::cli::Cli;
use crate::cli::config::ConfigFile;

pub struct Settings {
    pub args: Args,
    pub verbose: u8,
    /// Each flag's values as they were written, by the flag's name.
    values: BTreeMap<String, Vec<OsString>>,
    /// The file, without the keys that a flag or a variable overrides.
    file: ConfigFile,
    /// Whether the file had any key.
    pub has_keys: bool,
}

impl Settings {
    /// Reads the command line with the file's values as its defaults.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let command = Cli::command();
        let file = path.map(|path| ConfigFile::read(path, &command));
        let mut file = file.transpose()?.unwrap_or_default();
        let apply = |command| file.apply(command);
        let all = apply(command.clone()).mut_subcommand("serve", apply).try_get_matches()?;
        let matches = all.subcommand_matches("serve").unwrap_or(&all);

        let (mut values, has_keys) = (BTreeMap::new(), !file.is_empty());
        for flag in command.get_arguments() {
            let (id, name) = (flag.get_id().as_str(), flag.get_long().unwrap_or_default());
            let written = matches.get_raw(id).into_iter().flatten();
            values.insert(name.into(), written.map(OsString::from).collect());
            if matches.value_source(id) != Some(ValueSource::DefaultValue) {
                file.forget(name);
            }
        }
        let (args, verbose) = (Args::from_arg_matches(matches)?, all.get_count("verbose"));
        Ok(Self { args, verbose, values, file, has_keys })
    }

    /// Adds the file's name and line to an error in these flags, if the file set them.
    pub fn locate<T>(&self, flags: &[&str], outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| self.file.locate(flags, error))
    }

    /// The names of the flags whose values differ.
    pub fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a str> {
        let differs = |name: &&String| self.values.get(*name) != other.values.get(*name);
        self.values.keys().filter(differs).map(String::as_str)
    }
}
