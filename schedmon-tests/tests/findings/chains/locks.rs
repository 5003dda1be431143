//! Locks whose holders are held up.

use std::fs;
use std::process::{Command, Stdio};

use schedmon_tests::{
    FileSystem, LoopDevice, Process, assert_within, output_of, pin_to, require, workload,
};

use super::{actor, assert_healthy, path, text, watch};
use crate::site::{NOBODY, Site};

const BY_THREAD: [&str; 2] = ["--group-by", "cgroup,thread"];

/// It runs as root, to reach a file system that is in no mount table.
fn start_jvm(site: &Site, file: Option<String>) -> Process {
    let source = site.folder.path().join("Locks.java");
    fs::write(&source, include_str!("Locks.java")).unwrap();
    let mut java = Command::new("java");
    java.args(["-XX:-UsePerfData", "-XX:TieredStopAtLevel=1"]).arg(source).args(file);
    let mut jvm = Process::spawn(java.stdout(Stdio::piped()));
    assert_eq!(jvm.read_line(), "ready");
    site.server.add(jvm.pid());
    jvm
}

#[test]
#[ignore = "slow: it starts a JVM and watches it three times"]
fn a_jvm_s_lock_leads_to_the_hog_on_its_holder_s_cpu() {
    require!(Root, Program("java"));
    let site = Site::new("jvm-hog");
    let jvm = start_jvm(&site, None);
    for thread in
        procfs::process::Process::new(jvm.pid() as i32).unwrap().tasks().unwrap().flatten()
    {
        let is_holder = thread.stat().is_ok_and(|stat| stat.comm == "holder");
        if is_holder || thread.stat().is_ok_and(|stat| stat.comm == "waiter") {
            pin_to(thread.tid as u32, usize::from(is_holder));
        }
    }
    assert_healthy(&site, &BY_THREAD);

    let mut hog = workload("hog", &["spin"]);
    site.client.add(hog.pid());
    site.client.set_weight(1000);
    pin_to(hog.pid(), 1);
    hog.go();
    let by_thread = watch(&site, &BY_THREAD);
    let finding = by_thread.assert_waits_for("thread=waiter", "holder", "contended");
    assert!(text(&finding["text"]).contains("behind hog"), "{finding}");
    drop(by_thread);

    let by_process = watch(&site, &[]);
    let finding = by_process.finding_of("java");
    let says = |words| text(&finding["text"]).contains(words);
    assert!(says("behind hog") && says("others of its threads slept"), "{finding}");
    let wait = by_process.worst_sleep("process=java");
    assert_eq!(wait["root"]["name"], "holder");
    assert_eq!(wait["root"]["culprits"][0]["process"], "hog");
}

#[test]
#[ignore = "slow: it starts a JVM and watches it twice"]
fn a_jvm_s_lock_leads_to_the_disk_that_its_holder_waits_for() {
    require!(Root, Program("java"), Program("losetup"), Program("mkfs.ext4"));
    let disk = LoopDevice::new(256);
    let (files, site) = (FileSystem::on(&disk.path), Site::new("jvm-disk"));
    let _jvm = start_jvm(&site, Some(files.file("journal")));
    assert_healthy(&site, &BY_THREAD);

    let mut writer = workload("writer", &["direct-write", "131072", "0", &files.file("big")]);
    site.client.add(writer.pid());
    writer.go();
    let watch = watch(&site, &BY_THREAD);
    let wait = watch.worst_sleep("thread=waiter");
    assert!(path(&wait).contains("waiter:sleeping holder:"), "{wait}");
    assert_eq!(wait["root"]["state"], "iowait");
    let finding = watch.assert_waits_for("thread=waiter", "holder", "disk");
    assert!(text(&finding["text"]).contains(disk.name()), "{finding}");
}

#[test]
#[ignore = "slow: it watches two processes, twice"]
fn a_file_lock_leads_to_its_throttled_holder() {
    require!(Root, Program("python3"));
    let site = Site::new("flock");
    let _holder = actor(&site, &site.server, "holder file_lock lock 8");
    let _waiter = actor(&site, &site.client, "waiter file_lock lock 0");
    assert_healthy(&site, &[]);

    site.server.set_quota(10);
    watch(&site, &[]).assert_waits_for("process=waiter", "holder", "throttled");
}

#[test]
#[ignore = "slow: it watches two processes for seconds"]
fn a_lock_in_the_kernel_leads_to_the_hog_on_its_holder_s_cpu() {
    require!(Root, Program("python3"));
    let site = Site::new("inode-lock");
    // In memory, a write holds the lock with no wait for a disk.
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    std::os::unix::fs::chown(&folder, Some(NOBODY), None).unwrap();
    let file = folder.path().join("file");
    let _writers = [("waiter", 1, 0), ("holder", 64 << 20, 1)].map(|(name, size, cpu)| {
        let arguments = format!("{name} overwriter {} {size}", file.display());
        let (writer, _) = actor(&site, &site.server, &arguments);
        pin_to(writer.pid(), cpu);
        writer
    });
    let mut hog = workload("hog", &["spin"]);
    site.client.add(hog.pid());
    site.client.set_weight(1000);
    pin_to(hog.pid(), 1);
    hog.go();
    let finding = watch(&site, &[]).assert_waits_for("process=waiter", "holder", "contended");
    assert!(text(&finding["text"]).contains("behind hog"), "{finding}");
}

#[test]
#[ignore = "slow: it sets up a database and watches it four times"]
fn postgresql_waits_for_a_row_s_throttled_holder_and_in_a_convoy_for_itself() {
    require!(Root, Program("python3"), Program("pgbench"));
    let site = Site::new("row-lock");
    let slow = site.parent.child("slow");
    let _server = site.postgresql(1, "-c listen_addresses= -c synchronous_commit=off");
    output_of(Command::new("sync").arg("--file-system").arg(site.folder.path()));
    let holder = actor(&site, &slow, "holder transactions 8");
    slow.set_quota(10);
    let alone = watch(&site, &[]);
    assert!(alone.finding_of("postgres")["waits_for"].is_null());
    drop(alone);

    slow.remove_quota();
    let others = Process::spawn(&mut site.command(&site.client, "pgbench", "-n -c2 -R100 -T600"));
    assert_healthy(&site, &[]);

    slow.set_quota(10);
    let locked = watch(&site, &[]);
    locked.assert_waits_for("process=postgres", "holder", "throttled");
    let wait = locked.worst_sleep("process=postgres");
    assert!(path(&wait).starts_with("postgres:sleeping postgres:sleeping"), "{wait}");
    assert_eq!(wait["root"]["labels"]["cgroup"], slow.path);
    slow.remove_quota();
    drop((locked, holder, others));

    let _crowd = Process::spawn(&mut site.command(&site.client, "pgbench", "-n -c50 -T600"));
    let convoy = watch(&site, &[]);
    let finding = convoy.finding_of("postgres");
    assert_eq!(finding["kind"], "lock", "{finding}");
    assert!(text(&finding["text"]).starts_with("Its processes wait for each other: "), "{finding}");
    assert_eq!(convoy.findings()[0], "postgres:lock");
    let (_, count) = text(&finding["text"]).split_once("lock, with ").unwrap();
    let waiting: f64 = count.split_once(' ').unwrap().0.parse().unwrap();
    let query = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'";
    let ask = |_| {
        let mut psql = site.command(&site.client, "psql", "-AtXc");
        output_of(psql.arg(query).stdout(Stdio::piped())).trim().parse::<f64>().unwrap()
    };
    assert_within("those that wait", waiting, (0..10).map(ask).sum::<f64>() / 10.0, 0.4);
}
