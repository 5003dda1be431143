//! Names events' call chains, by following what the stream says about processes and their code.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;

use crate::events::{Event, Machine, Map, Record, UNKNOWN};
use crate::model::Frame;
use crate::symbols::{Kernel, Mapping, Sources, Symbolizer};

pub struct StackNamer {
    pub symbolizer: Symbolizer,
    /// The release of a recording's kernel whose symbols are not at hand, until that has been said.
    unnamed_kernel: Option<String>,
}

impl StackNamer {
    pub fn new(sources: &Sources, machine: &Machine) -> Result<Self> {
        let mut symbolizer = Symbolizer::new(sources, machine.live)?;
        symbolizer.expect_builds(&machine.builds);
        let release = &machine.release;
        let foreign = !release.is_empty() && nix::sys::utsname::uname()?.release() != &**release;
        let mut unnamed_kernel = None;
        // This kernel's symbols would give another's addresses wrong names, which is worse than none.
        if sources.vmlinux.is_none()
            && sources.kallsyms.is_none()
            && (foreign || !machine.kallsyms.is_empty())
        {
            symbolizer.kernel = Kernel::from_kallsyms(&machine.kallsyms);
            unnamed_kernel = machine.kallsyms.is_empty().then(|| release.clone());
        }
        Ok(Self { symbolizer, unnamed_kernel })
    }

    pub fn kernel(&self) -> &Kernel {
        &self.symbolizer.kernel
    }

    pub fn observe(&mut self, record: &Record) {
        match *record {
            Record::Map(Map { pid: UNKNOWN, path, offset, .. }) => {
                if let Some(symbol) = path.strip_prefix(b"[kernel.kallsyms]") {
                    self.symbolizer.kernel.relocate(&String::from_utf8_lossy(symbol), offset);
                }
            }
            Record::Map(Map { pid, start, length, offset, file, path, .. }) => {
                let (range, path) =
                    (start..start.saturating_add(length), OsStr::from_bytes(path).into());
                self.symbolizer.mapped(pid, Mapping { range, offset, path, file });
            }
            // What a recorder makes up about the tasks that it found has no time, and is no copy.
            Record::Fork { time: 1.., pid, parent_pid, .. } => {
                self.symbolizer.forked(parent_pid, pid);
            }
            Record::Name { pid, exec: true, .. } => self.symbolizer.execed(pid),
            _ => {}
        }
    }

    /// Innermost first. A guest's frames stay bare addresses.
    pub fn frames(&mut self, &Event { time, pid, stack, sender, .. }: &Event) -> Vec<Frame> {
        if sender != 0 {
            let bare = |&address| Frame { address, function: None, offset: 0, module: None };
            return stack.kernel.iter().chain(stack.user).map(bare).collect();
        }
        if let Some(release) = self.unnamed_kernel.take_if(|_| !stack.kernel.is_empty()) {
            tracing::warn!(
                "this was recorded on Linux {release}; give its --kallsyms or --vmlinux to name kernel frames"
            );
        }
        let mut frames = self.symbolizer.kernel.stack(stack.kernel);
        frames.extend(self.symbolizer.user_stack(pid, stack.user, time));
        frames
    }
}
