//! The part of a recording that holds its events' formats.

use std::sync::Arc;

use crate::events::endian::{Cursor, Output};
use crate::events::{Abi, Endian, Format, Machine};

/// trace-cmd's files start with the same bytes.
pub const MAGIC: &[u8] = b"\x17\x08\x44tracing";

/// `None` if `bytes` is cut short or something else. A format that does not parse is left out.
pub fn read(bytes: &[u8], machine: &mut Machine) -> Option<Vec<Format>> {
    let mut data = Cursor { rest: bytes.strip_prefix(MAGIC)?, endian: Endian::Little };
    let _version = data.c_string()?;
    let &[big_endian, long_size @ (4 | 8)] = data.take(2)? else { return None };
    data.endian = if big_endian == 0 { Endian::Little } else { Endian::Big };
    let abi = Abi { endian: data.endian, long_size: long_size.into() };
    let _page_size = data.u32()?;
    for _ring_buffer_header in 0..2 {
        data.c_string()?;
        file(&mut data)?;
    }
    let mut formats = Vec::new();
    let mut read_system = |data: &mut Cursor, system: &[u8]| {
        for _ in 0..data.u32()? {
            match Format::parse(&String::from_utf8_lossy(system), file(data)?, abi) {
                Ok(format) => formats.push(format),
                Err(error) => tracing::debug!("{error:#}"),
            }
        }
        Some(())
    };
    read_system(&mut data, b"ftrace")?;
    for _ in 0..data.u32()? {
        let system = data.c_string()?;
        read_system(&mut data, system)?;
    }
    let mut short_file = || data.u32().and_then(|size| data.take(size.into()));
    if let (Some(_kallsyms), Some(printk_formats)) = (short_file(), short_file()) {
        machine.learn_strings(printk_formats);
    }
    Some(formats)
}

fn file<'a>(data: &mut Cursor<'a>) -> Option<&'a [u8]> {
    data.u64().and_then(|size| data.take(size))
}

/// Padded to a multiple of 8 bytes.
pub fn write(formats: &[Arc<Format>], abi: Abi, machine: &Machine) -> Vec<u8> {
    fn file(out: &mut Output, contents: &[u8]) {
        out.u64(contents.len() as u64).raw(contents);
    }
    // Readers learn the size of a `long` from `commit`, and use nothing else of this.
    let long = abi.long_size;
    let header_page = format!(
        "\tfield: u64 timestamp;\toffset:0;\tsize:8;\tsigned:0;\n\
         \tfield: local_t commit;\toffset:8;\tsize:{long};\tsigned:1;\n\
         \tfield: char data;\toffset:{};\tsize:{};\tsigned:0;\n",
        8 + long,
        4096 - 8 - long
    );
    let mut formats: Vec<_> = formats.iter().collect();
    formats.sort_by_key(|format| (&format.system, format.id));
    formats.dedup_by_key(|format| format.id);
    let systems: Vec<_> = formats.chunk_by(|a, b| a.system == b.system).collect();
    let strings = machine.strings.iter().map(|(at, text)| format!("{at:#x} : \"{text}\"\n"));
    let strings = strings.collect::<Vec<_>>().concat();

    let mut out = Output::new(abi.endian);
    out.raw(MAGIC).raw(b"0.6\0").raw(&[u8::from(abi.endian == Endian::Big), long as u8]).u32(4096);
    file(out.raw(b"header_page\0"), header_page.as_bytes());
    file(out.raw(b"header_event\0"), b"");
    let (ftrace_formats, kallsyms_size) = (0, 0);
    out.u32(ftrace_formats).u32(systems.len() as u32);
    for system in systems {
        out.raw(system[0].system.as_bytes()).raw(b"\0").u32(system.len() as u32);
        for format in system {
            file(&mut out, &format.text);
        }
    }
    out.u32(kallsyms_size).u32(strings.len() as u32).raw(strings.as_bytes());
    let saved_command_lines = b"";
    file(&mut out, saved_command_lines);
    out.bytes.resize(out.bytes.len().next_multiple_of(8), 0);
    out.bytes
}
