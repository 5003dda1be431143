use std::process::Command;

use schedmon_tests::{deploy, output_of};
use serde_json::{Value, json};

fn has_helm() -> bool {
    deploy::all_exist(&[deploy::kubernetes().join("bin/helm")])
}

/// The objects that the chart makes with these values.
fn render(values: &str) -> Vec<Value> {
    let yaml = output_of(deploy::render_chart().args(["--set", values]));
    yaml.split("---\n").skip(1).map(|object| serde_norway::from_str(object).unwrap()).collect()
}

#[test]
#[ignore = "slow: it needs Helm"]
fn the_manifests_and_dashboards_are_what_their_sources_make() {
    if !has_helm() || !deploy::all_exist(&[deploy::python().join("bin/python")]) {
        return;
    }
    for (file, content) in deploy::generated() {
        assert!(deploy::read(&file) == content, "deploy/{file} is stale; run `cargo xtask deploy`");
    }
}

#[test]
#[ignore = "slow: it needs Helm"]
fn the_chart_lints_and_has_every_optional_object() {
    const ALL: &str = "podMonitor.enabled=true,prometheusRule.enabled=true,networkPolicy.enabled=true,\
        dashboards.enabled=true,prometheusRule.runbookUrl=https://wiki.example/runbook,image.repository=x";
    if !has_helm() {
        return;
    }
    let mut helm = Command::new(deploy::kubernetes().join("bin/helm"));
    output_of(helm.args(["lint", "--strict", "--set", ALL]).arg(deploy::path("helm")));
    let objects = render(ALL);
    let of_kind = |kind: &str| objects.iter().find(|object| object["kind"] == kind).unwrap();
    assert_eq!(objects.len(), 6);
    assert_eq!(of_kind("ConfigMap")["data"].as_object().unwrap().len(), deploy::DASHBOARDS.len());
    let alert = &of_kind("PrometheusRule")["spec"]["groups"][1]["rules"][0];
    assert_eq!(
        alert["annotations"]["runbook_url"],
        "https://wiki.example/runbook#schedmonlosingevents"
    );
}

#[test]
#[ignore = "slow: it needs Helm"]
fn the_defaults_are_lean_and_unprivileged() {
    if !has_helm() {
        return;
    }
    let [policy, quota, set] = &render("")[..] else { panic!("the defaults make other objects") };
    let monitoring = json!({"matchLabels": {"kubernetes.io/metadata.name": "monitoring"}});
    assert_eq!(policy["spec"]["ingress"][0]["from"], json!([{"namespaceSelector": monitoring}]));
    assert_eq!([&quota["kind"], &set["kind"]], ["ResourceQuota", "DaemonSet"]);
    let pod = &set["spec"]["template"]["spec"];
    let container = &pod["containers"][0];
    assert_eq!(container["image"], format!("{}:{}", deploy::IMAGE, env!("CARGO_PKG_VERSION")));
    assert_eq!(
        container["securityContext"]["capabilities"],
        json!({"drop": ["ALL"], "add": ["BPF", "PERFMON"]})
    );
    assert_eq!(pod["enableServiceLinks"], false);
    let volumes = pod["volumes"].as_array().unwrap().iter();
    let of_the_host: Vec<_> = volumes.filter_map(|it| it["hostPath"]["path"].as_str()).collect();
    assert_eq!(of_the_host, ["/var/log/containers", "/var/lib/schedmon"]);
    for flag in [
        "--group-by=namespace,pod,container,unit",
        "--group-histograms=runqueue",
        "--disable-cpu-metrics",
        "--state-dir=/var/lib/schedmon",
        "--web.disable-ui",
    ] {
        assert!(container["args"].as_array().unwrap().contains(&flag.into()), "{flag}");
    }
}

#[test]
#[ignore = "slow: it needs Helm"]
fn tracefs_and_an_selinux_type_are_granted_only_when_asked_for() {
    if !has_helm() {
        return;
    }
    let container = |values| render(values)[2]["spec"]["template"]["spec"]["containers"][0].clone();
    let mut expected = container("");
    assert!(!expected.to_string().contains("tracing") && !expected.to_string().contains("spc_t"));
    expected["securityContext"]["seLinuxOptions"] = json!({"type": "spc_t"});
    let mount = json!({"name": "tracefs", "mountPath": "/sys/kernel/tracing", "readOnly": true});
    expected["volumeMounts"].as_array_mut().unwrap().push(mount);
    assert_eq!(container("tracefs=true,securityContext.seLinuxOptions.type=spc_t"), expected);
}

#[test]
#[ignore = "slow: it needs Helm"]
fn bad_values_are_refused_by_name() {
    if !has_helm() {
        return;
    }
    for (values, complaint) in [
        ("image.repository=", "set image.repository"),
        ("podmonitor.enabled=true", "podmonitor"),
        ("groupHistograms=some", "groupHistograms"),
        ("web.tls=true", "web.tls needs web.configSecret"),
    ] {
        let output = deploy::render_chart().args(["--set", values]).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains(complaint), "{values}: {message}");
    }
}
