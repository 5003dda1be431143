//! `schedmon check`.

use std::io::{self, Write};

use anyhow::{Result, ensure};

use crate::probe::host::{self, Finding, Verdict};
use crate::probe::{Settings, ThreadProbe};

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
}

pub fn run(Args { json }: Args) -> Result<()> {
    let mut findings = host::findings();
    let passed =
        |findings: &[Finding]| findings.iter().all(|finding| finding.verdict != Verdict::Failure);
    if passed(&findings) {
        findings.push(match ThreadProbe::attach(&Settings::default()) {
            Ok(_) => Finding::ok("programs", "they load and attach"),
            Err(error) => Finding::failure("programs", format!("{error:#}"), ""),
        });
    }
    let mut out = io::stdout().lock();
    for finding in &findings {
        let verdict = match finding.verdict {
            Verdict::Ok => "ok",
            Verdict::Warning => "warn",
            Verdict::Failure => "FAIL",
        };
        if json {
            writeln!(out, "{}", serde_json::to_string(finding)?)?;
        } else {
            writeln!(out, "{verdict:<4}  {finding}")?;
        }
    }
    ensure!(passed(&findings), "this machine cannot run the daemon as it is");
    Ok(())
}
