//! Runs tests of a suite inside a guest.

use std::env;
use std::process::Command;

use super::Vm;
use crate::output_of;

impl Vm {
    /// Runs those of this program's own tests whose names start with one of `prefixes`.
    /// `SCHEDMON_TEST_IN_GUEST` may give others, with spaces between them.
    pub fn run_own_tests(self, prefixes: &[&str]) {
        let suite = env::current_exe().unwrap();
        let listing = output_of(Command::new(&suite).arg("--list"));
        let mut tests: Vec<_> =
            listing.lines().filter_map(|line| line.strip_suffix(": test")).collect();
        let chosen = env::var("SCHEDMON_TEST_IN_GUEST").unwrap_or_else(|_| prefixes.join(" "));
        for prefix in chosen.split(' ') {
            assert!(tests.iter().any(|test| test.starts_with(prefix)), "no test is named {prefix}");
        }
        tests.retain(|test| chosen.split(' ').any(|prefix| test.starts_with(prefix)));
        self.program(&suite).run_tests(&suite.file_name().unwrap().to_string_lossy(), &tests);
    }

    /// Runs the tests with these whole names, of a suite that is on the guest's `PATH`.
    pub fn run_tests(self, suite: &str, tests: &[&str]) {
        // The variable lets the harness of stable Rust print each test's time.
        let script = format!(
            "uname -r; RUSTC_BOOTSTRAP=1 {suite} -Zunstable-options --report-time --test-threads 1 \
             --include-ignored --exact {}",
            tests.join(" ")
        );
        let series = self.kernel.series();
        let output = self.run(&script);
        println!("{output}");
        assert!(output.starts_with(&format!("{series}.")));
        assert!(output.contains(&format!("ok. {} passed;", tests.len())));
    }
}
