//! Code whose names or files are not in the obvious place, or change while they are read.

use std::fs;
use std::io::Read;
use std::process::Stdio;

use schedmon_tests::{Process, eventually, output_of, require, schedmon};

use crate::programs::{Project, assert_seen, stacks_in};
use crate::support::{Tracer, ready};

/// It says `ready`, and naps until its input ends. With an argument, its main thread exits first.
pub const NAPPER: &str = r#"
    #include <poll.h>
    #include <pthread.h>
    #include <unistd.h>
    __attribute__((noipa)) static int await_order(void) {
        return poll(&(struct pollfd){0, POLLIN}, 1, 50) == 0;
    }
    __attribute__((noipa)) static void *worker(void *unused) {
        if (write(1, "ready\n", 6) == 6) do usleep(40000); while (await_order());
        return unused;
    }
    int main(int count, char **arguments) {
        pthread_t thread;
        if (count == 1) return !!worker(0);
        pthread_create(&thread, 0, worker, 0);
        pthread_exit(0);
    }"#;

/// Traces a process that is already running, until it has napped under `frames`.
#[track_caller]
fn assert_running_has(napper: &Process, frames: &str) {
    let mut tracer = Tracer::start(&format!("-p {} -S --than 30ms -g --json", napper.pid()));
    eventually("some waits", || (tracer.output().lines().count() >= 4).then_some(()));
    assert_seen(&stacks_in(&tracer.finish()), frames);
}

#[test]
fn a_binary_as_fedora_ships_it_is_named_by_both_of_its_tables() {
    require!(Root, Program("gcc"), Program("xz"));
    let project = Project::new("app.c", NAPPER);
    project.build(
        "gcc -O2 -rdynamic -o app app.c
        objcopy --only-keep-debug app debug
        objcopy --strip-all --keep-symbol await_order --keep-symbol worker debug names
        xz names; strip app
        head -c 200 names.xz >cut.xz; objcopy --add-section .gnu_debugdata=cut.xz app damaged
        objcopy --add-section .gnu_debugdata=names.xz app",
    );
    assert_seen(&project.stacks("./app"), "usleep < worker < main");
    assert_seen(&project.stacks("./damaged"), "usleep < ? < main");
}

#[test]
#[ignore = "slow: it traces and records"]
fn a_process_whose_main_thread_has_exited_has_stacks() {
    require!(Root, Program("gcc"), Program("unshare"));
    let project = Project::new("app.c", NAPPER);
    project.build("gcc -O0 -pthread -o app app.c; mkdir private");
    let start = |script| {
        let napper =
            Process::spawn(project.shell(script).stdin(Stdio::piped()).stdout(Stdio::null()));
        let process = procfs::process::Process::new(napper.pid() as i32).unwrap();
        eventually("a zombie", || (process.stat().unwrap().state == 'Z').then_some(()));
        napper
    };
    // Its debug file is found only through its root.
    let hidden = start(
        "exec unshare --mount sh -ec 'mount -t tmpfs none private; cd private
        objcopy --only-keep-debug ../app names; objcopy -S --add-gnu-debuglink=names ../app app
        exec ./app thread'",
    );
    assert_running_has(&hidden, "poll < await_order < worker");

    let napper = start("exec ./app thread");
    let pid = napper.pid().to_string();
    let run =
        |words: &str| output_of(schedmon().args(words.split(' ')).current_dir(&project.folder));
    run(&format!("record -g -e sched:sched_switch -o perf.data -p {pid} --duration 1s"));
    let trace = run("trace -g --input perf.data");
    assert!(trace.contains(" worker+"), "{trace}");

    // A wait that is still open is unwound from the process's own memory.
    napper.signal(nix::sys::signal::Signal::SIGSTOP);
    let stacks =
        stacks_in(&run(&format!("task-state -p {pid} --than 30ms -g --json --duration 1s")));
    assert_seen(&stacks, "worker");
}

#[test]
#[ignore = "slow: it traces three programs"]
fn a_program_that_was_replaced_or_never_a_file_has_its_own_names() {
    require!(Root, Program("gcc"), Program("setpriv"));
    let project = Project::new("app.c", NAPPER);
    let loader = r#"#define _GNU_SOURCE
        #include <sys/mman.h>
        #include <sys/sendfile.h>
        #include <unistd.h>
        int main(int count, char **arguments, char **environment) {
            int program = memfd_create("app", MFD_CLOEXEC);
            sendfile(program, 3, 0, 1 << 30);
            return fexecve(program, arguments, environment);
        }"#;
    fs::write(project.folder.path().join("loader.c"), loader).unwrap();
    project
        .build("gcc -o loader loader.c; gcc -O2 -o app app.c; gcc -O2 -Dworker=other -o new app.c");
    assert_running_has(
        &ready(&mut project.shell("exec ./loader 3<app")),
        "await_order < worker < main",
    );

    let napper = ready(&mut project.shell("exec ./app"));
    project.build("mv new app");
    assert_running_has(&napper, "await_order < worker < main");

    // Without these capabilities, `/proc/PID/map_files` is closed.
    let mut tracer = std::process::Command::new("setpriv");
    tracer.arg("--bounding-set=-sys_admin,-checkpoint_restore").arg(schedmon().get_program());
    tracer.args(
        format!("task-state -p {} -S --than 30ms -g --json --duration 1s", napper.pid()).split(' '),
    );
    assert_seen(&stacks_in(&output_of(&mut tracer)), "await_order < worker < main");
}

#[test]
#[ignore = "slow: it records"]
fn files_that_shrink_under_a_report_neither_kill_it_nor_change_its_names() {
    const FUNCTIONS: usize = 1000;
    require!(Root, Program("gcc"));
    let each =
        |text: &str| (0..FUNCTIONS).map(|n| text.replace('#', &n.to_string())).collect::<String>();
    // The kernel's chain skips the caller of a libc without frame pointers.
    let source = format!(
        "int usleep(int); void nap(void) {{ usleep(100); }} {} int main(void) {{ {} }}",
        each("void step_#(void) { nap(); }"),
        each("step_#();")
    );
    let project = Project::new("app.c", &source);
    project.build(
        "gcc -O0 -o whole app.c; objcopy --only-keep-debug whole names
        objcopy -S --add-gnu-debuglink=names whole app",
    );
    let command = |words: &str| {
        let mut command = schedmon();
        command.args(words.split(' ')).current_dir(&project.folder);
        command
    };
    output_of(&mut command("record -g -e sched:sched_switch -o perf.data -- ./app"));
    let report = "trace -g --input perf.data --vmlinux whole";
    let undisturbed = output_of(&mut command(report));
    assert!(undisturbed.matches(" step_").count() > FUNCTIONS / 2, "{undisturbed}");

    // The report has named its first frames, and waits for the pipe to drain.
    let mut reader = Process::spawn(command(report).stdout(Stdio::piped()));
    let mut pipe = reader.child.stdout.take().unwrap();
    let mut text = vec![0; undisturbed.find(" step_").unwrap() + 6];
    pipe.read_exact(&mut text).unwrap();
    let maps = fs::read_to_string(format!("/proc/{}/maps", reader.pid())).unwrap();
    assert!(!maps.contains(project.folder.path().to_str().unwrap()), "{maps}");
    project.build("truncate --size 0 app names whole");
    pipe.read_to_end(&mut text).unwrap();
    assert!(reader.wait().success());
    assert!(text == undisturbed.as_bytes());
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "slow: it naps for a second"]
fn generated_code_has_the_name_that_it_had_at_the_time() {
    use crate::programs::count;
    require!(Root, Program("gcc"));
    // After each name it waits for its input, so that the report has caught up before the next.
    let source = r#"
        #include <stdio.h>
        #include <string.h>
        #include <sys/mman.h>
        #include <unistd.h>
        int main(void) {
            // push %rbp; mov %rsp,%rbp; call *%rsi; pop %rbp; ret
            char code[] = "\x55\x48\x89\xe5\xff\xd6\x5d\xc3", path[64], line[64];
            char *page = memcpy(mmap(0, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), code, 8);
            sprintf(path, "/tmp/perf-%d.map", getpid());
            setbuf(stdout, 0);
            for (puts("ready"); fgets(line, sizeof line, stdin);) {
                FILE *map = fopen(path, (char[]){line[0], 0});
                fprintf(map, "%lx 10 %s", (long)page + line[1] - '0', line + 2);
                fclose(map);
                ((void (*)(int, int (*)(useconds_t)))page)(50000, usleep);
            }
            return unlink(path);
        }"#;
    let project = Project::new("app.c", source);
    let mut compiler = ready(&mut project.build("gcc -O1 -o app app.c").shell("exec ./app"));
    let mut tracer = Tracer::start(&format!("-p {} -S --than 30ms -g --json", compiler.pid()));
    let mut input = compiler.child.stdin.take().unwrap();
    // It appends or rewrites, and the code begins this far into the page.
    let steps = [("a2", "first"), ("a0", "overlapping"), ("a0", "in place"), ("w0", "rewritten")];
    for (done, (how, name)) in steps.into_iter().enumerate() {
        std::io::Write::write_all(&mut input, format!("{how}{name}\n").as_bytes()).unwrap();
        eventually(name, || (count(&stacks_in(&tracer.output()), "usleep") > done).then_some(()));
    }
    let stacks = stacks_in(&tracer.finish());
    drop(input);
    compiler.wait();
    for (_, name) in steps {
        assert_eq!(count(&stacks, &format!("usleep < {name}")), 1, "{stacks:#?}");
    }
}
