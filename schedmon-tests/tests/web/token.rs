//! The token: where it is needed, where it comes from, and where it must not go.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};

use schedmon_tests::{Daemon, Process, http, require, schedmon};
use tempfile::TempDir;

use crate::{API, PAGE, PROBES, TOKEN, curl, daemon, refusal, refusals};

#[test]
fn only_the_token_in_a_header_opens_the_api_and_it_reaches_no_log() {
    require!(Root, Program("curl"));
    let daemon = daemon(&["-vv"]);
    let status = |route: &str, flags: &[&str]| curl(&format!("{}{route}", daemon.url), flags);
    let page = http().get(format!("{}/?token={TOKEN}", daemon.url)).call().unwrap();
    assert_eq!((page.status().as_u16(), page.headers().get("set-cookie")), (200, None));

    let (from_page, in_query) = (format!("Schedmon-Token: {TOKEN}"), format!("token={TOKEN}"));
    for route in API {
        assert_eq!(status(route, &["--oauth2-bearer", TOKEN]), 200, "{route}");
        assert_eq!(status(route, &["--header", &from_page, "--user", "a:proxy"]), 200, "{route}");
        for wrong in [
            &[][..],
            &["--oauth2-bearer", &TOKEN[..TOKEN.len() - 1]],
            &["--header", "Authorization: Bearer "],
            &["--header", &from_page[..from_page.len() - 1]],
            &["--url-query", &in_query],
        ] {
            assert_eq!(status(route, wrong), 401, "{route} {wrong:?}");
        }
    }
    assert_eq!(refusals(&daemon, "credentials") as usize, 5 * API.len());
    for route in PROBES.into_iter().chain(PAGE).chain(["/metrics"]) {
        assert_eq!(status(route, &[]), 200, "{route}");
    }
    assert!(!daemon.log().contains("0123456789"));
}

#[test]
fn a_random_token_is_shown_on_a_terminal_and_nowhere_else() {
    require!(Root, Program("curl"));
    let logged = Daemon::start(&["-vv"]);
    assert_eq!(logged.get(API[0]).0, 401);
    assert!(logged.log().contains("--web.token-file") && !logged.log().contains("?token="));

    let tokens = [(); 2].map(|()| {
        let terminal = nix::pty::openpty(None, None).unwrap();
        let listen = "--web.listen-address=127.0.0.1:0";
        let _daemon =
            Process::spawn(schedmon().arg(listen).arg("--socket=off").stderr(terminal.slave));
        let mut lines = BufReader::new(File::from(terminal.master)).lines().map(Result::unwrap);
        let url =
            lines.find_map(|line| Some(line.trim().strip_prefix("Open ")?.to_owned())).unwrap();
        let (origin, token) = url.split_once("/?token=").unwrap();
        assert_eq!(curl(&format!("{origin}{}", API[0]), &["--oauth2-bearer", token]), 200);
        token.to_owned()
    });
    assert_ne!(tokens[0], tokens[1]);
}

#[test]
fn a_flag_leaves_only_the_metrics_and_the_probes() {
    require!(Root, Program("curl"));
    let daemon = daemon(&["--web.disable-ui"]);
    for route in API.into_iter().chain(PAGE) {
        assert_eq!(curl(&format!("{}{route}", daemon.url), &["--oauth2-bearer", TOKEN]), 404);
    }
    for route in PROBES.into_iter().chain(["/metrics"]) {
        assert_eq!(daemon.get(route).0, 200);
    }
}

#[test]
fn a_bad_token_file_stops_the_start_and_is_not_quoted() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("token").display().to_string();
    assert!(refusal(&["--web.token-file", &file]).contains("No such file"));
    for (content, reason) in [
        ("\n", "has 0 characters"),
        ("hunter2", "has 7 characters"),
        ("hunter2hunter2hunter2\nhunter3hunter3hunter3\n", "one line"),
    ] {
        fs::write(&file, content).unwrap();
        let message = refusal(&["--web.token-file", &file]);
        assert!(message.contains(reason) && !message.contains("hunter"), "{message}");
    }
    assert!(refusal(&["--web.token-file", "/dev/zero"]).contains("over 1 MiB"));
}
