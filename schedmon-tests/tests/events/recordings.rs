//! `perf.data` in both directions, with perf as the witness.

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::Signal;
use schedmon_tests::{Process, binary, eventually, output_of, require, schedmon, workload};
use tempfile::TempDir;

use crate::tracer::Tracer;

const NOBODY: u32 = 65534;
const EVENTS: &str = "sched:sched_switch,sched:sched_waking,sched:sched_process_exec,\
                      irq:softirq_entry,irq:irq_handler_entry,block:block_rq_issue,\
                      block:block_rq_complete,syscalls:sys_enter_mmap,syscalls:sys_exit_close";
const DISK_WRITES: &str = "dd if=/dev/zero of=blocks bs=4096 count=50 oflag=direct status=none";

/// On a disk, so that writing there makes block events.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new_in("/var/tmp").unwrap())
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    /// Runs a script here, with a tracefs of its own for perf, and `$0` for schedmon.
    fn shell(&self, script: &str) -> String {
        let script = format!("mount -t tracefs none /sys/kernel/tracing || true; {script}");
        let mut shell = Command::new("unshare");
        output_of(
            shell.args(["-m", "sh", "-ec", &script]).arg(binary("schedmon")).current_dir(&self.0),
        )
    }

    fn perf_record(&self, flags: &str) {
        self.shell(&format!(
            "perf record -q -a -B -N --no-bpf-event -m 512 -e {EVENTS} {flags} -- {DISK_WRITES}"
        ));
    }

    /// Each event's pid, tid, CPU, time, name and fields, with single spaces.
    fn by_perf(&self, file: &str) -> Vec<String> {
        let text =
            self.shell(&format!("perf script --ns -F pid,tid,cpu,time,event,trace -i {file}"));
        text.lines().map(squeeze).collect()
    }

    fn by_schedmon(&self, file: &str) -> Vec<String> {
        let events =
            Tracer::run(&["trace", "--json", "--input", &self.path(file)]).ended(0, "").events();
        let line = |event: &serde_json::Value| {
            let [pid, tid, cpu, time] =
                ["pid", "tid", "cpu", "time_ns"].map(|key| event[key].as_i64().unwrap_or(-1));
            let [name, text] = ["event", "text"].map(|key| event[key].as_str().unwrap());
            let (seconds, nanos) = (time / 1_000_000_000, time % 1_000_000_000);
            squeeze(&format!("{pid}/{tid} [{cpu:03}] {seconds}.{nanos:09}: {name}: {text}"))
        };
        events.iter().map(line).collect()
    }

    #[track_caller]
    fn assert_read_alike(&self, file: &str) -> Vec<String> {
        let (ours, perfs) = (self.by_schedmon(file), self.by_perf(file));
        assert_eq!(ours.iter().zip(&perfs).find(|(ours, perfs)| ours != perfs), None);
        assert_eq!(ours.len(), perfs.len());
        ours
    }
}

fn squeeze(line: &str) -> String {
    line.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
#[ignore = "slow: it needs the machine for 4 s"]
fn perfs_files_give_the_fields_that_perf_script_gives() {
    require!(Root, Program("perf"));
    let folder = Folder::new();
    for flags in ["-o data", "-z -o data", "-g -d -s -o data", "-o - >data", "-z -o - >data"] {
        folder.perf_record(flags);
        let lines = folder.assert_read_alike("data");
        for system in [" sched:", " irq:", " block:", " syscalls:"] {
            assert!(lines.iter().any(|line| line.contains(system)), "no{system} with {flags}");
        }
    }
    assert_eq!(
        folder.shell("cat data | $0 trace --input -"),
        folder.shell("$0 trace --input data")
    );
}

#[test]
fn perf_reads_what_record_writes() {
    require!(Root, Program("perf"));
    let folder = Folder::new();
    let mut sleeper = workload("sleeper", &["sleep", "40", "5000"]);
    let recorder = Tracer::start(&["record", "-g", "-o", &folder.path("perf.data")]);
    sleeper.go();
    sleeper.read_line();
    recorder.finish().ended(0, "wrote");
    folder.assert_read_alike("perf.data");

    let pid = sleeper.pid();
    let rows = folder.shell(&format!("perf sched timehist -t {pid}"));
    let is_sleep =
        |row: &&str| row.contains(&format!("sleeper[{pid}]")) && row.contains("do_nanosleep");
    let sleeps = rows.lines().filter(is_sleep).count();
    assert!(sleeps >= 40, "{rows}");
    let user_frame = "clock_nanosleep";
    assert!(folder.shell(&format!("perf script --tid {pid} | grep libc")).contains(user_frame));

    folder.shell(&format!("$0 record -e {EVENTS} -a -o - -- {DISK_WRITES} >pipe"));
    assert!(folder.assert_read_alike("pipe").len() >= 50);
}

#[test]
fn a_recording_on_stdout_has_each_event_once_and_none_of_the_command_s_output() {
    require!(Root, Program("perf"));
    let folder = Folder::new();
    let exit = "syscalls:sys_enter_exit_group";
    folder.shell(&format!("$0 record -e {exit} -e {exit}/error_code==0/ -o - -- echo noise >pipe"));
    assert_eq!(folder.assert_read_alike("pipe").len(), 1);
}

#[test]
fn a_pipe_that_is_quiet_at_first_spans_only_its_events() {
    require!(Root, Program("perf"));
    let folder = Folder::new();
    folder.perf_record("-o - >pipe");
    let total = |script| folder.shell(script).lines().next().unwrap().to_owned();
    let slowly = "(head -c -2000 pipe; sleep 0.3; tail -c 2000 pipe) | $0 analyze -i -";
    assert_eq!(total(slowly), total("$0 analyze -i pipe"));
}

#[test]
fn a_filter_picks_from_a_file_what_the_kernel_picks() {
    require!(Root);
    let folder = Folder::new();
    let filtered = "syscalls:sys_enter_fadvise64/(fd == 1001 || fd & 2) && !(offset >= 0x40) && COMM ~ \"c*\"/";
    let calls = format!("-- {} advise 100 </dev/null", binary("calls").display());
    folder.shell(&format!("$0 record -e syscalls:sys_enter_fadvise64 {calls}"));
    let fields =
        |source: &str| folder.shell(&format!("$0 trace -e '{filtered}' {source} | cut -d: -f2-"));
    assert_eq!(fields(&calls).lines().count(), 48);
    assert_eq!(fields("--input perf.data"), fields(&calls));
    assert_eq!(fields("--input perf.data --filter other"), "");
}

#[test]
fn a_damaged_file_of_perfs_gives_what_it_still_holds() {
    require!(Root, Program("perf"));
    let folder = Folder::new();
    folder.perf_record("-o whole");
    let (whole, bytes) = (folder.by_schedmon("whole"), fs::read(folder.path("whole")).unwrap());
    let word = |offset| usize::from_ne_bytes(*bytes[offset..].first_chunk().unwrap());
    let data_end = word(40) + word(48);
    // A recorder that is killed has written neither the data's size nor what follows the data.
    let mut killed = bytes[..data_end].to_vec();
    killed[48..56].fill(0);
    for (damaged, message) in
        [(&killed[..], "was killed"), (&bytes[..data_end - 2001], "middle of a record")]
    {
        fs::write(folder.path("damaged"), damaged).unwrap();
        Tracer::run(&["trace", "--input", &folder.path("damaged")])
            .ended(0, "stops at byte")
            .ended(0, message);
        let lines = folder.by_schedmon("damaged");
        assert!(lines.len() + 50 > whole.len() && lines.iter().all(|line| whole.contains(line)));
    }
}

#[test]
fn anybody_can_read_what_a_killed_record_left() {
    require!(Root);
    let folder = Folder::new();
    let (file, event) = (folder.path("killed"), "syscalls:sys_enter_sched_yield");
    let mut yielder = workload("yielder", &["yield", "50"]);
    let recorder =
        Tracer::start(&["record", "-o", &file, "-e", event, "-p", &yielder.pid().to_string()]);
    yielder.go();
    eventually("the events to be written", || {
        (folder.by_schedmon("killed").len() == 50).then_some(())
    });
    recorder.process.signal(Signal::SIGKILL);
    recorder.finish();

    fs::copy(binary("schedmon"), folder.path("schedmon")).unwrap();
    for name in ["", "killed"] {
        fs::set_permissions(folder.path(name), Permissions::from_mode(0o755)).unwrap();
    }
    let as_nobody = |arguments: &[&str]| {
        let mut command = Command::new(folder.path("schedmon"));
        // Another thread's child may still hold the copy open for writing.
        let output =
            eventually("the copy to run", || command.args(arguments).uid(NOBODY).output().ok());
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap())
    };
    let [rows, warning] = as_nobody(&["trace", "--input", &file]);
    assert!(rows.matches("yielder").count() == 50 && warning.contains("was killed"), "{warning}");
    assert!(as_nobody(&["trace", "-e", event])[1].contains("run as root"));
}

#[test]
fn a_terminal_gets_a_progress_bar_and_a_pipe_does_not() {
    require!(Root);
    let folder = Folder::new();
    folder.shell("$0 record -- true");
    let flags = ["trace", "--input", &folder.path("perf.data"), "-o", "/dev/null"];
    assert_eq!(Tracer::run(&flags).ended(0, "").stderr, "");

    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut reader =
        Process::spawn(schedmon().args(flags).env("TERM", "xterm").stderr(terminal.slave));
    let mut shown = Vec::new();
    let _hang_up = File::from(terminal.master).read_to_end(&mut shown);
    assert!(reader.wait().success() && String::from_utf8_lossy(&shown).contains(" left"));
}
