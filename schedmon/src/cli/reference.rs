//! Keeps the manual's page of flags the same as the code.

use std::fmt::Write;
use std::{env, fs};

use clap::{Arg, Command, CommandFactory};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference/flags.md");
const OPENING: &str = "# Flags\n\nThis page is generated from the code, and says what `--help` does. \
                       Every command also takes `-v`, for more messages.\n";
/// A flag that so many commands have is described only once.
const SHARED_FROM: usize = 4;

fn spelling(flag: &Arg) -> String {
    let short = flag.get_short().map(|short| format!("-{short}"));
    let long = flag.get_long().map(|long| format!("--{long}"));
    let names: Vec<_> = short.into_iter().chain(long).collect();
    let value = flag.get_value_names().and_then(<[_]>::first);
    let value = value.filter(|_| flag.get_action().takes_values()).map_or("", |it| it.as_str());
    let dashes = if flag.is_last_set() { "--" } else { "" };
    format!("{dashes}{} {value}", names.join(", ")).trim().into()
}

fn row(flag: &Arg) -> String {
    let mut help = flag.get_help().map(ToString::to_string).unwrap_or_default();
    let choices = flag.get_possible_values();
    if flag.get_action().takes_values() && !choices.is_empty() {
        let names: Vec<_> = choices.iter().map(|it| format!("`{}`", it.get_name())).collect();
        write!(help, " ({})", names.join(", ")).unwrap();
    }
    let defaults: Vec<_> =
        flag.get_default_values().iter().map(|it| it.to_string_lossy()).collect();
    let default =
        if defaults.is_empty() { String::new() } else { format!("`{}`", defaults.join(",")) };
    let cells = [format!("`{}`", spelling(flag)), help.replace('*', r"\*"), default];
    format!("| {} |\n", cells.map(|cell| cell.replace('|', r"\|")).join(" | "))
}

fn flags(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|flag| !flag.is_hide_set())
}

/// The flags that are the same in many commands.
fn shared<'a>(commands: &[&'a Command]) -> Vec<&'a Arg> {
    let all: Vec<_> = commands.iter().flat_map(|command| flags(command)).collect();
    let mut shared: Vec<&Arg> = Vec::new();
    for &flag in &all {
        let is_common = all.iter().filter(|it| row(it) == row(flag)).count() >= SHARED_FROM;
        if is_common && !shared.iter().any(|it| it.get_id() == flag.get_id()) {
            shared.push(flag);
        }
    }
    shared
}

fn table(flags: &[&Arg]) -> String {
    let rows: String = flags.iter().map(|flag| row(flag)).collect();
    if rows.is_empty() {
        rows
    } else {
        format!("\n| Flag | Meaning | Default |\n|---|---|---|\n{rows}")
    }
}

fn section(command: &Command, shared: &[&Arg]) -> String {
    let about = command.get_about().map(ToString::to_string).unwrap_or_default();
    let (common, own): (Vec<_>, Vec<_>) =
        flags(command).partition(|flag| shared.iter().any(|it| row(it) == row(flag)));
    let mut section = format!("\n## {}\n\n{about}.\n{}", command.get_name(), table(&own));
    let name = |flag: &&Arg| flag.get_long().map_or_else(|| spelling(flag), |it| format!("--{it}"));
    let names: Vec<_> = common.iter().map(name).collect();
    if !names.is_empty() {
        writeln!(section, "\n[Shared flags](#shared-flags): `{}`.", names.join("`, `")).unwrap();
    }
    section
}

#[test]
fn the_manual_has_every_flag() {
    let program = super::Cli::command();
    let commands: Vec<_> = program.get_subcommands().filter(|it| !it.is_hide_set()).collect();
    let shared = shared(&commands);
    let sections: String = commands.iter().map(|command| section(command, &shared)).collect();
    let page = format!("{OPENING}{sections}\n## Shared flags\n{}", table(&shared));
    if env::var_os("SCHEDMON_WRITE_MANUAL").is_some() {
        fs::write(PAGE, &page).unwrap();
    }
    assert!(
        fs::read_to_string(PAGE).unwrap() == page,
        "the page of flags is stale; run `SCHEDMON_WRITE_MANUAL=1 cargo test --lib the_manual`"
    );
}
