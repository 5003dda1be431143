//! Programs that a test builds, and their user stacks.

use std::fs;
use std::process::Command;

use schedmon_tests::{output_of, schedmon};
use tempfile::TempDir;

use crate::support::{functions, json_lines};

pub struct Project {
    pub folder: TempDir,
}

impl Project {
    /// A folder with one source file.
    pub fn new(name: &str, source: &str) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join(name), source).unwrap();
        Self { folder }
    }

    /// A command that runs `script` in the folder.
    pub fn shell(&self, script: &str) -> Command {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(&self.folder);
        shell
    }

    pub fn build(&self, script: &str) -> &Self {
        output_of(&mut self.shell(script));
        self
    }

    /// `task-state` on a command, whose words are split at spaces.
    pub fn tracer(&self, command: &str) -> Command {
        let mut tracer = schedmon();
        tracer.args(["task-state", "-S", "-D", "--than", "30ms", "-g", "--json", "--"]);
        tracer.args(command.split(' ')).current_dir(&self.folder).env_remove("DEBUGINFOD_URLS");
        tracer
    }

    pub fn stacks(&self, command: &str) -> Vec<String> {
        stacks_in(&output_of(&mut self.tracer(command)))
    }
}

/// The user stack of each wait in `task-state`'s JSON, as `inner < outer < `.
pub fn stacks_in(output: &str) -> Vec<String> {
    let text = |stack| functions(stack).iter().flat_map(|name| [name, " < "]).collect::<String>();
    let lines = json_lines(output);
    lines.iter().map(|wait| text(&wait["user_stack"])).filter(|it| !it.is_empty()).collect()
}

/// How many of the stacks have these frames in a row.
pub fn count(stacks: &[String], frames: &str) -> usize {
    stacks.iter().filter(|stack| stack.contains(&format!("{frames} < "))).count()
}

#[track_caller]
pub fn assert_seen(stacks: &[String], frames: &str) {
    assert!(count(stacks, frames) > 0, "no {frames} in {stacks:#?}");
}
