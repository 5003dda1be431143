//! Every format of every kernel at hand, each tried on an event of zeros.

use std::fs;
use std::process::Command;

use schedmon_tests::vm::{Kernel, Vm};
use schedmon_tests::{binary, output_of, require};

use crate::tracer::Tracer;

/// Prints each file after a line `==> SYSTEM/NAME/format <==`.
const DUMP: &str = "mount -t tracefs none /sys/kernel/tracing || true
                    cd /sys/kernel/tracing/events; tail -n +1 */*/format";

/// perf's pipe format, written without schedmon's help.
fn stream(formats: &[(&str, &str)]) -> Vec<u8> {
    let record = |kind: u32, body: &[u8]| {
        [&kind.to_le_bytes()[..], &[0, 0], &(8 + body.len() as u16).to_le_bytes(), body].concat()
    };
    let words =
        |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    let (mut attributes, mut samples) = (Vec::new(), Vec::new());
    let mut data = b"\x17\x08Dtracing0.6\0\0\x08\0\x10\0\0".to_vec();
    data.extend([&b"header_page\0"[..], &[0; 8], b"header_event\0", &[0; 12]].concat());
    data.extend((formats.len() as u32).to_le_bytes());
    for (system, text) in formats {
        let id = text.lines().find_map(|line| line.strip_prefix("ID: ")).unwrap().parse().unwrap();
        let (tracepoint_of_64_bytes, identifier_and_raw) = (2 | 64 << 32, 1 << 16 | 1 << 10);
        let attribute = [tracepoint_of_64_bytes, id, 1, identifier_and_raw, 0, 0, 0, 0, id];
        attributes.extend(record(64, &words(&attribute)));
        samples.extend(record(9, &[words(&[id, 4092]), vec![0; 4088]].concat()));
        data.extend(
            [system.as_bytes(), b"\0\x01\0\0\0", &words(&[text.len() as u64]), text.as_bytes()]
                .concat(),
        );
    }
    let data = [record(66, &words(&[data.len() as u64])), data].concat();
    [&b"PERFILE2"[..], &words(&[16]), &attributes, &data, &samples].concat()
}

fn assert_all_parse(dump: &str) {
    let dump = format!("\n{dump}");
    let files = dump.split("\n==> ").skip(1).map(|file| file.split_once(" <==\n").unwrap());
    let formats: Vec<_> =
        files.map(|(path, text)| (path.split('/').next().unwrap(), text)).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, stream(&formats)).unwrap();

    let outcome = Tracer::run(&["trace", "--json", "--input", file.path().to_str().unwrap()]);
    let events = outcome.ended(0, "").events();
    assert!(
        formats.len() > 1000 && events.len() == formats.len(),
        "{} of {}",
        events.len(),
        formats.len()
    );
    for (event, (_, text)) in events.iter().zip(&formats) {
        let declarations =
            text.lines().filter_map(|line| line.strip_prefix("\tfield:")?.split(';').next());
        for declaration in declarations.skip(4) {
            let declaration = if declaration.ends_with(']') {
                declaration.split('[').next().unwrap()
            } else {
                declaration
            };
            let name = declaration.trim().rsplit([' ', '*']).next().unwrap();
            assert!(!event["fields"][name].is_null(), "{name} is missing from {event}");
        }
    }
}

#[test]
fn the_hosts_formats_parse() {
    require!(Root);
    assert_all_parse(&output_of(Command::new("unshare").args(["-m", "sh", "-c", DUMP])));
}

/// The guest also traces, first with no tracefs mounted, and sees that it leaves none behind.
fn assert_kernel_works(kernel: Kernel) {
    let script = format!(
        "calls='dd if=/dev/zero of=/dev/null bs=5 count=40'
         test $(schedmon trace -e 'syscalls:sys_enter_write/count == 5/' -- $calls | wc -l) = 40
         test $(grep -c tracefs /proc/mounts) = 0
         ({DUMP}) | gzip -1 >/out/formats.gz
         schedmon trace -e 'sched:sched_switch/prev_pid ~ 1/' 2>&1 | grep 'kernel says .Illegal'
         test -z \"$(ls /sys/kernel/tracing/instances)\""
    );
    let mut guest = Vm::new(kernel).program(&binary("schedmon")).start(&script);
    guest.finish();
    assert_all_parse(&output_of(Command::new("zcat").arg(guest.files().join("formats.gz"))));
}

#[test]
#[ignore = "slow: it boots guests"]
fn both_virtual_machines_formats_parse() {
    require!(Vm);
    std::thread::scope(|scope| {
        for kernel in Kernel::CLOUD {
            scope.spawn(move || assert_kernel_works(kernel));
        }
    });
}
