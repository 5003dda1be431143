//! The stacks of real Go, Node and Java programs.

use std::fs;
use std::process::Stdio;

use schedmon_tests::{GO_VERSIONS, Process, deploy, eventually, go, require};

use crate::programs::{Project, assert_seen, count, stacks_in};
use crate::support::Tracer;

#[test]
#[ignore = "slow: it builds Go's runtime"]
fn a_stripped_go_program_has_its_names_however_it_was_linked() {
    const SOURCE: &str = r#"package main
        import "syscall"
        type till struct{}
        //go:noinline
        func (*till) awaitOrder() { syscall.Nanosleep(&syscall.Timespec{Nsec: 60e6}, nil) }
        func main() { new(till).awaitOrder() }"#;
    require!(Root, Program("gcc"));
    if !deploy::all_exist(&GO_VERSIONS.map(|version| go(version).join("bin/go"))) {
        return;
    }
    let project = Project::new("main.go", SOURCE);
    for version in GO_VERSIONS {
        for (mode, linker) in
            [("exe", "internal"), ("pie", "internal"), ("exe", "external"), ("pie", "external")]
        {
            println!("Go {version}, {mode}, {linker}");
            project.build(&format!(
                "export GOCACHE='{0}/cache' CGO_ENABLED=1 CC=gcc GOTOOLCHAIN=local; unset GOROOT
                '{0}/bin/go' build -buildmode={mode} -ldflags='-s -w -linkmode={linker}' -o app main.go",
                go(version).display()
            ));
            let stacks = project.stacks("./app");
            assert_seen(
                &stacks,
                "syscall.Nanosleep < main.(*till).awaitOrder < main.main < runtime.main",
            );
            // The innermost function has no frame, so frame pointers alone miss its caller.
            assert_seen(&stacks, "Syscall6 < syscall.RawSyscall6 < syscall.Syscall");
        }
    }
}

/// A process with a perf map, which is removed with it.
struct Runtime(Process);

impl Runtime {
    fn start(project: &Project, script: &str) -> Self {
        let mut process =
            Process::spawn(project.shell(script).stdin(Stdio::piped()).stdout(Stdio::piped()));
        assert_eq!(process.read_line(), "ready");
        Self(process)
    }

    fn trace(&self) -> Tracer {
        Tracer::start(&format!("-p {} -S --than 30ms -g --json", self.0.pid()))
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        let _ = fs::remove_file(format!("/tmp/perf-{}.map", self.0.pid()));
    }
}

/// Waits for a stack that has all of `names`.
fn await_stack(tracer: &Tracer, names: &[&str]) {
    eventually(&names.join(" under "), || {
        stacks_in(&tracer.output())
            .into_iter()
            .find(|it| names.iter().all(|name| it.contains(name)))
    });
}

#[test]
#[ignore = "slow: it runs Node"]
fn node_s_functions_are_named_as_it_compiles_them_and_reuses_their_memory() {
    const SOURCE: &str = r"
        const fs = require('fs');
        globalThis.nap = () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 50);
        console.log('ready');
        for (let round = 0; fs.readSync(0, Buffer.alloc(1)); round++) {
            gc();
            (0, eval)(`(function order_${round}_() { nap(); })`)();
        }";
    const ROUNDS: usize = 12;
    require!(Root, Program("node"));
    let project = Project::new("shop.js", SOURCE);
    let flags =
        "--perf-basic-prof --interpreted-frames-native-stack --expose-gc --no-compilation-cache";
    let mut node = Runtime::start(&project, &format!("exec node {flags} shop.js"));
    let mut tracer = node.trace();
    for round in 0..ROUNDS {
        node.0.go();
        await_stack(&tracer, &[&format!("order_{round}_"), "nap"]);
    }
    let stacks = stacks_in(&tracer.finish());
    let naps = stacks.iter().filter(|stack| stack.contains("order_"));
    assert_eq!(naps.count(), ROUNDS, "{stacks:#?}");
}

#[test]
#[ignore = "slow: it runs a JVM"]
fn java_s_methods_are_named_each_time_that_it_writes_its_map() {
    const SOURCE: &str = r#"
        public class Shop {
            static void morning() throws Exception { Thread.sleep(50); }
            static void evening() throws Exception { Thread.sleep(50); }
            public static void main(String[] arguments) throws Exception {
                morning();
                System.out.println("ready");
                while (System.in.available() == 0) morning();
                evening();
                System.out.println("evening");
                while (true) evening();
            }
        }"#;
    require!(Root, Program("java"), Program("jcmd"));
    let project = Project::new("Shop.java", SOURCE);
    let mut java = Runtime::start(
        project.build("javac Shop.java"),
        "exec java -XX:+PreserveFramePointer -Xcomp -XX:TieredStopAtLevel=1 -XX:-Inline \
         -XX:CompileCommand=quiet -XX:CompileCommand='compileonly,Shop::*' Shop",
    );
    let write_map = format!("jcmd {} Compiler.perfmap", java.0.pid());
    project.build(&write_map);
    let mut tracer = java.trace();
    await_stack(&tracer, &["JVM_Sleep", "Shop.morning()"]);
    java.0.go();
    assert_eq!(java.0.read_line(), "evening");
    project.build(&write_map);
    await_stack(&tracer, &["JVM_Sleep", "Shop.evening()"]);
    let stacks = stacks_in(&tracer.finish());
    assert!(count(&stacks, "JavaMain") > 0, "the walk must pass the compiled frames: {stacks:#?}");
}
