//! The value of `push=` or `pull=`.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nix::sys::termios::{SetArg, cfmakeraw, tcgetattr, tcsetattr};

pub enum Endpoint<'a> {
    Tcp(Vec<SocketAddr>),
    Path(&'a Path),
}

impl<'a> Endpoint<'a> {
    /// `PORT` is on loopback. What looks like an address is never taken for a file.
    pub fn parse(text: &'a str) -> Result<Self> {
        ensure!(!text.is_empty(), "an endpoint is empty; write [ADDRESS:]PORT or a path");
        let port = text.trim_start_matches(':');
        let address = if port.bytes().all(|byte| byte.is_ascii_digit()) {
            format!("127.0.0.1:{port}")
        } else if text.contains(':') && !text.contains('/') {
            text.to_owned()
        } else {
            return Ok(Self::Path(Path::new(text)));
        };
        let addresses = address.to_socket_addrs();
        Ok(Self::Tcp(
            addresses.context("it is no [ADDRESS:]PORT; for a file, start with ./")?.collect(),
        ))
    }
}

/// Opens a device or a FIFO. A serial line or a pty is set to pass bytes unchanged.
pub fn open_device(path: &Path, write: bool) -> io::Result<File> {
    let flags = libc::O_NOCTTY | if write { libc::O_NONBLOCK } else { 0 };
    let device = File::options().read(!write).write(write).custom_flags(flags).open(path)?;
    if device.is_terminal() {
        if nix::sys::termios::tcgetsid(&device) == nix::unistd::getsid(None) {
            return Err(io::Error::other("it is this terminal"));
        }
        let mut settings = tcgetattr(&device)?;
        cfmakeraw(&mut settings);
        tcsetattr(&device, SetArg::TCSANOW, &settings)?;
    }
    Ok(device)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_port_is_loopback_and_a_mistyped_address_is_no_file() {
        let parse = |text| match Endpoint::parse(text) {
            Ok(Endpoint::Tcp(addresses)) => addresses[0].to_string(),
            Ok(Endpoint::Path(path)) => format!("file {}", path.display()),
            Err(_) => "refused".into(),
        };
        assert_eq!(
            ["9900", ":9900", "[::1]:9900", "out.data", "./9900", "/a:1"].map(parse),
            [
                "127.0.0.1:9900",
                "127.0.0.1:9900",
                "[::1]:9900",
                "file out.data",
                "file ./9900",
                "file /a:1"
            ]
        );
        assert_eq!(["", "99000", "127.0.0.1:99x", "127.0.0.1:"].map(parse), ["refused"; 4]);
    }
}
