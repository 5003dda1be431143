//! A real Prometheus on loopback.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::{Process, Sample, eventually, http};

pub struct Prometheus {
    _process: Process,
    pub url: String,
    folder: TempDir,
}

impl Prometheus {
    /// Scrapes one target every second, with native histograms or with classic ones.
    pub fn scraping(address: &str, native: bool) -> Self {
        let config = format!(
            "scrape_configs: [{{job_name: schedmon, scrape_interval: 1s, static_configs: [{{targets: ['{address}']}}]}}]"
        );
        Self::start(&config, if native { &["--enable-feature=native-histograms"] } else { &[] })
    }

    pub fn start(config: &str, flags: &[&str]) -> Self {
        Self::start_program("prometheus".as_ref(), config, flags)
    }

    pub fn start_program(program: &Path, config: &str, flags: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("prometheus.yml"), config).unwrap();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let process = Process::spawn(
            Command::new(program)
                .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
                .arg(format!("--web.listen-address={address}"))
                .args(flags)
                .current_dir(&folder)
                .stderr(File::create(folder.path().join("log")).unwrap()),
        );
        let prometheus = Self { _process: process, url: format!("http://{address}"), folder };
        eventually("Prometheus to be ready", || {
            let response = http().get(format!("{}/-/ready", prometheus.url)).call().ok()?;
            response.status().is_success().then_some(())
        });
        prometheus
    }

    /// The floats of an instant query.
    pub fn query(&self, query: &str) -> Vec<Sample> {
        let request = http().get(format!("{}/api/v1/query", self.url)).query("query", query);
        let body = request.call().unwrap().body_mut().read_to_string().unwrap();
        let answer: Value = serde_json::from_str(&body).unwrap();
        assert_eq!(answer["status"], "success", "{query}: {body}");
        let sample = |series: &Value| {
            Some(Sample {
                name: series["metric"]["__name__"].as_str().unwrap_or_default().into(),
                labels: serde_json::from_value(series["metric"].clone()).unwrap(),
                value: series["value"][1].as_str()?.parse().unwrap(),
            })
        };
        answer["data"]["result"].as_array().unwrap().iter().filter_map(sample).collect()
    }

    /// Waits until the query gives a number.
    #[track_caller]
    pub fn await_value(&self, query: &str) -> f64 {
        eventually(query, || Some(self.query(query).first()?.value).filter(|value| !value.is_nan()))
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
            eprintln!("Prometheus's log:\n{log}");
        }
    }
}
