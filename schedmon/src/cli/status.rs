//! `schedmon status`.

use std::io::{self, Write};

use anyhow::{Result, ensure};

use super::socket;
use crate::reports::status::Status;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    socket: socket::Args,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let json = args.socket.client(None).get_bytes("status", &[])?;
    let status = Status::parse(&json)?;
    if args.json {
        io::stdout().write_all(&json)?;
    } else {
        status.write(&mut io::stdout().lock())?;
    }
    ensure!(status.problems.is_empty(), "the daemon has a problem");
    Ok(())
}
