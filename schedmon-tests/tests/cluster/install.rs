//! Installing schedmon, and what its pod may and may not do.

use std::fs;
use std::path::Path;

use schedmon_tests::{Scrape, deploy, eventually, http, output_of};
use serde_json::{Value, json};

use crate::node::Node;

const ROLLOUT: &str =
    "kubectl rollout status --namespace=schedmon daemonset/schedmon --timeout=120s";

pub fn the_manifests_run(node: &Node) {
    let kustomized =
        |line| output_of(node.tool(line).arg("--kustomize").arg(deploy::path("kubernetes")));
    kustomized("kubectl apply");
    node.run(ROLLOUT);
    kustomized("kubectl apply --server-side --dry-run=server --validate=strict");
    node.run(
        "kubectl delete --namespace=schedmon daemonset,resourcequota,networkpolicy schedmon --cascade=foreground",
    );
}

/// With every optional object. The Prometheus Operator is not here, so its kinds take any fields.
pub fn install_chart(node: &Node) {
    node.apply(&["PodMonitor", "PrometheusRule"].map(|kind| {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.monitoring.coreos.com")},
            "spec": {
                "group": "monitoring.coreos.com", "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
            },
        })
    }));
    node.run("kubectl wait --for=condition=Established crd --all --timeout=60s");
    let values = json!({
        "image": {"repository": deploy::IMAGE},
        "extraArgs": ["--group-expiry=5s"],
        "podMonitor": {"enabled": true},
        "prometheusRule": {"enabled": true},
        "networkPolicy": {"enabled": true},
        "dashboards": {"enabled": true},
    });
    fs::write(node.file("values.json"), values.to_string()).unwrap();
    helm(node, "--dry-run=server");
    helm(node, "--wait=false");
    node.run(ROLLOUT);
}

fn helm(node: &Node, flag: &str) {
    let mut helm =
        node.tool("helm upgrade --install --namespace=schedmon --values=values.json schedmon");
    output_of(helm.arg(deploy::path("helm")).arg(flag));
}

/// One of the release's objects, as the API server has it.
pub fn installed(node: &Node, kind: &str) -> Value {
    let list = node.run(&format!(
        "kubectl get {kind} --namespace=schedmon --selector=app.kubernetes.io/name=schedmon --output=json"
    ));
    serde_json::from_str::<Value>(&list).unwrap()["items"][0].take()
}

/// What the kernel says of the running daemon.
pub fn the_daemon_is_confined(node: &Node) {
    let pod = installed(node, "pod");
    let id = pod["status"]["containerStatuses"][0]["containerID"].as_str().unwrap();
    let (uid, id) = (pod["metadata"]["uid"].as_str().unwrap(), id.rsplit('/').next().unwrap());
    let tasks = format!(
        "/sys/fs/cgroup/pids/{}/kubepods/burstable/pod{uid}/{id}/cgroup.procs",
        node.cgroup()
    );
    let pid = fs::read_to_string(tasks).unwrap().trim().parse().unwrap();

    let status = procfs::process::Process::new(pid).unwrap().status().unwrap();
    let (perfmon, bpf) = (1 << 38, 1 << 39);
    assert_eq!(status.capprm & !(perfmon | bpf), 0);
    assert_eq!((status.nonewprivs, status.seccomp), (Some(1), Some(2)));

    let root = Path::new("/proc").join(pid.to_string()).join("root");
    let refusal = fs::write(root.join("file"), "").unwrap_err();
    assert_eq!(refusal.kind(), std::io::ErrorKind::ReadOnlyFilesystem);
    let logs = fs::read_dir(root.join("var/log")).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(logs.collect::<Vec<_>>(), ["containers"]);
    let mut links = fs::read_dir(root.join("var/log/containers")).unwrap();
    assert!(links.all(|entry| entry.unwrap().file_type().unwrap().is_symlink()));
    assert!(!root.join("var/run/secrets").exists());
}

pub fn a_value_lets_it_export_events(node: &Node) {
    helm(node, "--set=tracefs=true,extraArgs={--event=sched:sched_switch}");
    node.run(ROLLOUT);
    let address = installed(node, "pod")["status"]["podIP"].take();
    eventually("switches to be counted", || {
        let request = http().get(format!("http://{}:10773/metrics", address.as_str().unwrap()));
        let scrape = Scrape::parse(&request.call().unwrap().body_mut().read_to_string().unwrap());
        (scrape.sum("schedmon_event_sched_switch_total", &[]) > 0.0).then_some(())
    });
}

/// Each change is a rolling update.
pub fn a_secret_turns_the_page_on(node: &Node) {
    const TOKEN: &str = "0123456789abcdef0123456789abcdef";
    let status = |token: &str| {
        let address = installed(node, "pod")["status"]["podIP"].take();
        let request =
            http().get(format!("http://{}:10773/api/v1/groups", address.as_str().unwrap()));
        request.header("Authorization", format!("Bearer {token}")).call().unwrap().status().as_u16()
    };
    assert_eq!(status(TOKEN), 404);

    let create = "kubectl create secret generic --namespace=schedmon";
    node.run(&format!("{create} token --from-literal=token={TOKEN}"));
    helm(node, "--set=web.tokenSecret=token");
    node.run(ROLLOUT);
    assert_eq!((status(TOKEN), status("wrong")), (200, 401));

    // The pod becomes ready only if the probes speak TLS too.
    fs::write(node.file("web.yml"), "tls_server_config: {cert_file: tls.crt, key_file: tls.key}")
        .unwrap();
    node.run(&format!("{create} web --from-file=web.yml --from-file=tls.crt --from-file=tls.key"));
    helm(node, "--set=web.configSecret=web,web.tls=true");
    node.run(ROLLOUT);
}
