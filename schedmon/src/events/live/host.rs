//! What this machine was like before tracing began.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::time::SystemTime;

use anyhow::{Context, Result};

use crate::events::source::MAX_CPUS;
use crate::events::{Machine, Map, Record, UNKNOWN};
use crate::os::clock::monotonic;
use crate::symbols::{FileId, Mapping, code_of};

/// What the kernel keeps of a task's name.
const NAME_LENGTH: usize = 15;

/// Reads a list such as `0-3,8`, and sorts it.
pub fn parse_cpus(list: &str) -> Result<Vec<u32>, String> {
    let mut cpus = std::collections::BTreeSet::new();
    for item in list.split(',') {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        match (first.trim().parse::<u32>(), last.trim().parse()) {
            (Ok(first), Ok(last @ ..MAX_CPUS)) if first <= last => cpus.extend(first..=last),
            _ => {
                return Err(format!(
                    "{item:?} is no CPU or range of CPUs; write a list like 0-3,8"
                ));
            }
        }
    }
    Ok(cpus.into_iter().collect())
}

pub fn online_cpus() -> Result<Vec<u32>> {
    const ONLINE: &str = "/sys/devices/system/cpu/online";
    let list = fs::read_to_string(ONLINE).with_context(|| format!("cannot read {ONLINE}"))?;
    parse_cpus(&list).map_err(anyhow::Error::msg)
}

pub fn machine(online: &[u32]) -> Result<Machine> {
    let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64;
    Ok(Machine {
        live: true,
        wall_clock_offset: Some(wall - monotonic() as i64),
        release: nix::sys::utsname::uname()?.release().to_string_lossy().into_owned(),
        cpus: online.last().map_or(0, |last| last + 1),
        ..Machine::default()
    })
}

/// The entries of a folder whose names are numbers. Tasks may vanish at any time.
fn numbered(folder: &str) -> impl Iterator<Item = u32> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok())
}

fn processes() -> impl Iterator<Item = u32> {
    numbered("/proc")
}

pub fn threads_of(pid: u32) -> impl Iterator<Item = u32> {
    numbered(&format!("/proc/{pid}/task"))
}

pub fn thread_name(pid: u32, tid: u32) -> Option<Vec<u8>> {
    let mut name = fs::read(format!("/proc/{pid}/task/{tid}/comm")).ok()?;
    name.pop();
    // `/proc` adds its current job to a kernel worker's name, as in `kworker/0:1-events`.
    if name.starts_with(b"kworker/") && !name.starts_with(b"kworker/R-") {
        name.truncate(name.iter().take_while(|byte| !b"-+".contains(byte)).count());
    }
    name.truncate(NAME_LENGTH);
    Some(name)
}

pub fn describe_tasks(mut take: impl FnMut(Record)) {
    for pid in processes() {
        for tid in threads_of(pid) {
            if let Some(name) = thread_name(pid, tid) {
                take(Record::Name { time: 0, pid, tid, name: &name, exec: false });
            }
        }
    }
}

/// The code of the kernel and of every process, which a recording needs to name its frames.
pub fn describe_code(mut take: impl FnMut(Record) -> io::Result<()>) -> io::Result<()> {
    let mut map = |pid, start, end: u64, offset, path: &[u8]| {
        let length = end.saturating_sub(start);
        take(Record::Map(Map {
            time: 0,
            pid,
            start,
            length,
            offset,
            file: FileId::default(),
            path,
        }))
    };
    let lines = |path| {
        File::open(path).into_iter().flat_map(|it| BufReader::new(it).lines().map_while(Result::ok))
    };
    let address = |hex: &str| u64::from_str_radix(hex.trim_start_matches("0x"), 16).ok();

    let mut symbols = lines("/proc/kallsyms");
    let mut symbol = |name| address(symbols.find(|line| line.ends_with(name))?.split(' ').next()?);
    if let (Some(start @ 1..), Some(end)) = (symbol(" _text"), symbol(" _etext")) {
        map(UNKNOWN, start, end, start, b"[kernel.kallsyms]_text")?;
    }
    for module in lines("/proc/modules") {
        if let [name, size, _, _, _, start, ..] = module.split(' ').collect::<Vec<_>>()[..]
            && let (Some(start @ 1..), Ok(size)) = (address(start), size.parse())
        {
            map(UNKNOWN, start, start.saturating_add(size), 0, format!("[{name}]").as_bytes())?;
        }
    }
    for pid in processes() {
        for Mapping { range, offset, path, .. } in code_of(pid) {
            let path = path.as_os_str().as_bytes();
            map(
                pid,
                range.start,
                range.end,
                offset,
                if path.is_empty() { b"//anon" } else { path },
            )?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_lists_of_cpus() {
        assert_eq!(parse_cpus("8, 0-2,1\n"), Ok(vec![0, 1, 2, 8]));
        for list in ["", "a", "3-1", "0,", "-1", "0-4000000000"] {
            assert!(parse_cpus(list).is_err(), "{list}");
        }
    }
}
