//! `tls_server_config`, turned into rustls's terms.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::server::danger::ClientCertVerifier;
use tokio_rustls::rustls::{self, RootCertStore, ServerConfig, version};

use super::or_default;
use crate::os::settings_file;

/// As in the exporter toolkit, an empty value is one that was not given.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "or_default")]
    cert: String,
    #[serde(deserialize_with = "or_default")]
    cert_file: PathBuf,
    #[serde(deserialize_with = "or_default")]
    key: String,
    #[serde(deserialize_with = "or_default")]
    key_file: PathBuf,
    #[serde(deserialize_with = "or_default")]
    client_ca: String,
    #[serde(deserialize_with = "or_default")]
    client_ca_file: PathBuf,
    #[serde(deserialize_with = "or_default")]
    client_auth_type: ClientAuth,
    min_version: Option<Version>,
    max_version: Option<Version>,
    #[serde(deserialize_with = "or_default")]
    cipher_suites: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    curve_preferences: Vec<Curve>,
    prefer_server_cipher_suites: Option<bool>,
}

/// Go's other two take a certificate without checking it, and are refused.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
enum ClientAuth {
    #[default]
    #[serde(rename = "NoClientCert", alias = "")]
    None,
    #[serde(rename = "VerifyClientCertIfGiven")]
    Optional,
    #[serde(rename = "RequireAndVerifyClientCert")]
    Required,
}

#[derive(Clone, Copy, PartialEq, PartialOrd, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Version {
    Tls12,
    Tls13,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
enum Curve {
    X25519,
    #[serde(rename = "CurveP256")]
    P256,
    #[serde(rename = "CurveP384")]
    P384,
}

impl Settings {
    /// Replaces the names of files, which may be relative to `folder`, by their content.
    pub fn read_files(&mut self, folder: &Path) -> Result<()> {
        for (key, text, file) in [
            ("cert", &mut self.cert, &self.cert_file),
            ("key", &mut self.key, &self.key_file),
            ("client_ca", &mut self.client_ca, &self.client_ca_file),
        ] {
            if !file.as_os_str().is_empty() {
                ensure!(text.is_empty(), "both {key} and {key}_file are given; keep one");
                let path = folder.join(file);
                *text = settings_file::read(&path).map_err(|error| {
                    anyhow!("{key}_file {}: {error}; give a readable PEM file", path.display())
                })?;
            }
        }
        Ok(())
    }

    pub fn needs_certificate(&self) -> bool {
        self.client_auth_type == ClientAuth::Required
    }

    /// The keys that are set, among those whose default lets more clients in.
    pub fn protections(&self) -> impl Iterator<Item = &'static str> {
        let keys = [
            ("client_auth_type", self.client_auth_type != ClientAuth::None),
            ("min_version", self.min_version.is_some()),
            ("cipher_suites", !self.cipher_suites.is_empty()),
            ("curve_preferences", !self.curve_preferences.is_empty()),
        ];
        keys.into_iter().filter_map(|(key, is_set)| is_set.then_some(key))
    }

    /// `None` when nothing is set.
    pub fn build(&self) -> Result<Option<Arc<ServerConfig>>> {
        if *self == Self::default() {
            return Ok(None);
        }
        let chain = certificates(&self.cert, "cert_file")?;
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes()).map_err(|_| {
            anyhow!("key_file holds no private key; give one in PEM form, with no passphrase")
        })?;
        let allowed =
            self.min_version.unwrap_or(Version::Tls12)..=self.max_version.unwrap_or(Version::Tls13);
        ensure!(!allowed.is_empty(), "min_version is above max_version; swap them");
        let versions = [(Version::Tls12, &version::TLS12), (Version::Tls13, &version::TLS13)];
        let versions = versions.iter().filter(|(name, _)| allowed.contains(name));

        let provider = Arc::new(self.provider()?);
        let mut config = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&versions.map(|&(_, version)| version).collect::<Vec<_>>())?
            .with_client_cert_verifier(self.verifier(provider)?)
            .with_single_cert(chain, key)
            .map_err(|error| match error {
                rustls::Error::InconsistentKeys(_) => anyhow!(
                    "key_file is not the key of the first certificate in cert_file; give a matching pair"
                ),
                _ => anyhow!(
                    "cert_file or key_file cannot be used ({error}); give an X.509 v3 certificate with an RSA (2048 to 4096 bits), P-256, P-384 or Ed25519 key"
                ),
            })?;
        config.ignore_client_order = self.prefer_server_cipher_suites.unwrap_or(true);
        config.alpn_protocols = vec![b"http/1.1".into()];
        Ok(Some(Arc::new(config)))
    }

    fn provider(&self) -> Result<CryptoProvider> {
        #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
        let mut provider = ring::default_provider();
        if !self.cipher_suites.is_empty() {
            // As in Go, the list does not restrict TLS 1.3.
            provider.cipher_suites.retain(|suite| suite.tls13().is_some());
            for name in &self.cipher_suites {
                let spelling = |suite: &&rustls::SupportedCipherSuite| {
                    format!("{:?}", suite.suite()).replace("TLS13_", "TLS_") == *name
                };
                let suite = ring::ALL_CIPHER_SUITES.iter().find(spelling).with_context(|| {
                    format!("cipher_suites: {name:?} is not supported; keep those with ECDHE and GCM or CHACHA20")
                })?;
                provider.cipher_suites.push(*suite);
            }
        }
        if !self.curve_preferences.is_empty() {
            let groups = self.curve_preferences.iter().map(|curve| match curve {
                Curve::X25519 => ring::kx_group::X25519,
                Curve::P256 => ring::kx_group::SECP256R1,
                Curve::P384 => ring::kx_group::SECP384R1,
            });
            provider.kx_groups = groups.collect();
        }
        Ok(provider)
    }

    fn verifier(&self, provider: Arc<CryptoProvider>) -> Result<Arc<dyn ClientCertVerifier>> {
        if self.client_auth_type == ClientAuth::None {
            ensure!(
                self.client_ca.is_empty(),
                "client_ca_file has no effect; add `client_auth_type: RequireAndVerifyClientCert`"
            );
            return Ok(WebPkiClientVerifier::no_client_auth());
        }
        let mut roots = RootCertStore::empty();
        for certificate in certificates(&self.client_ca, "client_ca_file")? {
            roots.add(certificate).context("client_ca_file holds a damaged certificate")?;
        }
        // The kubelet's probes bring no certificate, so the routes ask for it, not the handshake.
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider);
        Ok(verifier.allow_unauthenticated().build()?)
    }
}

fn certificates(pem: &str, key: &str) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        Ok(_) => bail!("{key} holds no certificate; give a file with BEGIN CERTIFICATE in it"),
        Err(_) => bail!("{key} is damaged or cut short; give a whole PEM file"),
    }
}
