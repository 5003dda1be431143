//! A compiled eBPF object in the kernel. Dropping it, or dying, detaches and frees all of it.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result, anyhow};
use aya::maps::{Map, MapError};
use aya::programs::{BtfTracePoint, FExit, Iter, KProbe, ProgramError, RawTracePoint};
use aya::{Btf, Ebpf, EbpfLoader};
use aya_log::EbpfLogger;
use schedmon_common::layout::Layout;
use tracing::Level;

use super::{calls, host, placeholders};
use crate::os::privileges;

/// A `bytemuck` type as a map's key or value.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Plain<T>(pub T);

// SAFETY: `bytemuck::Pod` promises all that `aya::Pod` does.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}

pub struct Object {
    ebpf: Ebpf,
    pub layout: Layout,
    /// Only for loading programs. It takes megabytes, so `done_loading` frees it.
    btf: Option<Btf>,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
}

impl Object {
    /// Checks the host and creates the maps. `globals` overrides read-only statics, and `sizes`
    /// the number of entries in maps.
    pub fn open(bytes: &[u8], globals: &[(&str, &[u8])], sizes: &[(&str, u32)]) -> Result<Self> {
        let slots = sizes.iter().find(|(name, _)| *name == "SLOTS");
        let slot_count = slots.map_or(1, |slots| slots.1);
        let slot_count_inverse = (1_u64 << 32).div_ceil(slot_count.into()) as u32;
        let layout = Layout { slot_count, slot_count_inverse, ..host::require()? };
        let log_level = if tracing::enabled!(Level::DEBUG) {
            aya_log::Level::Debug
        } else {
            aya_log::Level::Info
        } as u8;
        let call_rules = calls::rules();
        let call_acts = super::exchanges::acts();
        let mut loader = EbpfLoader::new();
        loader
            .btf(None)
            .allow_unsupported_maps()
            .override_global("CALL_RULES", bytemuck::bytes_of(&call_rules), true)
            .override_global("CALL_ACTS", bytemuck::bytes_of(&call_acts), true)
            .override_global(aya_log::LEVEL, &log_level, false)
            .map_max_entries("RUN_QUEUES", layout.possible_cpus)
            // A cgroup's node is read soon after it is published, so the map need not hold them
            // all. Each CPU keeps some entries of an LRU map to itself.
            .map_max_entries("CGROUPS", 2048 + 32 * layout.possible_cpus);
        for &(name, value) in globals {
            loader.override_global(name, value, true);
        }
        for &(name, entries) in sizes {
            loader.map_max_entries(name, entries);
        }
        let words = placeholders::fill_in(bytes, &layout);
        let bytes = &bytemuck::cast_slice(&words)[..bytes.len()];
        let mut ebpf =
            loader.load(bytes).map_err(|error| refused("the eBPF maps", &anyhow!(error)))?;
        // An object that never logs has no map for it.
        let logger = EbpfLogger::init(&mut ebpf).ok();
        Ok(Self { ebpf, layout, btf: Some(Btf::from_sys_fs()?), logger })
    }

    /// Loads and attaches the programs that are named after these tracepoints, in this order.
    pub fn attach(&mut self, tracepoints: &[&str]) -> Result<()> {
        let btf = self.btf.as_ref().context("loading is over")?;
        for &name in tracepoints {
            let program: &mut BtfTracePoint = program(&mut self.ebpf, name)?;
            program
                .load(name, btf)
                .and_then(|()| program.attach())
                .map_err(|error| explain(name, error))?;
        }
        Ok(())
    }

    /// The same for those of these tracepoints that the kernel has.
    pub fn attach_if_present(&mut self, tracepoints: &[&str]) -> Result<()> {
        let btf = self.btf.as_ref().context("loading is over")?;
        for &name in tracepoints {
            let program: &mut BtfTracePoint = program(&mut self.ebpf, name)?;
            match program.load(name, btf).and_then(|()| program.attach()) {
                Ok(_) | Err(ProgramError::Btf(_)) => {}
                Err(error) => return Err(explain(name, error)),
            }
        }
        Ok(())
    }

    /// Loads and attaches the `fexit` program that is named after this kernel function.
    pub fn attach_exit(&mut self, name: &str) -> Result<()> {
        let btf = self.btf.as_ref().context("loading is over")?;
        let program: &mut FExit = program(&mut self.ebpf, name)?;
        let attached = program.load(name, btf).and_then(|()| program.attach());
        attached.map(drop).map_err(|error| explain(name, error))
    }

    /// The same for a `kretprobe`. The compiler may have added to the function's name, as in `.isra.0`.
    pub fn attach_return_probe(&mut self, name: &str) -> Result<()> {
        let symbols = File::open("/proc/kallsyms").context("cannot read /proc/kallsyms")?;
        let lines = BufReader::new(symbols).lines().map_while(Result::ok);
        let function = lines
            .filter_map(|line| Some(line.rsplit_once(' ')?.1.to_owned()))
            .find(|symbol| symbol.split('.').next() == Some(name) && !symbol.contains(".cold"))
            .with_context(|| format!("the kernel has no function {name}"))?;
        let program: &mut KProbe = program(&mut self.ebpf, name)?;
        let attached = program.load().and_then(|()| program.attach(function, 0));
        attached.map(drop).map_err(|error| match error {
            // Alone among the programs, this one is attached through a perf event.
            ProgramError::SyscallError(error)
                if error.io_error.raw_os_error() == Some(libc::EACCES)
                    && privileges::perf_needs_admin() =>
            {
                anyhow!("{error}: {}{}", error.io_error, privileges::PERF_NEEDS_ADMIN)
            }
            other => explain(name, other),
        })
    }

    /// Loads a raw tracepoint program that user space runs itself.
    pub fn load_callable(&mut self, name: &str) -> Result<OwnedFd> {
        let program: &mut RawTracePoint = program(&mut self.ebpf, name)?;
        program.load().map_err(|error| explain(name, error))?;
        Ok(program.fd()?.as_fd().try_clone_to_owned()?)
    }

    pub fn load_iterator(&mut self, name: &str) -> Result<()> {
        let btf = self.btf.as_ref().context("loading is over")?;
        program::<Iter>(&mut self.ebpf, name)?
            .load("task", btf)
            .map_err(|error| explain(name, error))
    }

    pub fn done_loading(&mut self) {
        self.btf = None;
    }

    /// Reading this runs a task iterator over every thread.
    pub fn iterate(&mut self, name: &str) -> Result<BufReader<File>> {
        let program: &mut Iter = program(&mut self.ebpf, name)?;
        let link = program.attach()?;
        Ok(BufReader::with_capacity(1 << 16, program.take_link(link)?.into_file()?))
    }

    pub fn take_map<T: TryFrom<Map, Error = MapError>>(&mut self, name: &str) -> Result<T> {
        Ok(self.take_untyped(name)?.try_into()?)
    }

    pub fn take_untyped(&mut self, name: &str) -> Result<Map> {
        self.ebpf.take_map(name).with_context(|| format!("the eBPF object has no map {name}"))
    }

    /// Passes on what the programs have logged.
    pub fn flush_log(&mut self) {
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
    }
}

fn program<'a, P>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut P>
where
    &'a mut P: TryFrom<&'a mut aya::programs::Program, Error = ProgramError>,
{
    Ok(ebpf
        .program_mut(name)
        .with_context(|| format!("the eBPF object has no program {name}"))?
        .try_into()?)
}

/// Keeps the verifier's log for `-v`, but for its conclusion.
fn explain(program: &str, error: ProgramError) -> anyhow::Error {
    let cause = match error {
        ProgramError::LoadError { io_error, verifier_log } => {
            let log = verifier_log.to_string();
            tracing::debug!("the verifier's log for {program}:\n{log}");
            let is_statistics = |line: &&str| {
                ["processed ", "verification time", "stack depth", "subprog "]
                    .iter()
                    .any(|start| line.starts_with(start))
            };
            match log.lines().rfind(|line| !line.is_empty() && !is_statistics(line)) {
                Some(conclusion) => anyhow!("{io_error}: {conclusion}"),
                None => io_error.into(),
            }
        }
        other => other.into(),
    };
    refused(&format!("the eBPF program {program}"), &cause)
}

fn refused(what: &str, cause: &anyhow::Error) -> anyhow::Error {
    let cause = format!("{cause:#}");
    anyhow!(
        "the kernel refused {what}: {}. If seccomp or a security module confines schedmon, allow it \
         bpf(2); if a memory limit does, raise it. Otherwise report the output of `schedmon check -v`",
        cause.lines().next().unwrap_or_default()
    )
}
