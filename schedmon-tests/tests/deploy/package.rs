//! The packages of `cargo xtask dist --debug`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use schedmon_tests::vm::{Kernel, Vm};
use schedmon_tests::{
    Daemon, Schedstat, Scrape, assert_within, deploy, output_of, require, workload,
};
use tempfile::TempDir;

const UNIT: &str = "usr/lib/systemd/system/schedmon.service";

/// The package with this suffix. None skips the test.
fn package(suffix: &str) -> Option<PathBuf> {
    deploy::all_exist(&[deploy::packages().join("tree/bin/schedmon")]).then(|| {
        let mut files =
            fs::read_dir(deploy::packages()).unwrap().map(|entry| entry.unwrap().path());
        files.find(|file| file.to_string_lossy().ends_with(suffix)).unwrap()
    })
}

/// A root of its own, with the `.deb` unpacked in it.
fn unpacked_deb() -> Option<TempDir> {
    let root = TempDir::new().unwrap();
    output_of(Command::new("dpkg-deb").arg("--extract").arg(package(".deb")?).arg(root.path()));
    Some(root)
}

#[test]
#[ignore = "slow: it needs the packages"]
fn the_deb_s_binary_accounts_for_a_task_s_time() {
    require!(Root, Program("dpkg-deb"));
    let Some(root) = unpacked_deb() else { return };
    let mut command = Command::new(root.path().join("usr/bin/schedmon"));
    let mut task = workload("packaged", &["sleep", "200", "1000"]);
    let daemon = Daemon::start_with(command.args(["serve", "--pid", &task.pid().to_string()]));
    let before = Schedstat::of(task.pid());
    task.go();
    assert_eq!(task.read_line(), "done");
    task.await_state('S');
    let runs = Schedstat::of(task.pid()).since(before).runs;
    let name = "schedmon_state_duration_seconds_count";
    let counted = daemon.scrape().sum(name, &[("process", "packaged"), ("state", "running")]);
    assert_within("runs", counted, runs, 0.01);
}

#[test]
#[ignore = "slow: it needs the packages"]
fn the_deb_s_binary_tells_why() {
    require!(Root, Program("dpkg-deb"));
    let Some(root) = unpacked_deb() else { return };
    deploy::assert_why_answers(&root.path().join("usr/bin/schedmon"));
}

#[test]
#[ignore = "slow: it needs the packages"]
fn the_deb_enables_its_unit_and_a_purge_undoes_that() {
    require!(Root, Program("dpkg"));
    let Some(deb) = package(".deb") else { return };
    let root = TempDir::new().unwrap();
    let dpkg = |action: &str, subject: &Path| {
        let mut dpkg = Command::new("dpkg");
        dpkg.arg(format!("--root={}", root.path().display())).arg("--log=/dev/null");
        output_of(dpkg.args(["--force-script-chrootless", "--force-depends", action]).arg(subject));
    };
    let link = root.path().join("etc/systemd/system/multi-user.target.wants/schedmon.service");
    let settings = root.path().join("etc/default/schedmon");
    dpkg("--install", &deb);
    assert!(link.is_symlink() && settings.exists());
    dpkg("--purge", Path::new("schedmon"));
    assert!(!link.is_symlink() && !settings.exists());
}

#[test]
#[ignore = "slow: it needs the packages"]
fn the_rpm_installs_the_tree_and_keeps_changed_settings() {
    require!(Root, Program("rpm"));
    let Some(package) = package(&format!("{}.rpm", std::env::consts::ARCH)) else { return };
    let root = TempDir::new().unwrap();
    let rpm = |flags: &[&str], subject: &Path| {
        output_of(Command::new("rpm").arg("--root").arg(root.path()).args(flags).arg(subject))
    };
    // Only its scripts need anything, and this root has no shell for them.
    let needs = rpm(&["--query", "--requires", "--package"], &package);
    assert!(needs.lines().all(|it| it == "/bin/sh" || it.starts_with("rpmlib(")), "{needs}");
    let scripts =
        rpm(&["--query", "--queryformat=%{POSTIN}\n%{PREUN}\n%{POSTUN}", "--package"], &package);
    assert!(scripts.contains("try-restart") && scripts.contains("disable --now"), "{scripts}");
    output_of(Command::new("sh").args(["-nc", &scripts]));

    rpm(&["--install", "--nodeps", "--noscripts"], &package);
    let mut diff = Command::new("diff");
    diff.args(["-r", "--exclude=man", "--exclude=sysimage"]).arg(deploy::packages().join("tree"));
    output_of(diff.arg(root.path().join("usr")));
    assert!(root.path().join("usr/share/man/man1/schedmon-serve.1.gz").exists());
    let version = output_of(Command::new(root.path().join("usr/bin/schedmon")).arg("--version"));
    assert_eq!(
        rpm(&["--query", "--queryformat=%{NAME} %{VERSION}\n"], Path::new("schedmon")),
        version
    );

    let settings = root.path().join("etc/default/schedmon");
    fs::write(&settings, "SCHEDMON_GROUP_BY=unit\n").unwrap();
    rpm(&["--upgrade", "--replacepkgs", "--nodeps", "--noscripts"], &package);
    assert_eq!(fs::read_to_string(&settings).unwrap(), "SCHEDMON_GROUP_BY=unit\n");
    rpm(&["--erase", "--noscripts"], Path::new("schedmon"));
    assert!(
        !root.path().join(UNIT).exists() && !root.path().join("usr/share/doc/schedmon").exists()
    );
}

#[test]
#[ignore = "slow: it needs the packages"]
fn the_tarball_has_a_static_binary_with_its_manual_completions_and_licences() {
    require!(Program("man"), Program("zsh"), Program("fish"));
    let Some(tarball) = package(".tar.gz") else { return };
    let tree = TempDir::new().unwrap();
    output_of(
        Command::new("tar").args(["--strip-components=1", "-xf"]).arg(tarball).current_dir(&tree),
    );
    let shell = |name: &str, script: &str| {
        output_of(
            Command::new(name).args(["-c", script]).env("HOME", tree.path()).current_dir(&tree),
        )
    };
    assert!(shell("sh", "ldd bin/schedmon 2>&1 || true").contains("static"));
    assert!(shell("sh", "man -M share/man schedmon-serve").contains("--kubelet-links"));

    let bash = "source share/bash-completion/completions/schedmon; COMP_WORDS=(schedmon time); COMP_CWORD=1; \
                _schedmon schedmon time schedmon; echo $COMPREPLY";
    assert_eq!(shell("bash", bash), "timehist\n");
    let fish = "source share/fish/vendor_completions.d/schedmon.fish; complete -C 'schedmon time'";
    assert!(shell("fish", fish).starts_with("timehist"));
    shell("zsh", "zsh -n share/zsh/site-functions/_schedmon");

    let notice =
        fs::read_to_string(tree.path().join("share/doc/schedmon/licenses/THIRD-PARTY")).unwrap();
    let listed = |name: &str| notice.lines().any(|line| line.starts_with(&format!("{name} v")));
    assert!(listed("aya") && listed("aya-ebpf") && !listed("proptest"));
    assert!(notice.contains("Permission is hereby granted") && notice.contains("\nuPlot"));
}

#[test]
#[ignore = "slow: it needs the packages"]
fn systemd_finds_the_unit_sound_and_hardened() {
    require!(Root, Program("systemd-analyze"), Program("dpkg-deb"));
    let Some(root) = unpacked_deb() else { return };
    // It warns of a key that it does not know, but succeeds.
    let script = format!(
        "mount --bind usr/bin /usr/local/bin && MANPATH=$PWD/usr/share/man systemd-analyze verify {UNIT} 2>&1"
    );
    assert_eq!(
        output_of(
            Command::new("unshare").args(["--mount", "sh", "-c", &script]).current_dir(&root)
        ),
        ""
    );
    let exposure = ["security", "--offline=true", "--threshold=25", UNIT];
    output_of(Command::new("systemd-analyze").args(exposure).current_dir(&root));
}

/// Here systemd is the first process, on cgroup v2, and runs the guest's usual script as a unit.
fn with_systemd(root: &TempDir, settings: &str) -> Vm {
    let mut vm = Vm::new(Kernel::ALL[0])
        .qemu_flags(&[
            "-append",
            "console=ttyS0 quiet panic=-1 rdinit=/usr/local/bin/systemd systemd.unit=guest.service systemd.log_target=console",
        ])
        .file(&root.path().join("usr/bin/schedmon"), "/usr/bin/schedmon")
        .file(&root.path().join(UNIT), &format!("/{UNIT}"));
    for program in ["systemd", "systemctl"] {
        vm = vm.program(&schedmon_tests::find_program(program).unwrap());
    }
    for (file, content) in [
        ("/etc/os-release", "NAME=guest"),
        ("/var/tmp/.keep", ""),
        ("/etc/default/schedmon", settings),
        ("/etc/systemd/system/sysinit.target", "[Unit]"),
        ("/etc/systemd/system/guest.service", "[Service]\nExecStart=/init\nStandardOutput=tty"),
        ("/etc/systemd/system/schedmon.service.d/log.conf", "[Service]\nStandardOutput=file:/log"),
    ] {
        fs::write(root.path().join("file"), content).unwrap();
        vm = vm.file(&root.path().join("file"), file);
    }
    vm
}

#[test]
#[ignore = "slow: it needs the packages"]
fn the_unit_runs_under_systemd_as_a_user_with_two_capabilities() {
    require!(Vm, Program("systemd"), Program("systemctl"), Program("dpkg-deb"));
    let Some(root) = unpacked_deb() else { return };
    let output = with_systemd(&root, "SCHEDMON_GROUP_BY=unit").run(
        "trap 'sed \"s/^/# /\" /log' EXIT
         head -c 1 /dev/random >/dev/null # The guest gathers entropy only for a reader.
         systemctl start schedmon
         until grep -q serving /log; do systemctl --quiet is-active schedmon; sleep 2; done
         systemctl reload schedmon
         until grep -q reloaded /log; do systemctl --quiet is-active schedmon; sleep 1; done
         grep -E '^(Uid|CapBnd|Seccomp):' /proc/$(systemctl show --value -p MainPID schedmon)/status | sed 's/^/# /'
         for try in $(seq 20); do /usr/bin/schedmon status >/dev/null 2>&1 && break; sleep 1; done
         /usr/bin/schedmon status | sed 's/^/# /'
         timeout 120 wget -q -O - http://127.0.0.1:10773/metrics",
    );
    assert!(
        output.contains("CapBnd:\t000000c000000000") && output.contains("Seccomp:\t2"),
        "{output}"
    );
    assert!(!output.contains("Uid:\t0\t"), "{output}");
    assert!(output.contains("# Kept      in /var/lib/schedmon/history.db"), "{output}");
    let scrape = Scrape::parse(&output);
    for unit in ["guest.service", "schedmon.service"] {
        assert!(
            scrape.sum("schedmon_state_seconds_total", &[("unit", unit), ("state", "running")])
                > 0.0,
            "{output}"
        );
    }
}

/// Debian's kernel starts with `perf_event_paranoid` at 3.
#[test]
#[ignore = "slow: it needs the packages"]
fn the_unit_exports_events_once_each_refusal_s_remedy_is_followed() {
    const TOKEN: &str = "0123456789abcdef0123456789abcdef";
    require!(Vm, Program("systemd"), Program("systemctl"), Program("dpkg-deb"));
    let Some(root) = unpacked_deb() else { return };
    let manual = fs::read_to_string(root.path().join("usr/share/doc/schedmon/docs/deployment.md"));
    let manual = manual.unwrap();
    let credential =
        manual.split("```ini\n").find(|block| block.contains("LoadCredential")).unwrap();
    fs::write(root.path().join("token.conf"), credential.split("```").next().unwrap()).unwrap();
    let output = with_systemd(&root, "SCHEDMON_EVENT=sched:sched_process_exec")
        .file(&root.path().join("usr/share/doc/schedmon/examples/events.conf"), "/events.conf")
        .file(&root.path().join("token.conf"), "/etc/systemd/system/schedmon.service.d/token.conf")
        .run(&format!(
            "trap 'sed \"s/^/# /\" /log' EXIT
             head -c 1 /dev/random >/dev/null
             mkdir /etc/schedmon; (umask 077; echo {TOKEN} >/etc/schedmon/token)
             mount -t tracefs tracefs /sys/kernel/tracing
             start_until() {{
                 systemctl restart schedmon
                 for try in $(seq 100); do grep -q $1 /log && return; sleep 1; done; false
             }}
             start_until events.conf
             cp /events.conf /etc/systemd/system/schedmon.service.d/; systemctl daemon-reload
             start_until perf_event_paranoid=2
             sysctl -q -w kernel.perf_event_paranoid=2
             start_until serving
             grep CapPrm /proc/$(systemctl show --value -p MainPID schedmon)/status | sed 's/^/# /'
             timeout 120 wget -q -O - --header 'Authorization: Bearer {TOKEN}' http://127.0.0.1:10773/api/v1/status >/dev/null
             sleep 1
             timeout 120 wget -q -O - --header 'Authorization: Bearer {TOKEN}' http://127.0.0.1:10773/metrics"
        ));
    let kept = output.split("CapPrm:\t").nth(1).unwrap();
    let read_any_file = 1 << 2;
    assert_eq!(u64::from_str_radix(&kept[..16], 16).unwrap() & read_any_file, 0, "{output}");
    assert!(Scrape::parse(&output).sum("schedmon_event_sched_process_exec_total", &[]) > 0.0);
}
