//! What a real Prometheus makes of a scrape.

use std::io::Write;
use std::process::{Command, Stdio};

use schedmon_tests::{Daemon, Prometheus, assert_within, output_of, require, workload};

use crate::*;

#[test]
fn histogram_quantile_finds_a_known_sleep_in_both_forms() {
    require!(Root, Program("prometheus"));
    let _awkward = groups::badly_named();
    let daemon = Daemon::start(&["--filter", "prom-napper,odd*"]);
    let [classic, native] =
        [false, true].map(|native| Prometheus::scraping(daemon.address(), native));
    let mut napper = workload("prom-napper", &["sleep", "50", "24000"]);
    finish(&mut napper);
    let labels = r#"{process="prom-napper",state="sleeping"}"#;

    assert_within("sleeps", classic.await_value(&format!("{COUNT}{labels} > 50")), 51.0, 0.0);
    let median = classic.await_value(&format!("histogram_quantile(0.5, {BUCKET}{labels})"));
    assert!((0.015_625..=0.0625).contains(&median), "{median}");

    let histogram = format!("schedmon_state_duration_seconds{labels}");
    assert_within(
        "sleeps",
        native.await_value(&format!("histogram_count({histogram}) > 50")),
        51.0,
        0.0,
    );
    let median = native.await_value(&format!("histogram_quantile(0.5, {histogram})"));
    assert!((0.022_097..=0.031_25).contains(&median), "{median}");
    assert!(native.query(&format!("{BUCKET}{labels}")).is_empty());
    assert_within(
        "the sum",
        native.await_value(&format!("histogram_sum({histogram})")),
        classic.await_value(&format!("{SUM}{labels}")),
        1e-9,
    );
    for prometheus in [&classic, &native] {
        assert_within(
            "odd names",
            prometheus
                .await_value(&format!(r#"count({TIME}{{process=~"odd.*",state="running"}})"#)),
            4.0,
            0.0,
        );
    }
}

#[test]
fn promtool_finds_nothing_to_object_to() {
    require!(Root, Program("promtool"));
    let _awkward = groups::badly_named();
    let (_, body) = Daemon::start(&[]).get("/metrics");
    let mut promtool = Command::new("promtool")
        .args(["check", "metrics"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    promtool.stdin.take().unwrap().write_all(body.as_bytes()).unwrap();
    let verdict = promtool.wait_with_output().unwrap();
    assert!(
        verdict.status.success() && verdict.stderr.is_empty(),
        "{}",
        String::from_utf8_lossy(&verdict.stderr)
    );
}

#[test]
fn the_format_and_the_compression_are_negotiated() {
    require!(Root, Program("curl"));
    let daemon = Daemon::start(&[]);
    let fetch = |flags: &[&str]| {
        output_of(
            Command::new("curl")
                .args(["-sSi", "--noproxy", "*"])
                .args(flags)
                .arg(format!("{}/metrics", daemon.url)),
        )
    };
    let plain = fetch(&[]);
    assert!(
        plain.contains("content-type: text/plain; version=0.0.4")
            && !plain.contains("content-encoding")
            && !plain.contains("# EOF")
    );
    let open = fetch(&["--compressed", "-H", "Accept: application/openmetrics-text"]);
    assert!(
        open.contains("content-type: application/openmetrics-text")
            && open.contains("content-encoding: gzip")
    );
    assert!(open.ends_with("# EOF\n"));
    assert_eq!((daemon.get("/healthz").0, daemon.get("/readyz").0), (200, 200));
}
