//! `schedmon stuck`.

use schedmon_tests::{Cgroup, output_of, require, schedmon};

use crate::support::{has_frame, json_lines, waiter};

#[test]
fn tasks_in_d_are_grouped_by_stack_with_their_workload() {
    require!(Root);
    let cgroup = Cgroup::new("stuck");
    let mut tasks = ["first", "second", "asleep"].map(|name| waiter(name, "block 1 600000"));
    for task in &tasks {
        cgroup.add(task.pid());
    }
    let stuck = || {
        let mut command = schedmon();
        command.args(["stuck", "--cgroups", &cgroup.path]);
        command
    };
    assert_eq!(output_of(&mut stuck()), "");
    for task in &mut tasks[..2] {
        task.go();
        task.await_state('D');
    }

    let [group] = &json_lines(&output_of(stuck().arg("--json")))[..] else { panic!("one stack") };
    assert!(has_frame(&group["kernel_stack"], "clone"), "{group:#}");
    let listed = group["tasks"].as_array().unwrap();
    assert_eq!(listed.len(), 2);
    for task in &tasks[..2] {
        let listed = listed.iter().find(|listed| listed["tid"] == task.pid()).unwrap();
        assert_eq!(
            (&listed["cgroup"], &listed["state"]),
            (&(*cgroup.path).into(), &"blocked".into())
        );
    }
    let text = output_of(&mut stuck());
    assert!(text.starts_with("== 2 tasks") && text.contains(&cgroup.path), "{text}");
}
