//! The API's Unix socket. Its permissions are its only guard: the daemon's user and root may ask.

use std::fs::{self, DirBuilder, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use socket2::{Domain, SockAddr, Type};

const BACKLOG: i32 = 128;

/// It removes its file when it is dropped.
pub struct Socket {
    pub(super) listener: UnixListener,
    pub path: PathBuf,
    inode: u64,
}

impl Socket {
    /// It takes the place of a socket that a killed daemon left, and of nothing else.
    pub fn bind(path: &Path) -> Result<Self> {
        let address = SockAddr::unix(path)?;
        let new = || {
            let socket = socket2::Socket::new(Domain::UNIX, Type::STREAM, None)?;
            socket.set_nonblocking(true).map(|()| socket)
        };
        if let Some(folder) = path.parent() {
            DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
        }
        if let Ok(existing) = fs::symlink_metadata(path) {
            ensure!(existing.file_type().is_socket(), "a file that is no socket is in its place");
            match new()?.connect(&address) {
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                    fs::remove_file(path)?;
                }
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error.into()),
                _ => bail!("another daemon listens there"),
            }
        }
        let socket = new()?;
        socket.bind(&address)?;
        // Nobody can connect before it listens.
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
        socket.listen(BACKLOG)?;
        Ok(Self { listener: socket.into(), path: path.into(), inode: fs::metadata(path)?.ino() })
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // Another daemon may have made a new one since.
        if fs::symlink_metadata(&self.path).is_ok_and(|file| file.ino() == self.inode) {
            let _ = fs::remove_file(&self.path);
        }
    }
}
