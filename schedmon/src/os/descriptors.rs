//! The limit on open files: how far it goes, and what to say when it is reached.

use std::fs;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// Raises the limit as far as is allowed without privileges.
pub fn raise_limit() {
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
}

pub fn limit() -> usize {
    getrlimit(Resource::RLIMIT_NOFILE).map_or(usize::MAX, |(soft, _)| soft as usize)
}

/// How many are open. When not even the list can be opened, that is all of them.
pub fn in_use() -> usize {
    fs::read_dir("/proc/self/fd").map_or_else(|_| limit(), |list| list.count() - 1)
}

/// Rewrites a message that reports a lack of descriptors, so that it ends with the true remedy.
///
/// Nearly any call can fail that way, and its caller's advice is then about something else. This
/// works on the text because libraries pass such errors on as text.
pub fn explain_shortage(message: &str) -> Option<String> {
    let through = |marker: &str| Some(&message[..message.find(marker)? + marker.len()]);
    if let Some(cause) = through("(os error 23)").or_else(|| through("ENFILE")) {
        return Some(format!("{cause}. The machine is out of open files; raise fs.file-max"));
    }
    let cause = through("(os error 24)").or_else(|| through("EMFILE"))?;
    (!message.contains("ulimit -Hn")).then(|| {
        format!(
            "{cause}. schedmon may open only {} files; raise `ulimit -n`, or LimitNOFILE= in its unit",
            limit()
        )
    })
}
