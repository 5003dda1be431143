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
      - record: workload_to:schedmon_running_lost_seconds:rate5m
        expr: sum without (process, thread, pid, tid) (rate(schedmon_running_lost_seconds_total[5m]))
      - record: workload:schedmon_memory_wait_seconds:rate5m
        expr: |
          sum without (state, reason, process, thread, pid, tid) (
            rate(schedmon_wait_reason_seconds_total{reason="memory"}[5m]))
      - record: workload:schedmon_memory_stall_seconds:rate5m
        expr: |
          workload:schedmon_memory_wait_seconds:rate5m
          + ignoring (to) workload_to:schedmon_running_lost_seconds:rate5m{to="reclaim"}
      - record: workload_culprit:schedmon_neighbor_wait_seconds:rate5m
        expr: |
          sum without (process, thread, pid, tid, culprit_process, culprit_thread, culprit_pid, culprit_tid) (
            rate(schedmon_neighbor_wait_seconds_total[5m]))
      # The share of its runnable time in which a workload waited to its harm. That leaves out brief
      # waits beside spare CPUs, and the waits of threads that asked to come last.
      - record: workload:schedmon_harmful_wait:ratio5m
        expr: |
          (workload:schedmon_runqueue_seconds:rate5m
            - sum without (reason, process, thread, pid, tid) (rate(schedmon_harmless_wait_seconds_total[5m]))
            or workload:schedmon_runqueue_seconds:rate5m)
          / (workload:schedmon_runnable_seconds:rate5m > 0)
      # The part of that share for which each neighbor answers.
      - record: workload_culprit:schedmon_harmful_wait:ratio5m
        expr: |
          workload_culprit:schedmon_neighbor_wait_seconds:rate5m
          * ignoring (culprit_cgroup, culprit_namespace, culprit_pod, culprit_container, culprit_unit) group_left ()
          (workload:schedmon_harmful_wait:ratio5m / (workload:schedmon_runqueue_seconds:rate5m > 0))
      # A hog waits for its victims too. These are the pairs in which the culprit loses a much larger
      # share than the workload does. `pair` names the two, in the opposite order on the right.
      - record: workload_culprit:schedmon_wait_for_victim:ratio5m
        expr: |
          max without (pair) (
            label_join(workload_culprit:schedmon_harmful_wait:ratio5m, "pair", "\n",
              "cgroup", "namespace", "pod", "container", "unit",
              "culprit_cgroup", "culprit_namespace", "culprit_pod", "culprit_container", "culprit_unit")
            < ignoring (cgroup, namespace, pod, container, unit,
              culprit_cgroup, culprit_namespace, culprit_pod, culprit_container, culprit_unit) group_left ()
            label_join(workload_culprit:schedmon_harmful_wait:ratio5m, "pair", "\n",
              "culprit_cgroup", "culprit_namespace", "culprit_pod", "culprit_container", "culprit_unit",
              "cgroup", "namespace", "pod", "container", "unit") / 1.5)
      - record: workload:schedmon_contention:ratio5m
        expr: |
          workload:schedmon_harmful_wait:ratio5m
            - sum without (culprit_cgroup, culprit_namespace, culprit_pod, culprit_container, culprit_unit) (
              workload_culprit:schedmon_wait_for_victim:ratio5m)
          or workload:schedmon_harmful_wait:ratio5m
      - record: workload_culprit:schedmon_disk_neighbor_wait_seconds:rate5m
        expr: |
          sum without (process, thread, pid, tid, culprit_process, culprit_thread, culprit_pid, culprit_tid) (
            rate(schedmon_disk_neighbor_wait_seconds_total[5m]))
      - record: namespace_state:schedmon_state_seconds:rate5m
        expr: |
          sum without (node, instance, cgroup, pod, container, unit, process, thread, pid, tid) (
            rate(schedmon_state_seconds_total[5m]))
      - record: node_state:schedmon_node_state_seconds:rate5m
        expr: rate(schedmon_node_state_seconds_total[5m])
      - record: node:schedmon_switches:rate5m
        expr: rate(schedmon_node_switches_total[5m])
      - record: node:schedmon_runqueue_duration_seconds:p99_5m
        expr: |
          histogram_quantile(0.99, sum without (state) (
            rate(schedmon_node_state_duration_seconds{state=~"woken|preempted"}[5m])))
          or histogram_quantile(0.99, sum without (state) (
            rate(schedmon_node_state_duration_seconds_bucket{state=~"woken|preempted"}[5m])))

      # These are in the same group so that they see the rates above from the same instant.
      # The group (other) is no workload, and has an alert of its own.
      - alert: SchedmonCpuContention
        expr: |
          workload:schedmon_contention:ratio5m{cgroup!="(other)", namespace!="(other)", pod!="(other)", container!="(other)", unit!="(other)"} > 0.25
          and workload:schedmon_contention:ratio5m * workload:schedmon_runnable_seconds:rate5m > 0.1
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
          and workload:schedmon_throttled_seconds:rate5m{cgroup!="(other)", namespace!="(other)", pod!="(other)", container!="(other)", unit!="(other)"} > 0.1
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
          workload_culprit:schedmon_harmful_wait:ratio5m{
            cgroup!="(other)", namespace!="(other)", pod!="(other)", container!="(other)", unit!="(other)",
            culprit_cgroup!="(other)", culprit_namespace!="(other)", culprit_pod!="(other)",
            culprit_container!="(other)", culprit_unit!="(other)"} > 0.2
          and workload_culprit:schedmon_neighbor_wait_seconds:rate5m > 0.1
          unless workload_culprit:schedmon_wait_for_victim:ratio5m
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

      - alert: SchedmonKernelLockContention
        expr: |
          sum without (state, reason, process, thread, pid, tid) (
            rate(schedmon_wait_reason_seconds_total{state="blocked", reason="lock",
              cgroup!="(other)", namespace!="(other)", pod!="(other)", container!="(other)", unit!="(other)"}[5m]))
          > 0.5 > workload:schedmon_runnable_seconds:rate5m / 3
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A workload waits for locks in the kernel.
          description: >-
            {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}/{{ $labels.container }}
            {{- else }}{{ or $labels.unit $labels.container $labels.cgroup "the host" }}{{ end }}
            on {{ $labels.node }} has {{ $value | humanize }} threads waiting for a kernel lock, on average.
          runbook: docs/runbook.md#schedmonkernellockcontention

      # Whoever streams a file through a full cache reclaims, but does not wait for memory.
      - alert: SchedmonMemoryStall
        expr: |
          workload:schedmon_memory_stall_seconds:rate5m
            / sum without (state, process, thread, pid, tid) (
              rate(schedmon_state_seconds_total{state!~"sleeping|other"}[5m])) > 0.25
          and workload:schedmon_memory_stall_seconds:rate5m{cgroup!="(other)", namespace!="(other)", pod!="(other)", container!="(other)", unit!="(other)"} > 0.1
          and workload:schedmon_memory_wait_seconds:rate5m > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A workload is stalled on memory.
          description: >-
            {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}/{{ $labels.container }}
            {{- else }}{{ or $labels.unit $labels.container $labels.cgroup "the host" }}{{ end }}
            on {{ $labels.node }} spends {{ $value | humanizePercentage }} of its time awake
            in reclaim, swap-in and refaults.
          runbook: docs/runbook.md#schedmonmemorystall

      # A busy server runs the softirqs of its own packets, so interrupts need a far larger share.
      - alert: SchedmonRunningTimeLost
        expr: |
          (
            workload_to:schedmon_running_lost_seconds:rate5m{to="steal"} / ignoring (to) group_left ()
              sum without (state, process, thread, pid, tid) (
                rate(schedmon_state_seconds_total{state="running"}[5m])) > 0.25
            or workload_to:schedmon_running_lost_seconds:rate5m{to="interrupt"} / ignoring (to) group_left ()
              sum without (state, process, thread, pid, tid) (
                rate(schedmon_state_seconds_total{state="running"}[5m])) > 0.6
          )
          and workload_to:schedmon_running_lost_seconds:rate5m{cgroup!="(other)", namespace!="(other)", pod!="(other)", container!="(other)", unit!="(other)"} > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Interrupts or the hypervisor take a workload's CPU.
          description: >-
            {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}/{{ $labels.container }}
            {{- else }}{{ or $labels.unit $labels.container $labels.cgroup "the host" }}{{ end }}
            on {{ $labels.node }} loses {{ $value | humanizePercentage }} of its time on a CPU
            to {{ if eq $labels.to "steal" }}the hypervisor{{ else }}interrupts{{ end }}.
          runbook: docs/runbook.md#schedmonrunningtimelost

      # A heavy writer waits for its victims too, but far longer for its own requests.
      - alert: SchedmonNoisyDiskNeighbor
        expr: |
          workload_culprit:schedmon_disk_neighbor_wait_seconds:rate5m{
            cgroup!="(other)", namespace!="(other)", pod!="(other)", container!="(other)", unit!="(other)",
            culprit_cgroup!="(other)", culprit_namespace!="(other)", culprit_pod!="(other)",
            culprit_container!="(other)", culprit_unit!="(other)"}
            / ignoring (culprit_cgroup, culprit_namespace, culprit_pod, culprit_container, culprit_unit) group_left ()
            sum without (state, process, thread, pid, tid) (
              rate(schedmon_state_seconds_total{state!~"sleeping|other"}[5m])) > 0.5
          and (workload_culprit:schedmon_disk_neighbor_wait_seconds:rate5m > 0.1)
            > ignoring (culprit_cgroup, culprit_namespace, culprit_pod, culprit_container, culprit_unit) group_left ()
            2 * sum without (device, cause, process, thread, pid, tid) (
              rate(schedmon_disk_wait_seconds_total{cause="self"}[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One workload keeps another from a disk.
          description: >-
            {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}/{{ $labels.container }}
            {{- else }}{{ or $labels.unit $labels.container $labels.cgroup "the host" }}{{ end }}
            on {{ $labels.node }} spends {{ $value | humanizePercentage }} of its time awake
            waiting for a disk behind
            {{ if $labels.culprit_pod }}{{ $labels.culprit_namespace }}/{{ $labels.culprit_pod }}/{{ $labels.culprit_container }}
            {{- else }}{{ or $labels.culprit_unit $labels.culprit_container $labels.culprit_cgroup "the host" }}{{ end }}.
          runbook: docs/runbook.md#schedmonnoisydiskneighbor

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
      # A loss counts by its share of the node's switches. A thread with no record and a line of the
      # log are no such events, so they count at any share. Rate limits are meant to drop lines.
      - alert: SchedmonLosingEvents
        expr: |
          rate(schedmon_lost_events_total{reason!~"slow_wait_(kernel_)?limit"}[5m]) > 1
          unless rate(schedmon_lost_events_total{reason!~"record_allocation|slow_wait_.*"}[5m])
            / ignoring (reason) group_left () node:schedmon_switches:rate5m <= 0.01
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

      - alert: SchedmonGroupsOverflow
        expr: rate(schedmon_overflow_seconds_total[5m]) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Some workloads have no group of their own.
          description: >-
            On {{ $labels.node }}, {{ $value | humanize }} threads are summed under (other), as
            --max-groups is reached. No alert can name their workloads.
          runbook: docs/runbook.md#schedmongroupsoverflow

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
