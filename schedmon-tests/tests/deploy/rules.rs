use std::fs;
use std::process::Command;

use schedmon_tests::{checkout, deploy, output_of, require};

#[test]
fn promtool_accepts_the_rules_and_their_tests() {
    require!(Program("promtool"));
    for (verb, file) in [("check rules", "rules.yml"), ("test rules", "rules.test.yml")] {
        output_of(
            Command::new("promtool")
                .args(verb.split(' '))
                .arg(deploy::path("prometheus").join(file)),
        );
    }
}

#[test]
fn each_alert_has_a_test_and_a_runbook_entry() {
    let [rules, tests] = ["prometheus/rules.yml", "prometheus/rules.test.yml"].map(deploy::read);
    let runbook = fs::read_to_string(checkout().join("docs/runbook.md")).unwrap();
    let alerts: Vec<_> =
        rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")).collect();
    let entries: Vec<_> = runbook.lines().filter_map(|line| line.strip_prefix("## ")).collect();
    assert_eq!(alerts, entries);
    for alert in alerts {
        let link = format!("runbook: docs/runbook.md#{}\n", alert.to_lowercase());
        assert!(tests.contains(&link), "no test sees {alert} fire with its link");
    }
}
