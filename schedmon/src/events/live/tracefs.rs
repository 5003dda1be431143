//! The running kernel's tracepoints and their formats.

use std::fs;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};

use crate::events::filter::Filter;
use crate::events::{Abi, Format, RefusedFilter, Request};

const USUAL_PLACES: [&str; 2] = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"];

pub struct Tracefs {
    root: PathBuf,
    /// A mount that is attached nowhere, and ends with this descriptor.
    _private_mount: Option<OwnedFd>,
}

impl Tracefs {
    /// Uses tracefs where it is mounted, or else mounts it where no other process sees it.
    pub fn find() -> Result<Self> {
        let mounts = procfs::mounts().unwrap_or_default().into_iter();
        let mounted = mounts.filter(|mount| mount.fs_vfstype == "tracefs").map(|it| it.fs_file);
        let mut denied = None;
        for root in mounted.chain(USUAL_PLACES.map(String::from)) {
            match fs::File::open(Path::new(&root).join("events/header_page")) {
                Ok(_) => return Ok(Self { root: root.into(), _private_mount: None }),
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    denied.get_or_insert(root);
                }
                Err(_) => {}
            }
        }
        let mount = mount_privately().map_err(|error| match (denied, error.raw_os_error()) {
            (Some(root), _) => anyhow!(
                "{root} is not readable by this user; run as root, or with CAP_DAC_READ_SEARCH. \
                 For the systemd unit, the package's examples/events.conf grants that"
            ),
            (_, Some(libc::ENODEV)) => anyhow!("this kernel was built without tracepoints"),
            _ => anyhow!(
                "tracefs is not mounted, and mounting it failed: {error}. In a pod, set the chart's \
                 `tracefs: true`; elsewhere run as root, or `mount -t tracefs tracefs /sys/kernel/tracing`"
            ),
        })?;
        let root = format!("/proc/self/fd/{}", mount.as_raw_fd()).into();
        Ok(Self { root, _private_mount: Some(mount) })
    }

    /// Every `system:name`, sorted.
    pub fn events(&self) -> Result<Vec<String>> {
        let list = self.read("available_events")?;
        let mut events: Vec<_> = String::from_utf8_lossy(&list).lines().map(String::from).collect();
        events.sort_unstable();
        events.dedup();
        Ok(events)
    }

    pub fn resolve(&self, requests: &[Request]) -> Result<Vec<Request>> {
        Ok(Request::resolve(requests, "this kernel", self.events()?)?)
    }

    pub fn format(&self, system: &str, name: &str) -> Result<Format> {
        Format::parse(system, &self.read(&format!("events/{system}/{name}/format"))?, Abi::NATIVE)
    }

    /// The formats that have one of these ids.
    pub fn formats_by_id(&self, ids: &[u64]) -> Result<Vec<Format>> {
        let events = self.events()?;
        let names = events.iter().filter_map(|event| event.split_once(':'));
        let formats = names.filter_map(|(system, name)| self.format(system, name).ok());
        Ok(formats.filter(|format| ids.contains(&format.id.into())).collect())
    }

    pub fn printk_formats(&self) -> Vec<u8> {
        self.read("printk_formats").unwrap_or_default()
    }

    /// Why the kernel refused a filter, which perf's interface does not tell.
    pub fn explain(&self, filter: &str, format: &Format) -> RefusedFilter {
        let ours = Filter::parse(filter, format).err();
        match (self.kernels_reason(filter, format), ours) {
            (_, Some(ours)) if !ours.fields.is_empty() => ours,
            (None, Some(ours)) => ours,
            (kernels, _) => {
                let (reason, at) = kernels.unwrap_or(("it gives no reason".into(), 0));
                RefusedFilter {
                    event: format.to_string(),
                    filter: filter.into(),
                    reason: format!("the kernel says \"{reason}\""),
                    at: filter.floor_char_boundary(at),
                    fields: Vec::new(),
                }
            }
        }
    }

    /// Tries the filter in an ftrace instance of our own, so that nobody else's is replaced. The
    /// file then holds the filter, a line with a caret, and `parse_error: REASON`.
    fn kernels_reason(&self, filter: &str, format: &Format) -> Option<(String, usize)> {
        let instance = self.root.join(format!("instances/schedmon-{}", std::process::id()));
        fs::create_dir(&instance).ok()?;
        let file = instance.join(format!("events/{}/{}/filter", format.system, format.name));
        let answer = fs::write(&file, filter).err().and_then(|_| read_at_once(&file).ok());
        let _ = fs::remove_dir(&instance);
        let (marked, reason) = answer.as_deref()?.rsplit_once("\nparse_error: ")?;
        let caret = marked.lines().last()?.find('^').unwrap_or(0);
        Some((reason.trim().to_owned(), caret))
    }

    fn read(&self, path: &str) -> Result<Vec<u8>> {
        fs::read(self.root.join(path)).with_context(|| format!("cannot read tracefs's {path}"))
    }
}

/// For a file that gives all that it has to the first read, and nothing to a second.
fn read_at_once(path: &Path) -> io::Result<String> {
    let mut bytes = vec![0; 64 << 10];
    let size = fs::File::open(path)?.read(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes[..size]).into_owned())
}

fn mount_privately() -> io::Result<OwnedFd> {
    const FSOPEN_CLOEXEC: usize = 1;
    const FSCONFIG_CMD_CREATE: usize = 6;
    const FSMOUNT_CLOEXEC: usize = 1;
    const NONE: usize = 0;
    let check = |result| nix::errno::Errno::result(result).map(|fd: libc::c_long| fd as RawFd);
    // SAFETY: the only pointer passed is to a C string, and `fsopen` and `fsmount` return
    // descriptors that nobody else owns.
    unsafe {
        let context = check(libc::syscall(libc::SYS_fsopen, c"tracefs".as_ptr(), FSOPEN_CLOEXEC))?;
        let context = OwnedFd::from_raw_fd(context);
        let context = context.as_raw_fd();
        check(libc::syscall(libc::SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NONE, NONE, NONE))?;
        let mount = check(libc::syscall(libc::SYS_fsmount, context, FSMOUNT_CLOEXEC, NONE))?;
        Ok(OwnedFd::from_raw_fd(mount))
    }
}
