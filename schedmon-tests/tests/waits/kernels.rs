//! The programs on Debian's kernels, which take user stacks by `fexit` and have pure cgroup v2.

use std::env;

use schedmon_tests::vm::{Kernel, Vm};
use schedmon_tests::{binary, require};

/// Between them they load and run every program.
const TESTS: [&str; 4] = [
    "a_nap_has_its_length_its_frames_and_an_interrupt_for_a_waker",
    "a_pipe_s_writer_is_the_waker_and_a_new_thread_is_followed",
    "a_cgroup_made_later_is_selected_with_its_descendants",
    "a_task_in_d_is_logged_while_it_is_stuck_and_when_it_wakes",
];

#[test]
#[ignore = "slow: it boots guests"]
fn older_kernels_give_the_same_answers() {
    require!(Vm);
    let suite = env::current_exe().unwrap();
    let name = suite.file_name().unwrap().display();
    let script = format!("{name} --test-threads 1 {}", TESTS.join(" "));
    let guests = Kernel::CLOUD.map(|kernel| {
        let programs = ["schedmon", "waiter", "workload"].map(binary);
        let vm = programs.iter().fold(Vm::new(kernel), |vm, program| vm.program(program));
        vm.program(&suite).start(&script)
    });
    for mut guest in guests {
        let output = guest.finish();
        assert!(output.contains(&format!("{} passed", TESTS.len())), "{output}");
    }
}
