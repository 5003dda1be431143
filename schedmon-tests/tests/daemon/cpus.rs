//! A group's CPUs and weight, which each kernel and version of cgroups keeps in its own way.

use schedmon_tests::{Cgroup, Cpuset, Daemon, Process, eventually, require, workload};

use crate::pause;

#[test]
#[ignore = "slow: it needs a CPU to stand idle"]
fn a_cpuset_and_a_weight_are_read_from_the_kernel() {
    require!(Root);
    let cgroup = Cgroup::new("confined");
    cgroup.set_weight(2500);
    let cpuset = Cpuset::new(&cgroup, "1");
    let mut tasks = [(); 2].map(|()| workload("confined", &["spin"]));
    for task in &tasks {
        cpuset.add(task.pid());
    }
    let daemon = Daemon::with_api(&["--cgroups", &cgroup.path]);
    tasks.iter_mut().for_each(Process::go);
    let group = eventually("the pinning", || {
        pause(1500);
        daemon.scrape();
        let group = daemon.api("groups?window=1s")["items"][0].take();
        println!("{}", group["finding"]);
        group["finding"].to_string().contains("pinned to CPU 1 by its cpuset,").then_some(group)
    });
    let weight = &group["cpu"]["weight"];
    let set = std::fs::read_to_string(cgroup.file(weight["setting"].as_str().unwrap())).unwrap();
    assert_eq!(weight["value"].to_string(), set.trim());
    assert!(weight["cgroup"] == cgroup.path && group["cpu"]["allowed_cpus"] == "1", "{group}");
}
