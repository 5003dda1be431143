"""Prints a dashboard as JSON: generate.py fleet|node|workload. `cargo xtask deploy` runs it."""

import sys
from dataclasses import dataclass

from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.dashboard import Dashboard

from panels import Panel, board, graph, heat_map, ranking, variable

RUNQUEUE = 'state=~"woken|preempted"'
RUNNABLE = 'state=~"running|woken|preempted|throttled"'
THROTTLED = 'state="throttled"'
IN_D = 'state=~"blocked|iowait"'
WORKLOAD = "node, namespace, pod, container, unit"
CULPRIT = "culprit_namespace, culprit_pod, culprit_container, culprit_unit"
THREADS = "Seconds a second, which is the average number of threads in that state."
# The whole range, for a table: zooming in on a spike then shows who suffered in it.
RANGE = "$__range"


@dataclass(frozen=True)
class Scope:
    """What a dashboard shows."""

    matcher: str
    # Whole nodes have metrics of their own, with fewer series and finer buckets.
    totals: str = "schedmon_node"

    def select(self, metric: str, *matchers: str) -> str:
        return f"{metric}{{{', '.join([self.matcher, *matchers])}}}"

    def rate(
        self, metric: str, *matchers: str, by: str = "", over: str = "$__rate_interval"
    ) -> str:
        return f"sum by ({by}) (rate({self.select(metric, *matchers)}[{over}]))"

    def seconds(self, *matchers: str, by: str = "") -> str:
        return self.rate(f"{self.totals}_state_seconds_total", *matchers, by=by)

    def runqueue_histograms(self) -> tuple[str, str]:
        """The native form and the classic one. Prometheus may hold either, or both."""
        metric = f"{self.totals}_state_duration_seconds"
        return self.rate(metric, RUNQUEUE), self.rate(f"{metric}_bucket", RUNQUEUE, by="le")


def time_by_state(scope: Scope) -> list[Panel]:
    return [
        graph(
            "Time by state",
            f"{THREADS} Sleepers are left out, since they would dwarf the rest.",
            "short",
            {"{{state}}": scope.seconds('state!~"sleeping|other"', by="state")},
            stacked=True,
        ),
        graph(
            "Throttling against contention",
            "Shares of runnable time. Throttled: raise the CPU limit. Run queue: add CPUs.",
            "percentunit",
            {
                legend: f"{scope.seconds(states)} / {scope.seconds(RUNNABLE)}"
                for legend, states in {"throttled": THROTTLED, "run queue": RUNQUEUE}.items()
            },
        ),
    ]


def limits(scope: Scope) -> list[Panel]:
    limit = f"min by ({WORKLOAD}) ({scope.select('schedmon_cpu_limit_cpus')})"
    used = scope.rate("schedmon_state_seconds_total", 'state="running"', by=WORKLOAD)
    throttled = scope.rate("schedmon_state_seconds_total", THROTTLED, by=WORKLOAD)
    name = "{{pod}} {{container}} {{unit}}"
    return [
        graph(
            "Use of the CPU limit",
            "Mean use over the tightest limit, for the ten workloads that come closest to theirs.",
            "percentunit",
            {name: f"topk(10, {used} / {limit})"},
        ),
        graph(
            "Limits that throttle",
            "In CPUs. Bursts are throttled at any mean use; the finding says what would be enough.",
            "short",
            {name: f"{limit} and topk(10, {throttled} > 0)"},
        ),
    ]


def runqueue(scope: Scope) -> list[Panel]:
    native, classic = scope.runqueue_histograms()
    return [
        heat_map(
            "Run-queue waits",
            "Finished waits a second, by their length. Throttled time is not in them.",
            f"{native} or on () {classic}",
        ),
        graph(
            "Run-queue wait percentiles",
            "From a wakeup or a preemption until the thread runs.",
            "s",
            {
                legend: f"histogram_quantile({q}, {native}) or histogram_quantile({q}, {classic})"
                for legend, q in {"p50": 0.5, "p99": 0.99, "p99.9": 0.999}.items()
            },
        ),
    ]


def worst(scope: Scope) -> list[Panel]:
    return [
        ranking(
            title,
            THREADS,
            "threads",
            "short",
            scope.rate("schedmon_state_seconds_total", states, by=WORKLOAD, over=RANGE),
        )
        for title, states in {"Waiting for a CPU": RUNQUEUE, "Throttled": THROTTLED}.items()
    ]


def culprits(scope: Scope) -> list[Panel]:
    pair = f"{WORKLOAD}, {CULPRIT}"
    return [
        graph(
            "Who held the CPU",
            "Run-queue wait by cause: the workload itself, a neighbor, the kernel or an idle CPU.",
            "short",
            {"{{cause}}": scope.rate("schedmon_runqueue_wait_seconds_total", by="cause")},
            stacked=True,
        ),
        ranking(
            "Noisy neighbors",
            "The average number of a workload's threads that waited while the culprit ran.",
            "threads",
            "short",
            scope.rate("schedmon_neighbor_wait_seconds_total", by=pair, over=RANGE),
        ),
    ]


def reasons(scope: Scope) -> list[Panel]:
    metric = "schedmon_wait_reason_seconds_total"
    return [
        graph(
            "Waits in D by reason",
            f"{THREADS} `sync` is fsync, `lock` a kernel lock, `memory` reclaim and refaults.",
            "short",
            {"{{state}}: {{reason}}": scope.rate(metric, IN_D, by="state, reason")},
            stacked=True,
        ),
        ranking(
            "Waiting in D",
            THREADS,
            "threads",
            "short",
            scope.rate(metric, IN_D, by=f"{WORKLOAD}, reason", over=RANGE),
        ),
    ]


def disks(scope: Scope) -> list[Panel]:
    pair = f"{WORKLOAD}, {CULPRIT}"
    waits = scope.rate("schedmon_disk_wait_seconds_total", by="device, cause")
    return [
        graph(
            "Who held the disk",
            "The average number of threads that waited for a disk, by whose requests it served.",
            "short",
            {"{{device}} {{cause}}": waits},
            stacked=True,
        ),
        ranking(
            "Noisy neighbors on disks",
            "The average number of a workload's threads that waited behind the culprit's requests.",
            "threads",
            "short",
            scope.rate("schedmon_disk_neighbor_wait_seconds_total", by=pair, over=RANGE),
        ),
    ]


def stuck(scope: Scope) -> list[Panel]:
    oldest = scope.select("schedmon_longest_open_seconds", IN_D)
    return [
        graph(
            "Oldest wait in D",
            "A line that keeps rising is a stuck task. No line: nothing is in D.",
            "s",
            {"{{state}}": f"max by (state) ({oldest})"},
        ),
        ranking(
            "Longest waits in D",
            "The oldest unfinished wait that a scrape saw. `schedmon stuck` shows the stacks.",
            "age",
            "s",
            f"max by ({WORKLOAD}, state) (max_over_time({oldest}[{RANGE}]))",
        ),
    ]


def lost_time(scope: Scope) -> list[Panel]:
    lost = "schedmon_running_lost_seconds_total"
    waits = "schedmon_wait_reason_seconds_total"
    return [
        graph(
            "Running time lost",
            "CPUs that went to interrupts, steal or reclaim. "
            "No line: the kernel cannot measure it.",
            "short",
            {"{{to}}": scope.rate(lost, by="to")},
            stacked=True,
        ),
        ranking(
            "Waiting for memory",
            "The average number of threads asleep in reclaim, in swap-in or on a refault.",
            "threads",
            "short",
            scope.rate(waits, 'reason="memory"', by=WORKLOAD, over=RANGE),
        ),
    ]


def health(scope: Scope) -> list[Panel]:
    job = 'job="schedmon"'
    up = scope.select("up", job)
    cpu = scope.rate("process_cpu_seconds_total", job, by="node")
    return [
        graph(
            "Daemons",
            "Those that Prometheus finds, and those that answer.",
            "short",
            {"found": f"count({up})", "up": f"sum({up})"},
        ),
        graph(
            "Groups and series",
            "On the fullest node. Past --max-groups, time goes to the group (other).",
            "short",
            {
                "groups": f"max({scope.select('schedmon_groups')})",
                "series": f"max({scope.select('scrape_samples_scraped', job)})",
            },
        ),
        graph(
            "Lost events",
            "Everything that schedmon dropped, by reason.",
            "ops",
            {"{{reason}}": scope.rate("schedmon_lost_events_total", by="reason")},
        ),
        graph(
            "Unattributed time",
            "Seconds a second that are in a node's totals but in no group.",
            "short",
            {"unattributed": scope.rate("schedmon_unattributed_seconds_total")},
        ),
        graph(
            "CPU",
            "The busiest daemon, as a share of one CPU, without its eBPF programs.",
            "percentunit",
            {"CPU": f"max({cpu})"},
        ),
        graph(
            "Memory",
            "The largest daemon, without its records in the kernel.",
            "bytes",
            {"resident": f"max({scope.select('process_resident_memory_bytes', job)})"},
        ),
    ]


def rows(scope: Scope) -> dict[str, list[Panel]]:
    return {
        "Time": time_by_state(scope),
        "CPU limits": limits(scope),
        "Run queue": runqueue(scope),
        "Worst pods and units": worst(scope),
        "Culprits": culprits(scope),
        "Reasons": reasons(scope),
        "Memory, interrupts and steal": lost_time(scope),
        "Disks": disks(scope),
        "Stuck tasks": stuck(scope),
    }


def fleet() -> Dashboard:
    scope = Scope('node=~"$node"')
    nodes: list[Panel] = [
        ranking(
            title,
            THREADS,
            "threads",
            "short",
            scope.rate("schedmon_node_state_seconds_total", states, by="node", over=RANGE),
        )
        for title, states in {"Nodes short of CPU": RUNQUEUE, "Nodes waiting in D": IN_D}.items()
    ]
    return board(
        "fleet",
        [variable("node", "schedmon_build_info", many=True)],
        {**rows(scope), "Worst nodes": nodes, "schedmon itself": health(scope)},
    )


def node() -> Dashboard:
    scope = Scope('node="$node"')
    return board(
        "node",
        [variable("node", "schedmon_build_info", many=False)],
        {**rows(scope), "schedmon itself": health(scope)},
    )


def workload() -> Dashboard:
    labels = ["namespace", "pod", "container", "unit"]
    matchers = [f'{label}=~"${label}"' for label in labels]
    # Each variable is narrowed by those before it. This metric has just one series a group.
    variables = [
        variable(label, f"schedmon_migrations_total{{{', '.join(matchers[:place])}}}", many=True)
        for place, label in enumerate(labels)
    ]
    scope = Scope(", ".join(matchers), totals="schedmon")
    threads: list[Panel] = [
        graph(
            "Threads",
            "By their state at each scrape.",
            "short",
            {"{{state}}": f"sum by (state) ({scope.select('schedmon_threads')})"},
            stacked=True,
        ),
        graph(
            "Migrations",
            "Moves between CPUs.",
            "ops",
            {"migrations": scope.rate("schedmon_migrations_total")},
        ),
    ]
    return board("workload", variables, {**rows(scope), "Threads": threads})


if __name__ == "__main__":
    build = {"fleet": fleet, "node": node, "workload": workload}[sys.argv[1]]
    print(JSONEncoder(indent=1, sort_keys=True).encode(build()))
