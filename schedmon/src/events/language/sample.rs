//! An event with a field of every kind, for tests.

use crate::events::{Abi, Endian, Event, Format, Stack, TaskNames};

pub const KALLSYMS: &[u8] = b"ffffffff81000100 T schedule\nffffffff81000200 T _etext\n";

const FORMAT: &str = "name: sample\nID: 7\nformat:
field:unsigned short common_type; offset:0; size:2; signed:0;
field:int common_pid; offset:4; size:4; signed:1;
field:s8 s8; offset:8; size:1; signed:1;
field:u8 u8; offset:9; size:1; signed:0;
field:u16 u16; offset:10; size:2; signed:0;
field:int s32; offset:12; size:4; signed:1;
field:unsigned int u32; offset:16; size:4; signed:0;
field:long s64; offset:24; size:8; signed:1;
field:unsigned long u64; offset:32; size:8; signed:0;
field:char comm[8]; offset:40; size:8; signed:0;
field:u16 ports[4]; offset:48; size:8; signed:0;
field:__data_loc char[] path; offset:56; size:4; signed:0;
";

pub struct Sample {
    pub format: Format,
    pub payload: Vec<u8>,
    pub names: TaskNames,
}

impl Sample {
    /// Thread 101, "worker", of process 100, on CPU 3.
    pub fn typical() -> Self {
        let abi = Abi { endian: Endian::Little, long_size: 8 };
        let format = Format::parse("test", FORMAT.as_bytes(), abi).unwrap();
        let mut payload = vec![0; 40];
        payload.extend(b"bash\0old\x00\x50\x01\xbb\0\0\0\0\x3c\0\x05\0/etc\0");
        let mut sample = Self { format, payload, names: TaskNames::default() };
        sample.names.set(101, b"worker");
        for (name, value) in [
            ("common_pid", 101),
            ("s8", -3),
            ("u8", 200),
            ("u16", 65535),
            ("s32", -7),
            ("u32", 4_000_000_000),
            ("s64", -9),
            ("u64", 0xffff_ffff_8100_0110),
        ] {
            sample.set(name, value);
        }
        sample
    }

    pub fn set(&mut self, name: &str, value: i128) {
        let field = self.format.field(name).unwrap();
        self.payload[field.offset..][..field.size]
            .copy_from_slice(&value.to_le_bytes()[..field.size]);
    }

    pub fn event(&self) -> Event<'_> {
        Event {
            time: 1,
            cpu: 3,
            pid: 100,
            tid: 101,
            index: 0,
            format: &self.format,
            payload: &self.payload,
            stack: Stack::default(),
            sender: 0,
            vcpu: None,
            names: &self.names,
        }
    }
}
