//! A command's critical path, as a table.

use super::page::Page;
use crate::explain::why::{Path, PathTime};
use crate::explain::words::duration;

/// The other processes share one row.
const MOST_ROWS: usize = 15;

pub fn write(page: &mut Page, path: &Path) {
    let (lead, rest) = path.text.split_at("The critical path".len());
    page.heading(lead, rest);
    page.space();
    let mut lengths: Vec<_> = path.processes.iter().map(|it| it.duration_seconds).collect();
    lengths.sort_by(|a, b| b.total_cmp(a));
    let least = lengths.get(MOST_ROWS).copied().unwrap_or(-1.0);
    let (shown, rest): (Vec<_>, Vec<_>) =
        path.processes.iter().partition(|process| process.duration_seconds > least);

    let parts = || (0..PathTime::PARTS.len()).filter(|&part| path.time.0[part] > 0.0);
    let row = |name: String, start: String, time: PathTime| {
        let cell = |seconds: f64| if seconds > 0.0 { duration(seconds) } else { "-".into() };
        let cells = parts().map(|part| cell(time.0[part]));
        [name, start, cell(time.total())].into_iter().chain(cells).collect()
    };
    let headings = parts().map(|part| PathTime::PARTS[part][1]);
    let headings = ["process", "from", "on the path"].into_iter().chain(headings);
    let mut rows = vec![headings.map(String::from).collect()];
    rows.extend(shown.iter().map(|it| {
        row(format!("{} ({})", it.name, it.pid), format!("{:.3} s", it.start_seconds), it.time)
    }));
    if !rest.is_empty() {
        let time = std::array::from_fn(|part| rest.iter().map(|it| it.time.0[part]).sum());
        rows.push(row(format!("{} shorter", rest.len()), String::new(), PathTime(time)));
    }
    page.table(2, &rows, |column| column > 0);
    page.space();
}
