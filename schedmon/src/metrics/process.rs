//! The daemon itself, under the names that every Prometheus client uses.

use std::fmt;

use procfs::WithCurrentSystemInfo;
use procfs::process::{LimitValue, Process};
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

use super::counter;

pub fn encode(encoder: &mut DescriptorEncoder) -> fmt::Result {
    encoder
        .encode_descriptor(
            "schedmon_build_info",
            "Always 1, with the version as a label.",
            None,
            MetricType::Gauge,
        )?
        .encode_family(&[("version", env!("CARGO_PKG_VERSION"))])?
        .encode_gauge(&1_i64)?;
    let Ok((process, stat)) =
        Process::myself().and_then(|process| process.stat().map(|stat| (process, stat)))
    else {
        return Ok(());
    };
    let seconds = |ticks: u64| ticks as f64 / procfs::ticks_per_second() as f64;
    let help = "CPU time of the daemon, without its eBPF programs.";
    counter(
        &mut encoder.encode_descriptor("process_cpu_seconds", help, None, MetricType::Counter)?,
        &seconds(stat.utime + stat.stime),
    )?;
    let most_files =
        process.limits().ok().and_then(|limits| match limits.max_open_files.soft_limit {
            LimitValue::Value(limit) => Some(limit as f64),
            LimitValue::Unlimited => None,
        });
    let started = procfs::boot_time_secs().ok().map(|boot| boot as f64 + seconds(stat.starttime));
    for (name, help, value) in [
        ("process_resident_memory_bytes", "Resident memory.", Some(stat.rss_bytes().get() as f64)),
        ("process_virtual_memory_bytes", "Virtual memory.", Some(stat.vsize as f64)),
        ("process_threads", "Threads.", Some(stat.num_threads as f64)),
        (
            "process_open_fds",
            "Open file descriptors.",
            process.fd_count().ok().map(|count| count as f64),
        ),
        ("process_max_fds", "The limit on open file descriptors.", most_files),
        ("process_start_time_seconds", "When it started, in Unix time.", started),
    ] {
        if let Some(value) = value {
            encoder.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)?;
        }
    }
    Ok(())
}
