# promtool test rules deploy/prometheus/rules.test.yml
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: throttling and contention are told apart, and light or brief waits are let be
    interval: 1m
    input_series:
      - {series: 'schedmon_state_seconds_total{node="a", namespace="shop", pod="limited", container="app", state="running"}', values: 0+15x20}
      - {series: 'schedmon_state_seconds_total{node="a", namespace="shop", pod="limited", container="app", state="throttled"}', values: 0+45x20}
      - {series: 'schedmon_state_seconds_total{node="a", namespace="shop", pod="limited", container="app", state="preempted"}', values: 0+0x20}
      # Two processes of one unit, which also has many sleepers.
      - {series: 'schedmon_state_seconds_total{node="a", unit="db.service", process="x", state="running"}', values: 0+30x20}
      - {series: 'schedmon_state_seconds_total{node="a", unit="db.service", process="x", state="preempted"}', values: 0+15x20}
      - {series: 'schedmon_state_seconds_total{node="a", unit="db.service", process="y", state="woken"}', values: 0+15x20}
      - {series: 'schedmon_state_seconds_total{node="a", unit="db.service", process="y", state="throttled"}', values: 0+0x20}
      - {series: 'schedmon_state_seconds_total{node="a", unit="db.service", process="y", state="sleeping"}', values: 0+6000x20}
      # A large share of very little.
      - {series: 'schedmon_state_seconds_total{node="a", unit="cron.service", state="running"}', values: 0+1x20}
      - {series: 'schedmon_state_seconds_total{node="a", unit="cron.service", state="woken"}', values: 0+1x20}
      - {series: 'schedmon_state_seconds_total{node="a", unit="cron.service", state="throttled"}', values: 0+1x20}
      # A small share of a lot.
      - {series: 'schedmon_state_seconds_total{node="a", unit="batch.service", state="running"}', values: 0+600x20}
      - {series: 'schedmon_state_seconds_total{node="a", unit="batch.service", state="woken"}', values: 0+60x20}
      - {series: 'schedmon_state_seconds_total{node="a", unit="batch.service", state="throttled"}', values: 0+60x20}
    promql_expr_test:
      - expr: namespace_state:schedmon_state_seconds:rate5m{state="running"}
        eval_time: 10m
        exp_samples:
          - {labels: 'namespace_state:schedmon_state_seconds:rate5m{namespace="shop", state="running"}', value: 0.25}
          - {labels: 'namespace_state:schedmon_state_seconds:rate5m{state="running"}', value: 10.516666666666667}
    alert_rule_test:
      - {alertname: SchedmonCpuThrottling, eval_time: 9m}
      - {alertname: SchedmonCpuContention, eval_time: 9m}
      - alertname: SchedmonCpuThrottling
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, namespace: shop, pod: limited, container: app}
            exp_annotations:
              summary: A CPU limit holds a workload back.
              description: shop/limited/app on a is held back by its CPU limit for 75% of its runnable time.
              runbook: docs/runbook.md#schedmoncputhrottling
      - alertname: SchedmonCpuContention
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, unit: db.service}
            exp_annotations:
              summary: A workload waits for a CPU.
              description: db.service on a spends 50% of its runnable time in a run queue. Its CPU limit is not the cause.
              runbook: docs/runbook.md#schedmoncpucontention

  - name: a culprit is named by its pod or its unit, and small or nameless ones are not
    interval: 1m
    input_series:
      - {series: 'schedmon_state_seconds_total{node="a", namespace="shop", pod="web", container="app", state="running"}', values: 0+12x20}
      - {series: 'schedmon_state_seconds_total{node="a", namespace="shop", pod="web", container="app", state="preempted"}', values: 0+108x20}
      - {series: 'schedmon_neighbor_wait_seconds_total{node="a", namespace="shop", pod="web", container="app", culprit_namespace="ml", culprit_pod="train", culprit_container="job"}', values: 0+36x20}
      - {series: 'schedmon_neighbor_wait_seconds_total{node="a", namespace="shop", pod="web", container="app", culprit_unit="backup.service"}', values: 0+30x20}
      - {series: 'schedmon_neighbor_wait_seconds_total{node="a", namespace="shop", pod="web", container="app", culprit_unit="cron.service"}', values: 0+12x20}
      - {series: 'schedmon_neighbor_wait_seconds_total{node="a", namespace="shop", pod="web", container="app", culprit_pod="(other)", culprit_unit="(other)"}', values: 0+30x20}
    alert_rule_test:
      - alertname: SchedmonNoisyNeighbor
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, namespace: shop, pod: web, container: app, culprit_namespace: ml, culprit_pod: train, culprit_container: job}
            exp_annotations:
              summary: One workload keeps another from the CPU.
              description: shop/web/app on a spends 30% of its runnable time waiting behind ml/train/job.
              runbook: docs/runbook.md#schedmonnoisyneighbor
          - exp_labels: {severity: warning, node: a, namespace: shop, pod: web, container: app, culprit_unit: backup.service}
            exp_annotations:
              summary: One workload keeps another from the CPU.
              description: shop/web/app on a spends 25% of its runnable time waiting behind backup.service.
              runbook: docs/runbook.md#schedmonnoisyneighbor

  - name: only a wait in D that goes on and on is stuck
    interval: 1m
    input_series:
      - {series: 'schedmon_longest_open_seconds{node="a", cgroup="/nfs", state="iowait"}', values: 0+60x10}
      - {series: 'schedmon_longest_open_seconds{node="a", cgroup="/disk", state="iowait"}', values: 30+0x10}
      - {series: 'schedmon_longest_open_seconds{node="a", cgroup="/idle", state="preempted"}', values: 0+60x10}
    alert_rule_test:
      - {alertname: SchedmonTaskStuck, eval_time: 2m}
      - alertname: SchedmonTaskStuck
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, cgroup: /nfs, state: iowait}
            exp_annotations:
              summary: A task is stuck in uninterruptible sleep (D).
              description: /nfs on a has a task that has been in the state iowait for 5m 0s.
              runbook: docs/runbook.md#schedmontaskstuck

  - name: steady losses alert, and one burst or a rate limit does not
    interval: 1m
    input_series:
      - {series: 'schedmon_lost_events_total{node="a", reason="exit_ring_full"}', values: 0+600x30}
      - {series: 'schedmon_lost_events_total{node="b", reason="exit_ring_full"}', values: 0+0x15 9000+0x15}
      - {series: 'schedmon_lost_events_total{node="b", reason="slow_wait_limit"}', values: 0+600x30}
      - {series: 'schedmon_lost_events_total{node="b", reason="slow_wait_kernel_limit"}', values: 0+600x30}
      - {series: 'schedmon_unattributed_seconds_total{node="a"}', values: 0+120x30}
      - {series: 'schedmon_unattributed_seconds_total{node="b"}', values: 0+0x15 900+0x15}
    alert_rule_test:
      - alertname: SchedmonLosingEvents
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, reason: exit_ring_full}
            exp_annotations:
              summary: schedmon is losing events.
              description: schedmon on a loses 10 events a second (exit_ring_full).
              runbook: docs/runbook.md#schedmonlosingevents
      - alertname: SchedmonTimeUnattributed
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations:
              summary: Some of a node's time reaches no workload.
              description: On a, the time of 2 threads is in the node's totals but in no group.
              runbook: docs/runbook.md#schedmontimeunattributed

  - name: a daemon is down, and later none is found at all
    interval: 1m
    input_series:
      - {series: 'up{job="schedmon", node="a"}', values: 1 0+0x9 stale}
      - {series: 'up{job="schedmon", node="b"}', values: 1+0x10 stale}
    alert_rule_test:
      - {alertname: SchedmonDown, eval_time: 4m}
      - alertname: SchedmonDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, job: schedmon, node: a}
            exp_annotations:
              summary: schedmon is not being scraped.
              description: schedmon on a does not answer.
              runbook: docs/runbook.md#schedmondown
      - alertname: SchedmonDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: schedmon}
            exp_annotations:
              summary: schedmon is not being scraped.
              description: Prometheus finds no schedmon.
              runbook: docs/runbook.md#schedmondown

  - name: the node's percentile covers both run-queue states and no other
    interval: 1m
    input_series:
      - {series: 'schedmon_node_state_duration_seconds_bucket{node="a", state="woken", le="1"}', values: 0+98x10}
      - {series: 'schedmon_node_state_duration_seconds_bucket{node="a", state="woken", le="2"}', values: 0+98x10}
      - {series: 'schedmon_node_state_duration_seconds_bucket{node="a", state="woken", le="+Inf"}', values: 0+98x10}
      - {series: 'schedmon_node_state_duration_seconds_bucket{node="a", state="preempted", le="2"}', values: 0+2x10}
      - {series: 'schedmon_node_state_duration_seconds_bucket{node="a", state="preempted", le="+Inf"}', values: 0+2x10}
      - {series: 'schedmon_node_state_duration_seconds_bucket{node="a", state="sleeping", le="+Inf"}', values: 0+500x10}
    promql_expr_test:
      - expr: round(node:schedmon_runqueue_duration_seconds:p99_5m, 0.01)
        eval_time: 10m
        exp_samples: [{labels: '{node="a"}', value: 1.5}]
