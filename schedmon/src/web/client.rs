//! Asks a running daemon's API over its socket.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use serde::Deserialize;

use crate::text::printable;

pub const DEFAULT_SOCKET: &str = "/run/schedmon/schedmon.sock";

/// A daemon that is stopped still accepts connections, so silence must end too.
const PATIENCE: Duration = Duration::from_secs(30);
const MAX_RESPONSE_BYTES: u64 = 256 << 20;
const MAX_HEADERS: usize = 32;

pub struct Client {
    pub socket: PathBuf,
    /// What the user can do in place of starting a daemon, as the end of a sentence.
    pub alternative: Option<&'static str>,
}

#[derive(Deserialize)]
struct Refused {
    error: String,
}

impl Client {
    /// The body of a route under `/api/v1/`. A refusal becomes an error with the daemon's reason.
    pub fn get_bytes(&self, route: &str, query: &[(&str, String)]) -> Result<Vec<u8>> {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
        let mut response =
            self.exchange(&format!("/api/v1/{route}?{query}")).map_err(|it| self.explain(&it))?;
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Response::new(&mut headers);
        let (Ok(httparse::Status::Complete(length)), Some(status)) =
            (head.parse(&response), head.code)
        else {
            bail!("{} gave no answer of a daemon's; check --socket", self.socket.display());
        };
        response.drain(..length);
        if status == 200 {
            return Ok(response);
        }
        match serde_json::from_slice(&response) {
            Ok(Refused { error }) => bail!("{}", printable(error.as_bytes())),
            Err(_) => bail!("the daemon answered with the status {status}"),
        }
    }

    /// In HTTP/1.0 the body is simply all that comes before the connection closes.
    fn exchange(&self, target: &str) -> io::Result<Vec<u8>> {
        let mut stream = UnixStream::connect(&self.socket)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        stream.write_all(format!("GET {target} HTTP/1.0\r\nHost: localhost\r\n\r\n").as_bytes())?;
        let mut response = Vec::new();
        stream.take(MAX_RESPONSE_BYTES).read_to_end(&mut response)?;
        Ok(response)
    }

    fn explain(&self, error: &io::Error) -> anyhow::Error {
        let socket = self.socket.display();
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => anyhow!(
                "no daemon listens on {socket}. Start one with `systemctl start schedmon` or \
                 `sudo schedmon serve`, or name its socket with --socket{}",
                self.alternative.map(|it| format!(". Without a daemon, {it}")).unwrap_or_default()
            ),
            ErrorKind::PermissionDenied => {
                anyhow!(
                    "no permission to use {socket}; run this with sudo, or as the daemon's user"
                )
            }
            ErrorKind::WouldBlock | ErrorKind::TimedOut => anyhow!(
                "the daemon on {socket} has not answered in {} s; it may be stopped or starved",
                PATIENCE.as_secs()
            ),
            _ => anyhow!("cannot ask the daemon on {socket}: {error}"),
        }
    }
}
