//! Keeps the manual's tables of metrics and routes the same as what the daemon serves.
//!
//! `SCHEDMON_WRITE_MANUAL=1 cargo test --test web the_manual` writes them.

use std::collections::BTreeSet;
use std::{env, fs};

use schedmon_tests::{Daemon, Scrape, checkout, eventually, require};

use crate::{ask, daemon};

/// The labels of the metrics that may have no series on a quiet machine.
const RARE: [(&str, &str); 6] = [
    ("schedmon_cpu_limit_cpus", "GROUP"),
    ("schedmon_disk_neighbor_wait_seconds_total", "GROUP, CULPRIT"),
    ("schedmon_disk_wait_seconds_total", "GROUP, `cause`, `device`"),
    ("schedmon_longest_open_seconds", "GROUP, `state`"),
    ("schedmon_neighbor_wait_seconds_total", "GROUP, CULPRIT"),
    ("schedmon_running_lost_seconds_total", "GROUP, `to`"),
];

/// What each route under `/api/v1/` gives.
const ROUTES: [(&str, &str); 11] = [
    ("status", "What `schedmon status` shows"),
    ("findings", "The findings, the worst first"),
    ("groups", "Each group's sums and finding. `histograms=true` adds every state's histogram"),
    ("tasks", "Each live thread's time in each state"),
    (
        "waits",
        "The slow [waits](#a-wait). `short=true`, the default with `from` or `to`, adds each \
         group's worst brief ones",
    ),
    ("history", "The node's or a group's time, in about `points` steps (500)"),
    ("cpus", "Each CPU's load, and the node's headroom"),
    ("changes", "[What changed](why.md#what-changed) since a baseline, or differs from others"),
    (
        "why",
        "[The objects of `schedmon why`](why.md#json), as `findings`, `waits`, `workloads` and \
         `summary`",
    ),
    ("recordings/{id}", "A [recording](why.md#saving-a-stall), as `perf` or `perfetto`"),
    ("evidence", "Bytes that only `schedmon why` reads"),
];

/// The sets of parameters that the manual explains once, under these names.
const SETS: [(&str, &str); 3] = [
    ("LABELS", "cgroup namespace pod container unit process thread pool pid tid"),
    ("SPAN", "window from to"),
    ("PAGE", "order offset limit"),
];

fn page(name: &str) -> String {
    fs::read_to_string(checkout().join("docs/reference").join(name)).unwrap()
}

/// Compares the part of a page between two marks with `table`, or writes it there.
fn assert_table(name: &str, mark: &str, table: &str) {
    let (begin, end) = (format!("<!-- begin {mark} -->\n"), format!("<!-- end {mark} -->\n"));
    let text = page(name);
    let (before, rest) = text.split_once(&begin).unwrap();
    let (old, after) = rest.split_once(&end).unwrap();
    if env::var_os("SCHEDMON_WRITE_MANUAL").is_some() {
        let path = checkout().join("docs/reference").join(name);
        return fs::write(path, [before, &begin, table, &end, after].concat()).unwrap();
    }
    assert!(
        old == table,
        "{name} is stale; run `SCHEDMON_WRITE_MANUAL=1 cargo test --test web the_manual` \
         for this table:\n{table}"
    );
}

/// A metric's labels in the scrape of a daemon that groups by process, if it has a series.
fn labels(scrape: &Scrape, metric: &str) -> Option<String> {
    let count = format!("{metric}_count");
    let series = scrape.samples.iter().filter(|it| it.name == metric || it.name == count);
    let fullest = series.max_by_key(|it| it.labels.len())?;
    let mut names: Vec<_> = fullest.labels.keys().map(String::as_str).collect();
    names.sort_by_key(|&name| name != "process");
    let spelling = |name| match name {
        "process" => "GROUP".into(),
        "culprit_process" => "CULPRIT".into(),
        _ => format!("`{name}`"),
    };
    Some(names.into_iter().map(spelling).collect::<Vec<String>>().join(", "))
}

/// It is `None` until every common metric has a series.
fn metrics(daemon: &Daemon) -> Option<String> {
    let (_, text) = daemon.get("/metrics");
    let scrape = Scrape::parse(&text);
    let comments =
        |kind| text.lines().filter_map(move |line| line.strip_prefix(kind)?.split_once(' '));
    let mut rows = Vec::new();
    for ((name, help), (_, kind)) in comments("# HELP ").zip(comments("# TYPE ")) {
        let listed = RARE.iter().find(|(rare, _)| *rare == name).map(|&(_, labels)| labels.into());
        let labels = labels(&scrape, name).or(listed)?;
        rows.push((name, format!("| `{name}` | {kind} | {labels} | {help} |\n")));
    }
    // Those of groups come first, and those of the daemon's process last.
    rows.sort_by_key(|(name, row)| (!row.contains("| GROUP"), name.starts_with("process_"), *name));
    let rows: String = rows.into_iter().map(|(_, row)| row).collect();
    Some(format!("| Metric | Type | Labels | Meaning |\n|---|---|---|---|\n{rows}"))
}

/// The names that the refusal of `request` lists after `opening`.
fn listed(daemon: &Daemon, request: &str, opening: &str) -> Vec<String> {
    let (_, refusal) = ask(daemon, request);
    let (_, list) = refusal["error"].as_str().unwrap().split_once(opening).unwrap();
    let is_name = |word: &&str| *word != "none" && !word.starts_with("not ");
    list.split(", ").filter(is_name).map(String::from).collect()
}

fn route(daemon: &Daemon, (path, gives): (&str, &str)) -> String {
    let request = path.replace("{id}", "1");
    let mut names = listed(daemon, &format!("{request}?unknown=1"), "this route takes ");
    let mut sets = Vec::new();
    for (set, members) in SETS {
        if members.split(' ').all(|member| names.iter().any(|name| name == member)) {
            names.retain(|name| !members.split(' ').any(|member| name == member));
            sets.push(set.to_owned());
        }
    }
    let spelling = |name: &String| {
        if name != "sort" {
            return format!("`{name}`");
        }
        let keys = listed(daemon, &format!("{request}?sort=unknown"), "one of ");
        format!("`sort` (`{}`)", keys.join("`, `"))
    };
    let parameters: Vec<_> = sets.into_iter().chain(names.iter().map(spelling)).collect();
    format!("| `{}` | {gives} | {} |\n", path.replace("{id}", "ID"), parameters.join(", "))
}

#[test]
fn the_manual_has_every_metric_and_route() {
    require!(Root);
    let daemon = daemon(&["--group-by", "process"]);
    assert_table("metrics.md", "metrics", &eventually("every metric", || metrics(&daemon)));

    let scrape = daemon.scrape();
    for (metric, name) in [
        ("schedmon_lost_events_total", "metrics.md"),
        ("schedmon_web_refusals_total", "security.md"),
    ] {
        for reason in scrape.select(metric, &[]).map(|series| series.label("reason")) {
            assert!(page(name).contains(&format!("`{reason}`")), "{name} lacks {reason}");
        }
    }

    // A router cannot list its routes, so they are taken from its source.
    let source = include_str!("../../../schedmon/src/web/api/mod.rs");
    let served = source.split(".route(\"/").skip(1).filter_map(|rest| rest.split('"').next());
    assert_eq!(served.collect::<BTreeSet<_>>(), ROUTES.map(|(path, _)| path).into());
    let rows = ROUTES.map(|it| route(&daemon, it)).concat();
    let table = format!("| Route under `/api/v1/` | Gives | Parameters |\n|---|---|---|\n{rows}");
    assert_table("web.md", "routes", &table);
}
