//! The `--web.*` flags of `serve`.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};

use crate::web::{ConfigFile, Token, Ui};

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
    /// TLS, client certificates and users, in the YAML of Prometheus's exporter toolkit
    #[arg(long = "web.config.file", value_name = "FILE")]
    pub config_file: Option<PathBuf>,
    /// The token for the page and the API [default: a random one, shown on a terminal]
    #[arg(long = "web.token-file", value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// Serve only /metrics and the probes on the network: no page and no API
    #[arg(long = "web.disable-ui")]
    disable_ui: bool,
    /// Keep no history: the page then has totals and no charts
    #[arg(long = "web.disable-history")]
    pub disable_history: bool,
}

impl Args {
    pub fn config(&self) -> Result<ConfigFile> {
        let Some(path) = &self.config_file else { return Ok(ConfigFile::default()) };
        ConfigFile::read(path).map_err(|error| {
            super::usage(format!("--web.config.file {}: {error:#}", path.display()))
        })
    }

    pub fn ui(&self) -> Result<Option<Ui>> {
        if self.disable_ui {
            return Ok(None);
        }
        let token = self.token_file.as_deref().map_or_else(Token::random, read_token)?;
        Ok(Some(Ui { token }))
    }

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

pub fn read_token(path: &Path) -> Result<Token> {
    Token::read(path).map_err(|error| {
        let file = path.display();
        super::usage(format!(
            "--web.token-file {file}: {error:#}. Make one with `openssl rand -hex 16 > FILE`"
        ))
    })
}
