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

  - name: thrashing, steal and a flood alert, and streaming and a server's own packets do not
    interval: 1m
    input_series:
      - {series: 'schedmon_state_seconds_total{node="a", unit="db.service", state="running"}', values: 0+30x20}
      - {series: 'schedmon_state_seconds_total{node="a", unit="db.service", state="iowait"}', values: 0+30x20}
      - {series: 'schedmon_wait_reason_seconds_total{node="a", unit="db.service", state="iowait", reason="memory"}', values: 0+24x20}
      - {series: 'schedmon_running_lost_seconds_total{node="a", unit="db.service", to="reclaim"}', values: 0+6x20}
      - {series: 'schedmon_state_seconds_total{node="a", unit="backup.service", state="running"}', values: 0+60x20}
      - {series: 'schedmon_wait_reason_seconds_total{node="a", unit="backup.service", state="iowait", reason="memory"}', values: 0+0x20}
      - {series: 'schedmon_running_lost_seconds_total{node="a", unit="backup.service", to="reclaim"}', values: 0+24x20}
      - {series: 'schedmon_state_seconds_total{node="a", unit="batch.service", state="running"}', values: 0+60x20}
      - {series: 'schedmon_running_lost_seconds_total{node="a", unit="batch.service", to="steal"}', values: 0+18x20}
      - {series: 'schedmon_running_lost_seconds_total{node="a", unit="batch.service", to="interrupt"}', values: 0+45x20}
      - {series: 'schedmon_state_seconds_total{node="a", unit="cache.service", state="running"}', values: 0+60x20}
      - {series: 'schedmon_running_lost_seconds_total{node="a", unit="cache.service", to="interrupt"}', values: 0+24x20}
      - {series: 'schedmon_running_lost_seconds_total{node="a", unit="cache.service", to="steal"}', values: 0+3x20}
    alert_rule_test:
      - alertname: SchedmonMemoryStall
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, unit: db.service}
            exp_annotations:
              summary: A workload is stalled on memory.
              description: db.service on a spends 50% of its time awake in reclaim, swap-in and refaults.
              runbook: docs/runbook.md#schedmonmemorystall
      - alertname: SchedmonRunningTimeLost
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, unit: batch.service, to: steal}
            exp_annotations:
              summary: Interrupts or the hypervisor take a workload's CPU.
              description: batch.service on a loses 30% of its time on a CPU to the hypervisor.
              runbook: docs/runbook.md#schedmonrunningtimelost
          - exp_labels: {severity: warning, node: a, unit: batch.service, to: interrupt}
            exp_annotations:
              summary: Interrupts or the hypervisor take a workload's CPU.
              description: batch.service on a loses 75% of its time on a CPU to interrupts.
              runbook: docs/runbook.md#schedmonrunningtimelost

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

  - name: brief waits beside spare CPUs, and work that asked to come last, are let be
    interval: 1m
    input_series:
      - {series: 'schedmon_state_seconds_total{node="a", unit="db", state="running"}', values: 0+30x20}
      - {series: 'schedmon_state_seconds_total{node="a", unit="db", state="preempted"}', values: 0+20x20}
      - {series: 'schedmon_neighbor_wait_seconds_total{node="a", unit="db", culprit_unit="client"}', values: 0+15x20}
      - {series: 'schedmon_harmless_wait_seconds_total{node="a", unit="db", reason="brief"}', values: 0+19x20}
      - {series: 'schedmon_harmless_wait_seconds_total{node="a", unit="db", reason="low_priority"}', values: 0+0x20}
      - {series: 'schedmon_state_seconds_total{node="a", unit="batch", state="running"}', values: 0+3x20}
      - {series: 'schedmon_state_seconds_total{node="a", unit="batch", state="preempted"}', values: 0+57x20}
      - {series: 'schedmon_neighbor_wait_seconds_total{node="a", unit="batch", culprit_unit="web"}', values: 0+57x20}
      - {series: 'schedmon_harmless_wait_seconds_total{node="a", unit="batch", reason="brief"}', values: 0+0x20}
      - {series: 'schedmon_harmless_wait_seconds_total{node="a", unit="batch", reason="low_priority"}', values: 0+57x20}
      - {series: 'schedmon_state_seconds_total{node="a", unit="web", state="running"}', values: 0+57x20}
      - {series: 'schedmon_state_seconds_total{node="a", unit="web", state="preempted"}', values: 0+3x20}
      - {series: 'schedmon_neighbor_wait_seconds_total{node="a", unit="web", culprit_unit="batch"}', values: 0+3x20}
      - {series: 'schedmon_harmless_wait_seconds_total{node="a", unit="web", reason="brief"}', values: 0+0x20}
      - {series: 'schedmon_harmless_wait_seconds_total{node="a", unit="web", reason="low_priority"}', values: 0+0x20}
    alert_rule_test:
      - {alertname: SchedmonCpuContention, eval_time: 15m}
      - {alertname: SchedmonNoisyNeighbor, eval_time: 15m}

  - name: the victim alerts and the hog does not, though the hog waits for more seconds
    interval: 1m
    input_series:
      - {series: 'schedmon_state_seconds_total{node="a", unit="hog", state="running"}', values: 0+42x20}
      - {series: 'schedmon_state_seconds_total{node="a", unit="hog", state="preempted"}', values: 0+18x20}
      - {series: 'schedmon_neighbor_wait_seconds_total{node="a", unit="hog", culprit_unit="web"}', values: 0+18x20}
      - {series: 'schedmon_harmless_wait_seconds_total{node="a", unit="hog", reason="brief"}', values: 0+0x20}
      - {series: 'schedmon_state_seconds_total{node="a", unit="web", state="running"}', values: 0+15x20}
      - {series: 'schedmon_state_seconds_total{node="a", unit="web", state="preempted"}', values: 0+15x20}
      - {series: 'schedmon_neighbor_wait_seconds_total{node="a", unit="web", culprit_unit="hog"}', values: 0+15x20}
      - {series: 'schedmon_harmless_wait_seconds_total{node="a", unit="web", reason="brief"}', values: 0+0x20}
      # Equals are both victims.
      - {series: 'schedmon_state_seconds_total{node="a", unit="one", state="running"}', values: 0+30x20}
      - {series: 'schedmon_state_seconds_total{node="a", unit="one", state="preempted"}', values: 0+30x20}
      - {series: 'schedmon_neighbor_wait_seconds_total{node="a", unit="one", culprit_unit="two"}', values: 0+30x20}
      - {series: 'schedmon_state_seconds_total{node="a", unit="two", state="running"}', values: 0+30x20}
      - {series: 'schedmon_state_seconds_total{node="a", unit="two", state="preempted"}', values: 0+30x20}
      - {series: 'schedmon_neighbor_wait_seconds_total{node="a", unit="two", culprit_unit="one"}', values: 0+30x20}
      # A nice level counts only within a cgroup, so this batch job does harm.
      - {series: 'schedmon_state_seconds_total{node="a", unit="nice", state="running"}', values: 0+18x20}
      - {series: 'schedmon_state_seconds_total{node="a", unit="nice", state="preempted"}', values: 0+42x20}
      - {series: 'schedmon_neighbor_wait_seconds_total{node="a", unit="nice", culprit_unit="api"}', values: 0+42x20}
      - {series: 'schedmon_harmless_wait_seconds_total{node="a", unit="nice", reason="low_priority"}', values: 0+42x20}
      - {series: 'schedmon_state_seconds_total{node="a", unit="api", state="running"}', values: 0+42x20}
      - {series: 'schedmon_state_seconds_total{node="a", unit="api", state="preempted"}', values: 0+18x20}
      - {series: 'schedmon_neighbor_wait_seconds_total{node="a", unit="api", culprit_unit="nice"}', values: 0+18x20}
    alert_rule_test:
      - alertname: SchedmonCpuContention
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, unit: web}
            exp_annotations:
              summary: A workload waits for a CPU.
              description: web on a spends 50% of its runnable time in a run queue. Its CPU limit is not the cause.
              runbook: docs/runbook.md#schedmoncpucontention
          - exp_labels: {severity: warning, node: a, unit: one}
            exp_annotations:
              summary: A workload waits for a CPU.
              description: one on a spends 50% of its runnable time in a run queue. Its CPU limit is not the cause.
              runbook: docs/runbook.md#schedmoncpucontention
          - exp_labels: {severity: warning, node: a, unit: two}
            exp_annotations:
              summary: A workload waits for a CPU.
              description: two on a spends 50% of its runnable time in a run queue. Its CPU limit is not the cause.
              runbook: docs/runbook.md#schedmoncpucontention
          - exp_labels: {severity: warning, node: a, unit: api}
            exp_annotations:
              summary: A workload waits for a CPU.
              description: api on a spends 30% of its runnable time in a run queue. Its CPU limit is not the cause.
              runbook: docs/runbook.md#schedmoncpucontention
      - alertname: SchedmonNoisyNeighbor
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, unit: web, culprit_unit: hog}
            exp_annotations:
              summary: One workload keeps another from the CPU.
              description: web on a spends 50% of its runnable time waiting behind hog.
              runbook: docs/runbook.md#schedmonnoisyneighbor
          - exp_labels: {severity: warning, node: a, unit: one, culprit_unit: two}
            exp_annotations:
              summary: One workload keeps another from the CPU.
              description: one on a spends 50% of its runnable time waiting behind two.
              runbook: docs/runbook.md#schedmonnoisyneighbor
          - exp_labels: {severity: warning, node: a, unit: two, culprit_unit: one}
            exp_annotations:
              summary: One workload keeps another from the CPU.
              description: two on a spends 50% of its runnable time waiting behind one.
              runbook: docs/runbook.md#schedmonnoisyneighbor
          - exp_labels: {severity: warning, node: a, unit: api, culprit_unit: nice}
            exp_annotations:
              summary: One workload keeps another from the CPU.
              description: api on a spends 30% of its runnable time waiting behind nice.
              runbook: docs/runbook.md#schedmonnoisyneighbor

  - name: the group (other) raises its own alert and no workload's
    interval: 1m
    input_series:
      - {series: 'schedmon_state_seconds_total{node="a", unit="(other)", state="running"}', values: 0+10x20}
      - {series: 'schedmon_state_seconds_total{node="a", unit="(other)", state="preempted"}', values: 0+60x20}
      - {series: 'schedmon_neighbor_wait_seconds_total{node="a", unit="(other)", culprit_unit="hog"}', values: 0+60x20}
      - {series: 'schedmon_state_seconds_total{node="a", unit="(other)", state="throttled"}', values: 0+60x20}
      - {series: 'schedmon_overflow_seconds_total{node="a"}', values: 0+12000x20}
      - {series: 'schedmon_overflow_seconds_total{node="b"}', values: 0+1x20}
    alert_rule_test:
      - {alertname: SchedmonCpuContention, eval_time: 15m}
      - {alertname: SchedmonNoisyNeighbor, eval_time: 15m}
      - {alertname: SchedmonCpuThrottling, eval_time: 15m}
      - alertname: SchedmonGroupsOverflow
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations:
              summary: Some workloads have no group of their own.
              description: On a, 200 threads are summed under (other), as --max-groups is reached. No alert can name their workloads.
              runbook: docs/runbook.md#schedmongroupsoverflow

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

  - name: kernel locks alert, and file locks, other reasons or a small share do not
    interval: 1m
    input_series:
      - {series: 'schedmon_wait_reason_seconds_total{node="a", cgroup="/log", state="blocked", reason="lock"}', values: 0+120x20}
      - {series: 'schedmon_state_seconds_total{node="a", cgroup="/log", state="running"}', values: 0+60x20}
      - {series: 'schedmon_wait_reason_seconds_total{node="a", cgroup="/big", state="blocked", reason="lock"}', values: 0+60x20}
      - {series: 'schedmon_state_seconds_total{node="a", cgroup="/big", state="running"}', values: 0+1200x20}
      - {series: 'schedmon_wait_reason_seconds_total{node="a", cgroup="/db", state="sleeping", reason="lock"}', values: 0+120x20}
      - {series: 'schedmon_wait_reason_seconds_total{node="a", cgroup="/db", state="blocked", reason="sync"}', values: 0+120x20}
      - {series: 'schedmon_state_seconds_total{node="a", cgroup="/db", state="running"}', values: 0+60x20}
    alert_rule_test:
      - alertname: SchedmonKernelLockContention
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, cgroup: /log}
            exp_annotations:
              summary: A workload waits for locks in the kernel.
              description: /log on a has 2 threads waiting for a kernel lock, on average.
              runbook: docs/runbook.md#schedmonkernellockcontention

  - name: steady losses alert, and one burst, a small share or a rate limit does not
    interval: 1m
    input_series:
      - {series: 'schedmon_lost_events_total{node="a", reason="exit_ring_full"}', values: 0+600x30}
      - {series: 'schedmon_lost_events_total{node="b", reason="exit_ring_full"}', values: 0+0x15 9000+0x15}
      - {series: 'schedmon_lost_events_total{node="b", reason="slow_wait_limit"}', values: 0+600x30}
      - {series: 'schedmon_lost_events_total{node="b", reason="slow_wait_kernel_limit"}', values: 0+600x30}
      - {series: 'schedmon_node_switches_total{node="a"}', values: 0+30000x30}
      # Here 8 of 100,000 switches a second are missed, and the log has stalled.
      - {series: 'schedmon_node_switches_total{node="c"}', values: 0+6000000x30}
      - {series: 'schedmon_lost_events_total{node="c", reason="missed_event"}', values: 0+480x30}
      - {series: 'schedmon_lost_events_total{node="c", reason="slow_wait_log"}', values: 0+300x30}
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
          - exp_labels: {severity: warning, node: c, reason: slow_wait_log}
            exp_annotations:
              summary: schedmon is losing events.
              description: schedmon on c loses 5 events a second (slow_wait_log).
              runbook: docs/runbook.md#schedmonlosingevents
      - alertname: SchedmonTimeUnattributed
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations:
              summary: Some of a node's time reaches no workload.
              description: On a, the time of 2 threads is in the node's totals but in no group.
              runbook: docs/runbook.md#schedmontimeunattributed

  - name: the victim of a heavy writer alerts, but not the writer, a peer or a tiny workload
    interval: 1m
    input_series:
      - {series: 'schedmon_state_seconds_total{node="a", unit="db.service", state="iowait"}', values: 0+48x20}
      - {series: 'schedmon_state_seconds_total{node="a", unit="db.service", state="running"}', values: 0+12x20}
      - {series: 'schedmon_disk_wait_seconds_total{node="a", unit="db.service", device="sda", cause="self"}', values: 0+3x20}
      - {series: 'schedmon_disk_neighbor_wait_seconds_total{node="a", unit="db.service", culprit_unit="backup.service"}', values: 0+45x20}
      - {series: 'schedmon_state_seconds_total{node="a", unit="backup.service", state="iowait"}', values: 0+54x20}
      - {series: 'schedmon_state_seconds_total{node="a", unit="backup.service", state="running"}', values: 0+6x20}
      - {series: 'schedmon_disk_wait_seconds_total{node="a", unit="backup.service", device="sda", cause="self"}', values: 0+51x20}
      - {series: 'schedmon_disk_neighbor_wait_seconds_total{node="a", unit="backup.service", culprit_unit="db.service"}', values: 0+3x20}
      - {series: 'schedmon_state_seconds_total{node="a", unit="peer.service", state="iowait"}', values: 0+60x20}
      - {series: 'schedmon_state_seconds_total{node="a", unit="peer.service", state="running"}', values: 0+1x20}
      - {series: 'schedmon_disk_wait_seconds_total{node="a", unit="peer.service", device="sda", cause="self"}', values: 0+24x20}
      - {series: 'schedmon_disk_neighbor_wait_seconds_total{node="a", unit="peer.service", culprit_unit="backup.service"}', values: 0+36x20}
      - {series: 'schedmon_state_seconds_total{node="a", unit="tiny.service", state="iowait"}', values: 0+3x20}
      - {series: 'schedmon_state_seconds_total{node="a", unit="tiny.service", state="running"}', values: 0+1x20}
      - {series: 'schedmon_disk_wait_seconds_total{node="a", unit="tiny.service", device="sda", cause="self"}', values: 0+0x20}
      - {series: 'schedmon_disk_neighbor_wait_seconds_total{node="a", unit="tiny.service", culprit_unit="backup.service"}', values: 0+3x20}
    alert_rule_test:
      - {alertname: SchedmonNoisyDiskNeighbor, eval_time: 9m}
      - alertname: SchedmonNoisyDiskNeighbor
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, unit: db.service, culprit_unit: backup.service}
            exp_annotations:
              summary: One workload keeps another from a disk.
              description: db.service on a spends 75% of its time awake waiting for a disk behind backup.service.
              runbook: docs/runbook.md#schedmonnoisydiskneighbor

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
