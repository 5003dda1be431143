//! The symbols of a stripped binary, in a separate file on this machine.

use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::Object;

use super::files::Root;
use super::image::Image;
use crate::os::timeout;

const DEBUG_FOLDER: &str = "/usr/lib/debug";

/// Looks where GDB does: by build id, then by the name in `.gnu_debuglink`. `path` is the binary's
/// own under one of `roots`.
pub fn find(binary: &Image, path: &Path, roots: &[Root]) -> Option<Image> {
    let build_id = binary.build_id().map(<[u8]>::to_vec);
    let mut places = Vec::new();
    if let Some(place) = build_id.as_deref().and_then(by_build_id) {
        places.push(PathBuf::from(format!("{DEBUG_FOLDER}/{place}.debug")));
    }
    if let (Ok(Some((name, _))), Some(folder)) = (binary.elf()?.gnu_debuglink(), path.parent()) {
        let shadow = Path::new(DEBUG_FOLDER).join(folder.strip_prefix("/").ok()?);
        let folders = [folder.into(), folder.join(".debug"), shadow];
        places.extend(folders.map(|folder| folder.join(OsStr::from_bytes(name))));
    }
    places.retain(|place| place != path);
    let roots = roots.to_vec();
    let search = move || {
        let files = places.iter().flat_map(|place| roots.iter().filter_map(|it| it.open(place)));
        files.filter_map(Image::copy).find(|debug| debug.build_id() == build_id.as_deref())
    };
    timeout::within(timeout::LONG, search).unwrap_or_else(|_| {
        tracing::warn!("the search for the debug file of {path:?} hangs, and is given up");
        None
    })
}

/// Where folders of debug files, and perf's cache, have a build.
pub fn by_build_id(id: &[u8]) -> Option<String> {
    let (first, rest) = id.split_at_checked(1)?;
    Some(format!(".build-id/{}/{}", hex(first), hex(rest)))
}

pub fn hex(build_id: &[u8]) -> String {
    build_id.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}
