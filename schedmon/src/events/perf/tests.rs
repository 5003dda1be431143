//! Recordings that are whole, compressed, cut short and damaged, in both byte orders.

use std::io::Write;
use std::sync::Arc;

use anyhow::Result;
use proptest::prelude::*;
use tempfile::NamedTempFile;

use super::wire::{kind, simpleperf};
use super::{PerfData, Writer};
use crate::events::endian::Output;
use crate::events::{
    Abi, Endian, Event, Format, Input, Machine, Map, Record, Source, Stack, TaskNames,
};
use crate::seeded;

const FORMAT: &[u8] = b"name: demo\nID: 7\nformat:
\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;
\tfield:int value;\toffset:4;\tsize:4;\tsigned:1;

print fmt: \"value=%d\", REC->value\n";

fn describe(record: Record) -> Option<String> {
    let time = record.time();
    Some(match record {
        Record::Event(event @ Event { cpu, pid, tid, stack, format, .. }) => {
            let value = format.field("value").and_then(|field| field.integer(event.payload));
            format!("{time} {format} {cpu} {pid} {tid} {:?} {value:?} {stack:?}", event.comm())
        }
        Record::Lost { cpu, count, .. } => format!("{time} lost {cpu} {count}"),
        Record::Name { pid, tid, name, exec, .. } => format!("{time} {pid} {tid} {name:?} {exec}"),
        Record::Fork { pid, tid, parent_pid, parent_tid, .. } => {
            format!("{time} fork {pid} {tid} {parent_pid} {parent_tid}")
        }
        Record::Exit { pid, tid, .. } => format!("{time} exit {pid} {tid}"),
        Record::Map(Map { pid, start, length, offset, path, .. }) => {
            format!("{time} map {pid} {start} {length} {offset} {path:?}")
        }
        Record::Tick { .. } | Record::GapBegins { .. } => return None,
    })
}

/// A recording with every kind of record, and what it should read as.
fn recording(endian: Endian, pipe: bool) -> (Vec<u8>, Vec<String>) {
    let format = Arc::new(Format::parse("test", FORMAT, Abi { endian, long_size: 4 }).unwrap());
    let file = NamedTempFile::new().unwrap();
    let machine = Machine { release: "6.1.0".into(), cpus: 4, ..Machine::default() };
    let mut writer =
        Writer::new(file.reopen().unwrap(), pipe, vec![(format.clone(), true)], machine).unwrap();
    let mut expected = Vec::new();
    let mut write = |record: Record| {
        writer.write(record).unwrap();
        expected.extend(describe(record));
    };
    let mut names = TaskNames::default();
    names.set(12, b"worker");
    write(Record::Name { time: 0, pid: 10, tid: 11, name: b"worker", exec: true });
    write(Record::Map(Map {
        time: 1,
        pid: 10,
        start: 2,
        length: 3,
        offset: 4,
        file: crate::symbols::FileId::default(),
        path: b"/bin/sh",
    }));
    write(Record::Fork { time: 2, pid: 10, tid: 12, parent_pid: 10, parent_tid: 11 });
    for time in 3..9 {
        let mut payload = Output::new(endian);
        payload.u16(7).u16(0).u32(-(time as i32) as u32);
        write(Record::Event(Event {
            time,
            cpu: time as u32 % 4,
            pid: 10,
            tid: 12,
            index: 0,
            format: &format,
            payload: &payload.bytes,
            stack: Stack { kernel: &[1, 2][..time as usize % 3], user: &[5] },
            sender: 0,
            vcpu: None,
            names: &names,
        }));
        write(Record::Tick { time });
    }
    write(Record::Lost { time: 9, cpu: 3, count: 99 });
    write(Record::Exit { time: 10, pid: 10, tid: 12 });
    writer.finish().unwrap();
    (std::fs::read(file).unwrap(), expected)
}

fn every_recording() -> impl Iterator<Item = (Vec<u8>, Vec<String>)> {
    [Endian::Little, Endian::Big]
        .into_iter()
        .flat_map(|it| [recording(it, false), recording(it, true)])
}

/// What could be read, and whether that was all. Times never run backwards.
fn read(bytes: &[u8]) -> (Vec<String>, Result<()>) {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    let (mut records, mut latest) = (Vec::new(), 0);
    let outcome =
        PerfData::open_strictly(Input::open(file.path(), true).unwrap()).and_then(|mut source| {
            while let Some(record) = source.next()? {
                assert!(record.time() >= std::mem::replace(&mut latest, record.time()));
                records.extend(describe(record));
            }
            Ok(())
        });
    (records, outcome)
}

/// A little-endian pipe with all that follows its header packed, in records of `piece` bytes.
fn compressed(record_kind: u32, piece: usize) -> (Vec<u8>, Vec<String>) {
    let (mut bytes, expected) = recording(Endian::Little, true);
    let first_record = bytes.windows(6).position(|it| it == b"\x03\0\0\0\0\x20").unwrap();
    let packed = zstd::encode_all(&bytes.split_off(first_record)[..], 1).unwrap();
    let mut out = Output { bytes, endian: Endian::Little };
    for piece in packed.chunks(piece) {
        out.u32(record_kind).u16(0);
        if record_kind == kind::COMPRESSED {
            out.u16(8 + piece.len() as u16).raw(piece);
        } else {
            let padded = piece.len().next_multiple_of(8);
            out.u16(16 + padded as u16).u64(piece.len() as u64).padded(piece, padded);
        }
    }
    (out.bytes, expected)
}

#[test]
fn what_was_written_is_read_back() {
    let packed = [kind::COMPRESSED, kind::COMPRESSED2].map(|kind| compressed(kind, 13));
    for (bytes, expected) in every_recording().chain(packed) {
        let (records, outcome) = read(&bytes);
        outcome.unwrap();
        assert_eq!(records, expected);
    }
}

#[test]
fn a_cut_anywhere_gives_all_that_precedes_it_and_says_so() {
    for (bytes, expected) in every_recording() {
        let mut counts = std::collections::BTreeSet::new();
        for length in (0..bytes.len()).step_by(4) {
            let (records, outcome) = read(&bytes[..length]);
            assert_eq!(records, expected[..records.len()]);
            assert!(outcome.is_err() || records == expected, "cut at {length}");
            counts.insert(records.len());
        }
        assert_eq!(counts.len(), expected.len() + 1);
    }
}

/// A file with `records` before its data, and no formats in its header. They are given too.
fn without_formats(records: impl Fn(&[u8], &mut Output)) -> (Vec<u8>, Vec<String>) {
    let (bytes, expected) = recording(Endian::Little, false);
    let word = |offset| Endian::Little.u64(&bytes, offset).unwrap() as usize;
    let (formats, data) = (word(24) + word(32), word(40));
    let mut out = Output { bytes: bytes[..formats].to_vec(), endian: Endian::Little };
    records(&bytes[formats..data], &mut out);
    let size = out.raw(&bytes[data..data + word(48)]).bytes.len() - formats;
    out.bytes[40..56]
        .copy_from_slice(bytemuck::bytes_of(&[formats as u64, size as u64].map(u64::to_le)));
    out.bytes[72..80].fill(0);
    (out.bytes, expected)
}

#[test]
fn simpleperf_s_formats_are_found_among_the_records() {
    let whole = |record_kind, formats: &[u8], out: &mut Output| {
        out.u32(record_kind).u16(0).u16(16 + formats.len() as u16);
        out.u32(formats.len() as u32).raw(formats).u32(0);
    };
    let split = |formats: &[u8], out: &mut Output| {
        let mut record = Output::new(Endian::Little);
        whole(simpleperf::TRACING_DATA, formats, &mut record);
        for piece in record.bytes.chunks(104) {
            out.u32(simpleperf::SPLIT).u16(0).u16(8 + piece.len() as u16).raw(piece);
        }
        out.u32(simpleperf::SPLIT_END).u16(0).u16(8);
    };
    let kinds = [kind::HEADER_TRACING_DATA, simpleperf::TRACING_DATA];
    let files = kinds.map(|kind| without_formats(|formats, out| whole(kind, formats, out)));
    for (bytes, expected) in files.into_iter().chain([without_formats(split)]) {
        let (records, outcome) = read(&bytes);
        outcome.unwrap();
        assert_eq!(records, expected);
    }
}

#[test]
fn another_kernel_s_file_is_never_read_with_this_one_s_formats() {
    let other_kernel = |_: &[u8], out: &mut Output| {
        out.u32(kind::MMAP).u16(1).u16(64).u32(u32::MAX).u32(0);
        out.u64(0xffff_ffff_8100_0000).u64(4096).u64(0).padded(b"[kernel.kallsyms]_text", 24);
    };
    for (bytes, _) in [without_formats(|_, _| {}), without_formats(other_kernel)] {
        let mut file = NamedTempFile::new().unwrap();
        file.write_all(&bytes).unwrap();
        let error = PerfData::open(Input::open(file.path(), true).unwrap()).err().unwrap();
        assert!(format!("{error:#}").contains("Only the kernel that made it"), "{error:#}");
    }
}

#[test]
fn sizes_in_a_header_are_not_believed() {
    let (bytes, _) = recording(Endian::Little, false);
    let (entry_size, attributes_size, data, first_ids_size) = (16, 32, 40, 216);
    for offset in [entry_size, attributes_size, data, first_ids_size] {
        let mut bytes = bytes.clone();
        bytes[offset..][..8].copy_from_slice(&(1u64 << 60).to_le_bytes());
        let error = format!("{:#}", read(&bytes).1.unwrap_err());
        assert!(error.contains("header is cut short or damaged"), "{offset}: {error}");
    }
}

#[test]
fn another_kind_of_file_is_named() {
    for (bytes, name) in [
        (&b""[..], "empty"),
        (b"\x1f\x8b\x08\0", "gzip"),
        (b"\x7fELF\x02\x01", "ELF"),
        (b"\xef\xbb\xbf# captured on\r\n", "text"),
        (b"\0\x01\x02", "neither"),
    ] {
        assert!(format!("{:#}", read(bytes).1.unwrap_err()).contains(name), "{name}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn damage_never_panics_and_never_invents_more_than_fits(
        which in 0..5usize,
        damage in prop::collection::vec(
            (any::<prop::sample::Index>(), 1..=8usize, prop_oneof![Just(0), Just(255), any::<u8>()]),
            1..6,
        ),
    ) {
        let (mut bytes, _) = every_recording().nth(which).unwrap_or_else(|| compressed(kind::COMPRESSED2, 99));
        for (place, length, byte) in damage {
            let start = place.index(bytes.len());
            bytes[start..].iter_mut().take(length).for_each(|it| *it = byte);
        }
        prop_assert!(read(&bytes).0.len() <= bytes.len() / 8);
    }
}
