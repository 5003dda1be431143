//! The screen, driven in a tmux of its own.

use std::fs;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use schedmon_tests::{Cgroup, Process, binary, eventually, output_of, require};
use tempfile::TempDir;

use crate::{ADVISE, words};

struct Tmux {
    folder: TempDir,
}

impl Tmux {
    /// A shell in a window of 80 by 12.
    fn start() -> Self {
        let tmux = Self { folder: TempDir::new().unwrap() };
        let shell = "env PS1='prompt ' HISTFILE= bash --norc --noediting";
        tmux.run(&["new-session", "-d", "-x80", "-y12", shell]);
        tmux.await_lines("a prompt", |lines| lines[0].starts_with("prompt"));
        tmux.keys(&["stty -g >before", "Enter"]);
        tmux
    }

    fn run(&self, arguments: &[&str]) -> String {
        let mut tmux = Command::new("tmux");
        output_of(
            tmux.args(["-uS", "socket", "-f/dev/null"]).args(arguments).current_dir(&self.folder),
        )
    }

    fn keys(&self, keys: &[&str]) {
        self.run(&[&["send-keys"], keys].concat());
    }

    fn start_top(&self, flags: &str) -> Pid {
        let program = binary("schedmon");
        let script = format!("echo $$ >pid; exec {} top {flags}", program.display());
        fs::write(self.folder.path().join("top"), script).unwrap();
        self.keys(&["sh top", "Enter"]);
        self.await_lines("a table", |lines| lines.last().unwrap().contains(" of "));
        Pid::from_raw(self.file("pid").trim().parse().unwrap())
    }

    fn file(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path().join(name)).unwrap_or_default()
    }

    fn lines(&self) -> Vec<String> {
        self.run(&["capture-pane", "-p"]).lines().map(String::from).collect()
    }

    #[track_caller]
    fn await_lines(&self, what: &str, wanted: impl Fn(&[String]) -> bool) -> Vec<String> {
        eventually(what, || Some(self.lines()).filter(|lines| wanted(lines)))
    }

    #[track_caller]
    fn await_first_key(&self, key: &str) -> Vec<String> {
        self.await_lines(key, |lines| words(&lines[2]).first() == Some(&key))
    }

    /// Gives the exit status of what ran.
    #[track_caller]
    fn await_restored(&self) -> String {
        eventually("the main screen, a cursor and a prompt", || {
            let modes = self.run(&[
                "display",
                "-p",
                "#{alternate_on} #{cursor_flag} #{pane_current_command}",
            ]);
            (modes == "0 1 bash\n").then_some(())
        });
        let _ = fs::remove_file(self.folder.path().join("after"));
        self.keys(&["echo $? $(stty -g) >after", "Enter"]);
        let after = eventually("the shell", || {
            Some(self.file("after")).filter(|text| text.ends_with('\n'))
        });
        let (status, settings) = after.split_once(' ').unwrap();
        assert_eq!(settings, self.file("before"));
        status.into()
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the screen:\n{}", self.lines().join("\n"));
        }
        self.run(&["kill-server"]);
    }
}

#[test]
fn it_sorts_scrolls_pauses_and_follows_a_resize() {
    require!(Root, Program("tmux"));
    let mut command = Command::new(binary("calls"));
    let calls =
        Process::spawn(command.args(["sleep", "999999", "200"]).stdin(std::process::Stdio::null()));
    let tmux = Tmux::start();
    tmux.start_top(&format!(
        "-p {} -e '{ADVISE}//key=offset%30/num=100-offset%30/' -i 300",
        calls.pid()
    ));
    let full = |lines: &[String]| lines[11].starts_with("1-9 of 30");
    let paused = eventually("a full table, paused", || {
        tmux.await_lines("30 rows", |lines| full(lines) && !lines[0].starts_with("PAUSED"));
        tmux.keys(&["Space"]);
        let lines = tmux.await_lines("a pause", |lines| lines[0].starts_with("PAUSED"));
        if !full(&lines) {
            tmux.keys(&["Space"]);
        }
        full(&lines).then_some(lines)
    });
    assert!(tmux.run(&["capture-pane", "-pe"]).lines().nth(1).unwrap().contains("\x1b[7m"));

    tmux.keys(&["Right"]);
    assert!(tmux.await_first_key("29")[1].contains("OFFSET%30\u{25bc}"));
    tmux.keys(&["r", "Down", "Down"]);
    assert!(tmux.await_first_key("2")[11].starts_with("3-11 of 30"));
    tmux.keys(&["End"]);
    assert!(tmux.await_first_key("21")[11].starts_with("22-30 of 30"));
    tmux.run(&["resize-window", "-x130", "-y23"]);
    let resized = tmux.await_first_key("10");
    assert!(resized[22].starts_with("11-30 of 30") && resized[1].contains("MAX("), "{resized:#?}");
    assert_eq!(resized[0], paused[0]);

    tmux.keys(&["Space"]);
    let time =
        |title: &str| words(title.trim_start_matches("PAUSED")).get(1).map(|&time| time.to_owned());
    tmux.await_lines("a newer table", |lines| time(&lines[0]) > time(&paused[0]));
    tmux.keys(&["q"]);
    assert_eq!(tmux.await_restored(), "0");
    assert!(tmux.run(&["capture-pane", "-pS-"]).contains("OFFSET%30  COUNT("));
}

#[test]
fn the_terminal_is_restored_however_it_ends_and_then_come_the_messages() {
    require!(Root, Program("tmux"));
    let tmux = Tmux::start();
    for signal in [None, Some(Signal::SIGTERM), Some(Signal::SIGHUP), Some(Signal::SIGQUIT)] {
        tmux.keys(&["clear", "Enter"]);
        let top = tmux.start_top("-e 'sched:sched_switch//top-by=(1/0)/' -i 50");
        tmux.await_lines("faults", |lines| lines[0].contains("faults"));
        match signal {
            Some(signal) => kill(top, signal).unwrap(),
            None => tmux.keys(&["C-c"]),
        }
        assert_eq!(tmux.await_restored(), "0");
        assert!(tmux.run(&["capture-pane", "-pJ"]).contains("division by zero"));
    }
}

#[test]
fn it_can_be_suspended_and_ends_with_its_terminal() {
    require!(Root, Program("tmux"));
    let tmux = Tmux::start();
    let top = tmux.start_top("-e sched:sched_switch -i 50");
    tmux.keys(&["C-z"]);
    assert_eq!(tmux.await_restored(), (128 + Signal::SIGTSTP as i32).to_string());
    tmux.keys(&["fg", "Enter"]);
    tmux.await_lines("the table again", |lines| lines[1].contains("SCHED_SWITCH"));
    drop(tmux);
    eventually("top to exit", || {
        let stat = procfs::process::Process::new(top.as_raw()).and_then(|top| top.stat());
        stat.ok().is_none_or(|stat| stat.state == 'Z').then_some(())
    });
}

#[test]
#[ignore = "slow: it waits for a chain"]
fn a_command_s_children_have_their_root_causes_and_a_key_opens_the_worst_wait() {
    require!(Root, Program("tmux"));
    let capped = Cgroup::new("top-capped");
    capped.set_quota(2);
    let tmux = Tmux::start();
    let reader = format!("echo 0 >{}; exec sha512sum", capped.file("cgroup.procs").display());
    fs::write(tmux.folder.path().join("job"), format!("yes | timeout 60 sh -c '{reader}'"))
        .unwrap();
    tmux.start_top("-- sh job");
    let has_row = |lines: &[String], name: &str, causes: &str| {
        lines
            .iter()
            .any(|line| words(line).get(1) == Some(&name) && words(line).join(" ").contains(causes))
    };
    tmux.await_lines("both root causes", |lines| {
        has_row(lines, "sha512sum", "throttled its limit of 0.02 CPU")
            && has_row(lines, "yes", "pipe sha512sum")
    });
    tmux.keys(&["Down"]);
    tmux.await_lines("the writer's finding", |lines| lines[8].starts_with("yes "));
    tmux.keys(&["Enter"]);
    tmux.await_lines("its chain", |lines| {
        lines.iter().any(|line| line.contains("\u{2514} sha512sum") && line.contains("root"))
    });
    tmux.keys(&["q"]);
    tmux.await_lines("the table again", |lines| lines[1].contains("ROOT_CAUSE"));
    for pid in fs::read_to_string(capped.file("cgroup.procs")).unwrap().lines() {
        kill(Pid::from_raw(pid.parse().unwrap()), Signal::SIGKILL).unwrap();
    }
    tmux.await_restored();
}
