//! ftrace's text, in each layout, beside the trace.dat of the same events.

use std::fmt::Write as _;
use std::io::Write;
use std::process::Stdio;

use schedmon_tests::schedmon;

use crate::writer::{EPOCH, busy_script, file_of, trace};
use crate::{Outcome, run, squeezed};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    Tracefs,
    NoFlags,
    Tgids,
    /// `trace-cmd report`, through its plugin and raw.
    Plugin,
    Raw,
}

impl Layout {
    pub const ALL: [Self; 5] = [Self::Tracefs, Self::NoFlags, Self::Tgids, Self::Plugin, Self::Raw];

    /// Prints a script of [`crate::writer`]. `_` in a name stands for a space.
    pub fn print(self, script: &str) -> String {
        let is_kernels = !matches!(self, Self::Plugin | Self::Raw);
        let mut text =
            String::from(if is_kernels { "# tracer: nop\n#  #P:2\n" } else { "cpus=2\n" });
        for line in script.lines().filter(|line| !line.trim().is_empty()) {
            let words: Vec<_> = line.split_whitespace().collect();
            let (micros, cpu) = (EPOCH / 1000 + words[0].parse::<u64>().unwrap(), words[1]);
            if words[2] == "lost" {
                let loss = if is_kernels { "LOST # EVENTS" } else { "# EVENTS DROPPED" };
                writeln!(text, "CPU:{cpu} [{}]", loss.replace('#', words[3])).unwrap();
                continue;
            }
            let (name, tid) = task(words[3]);
            let columns = match self {
                Self::Tracefs => format!("[{cpu:0>3}] d..2."),
                Self::Tgids => format!("(-------) [{cpu:0>3}] d..2"),
                _ => format!("[{cpu:0>3}]"),
            };
            let time = format!("{}.{:06}", micros / 1_000_000, micros % 1_000_000);
            let event = self.event(cpu, &words[2..]);
            writeln!(text, "{name:>16}-{tid:<7} {columns} {time:>12}: {event}").unwrap();
        }
        text
    }

    fn event(self, cpu: &str, words: &[&str]) -> String {
        let (me, tid) = task(words[1]);
        let (other, other_tid) = task(words[if words[0] == "switch" { 3 } else { 2 }]);
        let named = format!("comm={other} pid={other_tid}");
        let wakeup = match words[0] {
            "new" => "sched_wakeup_new".into(),
            kind => format!("sched_{kind}"),
        };
        match (words[0], self) {
            ("switch", Self::Plugin) => {
                let state = words[2].replace('I', "W").replace('+', "");
                format!("sched_switch:  {me}:{tid} [120] {state} ==> {other}:{other_tid} [120]")
            }
            ("switch", _) => {
                let state = match (self, words[2]) {
                    (Self::Raw, "R+") => "256".into(),
                    (Self::Raw, it) => "SDTtXZPI".find(it).map_or(0, |bit| 1 << bit).to_string(),
                    (_, letter) => format!("{letter} ==>"),
                };
                format!(
                    "sched_switch: prev_comm={me} prev_pid={tid} prev_prio=120 prev_state={state} \
                     next_comm={other} next_pid={other_tid} next_prio=120"
                )
            }
            ("wakeup" | "new", Self::Plugin) => {
                format!("{wakeup}:  {other}:{other_tid} [120] success=1 CPU:{cpu:0>3}")
            }
            ("fork", _) => {
                let parent = if self == Self::Raw { "parent_" } else { "" };
                format!(
                    "sched_process_fork: {parent}comm={me} {parent}pid={tid} \
                     child_comm={other} child_pid={other_tid}"
                )
            }
            ("migrate", _) => {
                let (from, to) = (words[3], words[4]);
                format!("sched_migrate_task: {named} prio=120 orig_cpu={from} dest_cpu={to}")
            }
            ("iowait", _) => format!("sched_stat_iowait: {named} delay=5000 [ns]"),
            _ => format!("{wakeup}: {named} prio=120 target_cpu={cpu:0>3}"),
        }
    }
}

fn task(word: &str) -> (String, &str) {
    let (name, tid) = word.rsplit_once(':').unwrap();
    (name.replace('_', " "), tid)
}

fn read(line: &str, text: impl AsRef<[u8]>) -> Outcome {
    run(line, file_of(text.as_ref()).path())
}

#[test]
fn every_layout_gives_what_the_trace_dat_gives() {
    let script = busy_script() + "1600100 1 lost 5\n1600100 1 switch b:11 I idle:0";
    let expected = run("timehist -SwMn --state", trace(&script).path());
    let tasks = run("analyze --json", trace(&script).path()).json("task");
    for layout in Layout::ALL {
        let text = layout.print(&script);
        let outcome = read("timehist -SwMn --state", &text);
        assert_eq!(
            (outcome.text(), &outcome.stderr),
            (expected.text(), &expected.stderr),
            "{layout:?}"
        );
        assert_eq!(read("analyze --json", &text).json("task"), tasks, "{layout:?}");
    }
}

#[test]
fn a_name_may_look_like_any_part_of_a_line() {
    let names =
        ["Web_Content", "a-1_[0]_1:_e:", "x_prev_pid=9", "a:7_[1]_S_==>_b", "x_pid=9", "(sd-pam)"];
    let mut script = String::new();
    for (tid, name) in (1..).zip(names) {
        let time = tid * 10;
        writeln!(script, "{time} 0 wakeup idle:0 {name}:{tid}").unwrap();
        writeln!(script, "{} 0 switch idle:0 R {name}:{tid}", time + 1).unwrap();
        writeln!(script, "{} 0 switch {name}:{tid} S idle:0", time + 3).unwrap();
    }
    let expected: Vec<_> = (1..)
        .zip(names)
        .map(|(tid, name)| format!("{:?} {tid} 1000 2000", name.replace('_', " ")))
        .collect();
    for layout in Layout::ALL {
        let tasks = read("timehist -s --json", layout.print(&script)).json("task");
        let describe = |it: &serde_json::Value| {
            let task = &it["task"];
            format!("{} {} {} {}", task["name"], task["tid"], it["delay_ns"], it["total_ns"])
        };
        assert_eq!(tasks.iter().map(describe).collect::<Vec<_>>(), expected, "{layout:?}");
    }
}

#[test]
fn text_as_people_save_it_gives_the_same_rows() {
    let text = Layout::Tracefs.print(&busy_script());
    let expected = read("timehist", &text);
    let bare: Vec<_> = text.lines().skip(2).map(str::trim).collect();
    let script = format!("<script>{}</script>", "x".repeat(600_000));
    for saved in [
        text.replace('\n', "\r\n"),
        format!("\u{feff}{}", bare.join("\n")),
        format!("<!DOCTYPE html>\n{script}\n<script class=\"trace-data\">\n{text}</script>\n"),
        format!("var linuxPerfData = \"\\\n{}\";", text.replace('\n', "\\n\\\n")),
    ] {
        let outcome = read("timehist", &saved);
        assert_eq!((outcome.text(), &*outcome.stderr), (expected.text(), ""), "{saved:.40}");
    }

    let mut piped = schedmon();
    piped.args(["timehist", "-i", "-"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut piped = piped.spawn().unwrap();
    piped.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
    assert_eq!(piped.wait_with_output().unwrap().stdout, expected.text().as_bytes());
}

#[test]
fn the_columns_give_processes_and_interrupts() {
    let text = "\
  db-11 (10) [000] d..2. 5.000000: sched_switch: prev_comm=db prev_pid=11 prev_prio=-1 prev_state=D|K ==> next_comm=hog next_pid=20 next_prio=120
 hog-20 (20) [000] d.h3. 5.001000: sched_waking: comm=db pid=11 prio=-1 target_cpu=000
 hog-20 (20) [000] ..... 5.002000: tracing_mark_write: B|20|frame
 hog-20 (20) [000] d..2. 5.004000: sched_switch: prev_comm=hog prev_pid=20 prev_prio=120 prev_state=R+ ==> next_comm=db next_pid=11 next_prio=-1
  db-11 (10) [000] d..2. 5.005000: sched_switch: prev_comm=db prev_pid=11 prev_pr";
    let analysis = read("analyze -p 10", text);
    let lines = squeezed(analysis.text());
    let wait = [
        "0.003000 Wakeup 5.001000 0 db[11/10]",
        "CPU held by hog[20] 100%",
        "woken by an interrupt on CPU 0",
    ];
    assert_eq!(lines[3..6], wait);
    assert!(lines.contains(&"0.001000 Blocked 5.000000 0 db[11/10]".into()), "{lines:?}");
    for words in ["1 events could not be read, the first in line 5", "1 other events were skipped"]
    {
        assert!(analysis.stderr.contains(words), "{}", analysis.stderr);
    }
}

#[test]
fn other_text_is_refused_with_a_remedy() {
    let utf16: Vec<_> = "\u{feff}# tracer: nop".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (text, words) in
        [(&b"# tracer: nop\n#\n"[..], "trace-cmd record -e sched"), (&utf16, "iconv")]
    {
        let outcome = read("timehist", text);
        assert!(outcome.code == Some(1) && outcome.stderr.contains(words), "{}", outcome.stderr);
    }
}
