//! Stacks that need more than a stack pointer and a frame pointer.

use schedmon_tests::require;

use crate::programs::{Project, assert_seen};

#[test]
fn a_stack_goes_on_past_vfork_a_realigned_frame_and_a_signal_handler() {
    require!(Root, Program("gcc"));
    let project = Project::new("app.c", include_str!("unusual_frames.c"));
    let mut stacks = project.build("gcc -O2 -fomit-frame-pointer -o app app.c").stacks("./app");
    assert_seen(&stacks, "vfork < launch < run < main");
    assert_seen(&stacks, "usleep < nap < realigned < run < main");
    stacks.retain(|stack| stack.contains("usleep < nap < on_signal < "));
    assert_seen(&stacks, "kill < interrupted < run < main");
}
