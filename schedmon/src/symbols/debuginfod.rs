//! Debug files from the servers in `DEBUGINFOD_URLS`, kept in the cache that GDB and perf use.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, io};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;
use tokio_rustls::rustls::crypto::ring;
use ureq::Agent;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::debug_file::hex;
use super::image::Image;
use crate::text::printable;

/// How long a server may take to begin its answer, unless `DEBUGINFOD_TIMEOUT` gives the seconds.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const DOWNLOAD_TIMEOUT: Duration = Duration::from_mins(5);
const MAX_DOWNLOAD_BYTES: u64 = 4 << 30;
/// A build id is a hash, which linkers make no longer than this.
const MAX_BUILD_ID_BYTES: usize = 64;

pub struct Debuginfod {
    /// One that fails is removed, so that it delays a run only once.
    servers: Vec<String>,
    cache: Option<PathBuf>,
    /// It is made for the first request, as it reads the system's certificates.
    agent: Option<Agent>,
}

impl Debuginfod {
    pub fn from_environment() -> Self {
        let folder = |name| env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
        let cache = folder("DEBUGINFOD_CACHE_PATH").or_else(|| {
            let caches = folder("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
            Some(caches?.join("debuginfod_client"))
        });
        let urls = env::var("DEBUGINFOD_URLS").unwrap_or_default();
        // The other words, such as Fedora's `ima:enforcing`, are settings of elfutils' own client.
        let urls = urls.split_whitespace().filter(|word| !word.starts_with("ima:"));
        let servers = urls.map(|url| url.trim_end_matches('/').into()).collect();
        Self { servers, cache, agent: None }
    }

    /// The `debuginfo` or the `executable` of a build, which was found at `path`.
    pub fn find(&mut self, kind: &str, build_id: &[u8], path: &Path) -> Option<Image> {
        if self.servers.is_empty() || !(1..=MAX_BUILD_ID_BYTES).contains(&build_id.len()) {
            return None;
        }
        let read = |file: &File| Image::copy(file).filter(|image| image.is_build(build_id));
        let id = hex(build_id);
        let cached = self.cache.as_ref().map(|cache| cache.join(&id).join(kind));
        if let Some(image) = cached.as_ref().and_then(|path| read(&File::open(path).ok()?)) {
            return Some(image);
        }
        for server in self.servers.clone() {
            let url = format!("{server}/buildid/{id}/{kind}");
            let fetched = self.download(&url, path).and_then(|file| {
                let Some(file) = file else { return Ok(None) };
                let image = read(file.as_file()).context("it sent some other file")?;
                cached.as_deref().inspect(|cached| keep(file, cached));
                Ok(Some(image))
            });
            match fetched {
                Ok(None) => {}
                Ok(image) => return image,
                Err(error) => {
                    let error = format!("{error:#}");
                    tracing::warn!(
                        "cannot get symbols from {server}, which is not asked again: {}; check DEBUGINFOD_URLS",
                        printable(error.as_bytes())
                    );
                    self.servers.retain(|other| *other != server);
                }
            }
        }
        None
    }

    /// Gives `None` if the server does not have the file.
    fn download(&mut self, url: &str, path: &Path) -> Result<Option<NamedTempFile>> {
        let mut response = match self.agent.get_or_insert_with(agent).get(url).call() {
            Err(ureq::Error::StatusCode(404)) => return Ok(None),
            response => response?,
        };
        tracing::info!("downloading the symbols of {path:?}");
        let cache = self.cache.as_ref().filter(|cache| fs::create_dir_all(cache).is_ok());
        let in_cache = cache.and_then(|cache| NamedTempFile::new_in(cache).ok());
        let mut file = in_cache.map_or_else(NamedTempFile::new, Ok)?;
        let mut body = response.body_mut().with_config().limit(MAX_DOWNLOAD_BYTES).reader();
        io::copy(&mut body, &mut file)?;
        Ok(Some(file))
    }
}

/// A file that cannot be kept is only downloaded again in the next run.
fn keep(file: NamedTempFile, place: &Path) {
    if place.parent().is_some_and(|folder| fs::create_dir_all(folder).is_ok()) {
        let _ = file.persist(place);
    }
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
fn agent() -> Agent {
    let roots = rustls_native_certs::load_native_certs().certs;
    let roots = roots.iter().map(|root| Certificate::from_der(root).to_owned()).collect();
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(ring::default_provider()))
        .root_certs(RootCerts::Specific(Arc::new(roots)));
    let seconds = env::var("DEBUGINFOD_TIMEOUT").ok().and_then(|it| it.trim().parse::<u32>().ok());
    let answer = seconds.map_or(ANSWER_TIMEOUT, |seconds| Duration::from_secs(seconds.into()));
    // As in elfutils, zero means no limit.
    let answer = Some(answer).filter(|answer| !answer.is_zero());
    Agent::config_builder()
        .user_agent(concat!("schedmon/", env!("CARGO_PKG_VERSION")))
        .tls_config(tls.build())
        .timeout_resolve(answer)
        .timeout_connect(answer)
        .timeout_recv_response(answer)
        .timeout_recv_body(Some(DOWNLOAD_TIMEOUT))
        .build()
        .into()
}
