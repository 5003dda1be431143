//! Made-up trace.dat files.
//!
//! A script has an event per line: microseconds, CPU, what happens, and tasks as `name:tid`. The
//! first task is the one that is running.
//!
//! ```text
//! 10 0 switch a:1 S b:2      20 0 waking b:2 a:1      20 0 wakeup b:2 a:1
//! 30 0 fork b:2 c:3          31 0 new b:2 c:3         40 1 migrate b:2 c:3 0 1
//! 50 0 iowait b:2 a:1        60 0 lost 7
//! ```

use std::fmt::Write;
use std::fs;

use tempfile::NamedTempFile;

/// The time of microsecond zero.
pub const EPOCH: u64 = 100_000_000_000;
pub const PAGE: usize = 512;
const CPUS: usize = 2;

/// An event's name in a script, its real name, and its fields with their sizes.
type Kind = (&'static str, &'static str, Vec<(&'static str, usize)>);

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub version: u8,
    /// `none`, `zlib` or `zstd`.
    pub compression: &'static str,
    pub big_endian: bool,
    pub long: usize,
}

impl Shape {
    pub const PLAIN: Self = Self { version: 6, compression: "none", big_endian: false, long: 8 };

    pub fn all() -> impl Iterator<Item = Self> {
        let kinds = [(6, "none"), (7, "none"), (7, "zlib"), (7, "zstd")].into_iter();
        kinds.flat_map(|(version, compression)| {
            [(false, 8), (true, 8), (false, 4), (true, 4)].map(|(big_endian, long)| Self {
                version,
                compression,
                big_endian,
                long,
            })
        })
    }

    pub fn write(self, script: &str) -> Vec<u8> {
        self.write_with(script, &[])
    }

    /// Each option has an id and its data.
    pub fn write_with(self, script: &str, options: &[(usize, Vec<u8>)]) -> Vec<u8> {
        let option =
            |(id, data): &(usize, Vec<u8>)| [self.int(*id, 2), self.counted(data, 4)].concat();
        let options: Vec<_> = options.iter().flat_map(option).collect();
        let cpus: Vec<_> = (0..CPUS).map(|cpu| self.pages(script, cpu)).collect();
        let mut file = b"\x17\x08\x44tracing".to_vec();
        file.extend([b'0' + self.version, 0, self.big_endian.into(), self.long as u8]);
        file.extend(self.int(PAGE, 4));
        if self.version == 6 {
            self.version_6(file, &options, &cpus)
        } else {
            self.version_7(file, &options, &cpus)
        }
    }

    fn int(self, value: usize, size: usize) -> Vec<u8> {
        let mut bytes = value.to_le_bytes()[..size].to_vec();
        if self.big_endian {
            bytes.reverse();
        }
        bytes
    }

    fn counted(self, bytes: impl AsRef<[u8]>, width: usize) -> Vec<u8> {
        [&self.int(bytes.as_ref().len(), width), bytes.as_ref()].concat()
    }

    fn events(self) -> [Kind; 7] {
        let wake = vec![("comm", 16), ("pid", 4), ("target_cpu", 4)];
        let prev =
            [("prev_comm", 16), ("prev_pid", 4), ("prev_prio", 4), ("prev_state", self.long)];
        let next = [("next_comm", 16), ("next_pid", 4), ("next_prio", 4)];
        let fork = vec![("parent_pid", 4), ("child_comm", 16), ("child_pid", 4)];
        let migrate = vec![("comm", 16), ("pid", 4), ("orig_cpu", 4), ("dest_cpu", 4)];
        [
            ("switch", "sched_switch", [&prev[..], &next].concat()),
            ("waking", "sched_waking", wake.clone()),
            ("wakeup", "sched_wakeup", wake.clone()),
            ("new", "sched_wakeup_new", wake),
            ("fork", "sched_process_fork", fork),
            ("migrate", "sched_migrate_task", migrate),
            // Too long for the short form of an event's header.
            ("iowait", "sched_stat_iowait", vec![("pid", 4), ("comm", 128)]),
        ]
    }

    /// The parts of the header, in order.
    fn parts(self) -> [Vec<u8>; 6] {
        let mut formats =
            [self.int(1, 4), b"sched\0".into(), self.int(self.events().len(), 4)].concat();
        for (id, (_, name, fields)) in self.events().into_iter().enumerate() {
            let common = [("common_type", 2), ("common_flags", 1), ("common_preempt_count", 1)];
            let mut text = format!("name: {name}\nID: {}\nformat:\n", id + 300);
            let mut offset = 0;
            for (name, size) in [&common[..], &[("common_pid", 4)], &fields].concat() {
                let field =
                    if size > 8 { format!("char {name}[{size}]") } else { format!("int {name}") };
                writeln!(text, "\tfield:{field};\toffset:{offset};\tsize:{size};\tsigned:0;")
                    .unwrap();
                offset += size;
            }
            formats.extend(self.counted(text + "\nprint fmt: \"made up\"\n", 8));
        }
        let page = format!("\tfield: local_t commit;\toffset:8;\tsize:{};\tsigned:1;\n", self.long);
        let info = [b"header_page\0", &*self.counted(page, 8), b"header_event\0", &self.int(0, 8)];
        let none = || self.int(0, 4);
        [info.concat(), none(), formats, none(), none(), self.counted("1 init\n", 8)]
    }

    fn payload(self, cpu: usize, words: &[&str]) -> Vec<u8> {
        let events = self.events();
        let id = events.iter().position(|event| event.0 == words[0]).unwrap();
        let task = |place: usize| words[place].rsplit_once(':').unwrap();
        let other = if words[0] == "switch" { 3 } else { 2 };
        let number = |text: &str| text.parse::<usize>().unwrap();
        let mut payload =
            [self.int(id + 300, 2), vec![0, 0], self.int(number(task(1).1), 4)].concat();
        for &(field, size) in &events[id].2 {
            let (name, tid) =
                task(if field.starts_with(['p']) && field != "pid" { 1 } else { other });
            let value = match field {
                "prev_state" if words[2] == "R+" => 0x100,
                "prev_state" => "SDTtXZPI".find(words[2]).map_or(0, |bit| 1 << bit),
                "prev_prio" => words.get(4).map_or(120, |prio| number(prio)),
                "next_prio" => 120,
                "target_cpu" => cpu,
                "orig_cpu" => number(words[3]),
                "dest_cpu" => number(words[4]),
                _ => number(tid),
            };
            let mut bytes = if size > 8 { name.into() } else { self.int(value, size) };
            bytes.resize(size, 0);
            payload.extend(bytes);
        }
        payload
    }

    fn event_header(self, kind: usize, delta: usize) -> Vec<u8> {
        let delta = delta & ((1 << 27) - 1);
        self.int(if self.big_endian { kind << 27 | delta } else { delta << 5 | kind }, 4)
    }

    /// An event with its time, which is given in turn in each of the ways that the kernel has.
    fn entry(self, payload: &[u8], time: usize, mut delta: usize, turn: usize) -> Vec<u8> {
        let mut entry = Vec::new();
        if turn % 5 == 3 {
            entry = [self.event_header(31, time), self.int(time >> 27, 4)].concat();
            delta = 0;
        } else if delta >> 27 != 0 {
            entry = [self.event_header(30, delta), self.int(delta >> 27, 4)].concat();
            delta = 0;
        } else if turn % 5 == 1 && delta > 0 {
            entry = [self.event_header(29, 1), self.int(8, 4), vec![0xff; 4]].concat();
            delta -= 1;
        }
        if payload.len() > 28 * 4 {
            entry.extend([self.event_header(0, delta), self.int(payload.len() + 4, 4)].concat());
        } else {
            entry.extend(self.event_header(payload.len() / 4, delta));
        }
        [&entry, payload].concat()
    }

    fn pages(self, script: &str, cpu: usize) -> Vec<u8> {
        // The time of each, the events lost before it, and its events.
        let mut pages: Vec<(usize, Option<usize>, Vec<u8>)> = Vec::new();
        let mut last = 0;
        for (turn, line) in script.lines().enumerate() {
            let words: Vec<_> = line.split_whitespace().collect();
            if words.get(1) != Some(&&*cpu.to_string()) {
                continue;
            }
            let time = EPOCH as usize + words[0].parse::<usize>().unwrap() * 1000;
            let lost = (words[2] == "lost").then(|| words[3].parse().unwrap());
            if lost.is_some() || pages.last().is_none_or(|page| page.2.len() > PAGE - 200) {
                pages.push((time, lost, Vec::new()));
                last = time;
            }
            if lost.is_none() {
                let entry = self.entry(&self.payload(cpu, &words[2..]), time, time - last, turn);
                pages.last_mut().unwrap().2.extend(entry);
                last = time;
            }
        }
        let mut bytes = Vec::new();
        for (time, lost, events) in pages {
            let commit = events.len() | if lost.is_some() { 3 << 30 } else { 0 };
            let lost = self.int(lost.unwrap_or(0), self.long);
            bytes.extend([self.int(time, 8), self.int(commit, self.long), events, lost].concat());
            align(&mut bytes);
        }
        bytes
    }

    fn version_6(self, mut file: Vec<u8>, options: &[u8], cpus: &[Vec<u8>]) -> Vec<u8> {
        file.extend([self.parts().concat(), self.int(CPUS, 4)].concat());
        if !options.is_empty() {
            file.extend([b"options  \0", options, &[0, 0]].concat());
        }
        file.extend(b"flyrecord\0");
        let mut offset = (file.len() + 16 * CPUS).next_multiple_of(PAGE);
        for pages in cpus {
            file.extend([self.int(offset, 8), self.int(pages.len(), 8)].concat());
            offset += pages.len();
        }
        align(&mut file);
        [file, cpus.concat()].concat()
    }

    fn version_7(self, mut file: Vec<u8>, options: &[u8], cpus: &[Vec<u8>]) -> Vec<u8> {
        let compressed = self.compression != "none";
        let section = |id, compressed: bool, size| {
            [self.int(id, 2), self.int(compressed.into(), 2), self.int(0, 4), self.int(size, 8)]
                .concat()
        };
        let option = |id, data: Vec<u8>| [self.int(id, 2), self.counted(data, 4)].concat();
        file.extend([self.compression.as_bytes(), b"\x001\0"].concat());
        let options_pointer = file.len();
        file.extend([0; 8]);

        let mut options = [&option(8, self.int(CPUS, 4)), options].concat();
        for (id, part) in (16..).zip(self.parts()) {
            options.extend(option(id, self.int(file.len(), 8)));
            let part = if compressed { self.pack(&part) } else { part };
            file.extend([section(id, compressed, part.len()), part].concat());
        }

        let start = file.len();
        let mut buffer =
            [self.int(start, 8), b"\0local\0".into(), self.int(PAGE, 4), self.int(CPUS, 4)]
                .concat();
        file.extend([0; 16]);
        for (cpu, pages) in cpus.iter().enumerate() {
            let mut data = pages.clone();
            if compressed && !pages.is_empty() {
                data = self.int(pages.chunks(2 * PAGE).len(), 4);
                data.extend(pages.chunks(2 * PAGE).flat_map(|chunk| self.pack(chunk)));
            }
            align(&mut file);
            buffer.extend(
                [self.int(cpu, 4), self.int(file.len(), 8), self.int(data.len(), 8)].concat(),
            );
            file.extend(data);
        }
        let end = file.len();
        file.splice(start..start + 16, section(3, compressed, end - start - 16));
        file.splice(options_pointer..options_pointer + 8, self.int(end, 8));
        options.extend([option(3, buffer), option(0, self.int(0, 8))].concat());
        [file, section(0, false, options.len()), options].concat()
    }

    /// A valid stream of one block that is stored as it is.
    fn pack(self, plain: &[u8]) -> Vec<u8> {
        let packed = if self.compression == "zstd" {
            let block = (plain.len() as u32) << 3 | 1;
            [&[0x28, 0xb5, 0x2f, 0xfd, 0, 0x38], &block.to_le_bytes()[..3], plain].concat()
        } else {
            let (low, high) = plain.iter().fold((1, 0), |(low, high), &byte| {
                let low = (low + u32::from(byte)) % 65521;
                (low, (high + low) % 65521)
            });
            let sizes = [plain.len() as u16, !(plain.len() as u16)].map(u16::to_le_bytes).concat();
            [&[0x78, 1, 1], &*sizes, plain, &(high << 16 | low).to_be_bytes()].concat()
        };
        [self.int(packed.len(), 4), self.int(plain.len(), 4), packed].concat()
    }
}

fn align(bytes: &mut Vec<u8>) {
    bytes.resize(bytes.len().next_multiple_of(PAGE), 0);
}

pub fn file_of(bytes: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    file
}

pub fn trace(script: &str) -> NamedTempFile {
    file_of(&Shape::PLAIN.write(script))
}

/// Every kind of event on both CPUs, over many pages, with pauses too long for an event's header.
pub fn busy_script() -> String {
    let round = [
        "0 0 switch idle:0 R a:10",
        "1 1 switch idle:0 R b:11",
        "2 0 fork a:10 c:12",
        "3 0 new a:10 c:12",
        "5 1 migrate b:11 c:12 0 1",
        "8 1 switch b:11 D c:12",
        "13 0 waking a:10 b:11",
        "14 0 iowait a:10 b:11",
        "21 0 switch a:10 S idle:0",
        "34 1 switch c:12 Z b:11",
        "55 1 switch b:11 S idle:0",
        "200000 0 waking idle:0 a:10",
        "200001 1 waking idle:0 b:11",
    ];
    let mut script = String::new();
    for start in (0..8).map(|turn| turn * 200_010) {
        for (time, rest) in round.iter().filter_map(|line| line.split_once(' ')) {
            writeln!(script, "{} {rest}", start + time.parse::<u64>().unwrap()).unwrap();
        }
    }
    script
}
