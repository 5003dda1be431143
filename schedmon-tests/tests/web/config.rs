//! `--web.config.file`: TLS, passwords and client certificates, with curl and a real Prometheus.

use std::fs;
use std::process::Command;

use schedmon_tests::{Daemon, Prometheus, eventually, output_of, require};
use tempfile::TempDir;

use crate::{API, PAGE, PROBES, TOKEN, curl, daemon, refusal};

const TLS: &str = "tls_server_config:\n  cert_file: server.crt\n  key_file: server.key\n";
const CLIENT_CA: &str = "  client_ca_file: ca.crt\n";
/// The password is `open sesame`.
pub const USERS: &str =
    "basic_auth_users:\n  ali: $2y$10$HFPs2CSSjs0GKQTIBjKis.Qr/n.lLcXm0/I0lAk58WxDR84h0nRUC\n";

/// A folder with an authority `ca`, and the certificates `server` and `client` that it signed.
struct Files(TempDir);

impl Files {
    fn new() -> Self {
        let files = Self(TempDir::new().unwrap());
        files.certify("ca", None);
        files.certify("server", Some("ca"));
        files.certify("client", Some("ca"));
        files
    }

    fn certify(&self, name: &str, signer: Option<&str>) {
        let signed = signer.map(|ca| {
            format!("-CA {ca}.crt -CAkey {ca}.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE")
        });
        let words = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN={name} -keyout {name}.key -out {name}.crt {}",
            signed.unwrap_or_default()
        );
        output_of(Command::new("openssl").args(words.split_whitespace()).current_dir(&self.0));
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    /// Writes the configuration, and gives the flag that names it.
    fn configure(&self, yaml: &str) -> String {
        fs::write(self.path("web.yml"), yaml).unwrap();
        format!("--web.config.file={}", self.path("web.yml"))
    }

    /// The status for a client that trusts `ca`. Its flags may name files of the folder as `./NAME`.
    fn curl(&self, daemon: &Daemon, route: &str, flags: &[&str]) -> u16 {
        let flags = ["--cacert", "./ca.crt"].iter().chain(flags);
        let flags: Vec<_> = flags.map(|flag| flag.replace("./", &self.path(""))).collect();
        curl(
            &format!("{}{route}", daemon.url),
            &flags.iter().map(String::as_str).collect::<Vec<_>>(),
        )
    }

    /// Whether a real Prometheus gets its scrape, with and without what `right` adds to its job.
    fn assert_prometheus_needs(&self, daemon: &Daemon, right: &str, wrong: &str) {
        let job = |name, more: &str| {
            let target = daemon.address();
            let job = format!(
                "{{job_name: {name}, scheme: https, scrape_interval: 1s, static_configs: [{{targets: ['{target}']}}], {more}}}"
            );
            job.replace("./", &self.path(""))
        };
        let jobs = format!("scrape_configs: [{}, {}]", job("right", right), job("wrong", wrong));
        let prometheus = Prometheus::start(&jobs, &[]);
        assert!(prometheus.await_value("schedmon_groups{job='right'}") > 0.0);
        assert!(prometheus.await_value("up{job='wrong'}") < 1.0);
    }
}

fn guarded() -> impl Iterator<Item = &'static str> {
    API.into_iter().chain(PAGE).chain(["/metrics"])
}

#[test]
fn a_password_guards_every_route_but_the_probes() {
    require!(Root, Program("curl"), Program("openssl"), Program("prometheus"));
    let files = Files::new();
    let yaml = format!("\u{feff}{TLS}{USERS}").replace('\n', "\r\n");
    let daemon = daemon(&[&files.configure(&yaml), "-vv"]);
    for route in guarded() {
        assert_eq!(files.curl(&daemon, route, &["--user", "ali:open sesame"]), 200, "{route}");
        for wrong in [&[][..], &["--user", "ali:open barley"], &["--oauth2-bearer", TOKEN]] {
            assert_eq!(files.curl(&daemon, route, wrong), 401, "{route} {wrong:?}");
        }
    }
    assert_eq!(files.curl(&daemon, "/metrics", &["--user", "kasim:open sesame"]), 401);
    assert_eq!(PROBES.map(|route| files.curl(&daemon, route, &[])), [200; 2]);
    assert_eq!(curl(&format!("http://{}/metrics", daemon.address()), &[]), 0);
    let job = |password| {
        format!(
            "tls_config: {{ca_file: ./ca.crt}}, basic_auth: {{username: ali, password: {password}}}"
        )
    };
    files.assert_prometheus_needs(&daemon, &job("open sesame"), &job("open barley"));
    assert!(!daemon.log().contains("sesame") && !daemon.log().contains("YWxp"));
}

#[test]
fn a_client_certificate_guards_every_route_but_the_probes() {
    require!(Root, Program("curl"), Program("openssl"), Program("prometheus"));
    let files = Files::new();
    files.certify("other-ca", None);
    files.certify("stranger", Some("other-ca"));
    let client = ["--cert", "./client.crt", "--key", "./client.key"];
    let yaml = |kind| format!("{TLS}{CLIENT_CA}  client_auth_type: {kind}\n");
    let daemon = daemon(&[&files.configure(&yaml("RequireAndVerifyClientCert"))]);
    for route in guarded() {
        assert_eq!(files.curl(&daemon, route, &client), 200, "{route}");
        assert_eq!(files.curl(&daemon, route, &["--oauth2-bearer", TOKEN]), 403, "{route}");
        let stranger = ["--cert", "./stranger.crt", "--key", "./stranger.key"];
        assert_eq!(files.curl(&daemon, route, &stranger), 0, "{route}");
    }
    assert_eq!(PROBES.map(|route| files.curl(&daemon, route, &[])), [200; 2]);
    files.assert_prometheus_needs(
        &daemon,
        "tls_config: {ca_file: ./ca.crt, cert_file: ./client.crt, key_file: ./client.key}",
        "tls_config: {ca_file: ./ca.crt}",
    );

    // A certificate that is optional opens nothing to those who bring none.
    files.configure(&yaml("VerifyClientCertIfGiven"));
    eventually("the change", || (files.curl(&daemon, "/metrics", &[]) == 200).then_some(()));
    assert_eq!([&client[..], &[]].map(|flags| files.curl(&daemon, API[0], flags)), [200, 401]);
}

#[test]
fn a_file_that_is_emptied_leaves_the_passwords_on_and_a_whole_one_changes_them() {
    require!(Root, Program("curl"), Program("openssl"));
    let files = Files::new();
    let daemon = daemon(&[&files.configure(USERS)]);
    let status = |user| files.curl(&daemon, "/metrics", &["--user", user]);
    files.configure("");
    eventually("the error", || daemon.log().contains("`basic_auth_users` is gone").then_some(()));
    assert_eq!(["ali:open sesame", "ali:wrong"].map(status), [200, 401]);

    files.configure(&USERS.replace("ali", "kasim"));
    eventually("the new user", || (status("kasim:open sesame") == 200).then_some(()));
    assert_eq!(status("ali:open sesame"), 401);
}

#[test]
fn a_renewed_certificate_is_taken_up_and_a_bad_one_is_not() {
    require!(Root, Program("curl"), Program("openssl"));
    let files = Files::new();
    let daemon = daemon(&[&files.configure(TLS)]);
    let trusting = |ca| files.curl(&daemon, "/metrics", &["--cacert", ca]);
    let await_log = |part| eventually(part, || daemon.log().contains(part).then_some(()));
    assert_eq!(files.curl(&daemon, "/api/v1/tasks", &[]), 401, "TLS alone vouches for nobody");

    files.certify("new-ca", None);
    assert_eq!(["./ca.crt", "./new-ca.crt"].map(trusting), [200, 0]);
    files.certify("server", Some("new-ca"));
    eventually("the new certificate", || (trusting("./new-ca.crt") == 200).then_some(()));
    assert_eq!(trusting("./ca.crt"), 0);

    fs::copy(files.path("client.crt"), files.path("server.crt")).unwrap();
    await_log("give a matching pair. The old settings stay in use");
    files.configure("");
    await_log("turning TLS on or off takes a restart");
    assert_eq!(trusting("./new-ca.crt"), 200);
}

#[test]
fn versions_ciphers_and_headers_are_as_the_file_says() {
    require!(Root, Program("curl"), Program("openssl"));
    let files = Files::new();
    let more = "  max_version: TLS12\n  cipher_suites: [TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384]\n  \
                curve_preferences: [CurveP256]\nhttp_server_config:\n  http2: false\n  \
                headers: {Strict-Transport-Security: max-age=60}\n";
    let daemon = daemon(&[&files.configure(&format!("{TLS}{more}"))]);
    let status = |flags| files.curl(&daemon, "/metrics", flags);
    assert_eq!(status(&["--dump-header", "./head"]), 200);
    assert!(fs::read_to_string(files.path("head")).unwrap().contains("security: max-age=60"));
    assert_eq!(status(&["--tlsv1.3"]), 0);
    assert_eq!(status(&["--ciphers", "ECDHE-ECDSA-AES128-GCM-SHA256"]), 0);
    assert_eq!(status(&["--curves", "X25519"]), 0);
}

#[test]
fn keys_without_values_count_as_absent() {
    require!(Root, Program("curl"), Program("openssl"));
    let files = Files::new();
    let daemon =
        daemon(&[&files.configure(&format!("{TLS}basic_auth_users:\nhttp_server_config:\n"))]);
    assert_eq!(
        ["/metrics", "/api/v1/status"].map(|route| files.curl(&daemon, route, &[])),
        [200, 401]
    );
}

#[test]
fn a_bad_file_stops_the_start_and_names_the_fault() {
    require!(Program("openssl"));
    let files = Files::new();
    let whole = fs::read_to_string(files.path("server.crt")).unwrap();
    fs::write(files.path("cut.crt"), &whole[..whole.len() / 2]).unwrap();
    let with = |more: &str| format!("{TLS}  {more}\n");
    for (yaml, reason) in [
        (TLS.replace("server.crt", "none.crt"), "none.crt: No such file"),
        (TLS.replace("server.crt", "cut.crt"), "cert_file is damaged"),
        (TLS.replace("server.crt", "server.key"), "cert_file holds no certificate"),
        (TLS.replace("server.key", "server.crt"), "key_file holds no private key"),
        (TLS.replace("server.key", "client.key"), "give a matching pair"),
        (with("cert: inline"), "both cert and cert_file"),
        (with("client_ca_file: ca.crt"), "add `client_auth_type"),
        (with("client_auth_type: RequireAndVerifyClientCert"), "client_ca_file holds no"),
        (
            with("client_auth_type: RequireAnyClientCert"),
            "unsupported value `RequireAnyClientCert`",
        ),
        (with("client_allowed_sans: [a]"), "unsupported key `client_allowed_sans`"),
        (with("min_version: TLS10"), "unsupported value `TLS10`"),
        (with("cipher_suites: [TLS_RSA_WITH_AES_128_CBC_SHA]"), "TLS_RSA_WITH_AES_128_CBC_SHA"),
        ("rate_limit: {burst: 1}".into(), "unsupported key `rate_limit`"),
        ("http_server_config: {http2: true}".into(), "http2"),
        ("http_server_config: {headers: {Server: x}}".into(), "unsupported header `Server`"),
        ("basic_auth_users: {ali: hunter2}".into(), "\"ali\" is not a bcrypt hash"),
        ("basic_auth_users:\n  ali:hunter2".into(), "basic_auth_users"),
        ("basic_auth_users:\n\tali: hunter2".into(), "line 2"),
        (format!("a: {}", "[".repeat(100_000)), "line 1: brackets nest more than 64 deep"),
        ("basic_auth_users:\n\u{a0} ali: hunter2".into(), "line 2, column 1: this is a no-break"),
        ("hunter2".into(), "expected keys such as"),
    ] {
        let message = refusal(&[&files.configure(&yaml)]);
        assert!(message.contains(reason) && !message.contains("hunter2"), "{yaml}: {message}");
    }
}
