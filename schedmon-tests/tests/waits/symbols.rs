//! User frames of programs built the ways that production's are.

use std::fs;
use std::process::Command;

use nix::sys::signal::Signal;
use schedmon_tests::{eventually, output_of, require};
use tempfile::TempDir;

use crate::support::{Tracer, functions, json_lines, ready};

/// Naps in a C++ method, and on x86-64 under code that it made itself and lists in a perf map.
const PROGRAM: &str = include_str!("napper.cc");

/// Runs `build` in a folder with `napper.cc`, traces `run` there until it has exited, and gives
/// the functions of its user stacks.
fn functions_seen(build: &str, run: &str) -> Vec<String> {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("napper.cc"), PROGRAM).unwrap();
    output_of(Command::new("sh").args(["-ec", build]).current_dir(&folder));
    let mut napper = ready(Command::new("sh").args(["-ec", run]).current_dir(&folder));
    let mut tracer = Tracer::start(&format!("-p {} -S --than 20ms -g --json", napper.pid()));
    napper.go();
    assert_eq!(napper.read_line(), "done");
    let lines = json_lines(&tracer.finish());
    drop(napper.child.stdin.take());
    assert!(napper.wait().success());
    lines.iter().flat_map(|wait| functions(&wait["user_stack"])).map(String::from).collect()
}

#[track_caller]
fn assert_has(functions: &[String], name: &str) {
    assert!(functions.iter().any(|function| function == name), "no {name} in {functions:?}");
}

const METHOD: &str = "shop::Till::nap(int)";

#[test]
fn optimized_cpp_without_frame_pointers_is_unwound_and_demangled_even_when_deleted() {
    require!(Root, Program("g++"));
    let build = "g++ -O2 -fomit-frame-pointer -o napper napper.cc";
    let functions = functions_seen(build, "exec 3<napper; rm napper; exec /proc/self/fd/3");
    assert_has(&functions, METHOD);
    assert_has(&functions, "main");
}

#[test]
fn a_stripped_binary_is_named_by_its_debug_link_but_not_by_another_build_s() {
    require!(Root, Program("g++"));
    let build = "g++ -O2 -o napper napper.cc; objcopy --only-keep-debug napper napper.debug
        objcopy --strip-all --add-gnu-debuglink=napper.debug napper";
    assert_has(&functions_seen(build, "exec ./napper"), METHOD);
    let stale = format!("{build}; g++ -O2 -Wl,--build-id=0x1234 -o napper.debug napper.cc");
    let functions = functions_seen(&stale, "exec ./napper");
    assert!(!functions.is_empty() && !functions.contains(&METHOD.into()), "{functions:?}");
}

#[test]
fn in_another_mount_namespace_the_binary_its_debug_file_and_its_perf_map_are_found() {
    require!(Root, Program("g++"), Program("unshare"));
    let build = "id=0123456789abcdef; mkdir -p root/tmp root/usr/lib/debug/.build-id/01
        g++ -O2 -static -Wl,--build-id=0x$id -o root/napper napper.cc
        objcopy --only-keep-debug root/napper root/usr/lib/debug/.build-id/01/${id#01}.debug
        strip root/napper";
    let run = "exec unshare --mount sh -ec \
        'mount -t tmpfs none /mnt; cp -r root/. /mnt; exec unshare --root /mnt /napper jit'";
    let functions = functions_seen(build, run);
    assert_has(&functions, METHOD);
    if cfg!(target_arch = "x86_64") {
        assert_has(&functions, "LShop;compiled method");
    }
}

#[test]
fn a_binary_that_is_rewritten_in_place_is_read_again() {
    require!(Root, Program("g++"));
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("napper.cc"), PROGRAM).unwrap();
    let shell = |script| output_of(Command::new("sh").args(["-ec", script]).current_dir(&folder));
    shell("g++ -O2 -o first napper.cc; g++ -O2 -DTill=Desk -o second napper.cc");
    let mut tracer = Tracer::start("--filter napper -S --than 20ms -g --json");
    for (script, class) in [("cp first napper", "Till"), ("cp second napper", "Desk")] {
        shell(script);
        shell("./napper </dev/null");
        eventually(class, || {
            tracer.output().contains(&format!("shop::{class}::nap")).then_some(())
        });
    }
    tracer.finish();
}

#[test]
fn a_selected_process_that_exits_right_after_its_wait_has_names() {
    require!(Root, Program("g++"));
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("napper.cc"), PROGRAM).unwrap();
    output_of(Command::new("g++").args(["-O2", "-o", "napper", "napper.cc"]).current_dir(&folder));
    let mut napper = ready(&mut Command::new(folder.path().join("napper")));
    let mut tracer = Tracer::start(&format!("-p {} -S --than 20ms -g --json", napper.pid()));
    tracer.process.stop();
    drop(napper.child.stdin.take());
    assert!(napper.wait().success());
    tracer.process.signal(Signal::SIGCONT);
    let output = tracer.finish();
    assert!(output.contains(METHOD), "{output}");
}
