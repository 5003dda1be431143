//! Real Prometheus servers that find the DaemonSet, with the chart's rules and dashboards.

use std::fs;
use std::time::SystemTime;

use schedmon_tests::{Prometheus, deploy, eventually, http};
use serde_json::{Value, json};

use crate::install::installed;
use crate::node::Node;

/// The shipped scrape interval, in seconds. Here scrapes come this many times as often, and the
/// dashboards' steps shrink alike.
const SCRAPE: u64 = 30;
const SPEED: u64 = 15;

/// It finds the DaemonSet by the scrape configuration in `deploy/prometheus`.
pub fn with_classic_histograms(node: &Node) -> Prometheus {
    let mut file: Value = serde_norway::from_str(&deploy::read("prometheus/scrape.yml")).unwrap();
    let job = &mut file["scrape_configs"][0];
    assert_eq!(job["scrape_interval"], format!("{SCRAPE}s"));
    job.as_object_mut().unwrap().remove("scrape_interval");
    job["kubernetes_sd_configs"][0]["kubeconfig_file"] = json!(node.file("kubeconfig"));
    let program = deploy::kubernetes().join("bin/prometheus");
    let prometheus = Prometheus::start_program(&program, &config(node, job), &[]);
    prometheus.await_value("schedmon_node_state_duration_seconds_bucket");
    prometheus
}

/// Debian's Prometheus has native histograms but no Kubernetes discovery, so it gets the target
/// that `finder` discovered. The chart's PodMonitor applies as under the Prometheus Operator, which
/// first adds the target's own namespace, pod and container.
pub fn with_native_histograms(node: &Node, finder: &Prometheus) -> Prometheus {
    let mut targets = api(finder, "targets", &[("state", "active")]);
    let mut labels = targets["activeTargets"][0]["discoveredLabels"].take();
    labels["job"] = "podMonitor/schedmon/schedmon/0".into();
    let monitor = installed(node, "podmonitor")["spec"].take();
    let endpoint = &monitor["podMetricsEndpoints"][0];
    assert_eq!(endpoint["interval"], format!("{SCRAPE}s"));
    let keep = |label: &str, value: &Value| {
        let label = format!("__meta_kubernetes_pod_{}", label.replace(['.', '/'], "_"));
        json!({"action": "keep", "source_labels": [label], "regex": value})
    };
    let selector = monitor["selector"]["matchLabels"].as_object().unwrap();
    let mut steps: Vec<_> =
        selector.iter().map(|(key, value)| keep(&format!("label_{key}"), value)).collect();
    steps.push(keep("container_port_name", &endpoint["port"]));
    for (from, to) in
        [("namespace", "namespace"), ("pod_name", "pod"), ("pod_container_name", "container")]
    {
        steps.push(
            json!({"source_labels": [format!("__meta_kubernetes_{from}")], "target_label": to}),
        );
    }
    let own = endpoint["relabelings"].to_string().replace("Label", "_label");
    steps.extend(serde_json::from_str::<Vec<Value>>(&own).unwrap());
    let target = json!({"targets": [labels["__address__"]], "labels": labels});
    let job = json!({"job_name": "operator", "static_configs": [target], "relabel_configs": steps});
    let prometheus =
        Prometheus::start(&config(node, &job), &["--enable-feature=native-histograms"]);
    prometheus.await_value("histogram_count(schedmon_node_state_duration_seconds)");
    assert!(prometheus.query("schedmon_node_state_duration_seconds_bucket").is_empty());
    prometheus
}

fn config(node: &Node, job: &Value) -> String {
    // Minutes become seconds here. The rules' own tests cover their real timing.
    let rules = installed(node, "prometheusrule")["spec"].to_string();
    let rules = rules.replace("[5m]", "[10s]").replace("> 120", "> 3");
    let rules = ["1", "5", "10", "15"].iter().fold(rules, |rules, length| {
        rules.replace(&format!(r#""for":"{length}m""#), &format!(r#""for":"{length}s""#))
    });
    fs::write(node.file("rules.json"), rules).unwrap();
    let config = json!({
        "global": {"scrape_interval": format!("{}s", SCRAPE / SPEED), "evaluation_interval": "1s"},
        "rule_files": [node.file("rules.json")],
        "scrape_configs": [job],
    });
    config.to_string()
}

pub fn every_rule_and_dashboard_query_has_data(prometheus: &Prometheus) {
    for line in deploy::read("prometheus/rules.yml").lines() {
        // That one has data only while there is a hog, and the rivals here are equals.
        if let Some((_, record)) = line.split_once("- record: ")
            && !record.contains("wait_for_victim")
        {
            prometheus.await_value(record);
        }
    }
    for name in deploy::DASHBOARDS {
        let board = deploy::read(&format!("grafana/dashboards/schedmon-{name}.json"));
        let board: Value = serde_json::from_str(&board).unwrap();
        let variables = board["templating"]["list"].as_array().unwrap();
        assert_eq!(variables[0]["type"], "datasource");
        for variable in &variables[1..] {
            let call = variable["query"].as_str().unwrap().strip_prefix("label_values(").unwrap();
            let (series, label) = call.trim_end_matches(')').rsplit_once(", ").unwrap();
            let values = prometheus.query(&with_variables(series));
            assert!(values.iter().any(|sample| !sample.label(label).is_empty()), "{call}");
        }
        for panel in
            board["panels"].as_array().unwrap().iter().filter(|panel| panel["type"] != "row")
        {
            for target in panel["targets"].as_array().unwrap() {
                assert_eq!(target["datasource"]["uid"], "${datasource}");
                let (step, window) = step_and_rate_interval(panel, target);
                let query = target["expr"].as_str().unwrap();
                let step = (target["range"] == true).then_some(step / SPEED);
                assert!(step.is_some() || !query.contains("$__rate_interval"), "{query}");
                assert!(step.is_none() || window >= 4 * SCRAPE, "{window} s for {query}");
                let query = query.replace("$__rate_interval", &format!("{}s", window / SPEED));
                let query = with_variables(&query);
                eventually(&format!("data for {query}"), || {
                    has_data(prometheus, &query, step).then_some(())
                });
            }
        }
    }
}

/// The seconds that Grafana sends for the last hour, with a data source at its default of 15 s.
fn step_and_rate_interval(panel: &Value, target: &Value) -> (u64, u64) {
    let seconds = |text: &str| text.strip_suffix('s').unwrap().parse().unwrap();
    let least = target["interval"].as_str().map_or(15, seconds);
    let step = (3600 / panel["maxDataPoints"].as_u64().unwrap_or(1000)).max(least);
    (step, (step + least).max(4 * least))
}

/// As Grafana fills them in, with "All" chosen wherever it is on offer.
fn with_variables(query: &str) -> String {
    let mut query = query.replace("$__range", "1m").replace("$node", "node1");
    for variable in ["$namespace", "$pod", "$container", "$unit"] {
        query = query.replace(variable, ".*");
    }
    query
}

/// A number other than NaN, or a native histogram with buckets. With a `step` it is a graph's query.
fn has_data(prometheus: &Prometheus, query: &str, step: Option<u64>) -> bool {
    let is_number = |point: &Value| point[1].as_str().is_some_and(|value| value != "NaN");
    let Some(step) = step else {
        let answer = api(prometheus, "query", &[("query", query)]);
        return answer["result"].as_array().unwrap().iter().any(|it| is_number(&it["value"]));
    };
    let end = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() / step * step;
    let [start, end, step] = [end - 3600 / SPEED, end, step].map(|seconds| seconds.to_string());
    let parameters = [("query", query), ("start", &start), ("end", &end), ("step", &step)];
    api(prometheus, "query_range", &parameters)["result"].as_array().unwrap().iter().any(|series| {
        let points = |kind: &str| series[kind].as_array().into_iter().flatten();
        // A logarithmic heat map leaves out a bucket that reaches down to zero.
        for bucket in points("histograms").filter_map(|it| it[1]["buckets"].as_array()).flatten() {
            assert!(bucket[1].as_str().unwrap().parse::<f64>().unwrap() > 0.0, "{query}: {bucket}");
        }
        points("values").any(is_number)
            || points("histograms").any(|it| it[1]["buckets"].is_array())
    })
}

fn api(prometheus: &Prometheus, route: &str, parameters: &[(&str, &str)]) -> Value {
    let request = http()
        .get(format!("{}/api/v1/{route}", prometheus.url))
        .query_pairs(parameters.iter().copied());
    let body = request.call().unwrap().body_mut().read_to_string().unwrap();
    let mut answer: Value = serde_json::from_str(&body).unwrap();
    assert_eq!(answer["status"], "success", "{parameters:?}: {body}");
    answer["data"].take()
}
