//! The tests that may share the machine. Any other test has it to itself.
//!
//! A test belongs here when its result does not depend on how much CPU time it gets, and when it
//! selects its tasks by pid, by cgroup or by a name that no other test uses. Each entry is a suite
//! and the start of its tests' names. They start in this order, so the longest come first.

const QUICK: &[&str] = &[
    "web limits::",
    "schedmon ",
    "waits slow::a_flood",
    "web config::",
    "transport a_peer_that_speaks",
    "web api::",
    "schedmon_common ",
    "daemon prometheus::histogram_quantile",
    "custom_metrics prometheus_scrapes",
    "daemon states::a_long_wait_in_d",
    "daemon lifetimes::a_thread_s_states",
    "findings staged::a_stall",
    "findings staged::the_priority",
    "history socket::",
    "web manual::",
    "web sign_in::",
    "web reload::",
    "web token::",
    "compatibility ",
    "recordings bad_input::",
    "top perf_prof_s_command_lines",
    "waits slow::a_task_in_d",
    "waits slow::every_line",
    "waits slow::scrapes_go_on",
    "waits slow::with_only",
    "waits symbols::",
    "waits hidden_code::",
    "waits unwinding::",
    "waits selection::",
    "waits refusals::",
    "waits summary::",
    "daemon faults::every_thread",
    "daemon faults::nothing_stays",
    "daemon groups::a_",
    "daemon hierarchies::",
    "daemon groups::kernel_threads",
    "daemon groups::one_cgroup",
    "daemon groups::short_lived_cgroups",
    "daemon lifetimes::a_task_in_a_container",
    "daemon lifetimes::a_zombie",
    "daemon prometheus::the_format",
    "daemon quotas::",
    "daemon refusals::a_fit",
    "daemon refusals::another_pid",
    "daemon refusals::lockdown",
    "daemon refusals::no_",
    "daemon regrouping::sleeping_threads",
    "daemon reasons::",
    "daemon settings::",
    "daemon states::idle_tasks",
    "deploy ",
    "custom_metrics bad_selectors",
    "custom_metrics the_file_takes",
    "custom_metrics without_selectors",
    "events formats::",
    "events live::a_command",
    "events live::a_mistake",
    "events live::a_process",
    "events live::a_signal",
    "events live::the_run_ends",
    "pair a_",
    "pair keys_pair",
    "pair ptr_and_size",
    "recordings by_hand::",
    "recordings options::",
    "recordings partial::",
    "recordings text::",
    "recordings why::",
    "top a_mistake",
    "top faults_are_counted",
    "top n_calls",
    "top screen::",
    "top sums_and",
    "transport a_device",
    "transport a_dropped",
    "transport a_truncated",
    "transport top_and_pair",
    "transport two_tcp",
    "why daemon::the_command",
    "why live::a_command",
    "why refusals::",
];

/// Each of these boots one guest, only reads files, or traces programs of its own.
const SLOW: &[&str] = &[
    "daemon kernels::linux_",
    "arm64 guest::the_daemon",
    "daemon kernels::sigkill",
    "daemon realtime::",
    "recordings versus_trace_cmd::",
    "recordings bad_input::no_mutation",
    "waits runtimes::",
    "waits debuginfod::",
    "waits hidden_code::",
    "deploy ",
    "arm64 packages::",
];

/// Its place in the order of starting, or `None` for a test that runs alone.
pub fn rank(title: &str, slow: bool) -> Option<usize> {
    if slow { SLOW } else { QUICK }.iter().position(|start| title.starts_with(start))
}

/// How many run at once. The quick ones mostly wait, and the slow ones keep a CPU busy.
pub fn width(slow: bool) -> usize {
    if slow { 2 } else { 6 }
}
