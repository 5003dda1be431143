//! Stacks that need more than a stack pointer and a frame pointer.

use schedmon_tests::{require, vm};

use crate::programs::{Project, assert_seen};

#[test]
fn a_stack_goes_on_past_vfork_a_realigned_frame_and_a_signal_handler() {
    require!(Root);
    let project = Project::new("app.c", include_str!("unusual_frames.c"));
    // A guest has no compiler, and is given the program.
    let mut stacks = if vm::is_guest() {
        project.stacks("unusual_frames")
    } else {
        require!(Program("gcc"));
        project.build("gcc -O2 -fomit-frame-pointer -o app app.c").stacks("./app")
    };
    assert_seen(&stacks, "vfork < launch < run < main");
    assert_seen(&stacks, "usleep < nap < realigned < run < main");
    stacks.retain(|stack| stack.contains("usleep < nap < on_signal < "));
    assert_seen(&stacks, "kill < interrupted < run < main");
}
