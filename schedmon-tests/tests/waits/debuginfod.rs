//! `DEBUGINFOD_URLS`, against servers of the test's own on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use schedmon_tests::{Daemon, Process, eventually, require, schedmon};

use crate::hidden_code::NAPPER;
use crate::programs::{Project, assert_seen, stacks_in};

const PATH: &str = "/buildid/0123456789abcdef/debuginfo";
const NAMED: &str = "usleep < worker < main";
const UNNAMED: &str = "usleep < ? < ?";

struct Server {
    url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    fn start(debug_file: Option<Vec<u8>>) -> Self {
        Self::with(PATH, debug_file)
    }

    /// It has `body` at `place`, and nothing else.
    fn with(place: &'static str, body: Option<Vec<u8>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let seen = requests.clone();
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let path = head[0].split(' ').nth(1).unwrap();
                seen.lock().unwrap().push(path.into());
                let body = body.as_deref().filter(|_| path == place);
                let (status, body) =
                    body.map_or(("404 Not Found", &[][..]), |body| ("200 OK", body));
                let head = format!(
                    "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
                    body.len()
                );
                let _ = stream.write_all(&[head.as_bytes(), body].concat());
            }
        });
        Self { url, requests }
    }

    fn requests_for_the_program(&self) -> usize {
        self.requests.lock().unwrap().iter().filter(|path| *path == PATH).count()
    }
}

/// A stripped program, and its debug file.
fn build() -> (Project, Vec<u8>) {
    let project = Project::new("app.c", NAPPER);
    project.build(
        "gcc -O2 -Wl,--build-id=0x0123456789abcdef -o app app.c
        objcopy --only-keep-debug app names; strip app",
    );
    let names = fs::read(project.folder.path().join("names")).unwrap();
    (project, names)
}

/// The program's stacks, and the messages.
fn trace(project: &Project, urls: &str, cache: &str) -> (Vec<String>, String) {
    let mut tracer = project.tracer("./app");
    tracer
        .env("DEBUGINFOD_URLS", urls)
        .env("DEBUGINFOD_CACHE_PATH", project.folder.path().join(cache));
    tracer
        .env("DEBUGINFOD_TIMEOUT", "3")
        .env("NO_PROXY", "*")
        .env("SSL_CERT_FILE", "authority.pem");
    let output = tracer.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(output.status.success(), "{stderr}");
    (stacks_in(&stdout), stderr)
}

#[test]
#[ignore = "slow: it waits for a server that never answers"]
fn a_command_gets_names_from_the_first_server_that_has_them_and_keeps_them() {
    require!(Root, Program("gcc"));
    let (project, names) = build();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = format!("http://{}", silent.local_addr().unwrap());
    let other_build = fs::read(project.build("gcc -O2 -o other app.c").folder.path().join("other"));
    let [empty, wrong, right] = [None, other_build.ok(), Some(names.clone())].map(Server::start);

    let (stacks, messages) =
        trace(&project, &format!("{silent} {} {}", empty.url, wrong.url), "cache");
    assert_seen(&stacks, UNNAMED);
    for (url, warnings) in [(&silent, 1), (&empty.url, 0), (&wrong.url, 1)] {
        assert_eq!(messages.matches(&format!("from {url},")).count(), warnings, "{messages}");
    }

    let urls = format!(" {}  {}/\n", empty.url, right.url);
    for _ in 0..2 {
        assert_seen(&trace(&project, &urls, "cache").0, NAMED);
        assert_eq!(right.requests_for_the_program(), 1);
    }
    assert!(
        fs::read(project.folder.path().join("cache/0123456789abcdef/debuginfo")).unwrap() == names
    );
    assert_seen(&trace(&project, &urls, "app/no folder").0, NAMED);
}

#[test]
#[ignore = "slow: it runs perf"]
fn a_recording_of_perf_s_is_named_by_the_build_that_it_was_made_of() {
    require!(Root, Program("gcc"), Program("perf"), Program("unshare"));
    let project = Project::new("app.c", NAPPER);
    project.build(
        "gcc -O0 -Wl,--build-id=0x0123456789abcdef -o app app.c
        HOME=$PWD unshare --mount sh -c 'mount -t tracefs none /sys/kernel/tracing
        perf record -q --no-bpf-event --buildid-all -o perf.data -g -e sched:sched_switch -- ./app </dev/null'",
    );
    let folder = project.folder.path();
    let server =
        Server::with("/buildid/0123456789abcdef/executable", fs::read(folder.join("app")).ok());
    // Whether it has the old names, has the new ones, and warns.
    let report = |urls: &str| {
        let mut trace = schedmon();
        trace.args(["trace", "-g", "--input", "perf.data"]).current_dir(folder).env("HOME", folder);
        trace
            .env("DEBUGINFOD_URLS", urls)
            .env("DEBUGINFOD_CACHE_PATH", "cache")
            .env("NO_PROXY", "*");
        let output = trace.output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.success(), "{text}");
        [" main+", " other+", "not the build that was recorded"].map(|part| text.contains(part))
    };
    assert_eq!(report(""), [true, false, false]);
    project.build("gcc -O0 -o app app.c; objcopy --redefine-sym main=other app");
    assert_eq!(report(""), [true, false, false], "from perf's cache");
    project.build("rm -r .debug");
    assert_eq!(report(""), [false, false, true]);
    assert_eq!(report(&server.url), [true, false, false]);
}

#[test]
#[ignore = "slow: it makes certificates"]
fn a_server_with_tls_must_be_trusted() {
    require!(Root, Program("gcc"), Program("openssl"));
    let (project, _) = build();
    project.build(&format!(
        "mkdir -p $(dirname .{PATH}); mv names .{PATH}
        set -- req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc
        openssl \"$@\" -subj /CN=authority -keyout authority.key -out unknown.pem
        openssl \"$@\" -subj /CN=server -keyout server.key -out server.pem -CA unknown.pem \
            -CAkey authority.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false"
    ));
    let script = "exec openssl s_server -WWW -accept 127.0.0.1:0 -cert server.pem -key server.key";
    let mut server =
        Process::spawn(project.shell(script).stdout(Stdio::piped()).stderr(Stdio::null()));
    let url =
        eventually("its address", || Some(server.read_line().strip_prefix("ACCEPT ")?.to_owned()));
    let url = format!("https://{url}");

    let (stacks, messages) = trace(&project, &url, "cache");
    assert_seen(&stacks, UNNAMED);
    assert!(messages.contains("certificate"), "{messages}");
    project.build("mv unknown.pem authority.pem");
    assert_seen(&trace(&project, &url, "cache").0, NAMED);
}

#[test]
#[ignore = "slow: it waits for the daemon's log"]
fn the_daemon_asks_no_server_and_maps_no_file_but_its_own_code() {
    const SOURCE: &str =
        "#include <unistd.h>\nint main(void) { if (!vfork()) { usleep(300000); _exit(0); } }";
    require!(Root, Program("gcc"));
    let project = Project::new("app.c", SOURCE);
    let (server, log) = (Server::start(None), project.folder.path().join("slow.jsonl"));
    let mut command = schedmon();
    command.args(["serve", "--filter", "debuginfod-app", "--slow.log"]).arg(&log);
    let daemon =
        Daemon::start_with(command.env("DEBUGINFOD_URLS", &server.url).env("NO_PROXY", "*"));
    project.build("gcc -s -o debuginfod-app app.c; ./debuginfod-app");
    eventually("a stack", || {
        fs::read_to_string(&log).ok().filter(|it| it.contains("kernel_stack"))
    });
    assert_eq!(*server.requests.lock().unwrap(), [""; 0]);

    let maps = fs::read_to_string(format!("/proc/{}/maps", daemon.process.pid())).unwrap();
    let path = |line: &str| Some(line[line.find(" /")?..].to_owned());
    let code: Vec<_> =
        maps.lines().filter(|line| line.contains(" r-xp ")).filter_map(path).collect();
    assert!(maps.lines().filter_map(path).all(|path| code.contains(&path)), "{maps}");
}
