//! Builds the test programs, and asks each which tests it has.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::Args;
use super::runner::Job;
use crate::shell::{Run, cargo};

/// Tests in a module of this name could harm a machine. Only a guest runs them.
const GUEST_ONLY: &str = "machine::";

#[derive(Clone)]
pub struct Suite {
    pub name: String,
    pub program: PathBuf,
    /// The folder of its crate, in which Cargo would run it.
    pub folder: PathBuf,
    has_unit_tests: bool,
}

pub fn build(args: &Args) -> Result<Vec<Suite>> {
    let messages =
        cargo(["test", "--locked", "--no-run", "--message-format=json-render-diagnostics"])
            .read()?;
    let mut suites: Vec<Suite> = messages.lines().filter_map(Suite::from_message).collect();
    suites.sort_by(|a, b| a.name.cmp(&b.name));
    let names: Vec<&str> = suites.iter().map(|suite| &*suite.name).collect();
    for wanted in &args.suites {
        ensure!(names.contains(&&**wanted), "no suite `{wanted}`; there are {}", names.join(", "));
    }
    suites.retain(|suite| args.wants_suite(&suite.name));
    Ok(suites)
}

impl Suite {
    fn from_message(line: &str) -> Option<Self> {
        let message = line.parse::<Value>().ok().filter(|it| it["profile"]["test"] == true)?;
        Some(Self {
            name: message["target"]["name"].as_str()?.into(),
            program: message["executable"].as_str()?.into(),
            folder: PathBuf::from(message["manifest_path"].as_str()?).parent()?.into(),
            has_unit_tests: message["target"]["kind"][0] != "test",
        })
    }

    /// A job for each test of the chosen tier. A crate's unit tests are one job.
    pub fn jobs(&self, args: &Args) -> Result<Vec<Job>> {
        let ignored = self.list(&["--ignored"])?;
        let mut tests = self.list(&[])?;
        tests.retain(|test| {
            let is_wanted =
                args.filters.is_empty() || args.filters.iter().any(|it| test.contains(it));
            is_wanted && ignored.contains(test) == args.slow && !test.contains(GUEST_ONLY)
        });
        let per_job = if self.has_unit_tests { usize::MAX } else { 1 };
        let job = |tests: &[String]| Job { suite: self.clone(), tests: tests.into() };
        Ok(tests.chunks(per_job).map(job).collect())
    }

    fn list(&self, flags: &[&str]) -> Result<Vec<String>> {
        let listing = Command::new(&self.program).arg("--list").args(flags).read()?;
        Ok(listing.lines().filter_map(|line| line.strip_suffix(": test")).map(From::from).collect())
    }
}
