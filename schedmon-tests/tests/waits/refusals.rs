//! Bad input is refused before anything is traced or run.

use schedmon_tests::schedmon;

#[test]
fn bad_input_names_its_cause_and_the_command_never_runs() {
    let folder = tempfile::tempdir().unwrap();
    let witness = folder.path().join("ran");
    for (flags, status, cause) in [
        ("-p 4194399", 1, "no task has the id 4194399"),
        ("--than fast", 2, "such as 20ms"),
        ("-i 0", 2, "longer than zero"),
        ("--filter a[", 2, "is not a glob"),
        ("--flame-graph /no/such/folder/graph", 1, "cannot write /no/such/folder/graph.folded"),
        ("--flame-graph /tmp/", 1, "names a folder"),
    ] {
        let mut command = schedmon();
        command.arg("task-state").args(flags.split(' ')).args(["--", "touch"]).arg(&witness);
        let output = command.output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(status), "{flags}: {message}");
        assert!(message.contains(cause), "{flags}: {message}");
        assert!(output.stdout.is_empty() && !witness.exists(), "{flags}");
    }
}

#[test]
fn the_daemon_refuses_a_log_that_it_cannot_write_and_a_bad_threshold() {
    for (flag, value, status, cause) in [
        ("--slow.log", "/no/such/folder/log", 1, "/no/such/folder/log"),
        ("--slow.iowait", "soon", 2, "such as 20ms"),
    ] {
        let mut command = schedmon();
        command.args(["serve", "--web.listen-address", "127.0.0.1:0", flag, value]);
        let output = command.output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(status) && message.contains(cause), "{message}");
    }
}

/// For Debian's 6.1 on arm64, which takes user stacks by a kprobe.
#[cfg(target_arch = "aarch64")]
mod machine {
    use super::*;

    #[test]
    fn a_refused_kprobe_names_the_setting() {
        const CAP_SYS_ADMIN: libc::c_ulong = 21;
        assert!(schedmon_tests::vm::is_guest());
        std::fs::write("/proc/sys/kernel/perf_event_paranoid", "3").unwrap();
        let without_admin = || {
            // SAFETY: it takes no pointer. Only this thread and its children lose the capability.
            assert_eq!(unsafe { libc::prctl(libc::PR_CAPBSET_DROP, CAP_SYS_ADMIN) }, 0);
            schedmon().args(["task-state", "--than", "1h", "-g", "--", "true"]).output().unwrap()
        };
        let output = std::thread::spawn(without_admin).join().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{message}");
        let words = ["no user stacks", "sysctl kernel.perf_event_paranoid=2"];
        assert!(words.iter().all(|it| message.contains(it)), "{message}");
    }
}
