//! The token: where it is needed, where it comes from, and where it must not go.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};

use schedmon_tests::{Daemon, Process, require, schedmon};
use tempfile::TempDir;

use crate::{PRIVATE, PROBES, TOKEN, curl, daemon, refusal, refusals};

#[test]
fn only_the_token_opens_the_page_and_the_api_and_it_reaches_no_log() {
    require!(Root, Program("curl"));
    let daemon = daemon(&["-vv"]);
    let status = |route: &str, flags: &[&str]| curl(&format!("{}{route}", daemon.url), flags);
    let folder = TempDir::new().unwrap();
    let jar = folder.path().join("cookies").display().to_string();
    assert_eq!(status(&format!("/?token={TOKEN}"), &["--cookie-jar", &jar]), 303);
    assert!(fs::read_to_string(&jar).unwrap().contains("#HttpOnly_"));
    let forged = format!("schedmon-{}=MDEyMzQ1Njc4OQ", daemon.url.rsplit(':').next().unwrap());

    for route in PRIVATE {
        assert_eq!(status(route, &["--oauth2-bearer", TOKEN]), 200, "{route}");
        assert_eq!(status(route, &["--cookie", &jar]), 200, "{route}");
        for wrong in [
            &[][..],
            &["--oauth2-bearer", &TOKEN[..TOKEN.len() - 1]],
            &["--header", "Authorization: Bearer "],
            &["--cookie", &forged],
            &["--url-query", "token=wrong"],
        ] {
            assert_eq!(status(route, wrong), 401, "{route} {wrong:?}");
        }
    }
    assert_eq!(refusals(&daemon, "credentials") as usize, 5 * PRIVATE.len());
    for route in PROBES.into_iter().chain(["/metrics"]) {
        assert_eq!(status(route, &[]), 200, "{route}");
    }
    assert!(!daemon.log().contains("0123456789"));
}

#[test]
fn a_random_token_is_shown_on_a_terminal_and_nowhere_else() {
    require!(Root, Program("curl"));
    let logged = Daemon::start(&["-vv"]);
    assert_eq!(logged.get("/").0, 401);
    assert!(logged.log().contains("--web.token-file") && !logged.log().contains("?token="));

    let tokens = [(); 2].map(|()| {
        let terminal = nix::pty::openpty(None, None).unwrap();
        let listen = "--web.listen-address=127.0.0.1:0";
        let _daemon = Process::spawn(schedmon().arg(listen).stderr(terminal.slave));
        let mut lines = BufReader::new(File::from(terminal.master)).lines().map(Result::unwrap);
        let url =
            lines.find_map(|line| Some(line.trim().strip_prefix("Open ")?.to_owned())).unwrap();
        assert_eq!(curl(&url, &["--location", "--cookie", ""]), 200);
        url.split_once("token=").unwrap().1.to_owned()
    });
    assert_ne!(tokens[0], tokens[1]);
}

#[test]
fn a_flag_leaves_only_the_metrics_and_the_probes() {
    require!(Root, Program("curl"));
    let daemon = daemon(&["--web.disable-ui"]);
    for route in PRIVATE {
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
