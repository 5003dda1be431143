//! `--web.config.file`: the file of Prometheus's exporter toolkit, and its renewal.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use axum::http::{HeaderMap, HeaderName};
use serde::Deserialize;
use tokio_rustls::rustls::ServerConfig;

use super::users::Users;
use super::{or_default, tls, yaml};
use crate::os::settings_file;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const HEADERS: [&str; 5] = [
    "Content-Security-Policy",
    "Strict-Transport-Security",
    "X-Content-Type-Options",
    "X-Frame-Options",
    "X-XSS-Protection",
];

/// The file, with the content of those that it names.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "keys such as `tls_server_config`")]
struct Settings {
    #[serde(deserialize_with = "or_default")]
    tls_server_config: tls::Settings,
    #[serde(deserialize_with = "or_default")]
    http_server_config: Http,
    #[serde(deserialize_with = "or_default")]
    basic_auth_users: BTreeMap<String, String>,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Http {
    http2: bool,
    #[serde(deserialize_with = "or_default")]
    headers: BTreeMap<String, String>,
}

/// What the file demands. The default demands nothing.
#[derive(Default)]
pub struct Policy {
    pub tls: Option<Arc<ServerConfig>>,
    pub headers: HeaderMap,
    pub(super) needs_certificate: bool,
    pub(super) users: Option<Arc<Users>>,
    source: Settings,
}

/// The last good policy. Clones share it.
#[derive(Clone, Default)]
pub struct ConfigFile {
    path: Option<PathBuf>,
    policy: Arc<RwLock<Arc<Policy>>>,
}

impl ConfigFile {
    pub fn read(path: &Path) -> Result<Self> {
        let policy = Policy::new(Settings::read(path)?)?;
        if policy.source == Settings::default() {
            tracing::warn!("{} has no settings, so TLS and passwords are off", path.display());
        }
        Ok(Self { path: Some(path.into()), policy: Arc::new(RwLock::new(policy.into())) })
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.policy.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Starts the thread that takes up changes.
    pub fn watch(self) -> Result<Self> {
        if let Some(path) = self.path.clone() {
            let config = self.clone();
            thread::Builder::new().name("web-config".into()).spawn(move || config.follow(&path))?;
        }
        Ok(self)
    }

    /// Takes up a change now, where the watching thread would take a second or two.
    pub fn reload(&self) -> Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        let renewed = Settings::read(path).and_then(|settings| self.renew(settings));
        renewed.with_context(|| path.display().to_string())
    }

    /// A change counts once two looks agree on it, since a renewal writes several files, and a
    /// half-written file may lack its users.
    fn follow(&self, path: &Path) {
        let mut handled = Ok(self.policy().source.clone());
        let mut last = handled.clone();
        loop {
            thread::sleep(LOOK_EVERY);
            let seen = Settings::read(path).map_err(|error| format!("{error:#}"));
            if seen == last && seen != handled {
                handled.clone_from(&seen);
                let file = path.display();
                match handled.clone().map_err(anyhow::Error::msg).and_then(|new| self.renew(new)) {
                    Ok(()) => tracing::info!("{file}: the change is in effect"),
                    Err(error) => {
                        tracing::error!("{file}: {error:#}. The old settings stay in use");
                    }
                }
            }
            last = seen;
        }
    }

    fn renew(&self, settings: Settings) -> Result<()> {
        let old = self.policy();
        if settings == old.source {
            return Ok(());
        }
        let mut policy = Policy::new(settings)?;
        ensure!(policy.tls.is_some() == old.tls.is_some(), "turning TLS on or off takes a restart");
        if let Some(key) = policy.source.protection_lost_since(&old.source) {
            bail!(
                "`{key}` is gone, as if the file were cut short. If you mean to drop it, restart \
                 the daemon"
            );
        }
        if policy.source.basic_auth_users == old.source.basic_auth_users {
            // Passwords that have passed must not queue behind a guesser again.
            policy.users.clone_from(&old.users);
        }
        *self.policy.write().unwrap_or_else(PoisonError::into_inner) = policy.into();
        Ok(())
    }
}

impl Settings {
    fn read(path: &Path) -> Result<Self> {
        let text = settings_file::read(path)
            .map_err(|error| anyhow!("{error}; give a readable YAML file"))?;
        let mut settings: Self = yaml::parse(&text)?;
        settings.tls_server_config.read_files(path.parent().unwrap_or(path))?;
        Ok(settings)
    }

    /// A key that restricted access in `old` and is now unset. A write that fails leaves a file
    /// that is empty or cut short, which is often still valid YAML.
    fn protection_lost_since(&self, old: &Self) -> Option<&'static str> {
        let kept: Vec<_> = self.protections().collect();
        old.protections().find(|key| !kept.contains(key))
    }

    fn protections(&self) -> impl Iterator<Item = &'static str> {
        let users = (!self.basic_auth_users.is_empty()).then_some("basic_auth_users");
        users.into_iter().chain(self.tls_server_config.protections())
    }
}

impl Policy {
    fn new(source: Settings) -> Result<Self> {
        let Settings { tls_server_config: tls, http_server_config: http, .. } = &source;
        ensure!(!http.http2, "`http2: true` is not supported; remove it, as clients take HTTP/1.1");
        let mut headers = HeaderMap::new();
        for (name, value) in http.headers.iter().filter(|(_, value)| !value.is_empty()) {
            ensure!(
                HEADERS.iter().any(|known| known.eq_ignore_ascii_case(name)),
                "unsupported header `{name}`, expected one of {}",
                HEADERS.join(", ")
            );
            let value =
                value.trim().parse().with_context(|| format!("put `{name}` on one line"))?;
            headers.insert(HeaderName::try_from(name)?, value);
        }
        Ok(Self {
            tls: tls.build()?,
            headers,
            needs_certificate: tls.needs_certificate(),
            users: Users::new(&source.basic_auth_users)?.map(Arc::new),
            source,
        })
    }

    /// Whether the token is never needed.
    pub fn always_authenticates(&self) -> bool {
        self.needs_certificate || self.users.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_cut_short_anywhere_loses_no_protection_unnoticed() {
        let whole = "tls_server_config:\n  cert: c\n  key: k\n  min_version: TLS13\n  \
                     client_auth_type: RequireAndVerifyClientCert\n  cipher_suites: [a]\n  \
                     curve_preferences: [X25519]\nbasic_auth_users: {ali: hash}";
        let mut lost = Vec::new();
        // Each line in turn is the last one of the file.
        for (end, _) in whole.match_indices('\n').skip(3).chain([(whole.len(), "")]) {
            let old = yaml::parse::<Settings>(&whole[..end]).unwrap();
            assert_eq!(old.protection_lost_since(&old), None);
            let cuts = (0..end).filter_map(|length| yaml::parse::<Settings>(&whole[..length]).ok());
            let keys: Vec<_> = cuts.map(|cut| cut.protection_lost_since(&old).unwrap()).collect();
            lost.extend(keys.last().copied());
        }
        let keys = "min_version client_auth_type cipher_suites curve_preferences basic_auth_users";
        assert_eq!(lost.join(" "), keys);
    }
}
