use std::time::Duration;

use anyhow::Result;

use super::source::{self, Opened};
use super::{duration, usage};
use crate::events::MAX_STACK;
use crate::events::language::{Attribute, Selector, Usage};
use crate::reports::trace;
use crate::symbols::Sources;

const USAGE: Usage = Usage {
    command: "trace",
    attributes: &[
        Attribute::Stack,
        Attribute::MaxStack,
        Attribute::Push,
        Attribute::Pull,
        Attribute::Vm,
    ],
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  schedmon trace -e 'sched:sched_switch/prev_state & 2/stack/'
  schedmon trace -e 'syscalls:sys_enter_open*' -- ls
  schedmon trace --input perf.data")]
pub struct Args {
    /// Events to print: SYSTEM:NAME[/FILTER/ATTRIBUTE/.../],... [default with --input: all]
    #[arg(short, long, value_name = "SELECTOR", required_unless_present = "input")]
    event: Vec<String>,
    /// Print every event's call chain
    #[arg(short = 'g', long)]
    call_graph: bool,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
    /// Accepted for perf-prof's sake: trace prints no tables
    #[arg(short, long, hide = true, value_parser = interval)]
    interval: Option<Duration>,
    #[command(flatten)]
    symbols: Sources,
    #[command(flatten)]
    source: source::Args,
}

#[expect(clippy::needless_pass_by_value, reason = "every command takes its flags whole")]
pub fn run(args: Args) -> Result<()> {
    let selectors = selectors(&args.event, "*:*", USAGE, args.call_graph)?;
    let Opened { mut source, .. } = args.source.open_selectors(&selectors, true)?;
    let writer = trace::EventWriter::new(source.formats(), source.machine(), &args.symbols)?;
    trace::print(&mut *source, writer, args.json, &mut args.source.output()?)
}

fn interval(text: &str) -> Result<Duration, String> {
    duration::or_millis(text)
        .map_err(|_| "-i is an interval here; a file goes after --input".into())
}

/// The selectors of `-e`, or else of `default`. `-g` gives each a call chain.
pub fn selectors(
    texts: &[String],
    default: &str,
    allowed: Usage,
    call_graph: bool,
) -> Result<Vec<Selector>> {
    let selectors = match texts {
        [] => Selector::parse_list(default, allowed),
        texts => Selector::parse_all(texts, allowed),
    };
    let mut selectors = selectors.map_err(usage)?;
    for selector in selectors.iter_mut().filter(|_| call_graph) {
        selector.stack.get_or_insert(MAX_STACK);
    }
    Ok(selectors)
}
