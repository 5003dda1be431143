//! The answer as text: the cause first, then its proof, and last what was looked at.

use std::io::{self, Write};

use schedmon_common::Nanos;

use super::page::{Page, Style};
use super::{Report, path, wait};
use crate::explain::why::{Answer, Comparison, Summary, Trouble, Workload};
use crate::explain::words::{Clock, duration, list, percent};
use crate::explain::{Entitlement, Kind, WAITING};
use crate::groups::GroupId;
use crate::model::Wait;

/// Past this many, a finding gets one line and no waits.
const MOST_IN_FULL: usize = 3;
const MOST_FINDINGS: usize = 10;
const MOST_WORKLOADS: usize = 10;
const MOST_CHANGES: usize = 6;
/// Those with the longest queues are shown.
const MOST_CPUS: usize = 4;
const MOST_GAPS: usize = 3;

struct Text<'a> {
    answer: &'a Answer,
    page: Page,
    clock: Clock,
}

impl Report {
    pub fn write_text(&self, style: Style, out: &mut impl Write) -> io::Result<()> {
        let answer = &self.answer;
        let (page, clock) = (
            Page { style, lines: Vec::new(), titles: self.titles.clone() },
            Clock::new(answer.summary.period),
        );
        let mut text = Text { answer, page, clock };
        if let Some(comparison) = &self.comparison {
            text.write_changes(comparison);
        }
        if let Some(path) = &self.path {
            path::write(&mut text.page, path);
        }
        if answer.findings.is_empty() {
            // A path or a comparison has said what matters of a healthy workload.
            text.write_all_well(self.path.is_none() && self.comparison.is_none());
        } else {
            text.write_findings();
        }
        text.write_workloads();
        if self.path.is_none() || answer.workloads.is_empty() {
            text.write_room();
        }
        text.write_summary(&answer.summary, self.comparison.as_ref());
        text.page.space();
        for verdict in &self.verdicts {
            let lead = if verdict.failed { "FAILED" } else { "Passed" };
            text.page.heading(&format!("{lead} '{}':", verdict.condition), &verdict.text);
        }
        writeln!(out, "{}", text.page.lines.join("\n").trim_end())
    }
}

impl Text<'_> {
    fn write_changes(&mut self, Comparison { text, changes, .. }: &Comparison) {
        self.page.heading(text, "");
        for change in changes.iter().take(MOST_CHANGES).skip(1) {
            self.page.item(&change.text);
        }
        self.write_rest(changes.len(), MOST_CHANGES);
    }

    fn write_rest(&mut self, count: usize, shown: usize) {
        if count > shown {
            self.page.paragraph(2, &format!("And {} more, which --json lists.", count - shown));
        }
        self.page.space();
    }

    /// The victims of one root share its remedy and its chain, so only the first is told in full.
    fn write_findings(&mut self) {
        let (findings, mut told) = (&self.answer.findings, Vec::new());
        for trouble in findings.iter().take(MOST_FINDINGS) {
            self.page.heading(&self.lead(trouble), &trouble.finding.text);
            let root = trouble.finding.waits_for.as_ref().map_or(&trouble.named, |it| &it.group);
            if told.len() < MOST_IN_FULL && !told.contains(&&root.labels) {
                trouble.finding.remedy.iter().for_each(|remedy| self.page.paragraph(2, remedy));
                self.write_waits(trouble.id, told.is_empty());
                told.push(&root.labels);
            }
            self.page.space();
        }
        self.write_rest(findings.len(), MOST_FINDINGS);
    }

    fn lead(&self, Trouble { named, period, episode, .. }: &Trouble) -> String {
        let [from, to] = [period.start, period.end].map(|moment| self.clock.second(moment));
        if *episode { format!("{named}, from {from} to {to}:") } else { format!("{named}:") }
    }

    fn write_all_well(&mut self, with_workloads: bool) {
        let Answer { waits, workloads, summary, .. } = self.answer;
        self.page.heading(&summary.text, "");
        if let ([], [longest, ..]) = (&workloads[..], &waits[..]) {
            self.page.space();
            wait::write(&mut self.page, 2, "Longest wait", longest, &self.clock);
        }
        for workload in workloads.iter().take(MOST_IN_FULL).filter(|_| with_workloads) {
            self.page.space();
            self.page.heading(&format!("{}:", workload.named), &workload.text);
            self.write_waits(workload.id, workload.id == workloads[0].id);
        }
        self.page.space();
    }

    /// The worst gets its whole chain. Each of the others gets a line, if `with_others`.
    fn write_waits(&mut self, group: GroupId, with_others: bool) {
        let waits = self.answer.waits.iter().filter(|wait| wait.group == Some(group.0));
        let (mut sleeps, waits): (Vec<&Wait>, _) =
            waits.map(|it| &**it).partition(|it| it.may_be_idle());
        let has_finding = self.answer.findings.iter().any(|trouble| trouble.id == group);
        if has_finding && let Some(worst) = waits.first() {
            // Beside a finding, such a sleep is news only if it led to worse trouble elsewhere.
            sleeps.retain(|sleep| held_up_elsewhere(sleep) > worst.length);
        }
        for (title, waits) in [("Worst wait", waits), ("A sleep, perhaps for lack of work", sleeps)]
        {
            let Some((worst, others)) = waits.split_first() else { continue };
            self.page.space();
            wait::write(&mut self.page, 2, title, worst, &self.clock);
            let mut has_root = worst.has_root();
            for other in others.iter().filter(|other| other.length >= worst.length / 20) {
                if !has_root && other.has_root() {
                    wait::write(&mut self.page, 2, "The worst with a root", other, &self.clock);
                    has_root = true;
                } else if with_others {
                    let (when, cause) = (wait::when(other, &self.clock), wait::cause(other));
                    self.page.item(&format!("Also {when}, {cause}."));
                }
            }
        }
    }

    fn write_workloads(&mut self) {
        const COLUMNS: [(&str, &[&str]); 6] = [
            ("running", &["running"]),
            ("CPU wait", &["woken", "preempted"]),
            ("throttled", &["throttled"]),
            ("I/O", &["iowait"]),
            ("blocked", &["blocked"]),
            ("asleep", &["sleeping", "other"]),
        ];
        let workloads = &self.answer.workloads;
        let shown = &workloads[..workloads.len().min(MOST_WORKLOADS)];
        if shown.is_empty() {
            return;
        }
        let cell = |seconds: f64| if seconds > 0.0 { duration(seconds) } else { "-".into() };
        let row = |workload: &Workload| {
            let has_namesake =
                shown.iter().filter(|it| it.named.name == workload.named.name).count() > 1;
            let named = &workload.named;
            let name = if has_namesake { named.to_string() } else { named.name.clone() };
            let times = COLUMNS.map(|(_, states)| states.iter().map(|it| workload.time[it]).sum());
            let p99 = workload.p99_wait_seconds.unwrap_or(0.0);
            [name].into_iter().chain(times.into_iter().chain([p99]).map(cell)).collect()
        };
        let headings = COLUMNS.map(|(heading, _)| heading);
        let headings = [&["threads' time"][..], &headings, &["p99 wait"]].concat();
        let mut rows = vec![headings.into_iter().map(String::from).collect()];
        rows.extend(shown.iter().map(row));
        self.page.table(2, &rows, |column| column > 0);
        if let more @ 1.. = self.answer.summary.workloads - shown.len() {
            self.page.paragraph(2, &format!("and {more} more"));
        }
        self.page.space();
    }

    /// The node's CPUs, and what the selected workloads may have of them.
    fn write_room(&mut self) {
        let Answer { findings, workloads, summary, .. } = self.answer;
        let contended = || findings.iter().filter(|it| it.finding.kind == Kind::Contended);
        let matters =
            |it: &&Workload| it.id == workloads[0].id || contended().any(|other| other.id == it.id);
        let sentences = workloads.iter().filter(matters).take(MOST_IN_FULL).filter_map(entitlement);
        sentences.for_each(|sentence| self.page.paragraph(0, &sentence));
        if let Some(headroom) = &summary.headroom
            && (workloads.is_empty() || contended().next().is_some())
        {
            self.page.paragraph(0, &headroom.text);
            let mut cpus: Vec<_> = summary.cpus.iter().collect();
            cpus.sort_by(|a, b| b.queue.total_cmp(&a.queue));
            cpus.truncate(MOST_CPUS);
            cpus.sort_by_key(|cpu| cpu.cpu);
            for cpu in cpus {
                self.page.item(&cpu.to_string());
            }
            self.write_rest(summary.cpus.len(), MOST_CPUS);
        }
        self.page.space();
    }

    fn write_summary(&mut self, summary: &Summary, comparison: Option<&Comparison>) {
        let (span, length) = (self.clock.span(summary.period), duration(summary.seconds));
        let recorded = if summary.gaps.is_empty() { "" } else { " recorded" };
        let mut text = format!("From {span} ({length}{recorded}).");
        if !summary.gaps.is_empty() {
            let gaps = summary.gaps.iter().map(|gap| {
                format!("from {} to {}", self.clock.second(gap.start), self.clock.second(gap.end))
            });
            let gaps = list(gaps.collect(), MOST_GAPS);
            text = format!("{text} There is a gap {gaps}, when the daemon was not running.");
        }
        if let Some(Comparison { baseline, baseline_seconds, .. }) = comparison {
            let (other, length) =
                (Clock::new(*baseline).span(*baseline), duration(*baseline_seconds));
            if other != span {
                text = format!("{text} The baseline is from {other} ({length} recorded).");
            }
        }
        self.page.paragraph(0, &text);
        summary.notes.iter().for_each(|note| self.page.paragraph(0, note));
    }
}

/// How long the root of a sleep was held up, if it is in another group.
fn held_up_elsewhere(sleep: &Wait) -> Nanos {
    let Some(chain) = &sleep.chain else { return 0 };
    let root = chain.root().filter(|root| root.labels != chain.links[0].labels);
    root.filter(|root| WAITING.contains(&root.state)).map_or(0, |root| root.length)
}

fn entitlement(Workload { named, cpu, .. }: &Workload) -> Option<String> {
    let Entitlement { allowed_cpus, weight, idle_cpu_share, .. } = cpu;
    if allowed_cpus.is_empty() {
        return None;
    }
    let cpus = if allowed_cpus.contains(['-', ',']) { "CPUs" } else { "CPU" };
    let weight = weight.as_ref().and_then(|it| Some(format!(", at {} {}", it.setting, it.value?)));
    let idle = idle_cpu_share
        .filter(|&share| share >= 0.005)
        .map(|share| format!(" Another CPU stood idle during {} of its CPU wait.", percent(share)));
    let [weight, idle] = [weight, idle].map(Option::unwrap_or_default);
    Some(format!("{named} may use {cpus} {allowed_cpus}{weight}.{idle}"))
}
