//! A guest in QEMU pushes through a virtio port, and the host pulls with `vm=`.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use schedmon_tests::vm::{Kernel, Vm};
use schedmon_tests::{binary, eventually, pin_to, require};
use serde_json::Value;

use crate::tracer::Tracer;

/// Each vCPU makes its own number of writes, once the host is listening.
const SCRIPT: &str = r#"
until [ -c /dev/vport0p1 ]; do sleep 0.1; done
schedmon trace -e 'syscalls:sys_enter_write/count == 5/push="/dev/vport0p1"/' --inherit -- sh -c '
    until grep -q attached /tmp/log; do sleep 0.1; done
    taskset 1 dd if=/dev/zero of=/dev/null bs=5 count=300
    taskset 2 dd if=/dev/zero of=/dev/null bs=5 count=500' >/tmp/rows 2>/tmp/log
echo "the guest saw $(wc -l </tmp/rows) events"
"#;

/// By QEMU's own account.
fn vcpu_threads(monitor: &str) -> Vec<u64> {
    let mut monitor = eventually("QEMU's monitor", || UnixStream::connect(monitor).ok());
    monitor.write_all(br#"{"execute":"qmp_capabilities"}{"execute":"query-cpus-fast"}"#).unwrap();
    let answers =
        BufReader::new(monitor).lines().map(|line| line.unwrap().parse::<Value>().unwrap());
    let cpus = answers.into_iter().find_map(|answer| answer["return"].as_array().cloned()).unwrap();
    cpus.iter().map(|cpu| cpu["thread-id"].as_u64().unwrap()).collect()
}

#[test]
#[ignore = "slow: it boots a guest"]
fn a_guests_events_land_on_its_vcpu_threads_and_on_the_hosts_clock() {
    require!(Root, Vm);
    let folder = tempfile::tempdir().unwrap();
    let [port, monitor] =
        ["port", "monitor"].map(|name| folder.path().join(name).display().to_string());
    let uuid = format!("5c4ed000-0000-4000-8000-{:012x}", std::process::id());
    let mut guest = Vm::new(Kernel::V6_12)
        .program(&binary("schedmon"))
        .modules(&["virtio_pci", "virtio_console"])
        .qemu_flags(&["-uuid", &uuid, "-name", "test,debug-threads=on"])
        .qemu_flags(&["-qmp", &format!("unix:{monitor},server=on,wait=off")])
        .qemu_flags(&["-chardev", &format!("socket,id=events,path={port},server=on,wait=off")])
        .qemu_flags(&["-device", "virtio-serial", "-device", "virtserialport,chardev=events"])
        .start(SCRIPT);
    let threads = vcpu_threads(&monitor);
    pin_to(threads[1] as u32, 1);

    let pulled = format!("syscalls:sys_enter_write//pull='{port}'/vm={uuid}/");
    let own =
        format!("sched:sched_switch/prev_pid == {} || prev_pid == {}/", threads[0], threads[1]);
    let host = Tracer::spawn(&["trace", "--json", "-e", &pulled, "-e", &own, "-a", "--", "cat"]);
    assert!(guest.finish().contains("the guest saw 800 events"));
    let events = host.finish().ended(0, "").events();

    for (vcpu, count, cpu) in [(0, 300, Value::Null), (1, 500, 1.into())] {
        let of_vcpu: Vec<_> = events.iter().filter(|event| event["vcpu"] == vcpu).collect();
        assert_eq!(of_vcpu.len(), count);
        for event in of_vcpu {
            assert!(
                event["guest"] == true && event["tid"] == threads[vcpu] && event["cpu"] == cpu,
                "{event}"
            );
            assert_eq!(event["pid"], guest.qemu.pid());
        }
    }
    // On the guest's own clock, which began at its boot, they would precede all of the host's.
    let is_guests = |event: &Value| event["guest"] == true;
    assert!(!is_guests(&events[0]) && !is_guests(events.last().unwrap()));
}
