//! `schedmon analyze`.

use anyhow::Result;

use super::timehist::Input;
use crate::reports::analyze;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: analyze::Options,
    #[command(flatten)]
    input: Input,
}

pub fn run(args: Args) -> Result<()> {
    let Args { options, mut input } = args;
    let recording = input.open(analyze::STACK_DEPTH, false)?;
    if let Some(timeline) = &options.timeline {
        input.source.refuse_to_overwrite_input(timeline)?;
    }
    analyze::report(recording, &options, input.source.output()?)
}
