//! The findings and the alerts together, for staged troubles and for real, healthy services.

mod chains;
mod cpus;
mod disks;
mod healthy;
mod quota;
mod site;
mod staged;

use std::fs;
use std::process::Command;
use std::time::Instant;

use schedmon_tests::{Cgroup, Daemon, Scrape, deploy, http, output_of, schedmon};
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

const TOKEN: &str = "0123456789abcdef";

/// A daemon that watches one cgroup and those below it, from when it is started.
struct Watch {
    daemon: Daemon,
    first: (Instant, Scrape),
}

impl Watch {
    fn start(cgroup: &Cgroup, flags: &[&str]) -> Self {
        let token = NamedTempFile::new().unwrap();
        fs::write(&token, TOKEN).unwrap();
        let mut command = schedmon();
        command.args(["--cgroups", &cgroup.path]).args(flags);
        let daemon = Daemon::start_with(command.arg("--web.token-file").arg(token.path()));
        Self { first: (Instant::now(), daemon.scrape()), daemon }
    }

    /// A route of the API, from a fresh poll.
    fn get(&self, route: &str) -> Value {
        self.daemon.scrape();
        let request = http().get(format!("{}/api/v1/{route}", self.daemon.url));
        let mut response =
            request.header("Authorization", format!("Bearer {TOKEN}")).call().unwrap();
        serde_json::from_str(&response.body_mut().read_to_string().unwrap()).unwrap()
    }

    fn items(&self, route: &str) -> Vec<Value> {
        let page = self.get(route);
        page["items"].as_array().unwrap_or_else(|| panic!("{page}")).clone()
    }

    /// Lets the workloads run until the watch is this old, and prints each group's finding.
    fn until(&self, seconds: f64) {
        let age = std::time::Duration::from_secs_f64(seconds);
        std::thread::sleep(age.saturating_sub(self.first.0.elapsed()));
        for group in self.items("groups") {
            let [name, time, runqueue] = ["name", "time", "runqueue"].map(|key| &group[key]);
            println!("{name}: {}\n    {time}\n    {runqueue}", group["finding"]);
        }
    }

    /// Each finding as `name:kind`, in the order of their ranks.
    fn findings(&self) -> Vec<String> {
        let word = |value: &Value| value.as_str().unwrap().to_owned();
        let brief = |it: &Value| format!("{}:{}", word(&it["name"]), word(&it["finding"]["kind"]));
        self.items("findings").iter().map(brief).collect()
    }

    fn finding_of(&self, process: &str) -> Value {
        self.items(&format!("groups?process={process}"))[0]["finding"].take()
    }

    /// Asserts which alerts the shipped rules would raise, each for which cgroup, if all that has
    /// been measured so far went on for 20 minutes.
    #[track_caller]
    fn assert_alerts(&self, expected: &[(&str, &str)]) {
        let ((start, first), last) = (&self.first, self.daemon.scrape());
        let minutes = start.elapsed().as_secs_f64() / 60.0;
        let counters = last.samples.iter().filter(|sample| {
            sample.name.starts_with("schedmon_")
                && ["_total", "_count"].iter().any(|end| sample.name.ends_with(end))
        });
        let series = counters.map(|now| {
            let mut before = first.samples.iter();
            let before = before.find(|it| it.name == now.name && it.labels == now.labels);
            let growth = (now.value - before.map_or(0.0, |it| it.value)) / minutes;
            let labels = now.labels.iter().map(|(name, value)| format!("{name}={value:?}"));
            let labels = labels.collect::<Vec<_>>().join(",");
            json!({"series": format!("{}{{{labels}}}", now.name), "values": format!("0+{growth:.9}x20")})
        });
        let sample = |(alert, cgroup): &(&str, &str)| {
            let cgroup =
                if cgroup.is_empty() { String::new() } else { format!(", cgroup={cgroup:?}") };
            json!({"labels": format!("{{alertname=\"Schedmon{alert}\"{cgroup}}}"), "value": 1})
        };
        // The daemon's health depends on the whole machine, and is not the subject here.
        let firing = r#"group by (alertname, cgroup) (ALERTS{alertstate="firing",
            alertname!~"Schedmon(Down|LosingEvents|TimeUnattributed)"})"#;
        let expected: Vec<_> = expected.iter().map(sample).collect();
        let test = json!({
            "rule_files": [deploy::path("prometheus/rules.yml")],
            "tests": [{
                "interval": "1m",
                "input_series": series.collect::<Vec<_>>(),
                "promql_expr_test": [{"expr": firing, "eval_time": "20m", "exp_samples": expected}],
            }],
        });
        let folder = TempDir::new().unwrap();
        let file = folder.path().join("test.yml");
        fs::write(&file, test.to_string()).unwrap();
        output_of(Command::new("promtool").args(["test", "rules"]).arg(file));
    }
}
