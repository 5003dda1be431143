//! `serve -e`: from selectors to the sources of custom metrics.

use anyhow::Result;
use nix::unistd::{SysconfVar, sysconf};

use crate::cli::source;
use crate::events::language::Selector;
use crate::events::{Live, Options, Request, Tracefs};
use crate::metrics::custom::{CustomMetrics, USAGE};

/// Up to this many events each get a source. Beyond that, those of one wildcard share theirs.
const MAX_SEPARATE_EVENTS: usize = 16;
/// The sources' rings have this many bytes together, within the bounds for one CPU's ring.
const RINGS_BYTES: usize = 64 << 20;
const RING_BYTES: (usize, usize) = (32 << 10, 2 << 20);

/// Opens the events, which takes rights, and starts no thread yet.
pub fn open(texts: &[String]) -> Result<Option<CustomMetrics>> {
    let selectors = Selector::parse_all(texts, USAGE)?;
    if selectors.is_empty() {
        return Ok(None);
    }
    let point_at = |error| source::point_at(error, &selectors);
    let (tracefs, requests) =
        source::resolve_live(&source::requests(&selectors)).map_err(point_at)?;
    let is_many = requests.len() > MAX_SEPARATE_EVENTS;
    let parts: Vec<_> = requests.chunk_by(|a, b| is_many && a.origin == b.origin).collect();
    let sources = open_sources(&tracefs, &parts).map_err(point_at)?;
    let selectors_of = |part: &&[Request]| part.iter().map(|it| &selectors[it.origin]).collect();
    Ok(Some(CustomMetrics::new(sources.into_iter().zip(parts.iter().map(selectors_of)).collect())?))
}

/// All rings have one size, which shrinks until they fit in what may be locked in memory.
fn open_sources(tracefs: &Tracefs, parts: &[&[Request]]) -> Result<Vec<Live>> {
    let open = |requests: &[Request], bytes: usize| {
        let pages = Some(bytes.div_ceil(procfs::page_size() as usize));
        Live::open(tracefs, requests, &Options { pages, without_tasks: true, ..Options::default() })
    };
    // The trial has no events, as the kernel takes tens of milliseconds to close each.
    let fit = |bytes| parts.iter().map(|_| open(&[], bytes)).collect::<Result<Vec<_>>>().is_ok();
    let cpus = sysconf(SysconfVar::_NPROCESSORS_ONLN)?.unwrap_or(1) as usize;
    let rings = (cpus * parts.len()).next_power_of_two();
    let mut bytes = (RINGS_BYTES / rings).clamp(RING_BYTES.0, RING_BYTES.1);
    while bytes > RING_BYTES.0 && !fit(bytes) {
        bytes /= 2;
    }
    parts.iter().map(|part| open(part, bytes)).collect()
}
