//! The flag of the commands that ask a running daemon.

use std::path::PathBuf;

use crate::web::{Client, DEFAULT_SOCKET};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The daemon's socket
    #[arg(long, value_name = "PATH", env = "SCHEDMON_SOCKET", default_value = DEFAULT_SOCKET)]
    socket: PathBuf,
}

impl Args {
    /// `alternative` ends the sentence "Without a daemon, ".
    pub fn client(&self, alternative: Option<&'static str>) -> Client {
        Client { socket: self.socket.clone(), alternative }
    }
}
