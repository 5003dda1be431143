# A rate of seconds is an average number of threads: 0.5 is one thread, half of the time.
# A workload is a group without its process and thread labels, so any --group-by works.
groups:
  - name: schedmon.rules
    rules:
      - record: workload:schedmon_runnable_seconds:rate5m
        expr: |
          sum without (state, process, thread, pid, tid) (
            rate(schedmon_state_seconds_total{state=~"running|woken|preempted|throttled"}[5m]))
      - record: workload:schedmon_runqueue_seconds:rate5m
        expr: |
          sum without (state, process, thread, pid, tid) (
            rate(schedmon_state_seconds_total{state=~"woken|preempted"}[5m]))
      - record: workload:schedmon_throttled_seconds:rate5m
        expr: |
          sum without (state, process, thread, pid, tid) (
            rate(schedmon_state_seconds_total{state="throttled"}[5m]))
      - record: workload_culprit:schedmon_neighbor_wait_seconds:rate5m
        expr: |
          sum without (process, thread, pid, tid, culprit_process, culprit_thread, culprit_pid, culprit_tid) (
            rate(schedmon_neighbor_wait_seconds_total[5m]))
      - record: namespace_state:schedmon_state_seconds:rate5m
        expr: |
          sum without (node, instance, cgroup, pod, container, unit, process, thread, pid, tid) (
            rate(schedmon_state_seconds_total[5m]))
      - record: node_state:schedmon_node_state_seconds:rate5m
        expr: rate(schedmon_node_state_seconds_total[5m])
      - record: node:schedmon_runqueue_duration_seconds:p99_5m
        expr: |
          histogram_quantile(0.99, sum without (state) (
            rate(schedmon_node_state_duration_seconds{state=~"woken|preempted"}[5m])))
          or histogram_quantile(0.99, sum without (state) (
            rate(schedmon_node_state_duration_seconds_bucket{state=~"woken|preempted"}[5m])))

      # These are in the same group so that they see the rates above from the same instant.
      - alert: SchedmonCpuContention
        expr: |
          workload:schedmon_runqueue_seconds:rate5m / workload:schedmon_runnable_seconds:rate5m > 0.25
          and workload:schedmon_runqueue_seconds:rate5m > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A workload waits for a CPU.
          description: >-
            {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}/{{ $labels.container }}
            {{- else }}{{ or $labels.unit $labels.container $labels.cgroup "the host" }}{{ end }}
            on {{ $labels.node }} spends {{ $value | humanizePercentage }} of its runnable time
            in a run queue. Its CPU limit is not the cause.
          runbook: docs/runbook.md#schedmoncpucontention

      - alert: SchedmonCpuThrottling
        expr: |
          workload:schedmon_throttled_seconds:rate5m / workload:schedmon_runnable_seconds:rate5m > 0.25
          and workload:schedmon_throttled_seconds:rate5m > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A CPU limit holds a workload back.
          description: >-
            {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}/{{ $labels.container }}
            {{- else }}{{ or $labels.unit $labels.container $labels.cgroup "the host" }}{{ end }}
            on {{ $labels.node }} is held back by its CPU limit for
            {{ $value | humanizePercentage }} of its runnable time.
          runbook: docs/runbook.md#schedmoncputhrottling

      - alert: SchedmonNoisyNeighbor
        expr: |
          (workload_culprit:schedmon_neighbor_wait_seconds:rate5m{culprit_cgroup!="(other)", culprit_pod!="(other)", culprit_unit!="(other)"} > 0.1)
          / ignoring (culprit_cgroup, culprit_namespace, culprit_pod, culprit_container, culprit_unit)
          group_left workload:schedmon_runnable_seconds:rate5m > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One workload keeps another from the CPU.
          description: >-
            {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}/{{ $labels.container }}
            {{- else }}{{ or $labels.unit $labels.container $labels.cgroup "the host" }}{{ end }}
            on {{ $labels.node }} spends {{ $value | humanizePercentage }} of its runnable time
            waiting behind
            {{ if $labels.culprit_pod }}{{ $labels.culprit_namespace }}/{{ $labels.culprit_pod }}/{{ $labels.culprit_container }}
            {{- else }}{{ or $labels.culprit_unit $labels.culprit_container $labels.culprit_cgroup "the host" }}{{ end }}.
          runbook: docs/runbook.md#schedmonnoisyneighbor

      - alert: SchedmonTaskStuck
        expr: schedmon_longest_open_seconds{state=~"blocked|iowait"} > 120
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A task is stuck in uninterruptible sleep (D).
          description: >-
            {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}/{{ $labels.container }}
            {{- else }}{{ or $labels.unit $labels.container $labels.cgroup "the host" }}{{ end }}
            on {{ $labels.node }} has a task that has been in the state {{ $labels.state }} for
            {{ $value | humanizeDuration }}.
          runbook: docs/runbook.md#schedmontaskstuck

  - name: schedmon.health
    rules:
      # The slow waits' rate limits are meant to drop lines, and their time is still counted.
      - alert: SchedmonLosingEvents
        expr: rate(schedmon_lost_events_total{reason!~"slow_wait_(kernel_)?limit"}[5m]) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: schedmon is losing events.
          description: >-
            schedmon on {{ $labels.node }} loses {{ $value | humanize }} events a second
            ({{ $labels.reason }}).
          runbook: docs/runbook.md#schedmonlosingevents

      - alert: SchedmonTimeUnattributed
        expr: rate(schedmon_unattributed_seconds_total[5m]) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Some of a node's time reaches no workload.
          description: >-
            On {{ $labels.node }}, the time of {{ $value | humanize }} threads is in the node's
            totals but in no group.
          runbook: docs/runbook.md#schedmontimeunattributed

      - alert: SchedmonDown
        expr: up{job="schedmon"} == 0 or absent(up{job="schedmon"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: schedmon is not being scraped.
          description: >-
            {{ with $labels.node }}schedmon on {{ . }} does not answer.{{ else }}Prometheus finds no
            schedmon.{{ end }}
          runbook: docs/runbook.md#schedmondown
