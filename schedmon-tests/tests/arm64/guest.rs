//! Tests of the suites `daemon` and `waits`, built for arm64 and run on Debian's kernel for it.
//!
//! That kernel refuses `fexit` and has no `sched_exit_tp`, so user stacks come by a kprobe.
//! Emulation on x86-64 does not show arm64's weaker ordering of stores.

use std::path::Path;
use std::process::Command;

use schedmon_tests::vm::{Kernel, Vm, arm64};
use schedmon_tests::{checkout, deploy, output_of, require};
use tempfile::TempDir;

/// A guest with the binary and these programs of the cross build. None skips the test.
fn guest_with(programs: &[&str]) -> Option<Vm> {
    let needed = [Kernel::V6_1Arm64.image(), arm64::programs().join("schedmon")];
    let add = |vm, name: &&str| with_program(vm, &arm64::programs().join(name));
    deploy::all_exist(&needed)
        .then(|| programs.iter().chain(&["schedmon"]).fold(Vm::new(Kernel::V6_1Arm64), add))
}

fn with_program(vm: Vm, program: &Path) -> Vm {
    vm.file(program, &format!("/usr/local/bin/{}", program.file_name().unwrap().display()))
}

/// Builds a C file of the suites, with signed return addresses and without frame pointers.
fn with_c_program(vm: Vm, source: &str) -> Vm {
    let source = checkout().join("schedmon-tests/tests").join(source);
    let folder = TempDir::new().unwrap();
    let program = folder.path().join(source.file_stem().unwrap());
    let mut compiler = Command::new(arm64::COMPILER);
    compiler.args(["-O2", "-static", "-fomit-frame-pointer", "-mbranch-protection=standard"]);
    output_of(compiler.arg(&source).arg("-o").arg(&program));
    with_program(vm, &program)
}

#[test]
#[ignore = "slow: it boots a guest"]
fn the_daemon_agrees_with_the_kernel_s_counters_and_knows_the_reasons() {
    require!(Program("cpio"));
    let Some(vm) = guest_with(&["daemon", "workload", "sleeper"]) else { return };
    let tests = [
        "states::run_queue_wait_and_runs_agree_with_schedstat",
        "reasons::this_architecture_s_calls_have_their_reasons",
    ];
    vm.run_tests("daemon", &tests);
}

/// This has the machine to itself, since a guest that stalls shortens the naps that it measures.
#[test]
#[ignore = "slow: it boots a guest"]
fn waits_have_their_wakers_and_whole_user_stacks() {
    require!(Program("cpio"), Program(arm64::COMPILER));
    let Some(vm) = guest_with(&["waits", "workload", "waiter"]) else { return };
    let tests = [
        "task_state::a_nap_has_its_length_its_frames_and_an_interrupt_for_a_waker",
        "task_state::a_pipe_s_writer_is_the_waker_and_a_new_thread_is_followed",
        "unwinding::a_stack_goes_on_past_vfork_a_realigned_frame_and_a_signal_handler",
        "refusals::machine::a_refused_kprobe_names_the_setting",
    ];
    // This CPU signs return addresses, by an algorithm that is quick to emulate.
    let vm = vm.qemu_flags(&["-cpu", "max,pauth-impdef=on,sve=off,sme=off"]);
    with_c_program(vm, "waits/unusual_frames.c").run_tests("waits", &tests);
}
