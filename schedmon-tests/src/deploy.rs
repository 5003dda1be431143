//! The tools that `deploy/` is made and tested with, and the files that are generated in it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::{Daemon, Need, Process, binary, cache, checkout, eventually, output_of};

pub const KUBERNETES_VERSION: &str = "1.34";
/// The name that the manifests give the image.
pub const IMAGE: &str = "localhost/schedmon";
pub const DASHBOARDS: [&str; 3] = ["fleet", "node", "workload"];

/// A file of `deploy/`.
pub fn path(file: &str) -> PathBuf {
    checkout().join("deploy").join(file)
}

pub fn read(file: &str) -> String {
    fs::read_to_string(path(file)).unwrap_or_else(|error| panic!("deploy/{file}: {error}"))
}

/// Kubernetes, etcd, the CNI plugins, Helm, and a Prometheus with Kubernetes discovery, which
/// Debian's is built without.
pub fn kubernetes() -> PathBuf {
    cache().join(format!("kubernetes-{KUBERNETES_VERSION}"))
}

/// Debian's containerd and runc, unpacked.
pub fn runtime() -> PathBuf {
    cache().join("containerd")
}

/// A virtual environment with `deploy/grafana/requirements.txt`.
pub fn python() -> PathBuf {
    cache().join("grafana-sdk")
}

/// Where `cargo xtask dist --debug` puts its packages.
pub fn packages() -> PathBuf {
    binary("schedmon").with_file_name("dist")
}

/// Like `require!`, for the files above.
pub fn all_exist(files: &[PathBuf]) -> bool {
    let need = |file: &PathBuf| Need::Program(file.display().to_string().leak());
    Need::all_met(&files.iter().map(need).collect::<Vec<_>>())
}

/// An installed `program` explains a sleep, from its daemon's history and with no daemon.
pub fn assert_why_answers(program: &Path) {
    let installed = || {
        let mut command = Command::new(program);
        command.current_dir("/");
        command
    };
    let has_the_sleep = |why: &mut Command| {
        let output = why.output().unwrap();
        print!("{}", String::from_utf8_lossy(&output.stderr));
        let answer = String::from_utf8(output.stdout).unwrap();
        let mut lines = answer.lines().map(|line| line.parse::<Value>().unwrap());
        output.status.success()
            && lines.any(|it| it["name"] == "sleep" && it["reasons"]["timer"].as_f64() > Some(0.1))
    };
    assert!(has_the_sleep(installed().args(["why", "--json", "--", "sleep", "0.5"])));

    let sleeper = Process::spawn(Command::new("sleep").arg("600"));
    let pid = sleeper.pid().to_string();
    let daemon = Daemon::start_with(installed().args(["serve", "--pid", &pid]));
    eventually("the sleep to be in the history", || {
        let flags = ["why", "--json", "--pid", &pid, "--socket"];
        has_the_sleep(installed().args(flags).arg(&daemon.socket)).then_some(())
    });
}

/// `helm template`, with the image named.
pub fn render_chart() -> Command {
    let mut helm = Command::new(kubernetes().join("bin/helm"));
    helm.args(["template", "schedmon"]).arg(path("helm")).args(["--namespace", "schedmon"]);
    helm.arg(format!("--set=image.repository={IMAGE}"));
    helm
}

/// Each generated file of `deploy/`, and what its source makes of it now.
pub fn generated() -> Vec<(String, String)> {
    let manifest = format!(
        "# `cargo xtask deploy` writes this from the chart. Change it with a kustomize patch.\n{}\n",
        output_of(&mut render_chart()).trim_end()
    );
    let dashboards = DASHBOARDS.map(|name| {
        let mut python = Command::new(python().join("bin/python"));
        python.arg("-B").arg(path("grafana/generate.py")).arg(name);
        (format!("helm/dashboards/schedmon-{name}.json"), output_of(&mut python))
    });
    dashboards.into_iter().chain([("kubernetes/daemonset.yaml".into(), manifest)]).collect()
}
