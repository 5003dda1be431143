//! The `--web.*` flags of `serve`.

use std::io::ErrorKind;
use std::net::TcpListener;

use anyhow::{Result, anyhow};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Web")]
pub struct Args {
    /// Where to listen; `:PORT` is every IPv4 interface
    #[arg(
        long = "web.listen-address",
        value_name = "HOST:PORT",
        default_value = "127.0.0.1:10773"
    )]
    listen_address: String,
    /// Serve only /metrics and the probes: no page and no API
    #[arg(long = "web.disable-ui")]
    disable_ui: bool,
}

impl Args {
    pub fn listen(&self) -> Result<TcpListener> {
        let address = self.listen_address.trim();
        let whole =
            if address.starts_with(':') { format!("0.0.0.0{address}") } else { address.into() };
        TcpListener::bind(whole).map_err(|error| {
            let problem = format!("cannot listen on {address:?}: {error}");
            match error.kind() {
                ErrorKind::AddrInUse => anyhow!("{problem}. Stop what holds it (`ss -ltnp`), or choose another with --web.listen-address"),
                _ => super::usage(format!("{problem}. Give --web.listen-address an address of this machine, such as 127.0.0.1:10773")),
            }
        })
    }
}
