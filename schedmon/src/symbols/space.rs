//! What one process has mapped where.

use std::mem;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use rangemap::RangeMap;
use schedmon_common::{Nanos, Pid};

use super::files::Root;
use super::perf_map::PerfMap;
use super::{Mapping, process};
use crate::os::clock::monotonic;
use crate::os::timeout;

/// Above the kernel's default limit on all of a process's mappings, code or not.
const MAX_MAPPINGS: usize = 1 << 16;
/// Garbage in a stack must not cost a read of a file for each address.
const REREAD_AFTER: Nanos = 100_000_000;

pub struct Space {
    pid: Pid,
    parent: Option<Pid>,
    /// It has not called exec, so its parent's mappings stand in when it is gone.
    is_copy: bool,
    /// A child shares its parent's until either changes. A later mapping may cover part of one.
    mappings: Rc<RangeMap<u64, Rc<Mapping>>>,
    hung: bool,
    maps_read: Option<Nanos>,
    pub perf_map: PerfMap,
    /// In a container, a process names its perf map after the pid that it has there.
    own_pid: Option<Pid>,
    perf_map_read: Option<Nanos>,
}

impl Space {
    pub fn new(pid: Pid) -> Self {
        Self {
            pid,
            parent: None,
            is_copy: false,
            mappings: Rc::default(),
            hung: false,
            maps_read: None,
            perf_map: PerfMap::default(),
            own_pid: None,
            perf_map_read: None,
        }
    }

    pub fn parent(&self) -> Option<Pid> {
        self.parent
    }

    pub fn fork(&self, child: Pid) -> Self {
        let mappings = self.mappings.clone();
        Self { parent: Some(self.pid), is_copy: true, mappings, ..Self::new(child) }
    }

    pub fn exec(&mut self) {
        *self = Self { parent: self.parent, ..Self::new(self.pid) };
    }

    pub fn find(&self, address: u64) -> Option<Rc<Mapping>> {
        self.mappings.get(&address).cloned()
    }

    pub fn map(&mut self, new: Mapping) {
        if new.range.is_empty() {
            return;
        }
        let mappings = Rc::make_mut(&mut self.mappings);
        mappings.insert(new.range.clone(), new.into());
        while mappings.len() > MAX_MAPPINGS
            && let Some((last, _)) = mappings.last_range_value()
        {
            mappings.remove(last.clone());
        }
    }

    /// Adds what `/proc` shows in the gaps. What the caller gave stays, since it was true at the
    /// time of the caller's events, and `/proc` tells of now.
    pub fn read_proc(&mut self) {
        if !is_due(self.maps_read) {
            return;
        }
        self.maps_read = Some(monotonic());
        let read = |pid| Some(process::code_of(pid)).filter(|code| !code.is_empty());
        let (pid, original) = (self.pid, self.parent.filter(|_| self.is_copy));
        let code = self.unless_hung(timeout::SHORT, move || read(pid).or_else(|| read(original?)));
        for mapping in code.into_iter().flatten() {
            // A JIT compiler's mapping grows, so it may be known in part.
            let gaps: Vec<_> = self.mappings.gaps(&mapping.range).collect();
            for range in gaps {
                self.map(Mapping {
                    offset: mapping.file_offset(range.start),
                    range,
                    ..mapping.clone()
                });
            }
        }
    }

    /// A process that makes `read` wait costs a thread and a pause, and is never asked again.
    pub fn unless_hung<T: Send + 'static>(
        &mut self,
        limit: Duration,
        read: impl FnOnce() -> Option<T> + Send + 'static,
    ) -> Option<T> {
        if self.hung {
            return None;
        }
        timeout::within(limit, read).unwrap_or_else(|_| {
            tracing::warn!("the files of process {} hang, so its frames get no names", self.pid);
            self.hung = true;
            None
        })
    }

    pub fn forget_perf_map(&mut self) {
        (self.perf_map, self.perf_map_read) = (PerfMap::default(), None);
    }

    /// Whether the perf map should be read to name code that has been on a stack `since` then. A
    /// name that was read earlier may be that of code which is gone, and one that is read later
    /// than need be may be that of the code's successor.
    pub fn is_perf_map_stale(&self, address: u64, since: Option<Nanos>) -> bool {
        let (Some(read), Some(since)) = (self.perf_map_read, since) else {
            return self.perf_map_read.is_none();
        };
        self.perf_map.bytes() > 0 && read < since
            || self.perf_map.symbol(address).is_none() && is_due(Some(read))
    }

    /// Catches up with the perf map under the first of `roots` that has one.
    pub fn update_perf_map(&mut self, roots: Vec<Root>) {
        self.perf_map_read = Some(monotonic());
        let (pid, mut own_pid) = (self.pid, self.own_pid);
        let open = move || {
            let file = roots.iter().find_map(|root| {
                let name = match root {
                    Root::Of(_) => {
                        *own_pid.get_or_insert_with(|| process::own_pid(pid).unwrap_or(pid))
                    }
                    Root::At(_) => pid,
                };
                root.open(Path::new(&format!("/tmp/perf-{name}.map")))
            });
            Some((own_pid, file?))
        };
        let Some((own_pid, file)) = self.unless_hung(timeout::SHORT, open) else { return };
        let mut map = mem::take(&mut self.perf_map);
        let update = move || {
            map.update(&file);
            Some(map)
        };
        self.own_pid = own_pid;
        self.perf_map = self.unless_hung(timeout::LONG, update).unwrap_or_default();
    }
}

fn is_due(last: Option<Nanos>) -> bool {
    last.is_none_or(|last| monotonic() - last >= REREAD_AFTER)
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;
    use std::sync::mpsc;

    use super::*;
    use crate::symbols::FileId;

    #[test]
    fn a_mapping_cuts_a_hole_in_what_it_covers() {
        let mapping = |range, path: &str| Mapping {
            range,
            offset: 0,
            path: path.into(),
            file: FileId::default(),
        };
        let mut space = Space::new(1);
        space.map(mapping(100..400, "/old"));
        space.map(mapping(200..300, "/new"));
        let found = [99, 199, 200, 300, 400].map(|address| {
            space.find(address).map(|found| (found.path.clone(), found.file_offset(address)))
        });
        let at = |path: &str, offset| Some((PathBuf::from(path), offset));
        assert_eq!(found, [None, at("/old", 99), at("/new", 0), at("/old", 200), None]);
    }

    #[test]
    fn a_process_that_hangs_is_given_up_on() {
        let mut space = Space::new(std::process::id());
        assert_eq!(space.unless_hung(timeout::LONG, || Some(1)), Some(1));
        let (_never_sent, hangs) = mpsc::channel::<u8>();
        assert_eq!(space.unless_hung(Duration::from_millis(10), move || hangs.recv().ok()), None);
        assert_eq!(space.unless_hung(timeout::LONG, || Some(1)), None);
    }
}
