//! Kubernetes names from the kubelet's folder of log links, with no API and no runtime socket.
//!
//! ```text
//! POD_NAMESPACE_CONTAINER-ID.log -> /var/log/pods/NAMESPACE_POD_UID/CONTAINER/0.log
//! ```
//!
//! A link's name gives a container's names by its id, and its target a pod's by its uid. No link is
//! followed, so the logs need not be in reach. The kubelet makes a link just after its container
//! starts, and none for a pause container. Names are kept after their link is gone, and inotify
//! tells of the links that came and went between two scans.

use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io, iter};

use lru::LruCache;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};

use crate::text::printable;

/// The links read in a scan, and the containers and pods remembered. A node has a few hundred.
const CAPACITY: NonZeroUsize = NonZeroUsize::new(8192).unwrap();
const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// A folder that has had no link for this long, while pods run, is probably the wrong one.
const EMPTY_PATIENCE: Duration = Duration::from_secs(20);
/// The digits of an id that `docker ps` and `crictl ps` show.
pub const SHORT_ID: usize = 12;
/// The kubelet cuts a link's name at 255 bytes. This much of the id must be left.
const SHORTEST_ID: usize = 6;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodName {
    pub namespace: String,
    pub name: String,
}

pub struct Links {
    folder: PathBuf,
    /// `None` when the folder did not exist at the start, or the user has no inotify instance left.
    creations: Option<Inotify>,
    /// By short id.
    containers: LruCache<String, (PodName, String)>,
    /// By uid.
    pods: LruCache<String, PodName>,
    first_check: Option<Instant>,
    last_check: Option<Instant>,
    /// The folder's modification time at each of the last two scans.
    scanned_at: [Option<SystemTime>; 2],
    problem: Option<String>,
    warned: bool,
}

impl Links {
    pub fn new(folder: PathBuf) -> Self {
        Self {
            creations: watch(&folder),
            folder,
            containers: LruCache::new(CAPACITY),
            pods: LruCache::new(CAPACITY),
            first_check: None,
            last_check: None,
            scanned_at: [None; 2],
            problem: None,
            warned: false,
        }
    }

    /// The container's pod, and its own name.
    pub fn container(&mut self, id: &str) -> Option<(PodName, String)> {
        (SHORTEST_ID..=SHORT_ID)
            .rev()
            .find_map(|digits| self.containers.get(id.get(..digits)?).cloned())
    }

    pub fn pod(&mut self, uid: &str) -> Option<PodName> {
        self.pods.get(uid).cloned()
    }

    /// Whether the last scan found the folder in order, so that a missing link may yet appear.
    pub fn is_usable(&self) -> bool {
        self.problem.is_none()
    }

    /// Reads the folder again if it has changed, unless that was checked a moment ago.
    pub fn refresh(&mut self, now: Instant) {
        if self.last_check.is_some_and(|last| now - last < CHECK_INTERVAL) {
            return;
        }
        self.last_check = Some(now);
        let modified = fs::metadata(&self.folder).and_then(|folder| folder.modified()).ok();
        // A change in the same clock tick as the last leaves the time as it was, so scan twice.
        if modified.is_none() || self.scanned_at != [modified; 2] {
            self.scanned_at = [self.scanned_at[1], modified];
            self.problem = match self.scan() {
                Err(error) => Some(format!("cannot be read ({error})")),
                Ok(entries) => {
                    (entries > CAPACITY.get()).then(|| format!("has over {CAPACITY} entries"))
                }
            };
        }
        self.read_creations();
        let waited = now - *self.first_check.get_or_insert(now);
        if self.containers.is_empty() && waited >= EMPTY_PATIENCE {
            self.problem.get_or_insert_with(|| "has no links".into());
        }
        if let Some(problem) = &self.problem
            && !std::mem::replace(&mut self.warned, true)
        {
            tracing::warn!(
                "{} {problem}, so pods are counted under their cgroup's path and container id; \
                 mount the kubelet's folder of container log links there, or name it with --kubelet-links",
                self.folder.display()
            );
        }
    }

    /// This comes after a scan, so a folder with too many entries cannot push out the newest.
    fn read_creations(&mut self) {
        let Some(creations) = &self.creations else { return };
        let events = iter::from_fn(|| creations.read_events().ok()).flatten();
        let names = events.filter_map(|event| parse_name(&printable(event.name?.as_bytes())));
        for (id, names) in names {
            self.containers.put(id, names);
        }
    }

    /// Returns the number of entries seen, which stops just past the capacity.
    fn scan(&mut self) -> io::Result<usize> {
        let mut entries = 0;
        for entry in fs::read_dir(&self.folder)?.take(CAPACITY.get() + 1) {
            let entry = entry?;
            entries += 1;
            if let Some((id, names)) = parse_name(&printable(entry.file_name().as_bytes())) {
                self.containers.put(id, names);
            }
            // The kubelet may have removed the link meanwhile.
            if let Some((uid, pod)) =
                fs::read_link(entry.path()).ok().as_deref().and_then(parse_target)
            {
                self.pods.put(uid, pod);
            }
        }
        Ok(entries)
    }
}

fn watch(folder: &Path) -> Option<Inotify> {
    let flags = InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC;
    let inotify = folder.is_dir().then(|| Inotify::init(flags))?.ok()?;
    inotify.add_watch(folder, AddWatchFlags::IN_CREATE | AddWatchFlags::IN_MOVED_TO).ok()?;
    Some(inotify)
}

/// No Kubernetes name has a `_` in it.
fn parse_name(link: &str) -> Option<(String, (PodName, String))> {
    let (pod, rest) = link.strip_suffix(".log")?.split_once('_')?;
    let (namespace, rest) = rest.split_once('_')?;
    let (container, id) = rest.rsplit_once('-')?;
    let pod = PodName { namespace: namespace.into(), name: pod.into() };
    Some((id.get(..SHORT_ID).unwrap_or(id).into(), (pod, container.into())))
}

fn parse_target(log: &Path) -> Option<(String, PodName)> {
    let folder = printable(log.iter().nth_back(2)?.as_bytes());
    let (namespace, rest) = folder.split_once('_')?;
    let (pod, uid) = rest.split_once('_')?;
    Some((uid.into(), PodName { namespace: namespace.into(), name: pod.into() }))
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// Makes the link that the kubelet would, in the namespace `shop`.
    pub fn link(folder: &Path, pod: &str, uid: &str, container: &str, id: &str) -> PathBuf {
        let link = folder.join(format!("{:.251}.log", format!("{pod}_shop_{container}-{id}")));
        let target = format!("/var/log/pods/shop_{pod}_{uid}/{container}/0.log");
        std::os::unix::fs::symlink(target, &link).unwrap();
        link
    }

    fn id(number: usize) -> String {
        format!("{number:012x}{:052}", 0)
    }

    #[test]
    fn a_link_cut_short_by_the_kubelet_still_names_its_container() {
        let folder = tempfile::tempdir().unwrap();
        let (pod, container, id) = ("p".repeat(200), "c".repeat(36), "abcdef01".repeat(8));
        let link = link(folder.path(), &pod, "1", &container, &id);
        assert!(link.to_str().unwrap().ends_with("-abcdef01.log"));
        let mut links = Links::new(folder.path().into());
        links.refresh(Instant::now());
        assert_eq!(
            links.container(&id),
            Some((PodName { namespace: "shop".into(), name: pod }, container))
        );
    }

    #[test]
    fn scans_are_spaced_and_skip_what_is_no_link() {
        let folder = tempfile::tempdir().unwrap();
        let (mut links, start) = (Links::new(folder.path().into()), Instant::now());
        links.refresh(start);
        fs::write(folder.path().join("README"), "").unwrap();
        link(folder.path(), "web", "1", "app", &id(1));
        links.refresh(start + CHECK_INTERVAL / 2);
        assert_eq!(links.containers.len(), 0);
        links.refresh(start + CHECK_INTERVAL);
        assert_eq!((links.containers.len(), links.pods.len(), links.warned), (1, 1, false));
    }

    #[test]
    fn an_unchanged_folder_is_scanned_twice_and_then_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let (mut links, start) = (Links::new(folder.path().into()), Instant::now());
        for round in 0..3 {
            link(folder.path(), "web", &round.to_string(), "app", &id(round));
            fs::File::open(&folder).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
            links.refresh(start + CHECK_INTERVAL * round as u32);
        }
        assert_eq!(links.pods.len(), 2);
        link(folder.path(), "web", "3", "app", &id(3));
        links.refresh(start + CHECK_INTERVAL * 3);
        assert_eq!(links.pods.len(), 4);
    }

    #[test]
    fn a_link_that_came_and_went_between_two_scans_names_its_container() {
        let folder = tempfile::tempdir().unwrap();
        let mut links = Links::new(folder.path().into());
        fs::remove_file(link(folder.path(), "job", "1", "task", &id(1))).unwrap();
        links.refresh(Instant::now());
        let pod = PodName { namespace: "shop".into(), name: "job".into() };
        assert_eq!(links.container(&id(1)), Some((pod, "task".into())));
    }

    #[test]
    fn a_folder_that_stays_empty_is_reported() {
        let folder = tempfile::tempdir().unwrap();
        let (mut links, start) = (Links::new(folder.path().into()), Instant::now());
        links.refresh(start);
        assert!(!links.warned);
        links.refresh(start + EMPTY_PATIENCE);
        assert!(links.warned && !links.is_usable());
    }

    #[test]
    fn churn_pushes_out_the_oldest_names_and_never_a_live_one() {
        let folder = tempfile::tempdir().unwrap();
        let (mut links, start) = (Links::new(folder.path().into()), Instant::now());
        link(folder.path(), "web", "0", "app", &id(0));
        for round in 0..9 {
            let make = |n| link(folder.path(), "job", &format!("{n}"), "task", &id(n));
            let made: Vec<_> = (1..=1000).map(|n| make(round * 1000 + n)).collect();
            links.refresh(start + CHECK_INTERVAL * round as u32);
            made.iter().try_for_each(fs::remove_file).unwrap();
        }
        assert_eq!((links.containers.len(), links.pods.len()), (CAPACITY.get(), CAPACITY.get()));
        assert!([0, 1001, 9000].iter().all(|&n| links.container(&id(n)).is_some()));
    }
}
