//! `schedmon serve`: the daemon.

mod custom;
mod history;
mod reload;
mod settings;
pub(super) mod slow;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use self::reload::Reloadable;
use self::settings::Settings;
use super::{config, duration, select, web};
use crate::groups::slow::{Destination, SlowWaits};
use crate::groups::{Dimension, Monitor, Options};
use crate::identity::Names;
use crate::metrics::custom::CustomMetrics;
use crate::metrics::{Exposition, GroupHistograms};

#[derive(clap::Args)]
#[group(skip)]
#[command(mut_args = config::with_variable)]
pub struct Args {
    /// A TOML file whose keys are these flags. Flags beat variables, which beat the file
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The labels that tell groups apart; `cgroup` brings namespace, pod, container and unit
    #[arg(long, value_name = "LABEL,...", value_delimiter = ',', default_value = "cgroup,process", value_parser = config::Trimmed(clap::value_parser!(Dimension)))]
    group_by: Vec<Dimension>,
    /// The states that get a histogram in each group
    #[arg(long, value_name = "STATES", default_value = "all")]
    group_histograms: GroupHistograms,
    /// Leave out the metric that has a series for each CPU
    #[arg(long)]
    disable_cpu_metrics: bool,
    /// Past this many groups, time goes to one named (other)
    #[arg(long, value_name = "N", default_value_t = 512, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    max_groups: u32,
    /// How long a group with no tasks keeps its series
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration::or_seconds)]
    group_expiry: Duration,
    /// Where the kubelet keeps a link per container; only the links' names are read
    #[arg(long, value_name = "DIR", default_value = Names::KUBELET_LINKS)]
    kubelet_links: PathBuf,
    /// The size of the kernel's table of threads, for tests of collisions
    #[arg(long, hide = true, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1 << 20))]
    thread_slots: Option<u32>,
    /// Also export a tracepoint: SYSTEM:NAME[/FILTER/ATTRIBUTE/.../],...
    #[arg(short, long, value_name = "SELECTOR")]
    event: Vec<String>,
    #[command(flatten)]
    tasks: select::Tasks,
    #[command(flatten)]
    slow: slow::Args,
    #[command(flatten)]
    history: history::Args,
    #[command(flatten)]
    web: web::Args,
}

pub fn run(config_file: Option<&Path>) -> Result<()> {
    crate::os::memory::use_small_pages();
    crate::os::memory::share_one_heap();
    crate::os::descriptors::raise_limit();
    let signals = reload::catch_signals()?;
    let settings = Settings::load(config_file)?;
    super::start_logging(settings.verbose);
    let args = &settings.args;
    let selectors = ["pid", "tid", "filter", "cgroups", "pod", "unit", "container"];
    let selection = settings.locate(&selectors, args.tasks.live())?;
    let custom = settings.locate(&["event"], custom::open(&args.event))?;
    let mut web = crate::web::Options {
        config: settings.locate(&["web.config.file"], args.web.config())?,
        ui: settings.locate(&["web.token-file"], args.web.ui())?,
        listener: settings.locate(&["web.listen-address"], args.web.listen())?,
        socket: None,
        history: args.history.options(!args.web.disable_history),
    };
    let slow_log = args.slow.log.as_deref().map(Destination::new).transpose();
    let slow_log = settings.locate(&["slow.log"], slow_log)?;
    let options = Options {
        group_by: args.group_by.clone(),
        selection,
        keeps_unselected: false,
        max_groups: args.max_groups as usize,
        max_neighbors: args.group_histograms.max_neighbors(),
        expiry: args.group_expiry,
        kubelet_links: args.kubelet_links.clone(),
        thread_slots: args.thread_slots,
    };
    let (monitor, slow_probe) = Monitor::attach(options, &args.slow.settings())?;
    // A daemon that is refused should not take the socket, or say anything about it.
    web.socket = args.history.socket();
    // A renewed key may belong to another user.
    let reads = args.web.config_file.as_ref().map(|_| caps::Capability::CAP_DAC_READ_SEARCH);
    crate::os::privileges::keep_only(reads.as_slice(), || {
        monitor.snapshot(Duration::ZERO).is_ok()
    })?;
    crate::os::memory::release_free();
    monitor.keep_up()?;
    let slow =
        SlowWaits::start(&args.slow.settings(), slow_log.clone(), monitor.clone(), slow_probe)?;
    let mut contributors = Vec::from_iter(custom.map(CustomMetrics::start).transpose()?);
    contributors.push(slow.clone());
    contributors.push(Arc::new(slow_log.clone()));
    let exposition = Exposition {
        histograms: args.group_histograms,
        per_cpu: !args.disable_cpu_metrics,
        contributors,
    };
    let token = web.ui.as_ref().map(|ui| ui.token.clone());
    let web_config = web.config.clone();
    Reloadable { monitor: monitor.clone(), web_config, token, slow_log }
        .watch(signals, settings)?;
    let outcome = crate::web::serve(web, monitor, slow.clone(), exposition);
    slow.finish();
    outcome
}
