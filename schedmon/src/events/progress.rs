//! The bar shown while a file is read.

use std::io::{self, IsTerminal};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A bar over `bytes` on stderr, which clears itself when dropped. It is hidden unless stderr is
/// a terminal, and when rows are going to that terminal as well.
pub fn progress_bar(bytes: u64, rows_follow: bool) -> ProgressBar {
    if rows_follow && io::stdout().is_terminal() {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {eta} left");
    ProgressBar::new(bytes)
        .with_style(style.expect("the template is valid"))
        .with_finish(ProgressFinish::AndClear)
}
