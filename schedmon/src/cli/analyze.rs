//! `schedmon analyze`.

use anyhow::Result;

use super::source::refuse_to_overwrite;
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
    if let (Some(file), Some(timeline)) = (&input.source.input, &options.timeline) {
        refuse_to_overwrite(file, timeline)?;
    }
    analyze::report(recording, &options, input.source.output()?)
}
