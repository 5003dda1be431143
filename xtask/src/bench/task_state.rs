//! What `task-state` costs per context switch, machine-wide, beside `offcputime`.

use std::process::Command;

use anyhow::Result;
use schedmon_tests::schedmon;

use super::median;
use super::per_switch::{Meter, start_attached};

const ROUNDS: usize = 5;
const FLAGS: [&str; 4] = ["-SD", "--than", "20ms", "-g"];

pub fn run() -> Result<()> {
    let meter = Meter::start()?;
    let cost = |command: &mut Command| meter.per_switch(start_attached(command).pid());
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        ours.push(cost(schedmon().arg("task-state").args(FLAGS))?);
        theirs.push(cost(&mut Command::new("offcputime"))?);
    }
    let (ours, theirs) = (median(ours), median(theirs));
    println!("offcputime: {theirs:.0} ns per switch");
    println!(
        "task-state {}: {ours:.0} ns per switch, {:.3} x offcputime (limit 0.25, aim 0.1)",
        FLAGS.join(" "),
        ours / theirs
    );
    Ok(())
}
