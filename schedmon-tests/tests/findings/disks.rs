//! Waits for a disk whose other users are known.

use std::fs;
use std::process::Command;

use schedmon_tests::vm::{self, Kernel, Vm};
use schedmon_tests::{
    Cgroup, FileSystem, LoopDevice, Process, Scrape, assert_within, binary, eventually,
    find_program, output_of, require, workload,
};

use crate::Watch;

const WAIT: &str = "schedmon_disk_wait_seconds_total";
const NEIGHBORS: &str = "schedmon_disk_neighbor_wait_seconds_total";

fn start(cgroup: &Cgroup, name: &str, arguments: &[&str]) -> Process {
    let mut process = workload(name, arguments);
    cgroup.add(process.pid());
    process.go();
    process
}

/// Stops the victim once it has waited so many seconds for disks, and gives the scrape after that.
fn after_waiting(watch: &Watch, victim: &Process, seconds: f64) -> Scrape {
    eventually("the victim to wait for the disk", || {
        std::thread::sleep(std::time::Duration::from_millis(100));
        let waited = watch.daemon.scrape().sum_or_zero(WAIT, &[("process", "victim")]);
        (waited >= seconds).then_some(())
    });
    victim.stop();
    let scrape = watch.daemon.scrape();
    let all = scrape.select(WAIT, &[]).chain(scrape.select(NEIGHBORS, &[]));
    all.for_each(|sample| println!("{:?} {}", sample.labels, sample.value));
    scrape
}

/// All of the victim's time in D is a wait for this one device, and none of it counts twice.
#[track_caller]
fn assert_all_on(scrape: &Scrape, device: &str) -> f64 {
    let victim = [("process", "victim")];
    let in_d = scrape.sum_states("schedmon_state_seconds_total", &victim, &["iowait", "blocked"]);
    let waited = scrape.sum(WAIT, &[victim[0], ("device", device)]);
    assert!(scrape.sum(WAIT, &victim) <= in_d * 1.001);
    assert_within("the wait for the disk", waited, in_d, 0.2);
    waited
}

fn behind(scrape: &Scrape, cgroup: &Cgroup) -> f64 {
    scrape.sum_or_zero(NEIGHBORS, &[("process", "victim"), ("culprit_cgroup", &cgroup.path)])
}

#[test]
fn an_fsync_loop_names_the_device_and_the_writer_and_spares_another_disk_s() {
    require!(Root, Program("losetup"), Program("mkfs.ext4"));
    let [disk, other_disk] = [128, 8].map(LoopDevice::new);
    let files = FileSystem::on(&disk.path);
    let parent = Cgroup::new("disk");
    let [database, backup, elsewhere] = ["db", "backup", "elsewhere"].map(|it| parent.child(it));
    let watch = Watch::start(&parent, &[]);
    let _writer = start(&backup, "writer", &["direct-write", "32768", "0", &files.file("big")]);
    let _bystander =
        start(&elsewhere, "bystander", &["direct-write", "64", "1000", &other_disk.path]);
    let victim = start(&database, "victim", &["fsync", "1000", &files.file("small")]);
    let scrape = after_waiting(&watch, &victim, 1.0);

    let waited = assert_all_on(&scrape, disk.name());
    assert!(behind(&scrape, &backup) > 0.6 * waited);
    assert!(behind(&scrape, &elsewhere) == 0.0);
    let neighbors = scrape.sum(WAIT, &[("process", "victim"), ("cause", "neighbor")]);
    assert_within("the pairs", scrape.sum(NEIGHBORS, &[("process", "victim")]), neighbors, 1e-6);

    let group = watch.items("groups?process=victim").remove(0);
    println!("{}\n{}", group["finding"], watch.finding_of("writer"));
    assert_eq!(group["disks"][0]["device"], disk.name());
    assert_eq!(group["disk_culprits"][0]["group"]["name"], "writer");
    let text = group["finding"]["text"].to_string();
    assert!(text.contains(&format!("Waited for the disk {} ", disk.name())), "{text}");
    assert!(text.contains(&format!("behind the requests of writer in {}", backup.path)), "{text}");
}

#[test]
fn alone_on_its_disk_it_blames_nobody() {
    require!(Root, Program("losetup"), Program("mkfs.ext4"));
    let disk = LoopDevice::new(32);
    let files = FileSystem::on(&disk.path);
    let cgroup = Cgroup::new("alone");
    let watch = Watch::start(&cgroup, &[]);
    let victim = start(&cgroup, "victim", &["fsync", "0", &files.file("small")]);
    let scrape = after_waiting(&watch, &victim, 0.3);

    let waited = assert_all_on(&scrape, disk.name());
    let of = |cause| scrape.sum(WAIT, &[("device", disk.name()), ("cause", cause)]);
    assert!(of("self") > 0.0 && of("kernel") > 0.0, "its data is its own, and the journal is not");
    // A device manager may have a look at a new device.
    assert!(of("neighbor") < 0.02 * waited);
    let text = watch.finding_of("victim")["text"].to_string();
    assert!(!text.contains("behind the requests"), "{text}");
}

#[test]
#[ignore = "slow: it boots a guest"]
fn writeback_and_volumes_on_6_1() {
    run_in(Kernel::V6_1);
}

#[test]
#[ignore = "slow: it boots a guest"]
fn writeback_and_volumes_on_6_12() {
    run_in(Kernel::V6_12);
}

/// The guest's disk is slow enough to be the bottleneck even under emulation.
fn run_in(kernel: Kernel) {
    require!(Vm, Program("mkfs.ext4"), Program("dmsetup"));
    let disk = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
    disk.as_file().set_len(128 << 20).unwrap();
    let limit = "throttling.bps-total=3000000";
    let drive = format!("file={},format=raw,if=virtio,{limit}", disk.path().display());
    let modules = ["virtio_pci", "virtio_blk", "crc32c_generic", "ext4", "ecb", "dm_crypt"];
    let mut vm = Vm::new(kernel).qemu_flags(&["-drive", &drive]).modules(&modules);
    let tools = ["mkfs.ext4", "dmsetup"].map(|tool| find_program(tool).unwrap());
    for program in [binary("schedmon"), binary("workload")].iter().chain(&tools) {
        vm = vm.program(program);
    }
    vm.run_own_tests(&["disks::machine::"]);
}

mod machine {
    use super::*;

    /// A volume of 48 MiB with this target.
    fn volume(name: &str, target: &str) -> String {
        let table = format!("0 {} {target}", 48 << 11);
        output_of(Command::new("dmsetup").args([
            "create",
            name,
            "--noudevsync",
            "--table",
            &table,
        ]));
        output_of(Command::new("dmsetup").arg("mknodes"));
        format!("/dev/mapper/{name}")
    }

    /// One daemon serves both cases, as it takes longer to start here than they do.
    #[test]
    fn writeback_is_the_dirtier_s_and_volumes_share_the_disk_below_them() {
        assert!(vm::is_guest(), "this test is only for a virtual machine");
        let files = ["a", "b"].into_iter().zip([0, 48 << 11]).map(|(name, start)| {
            FileSystem::on(&volume(name, &format!("linear /dev/vda {start}")))
        });
        let files: Vec<_> = files.collect();
        let parent = Cgroup::new("disk");
        let [database, dirtier, encrypted] =
            ["db", "dirtier", "encrypted"].map(|it| parent.child(it));
        let watch = Watch::start(&parent, &[]);

        // Only the kernel's flusher writes these pages, once their writer has gone.
        let mut writer = start(&dirtier, "writer", &["dirty", "12288", &files[0].file("big")]);
        assert_eq!(writer.read_line(), "done");
        drop(writer);
        let victim = start(&database, "victim", &["fsync", "1000", &files[1].file("small")]);
        output_of(Command::new("sync").args(["-f", &files[0].file("big")]));
        let scrape = after_waiting(&watch, &victim, 2.0);
        let waited = assert_all_on(&scrape, "vda");
        assert!(behind(&scrape, &dirtier) > 0.5 * waited);
        drop((victim, files));

        // Workers submit all of an encrypted volume's writes, the victim's too.
        for folder in
            ["/sys/fs/cgroup/cgroup.subtree_control".into(), parent.file("cgroup.subtree_control")]
        {
            fs::write::<std::path::PathBuf, _>(folder, "+io").unwrap();
        }
        let key = "5a".repeat(16);
        let device = volume("c", &format!("crypt aes-ecb {key} 0 /dev/mapper/a 0"));
        let _writer = start(&encrypted, "writer", &["direct-write", "512", "0", &device]);
        let victim = start(&database, "victim", &["direct-write", "4", "1000", &device]);
        let later = after_waiting(&watch, &victim, waited + 2.0).since(&scrape);
        let waited = assert_all_on(&later, "vda");
        assert!(behind(&later, &encrypted) > 0.5 * waited);
    }
}
