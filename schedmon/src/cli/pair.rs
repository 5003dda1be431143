//! `schedmon pair`: the delay from one event to another.

use std::time::Duration;

use anyhow::Result;

use super::duration;
use super::source::{self, Opened, Scope};
use crate::reports::pair::{Pairs, Plan, Report};
use crate::reports::trace::EventWriter;
use crate::symbols::Sources;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  schedmon pair -e syscalls:sys_enter_fsync -e syscalls:sys_exit_fsync --than 20ms
  schedmon pair -e sched:sched_wakeup//key=pid/ -e sched:sched_switch//key=next_pid/
  schedmon pair -e kmem:kmalloc -e kmem:kfree --duration 10")]
pub struct Args {
    /// The starts, and then the ends: SYSTEM:NAME[/FILTER/ATTRIBUTE/.../],...
    #[arg(short, long, value_name = "SELECTOR", required = true)]
    event: Vec<String>,
    /// What to pair events by where they have no key= [default: their ptr field, or the thread]
    #[arg(short, long, value_name = "EXPR")]
    key: Option<String>,
    /// Print both events of a longer delay; a bare number is nanoseconds
    #[arg(long, value_name = "TIME", value_parser = duration::or_nanos)]
    than: Option<Duration>,
    /// Capture every event's call chain
    #[arg(short = 'g', long)]
    call_graph: bool,
    /// How long each table covers; a bare number is milliseconds
    #[arg(short, long, value_name = "TIME", default_value = "1000", value_parser = duration::or_millis)]
    interval: Duration,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    symbols: Sources,
    #[command(flatten)]
    source: source::Args,
}

#[expect(clippy::needless_pass_by_value, reason = "every command takes its flags whole")]
pub fn run(args: Args) -> Result<()> {
    let plan = Plan::parse(&args.event, args.key.as_deref(), args.call_graph)?;
    let mut requests = source::requests(&plan.selectors);
    for request in &mut requests {
        request.everywhere = plan.frees_kernel_memory(request.origin);
    }
    let opened = args.source.open(&requests, Scope::Selected, true);
    let Opened { mut source, requests, .. } =
        opened.map_err(|error| source::point_at(error, &plan.selectors))?;
    let formats = source.formats().to_vec();
    let events = requests.iter().zip(&formats).map(|(request, format)| (request.origin, &**format));
    let roles = plan.roles(&events.collect::<Vec<_>>(), args.than.is_some())?;
    let report = Report {
        pairs: Pairs::new(roles, args.than.map(|than| than.as_nanos() as u64)),
        writer: EventWriter::new(&formats, source.machine(), &args.symbols)?,
        formats,
        json: args.json,
        out: args.source.output()?,
    };
    report.run(&mut *source, args.interval)
}
