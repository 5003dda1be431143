//! Stacks that need more than a stack pointer and a frame pointer.

use schedmon_tests::require;

use crate::programs::{Project, assert_seen};

pub const PROGRAM: &str = include_str!("unusual_frames.c");

#[track_caller]
pub fn assert_whole(stacks: &[String]) {
    assert_seen(stacks, "vfork < launch < run < main");
    assert_seen(stacks, "usleep < nap < realigned < run < main");
    let in_handler = stacks.iter().filter(|stack| stack.contains("usleep < nap < on_signal < "));
    assert_seen(&in_handler.cloned().collect::<Vec<_>>(), "kill < interrupted < run < main");
}

#[test]
fn a_stack_goes_on_past_vfork_a_realigned_frame_and_a_signal_handler() {
    require!(Root, Program("gcc"));
    let project = Project::new("app.c", PROGRAM);
    assert_whole(&project.build("gcc -O2 -fomit-frame-pointer -o app app.c").stacks("./app"));
}
