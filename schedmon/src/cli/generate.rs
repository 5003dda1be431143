//! `schedmon generate`: the manual pages and shell completions that the packages ship.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

#[derive(clap::Args)]
pub struct Args {
    /// The folder to fill, laid out like /usr/share
    #[arg(value_name = "DIR")]
    share: PathBuf,
}

const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "schedmon"),
    (Shell::Fish, "fish/vendor_completions.d", "schedmon.fish"),
    (Shell::Zsh, "zsh/site-functions", "_schedmon"),
];

pub fn run(Args { share }: Args) -> Result<()> {
    write_all(&share)
        .with_context(|| format!("cannot write to {}; name a writable folder", share.display()))
}

fn write_all(share: &Path) -> Result<()> {
    let manual = share.join("man/man1");
    fs::create_dir_all(&manual)?;
    clap_mangen::generate_to(super::Cli::command(), &manual)?;
    for (shell, folder, file) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut super::Cli::command(), "schedmon", &mut script);
        let mut script = String::from_utf8(script)?;
        if shell == Shell::Fish {
            script = without_dots_in_optspecs(&script);
        }
        fs::create_dir_all(share.join(folder))?;
        fs::write(share.join(folder).join(file), script)?;
    }
    Ok(())
}

/// One flag such as `web.listen-address` makes fish's `argparse` refuse the whole list, and then no
/// command completes. The list serves only to find the command; flags complete from other lines.
fn without_dots_in_optspecs(script: &str) -> String {
    let mend = |line: &str| {
        if line.trim_start().starts_with("string join") {
            line.replace('.', "-")
        } else {
            line.into()
        }
    };
    script.split_inclusive('\n').map(mend).collect()
}
