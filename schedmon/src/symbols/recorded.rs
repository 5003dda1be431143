//! The very builds that a recording was made of, where it says which they were.

use std::fs::File;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use super::debug_file::by_build_id;
use super::debuginfod::Debuginfod;
use super::image::Image;

/// A binary's path, and its build id.
pub type Build = (PathBuf, Vec<u8>);

#[derive(Default)]
pub struct RecordedBuilds(FxHashMap<PathBuf, Vec<Vec<u8>>>);

impl RecordedBuilds {
    pub fn new(builds: &[Build]) -> Self {
        let mut by_path = FxHashMap::<_, Vec<_>>::default();
        for (path, id) in builds {
            by_path.entry(path.clone()).or_default().push(id.clone());
        }
        for ids in by_path.values_mut() {
            ids.sort_unstable();
            ids.dedup();
        }
        Self(by_path)
    }

    /// Gives `present`, the file that is at `path` now, unless that is known to be another build.
    /// Containers may have had several builds there, and then only its inode tells.
    pub fn choose(
        &self,
        path: &Path,
        present: Option<Image>,
        has_same_inode: bool,
        servers: &mut Debuginfod,
    ) -> Option<Image> {
        let Some(ids) = self.0.get(path) else { return present };
        let is_recorded = |image: &Image| ids.iter().any(|id| image.is_build(id));
        if present.as_ref().is_some_and(is_recorded) && (ids.len() == 1 || has_same_inode) {
            return present;
        }
        let elsewhere = match &ids[..] {
            [id] => in_perf_s_cache(id).or_else(|| servers.find("executable", id, path)),
            _ => None,
        };
        if elsewhere.is_none() && present.is_some() {
            tracing::warn!(
                "{path:?} is not the build that was recorded, so its frames get no names; \
                 give --symfs a folder that has that build"
            );
        }
        elsewhere
    }
}

/// `perf record` leaves a copy of each such binary there, and `perf archive` carries them elsewhere.
fn in_perf_s_cache(id: &[u8]) -> Option<Image> {
    let folder = std::env::home_dir()?.join(".debug").join(by_build_id(id)?);
    Image::copy(File::open(folder.join("elf")).ok()?).filter(|image| image.is_build(id))
}
