//! Keeps the manual's page of flags the same as the code.

use std::fmt::Write;
use std::{env, fs};

use clap::{Arg, Command, CommandFactory};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference/flags.md");
const OPENING: &str = "# Flags\n\nThis page is generated from the code, and says what `--help` does. \
                       Every command also takes `-v`, for more messages.\n";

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

fn section(command: &Command) -> String {
    let about = command.get_about().map(ToString::to_string).unwrap_or_default();
    let mut section = format!("\n## {}\n\n{about}.\n", command.get_name());
    let rows: String =
        command.get_arguments().filter(|flag| !flag.is_hide_set()).map(row).collect();
    if !rows.is_empty() {
        write!(section, "\n| Flag | Meaning | Default |\n|---|---|---|\n{rows}").unwrap();
    }
    section
}

#[test]
fn the_manual_has_every_flag() {
    let program = super::Cli::command();
    let commands = program.get_subcommands().filter(|command| !command.is_hide_set());
    let page = commands.map(section).fold(OPENING.to_owned(), |page, more| page + &more);
    if env::var_os("SCHEDMON_WRITE_MANUAL").is_some() {
        fs::write(PAGE, &page).unwrap();
    }
    assert!(
        fs::read_to_string(PAGE).unwrap() == page,
        "the page of flags is stale; run `SCHEDMON_WRITE_MANUAL=1 cargo test --lib the_manual`"
    );
}

#[test]
fn the_manual_has_every_route() {
    let manual = [
        include_str!("../../../docs/reference/web.md"),
        include_str!("../../../docs/reference/why.md"),
    ]
    .concat();
    let routes: Vec<_> = include_str!("../web/api/mod.rs").split(".route(\"/").skip(1).collect();
    assert!(routes.len() > 5);
    for route in routes {
        let route = route.split('"').next().unwrap().replace("{id}", "ID");
        let is_listed = [format!("| `{route}` |"), format!("`/api/v1/{route}`")]
            .iter()
            .any(|it| manual.contains(it));
        assert!(is_listed, "the manual lacks the route {route}");
    }
}
