//! A flame graph of waits, weighted by time, with each waker stacked on its sleeper.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{Options, from_lines};
use schedmon_common::Nanos;

use crate::model::{Frame, Stacks, Wait};
use crate::reports::titles;

/// Past this much text, the time of new stacks goes to one frame named [`OVERFLOW`].
const MAX_BYTES: usize = 64 << 20;
const OVERFLOW: &str = "(other)";
/// What `inferno` calls the frame under all others.
const ROOT: &str = "";
/// This frame stands between a sleeper's frames and its waker's.
const SEPARATOR: &str = "--";
/// The marks that `flamegraph.pl` knows.
const KERNEL_MARK: &str = "_[k]";
const WAKER_MARK: &str = "_[w]";

pub struct FlameGraph {
    folded: PathBuf,
    svg: PathBuf,
    weights: BTreeMap<String, Nanos>,
    bytes: usize,
}

impl FlameGraph {
    /// Makes sure that both files can be written, and leaves an earlier graph alone until the end.
    pub fn new(stem: &Path) -> Result<Self> {
        ensure!(
            stem.file_name().is_some() && !stem.as_os_str().as_encoded_bytes().ends_with(b"/"),
            "--flame-graph {} names a folder; add a file name",
            stem.display()
        );
        let typed_suffix = stem.extension().is_some_and(|end| end == "svg" || end == "folded");
        let stem = if typed_suffix { stem.with_extension("") } else { stem.into() };
        let [folded, svg] = ["folded", "svg"].map(|suffix| stem.with_added_extension(suffix));
        for path in [&folded, &svg] {
            check_writable(path).with_context(|| {
                format!("cannot write {}; give --flame-graph another place", path.display())
            })?;
        }
        Ok(Self { folded, svg, weights: BTreeMap::new(), bytes: 0 })
    }

    pub fn add(&mut self, wait: &Wait, title: Option<&str>) {
        let mut stack = fold(wait, title);
        if !self.weights.contains_key(&stack) {
            if self.bytes > MAX_BYTES {
                stack = OVERFLOW.into();
            } else {
                self.bytes += stack.len();
            }
        }
        *self.weights.entry(stack).or_default() += wait.length;
    }

    pub fn write(&self) -> Result<()> {
        let micros = |nanos: &Nanos| (nanos + 500) / 1000;
        let lines: Vec<_> = (self.weights.iter().filter(|(_, nanos)| micros(nanos) > 0))
            .map(|(stack, nanos)| format!("{stack} {}\n", micros(nanos)))
            .collect();
        let failed = |path: &Path| format!("cannot write {}", path.display());
        fs::write(&self.folded, lines.concat()).with_context(|| failed(&self.folded))?;
        self.draw(&lines).with_context(|| failed(&self.svg))?;
        tracing::info!("wrote {} and {}", self.folded.display(), self.svg.display());
        Ok(())
    }

    fn draw(&self, lines: &[String]) -> io::Result<()> {
        let mut palette = PaletteMap::default();
        for frame in self.weights.keys().flat_map(|stack| stack.split(';')).chain([ROOT]) {
            palette.insert(frame, color(frame));
        }
        let mut options = Options::default();
        options.title = "Time spent waiting".into();
        options.subtitle = Some("blue: user code, violet: kernel, green: the waker".into());
        options.count_name = "us".into();
        options.bgcolors = Some(BackgroundColor::Grey);
        options.palette_map = Some(&mut palette);
        options.text_truncate_direction = inferno::flamegraph::TextTruncateDirection::Right;
        let mut svg = BufWriter::new(File::create(&self.svg)?);
        if lines.is_empty() {
            svg.write_all(NO_WAITS.as_bytes())?;
        } else {
            from_lines(&mut options, lines.iter().map(String::as_str), &mut svg)?;
        }
        svg.flush()
    }
}

const NO_WAITS: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="400" height="40">
<text x="10" y="25" font-family="monospace">No wait was over the threshold.</text></svg>
"#;

fn check_writable(path: &Path) -> io::Result<()> {
    match File::create_new(path) {
        Ok(_) => fs::remove_file(path),
        Err(_) if path.exists() => OpenOptions::new().append(true).open(path).map(drop),
        Err(error) => Err(error),
    }
}

/// The sleeper from its root up, then its waker from the wakeup back to its root, as `offwaketime`
/// draws them.
fn fold(wait: &Wait, title: Option<&str>) -> String {
    let Stacks { kernel, user } = &wait.stacks;
    let is_main = wait.task.pid == Some(wait.task.tid);
    let name = title.filter(|_| is_main).map_or(&*wait.task.name, titles::role);
    let mut frames = vec![name.replace(' ', "_"), format!("[{}]", wait.state.name())];
    frames.extend(user.iter().rev().map(|frame| label(frame, "")));
    frames.extend(kernel.iter().rev().map(|frame| label(frame, KERNEL_MARK)));
    if let Some(waker) = wait.waker.as_ref().filter(|_| wait.state.is_asleep()) {
        let Stacks { kernel, user } = &waker.stacks;
        frames.push(SEPARATOR.into());
        frames.extend(kernel.iter().chain(user).map(|frame| label(frame, WAKER_MARK)));
        frames.push(format!("{}{WAKER_MARK}", waker.name()));
    }
    for frame in &mut frames {
        // A semicolon would split the frame, and XML has no way to write the other two.
        *frame = frame.replace(';', ":").replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    }
    let stack = frames.join(";");
    // A number before the weight would make it a differential graph.
    match stack.rsplit_once(' ') {
        Some((before, last)) if last.parse::<f64>().is_ok() => format!("{before}_{last}"),
        _ => stack,
    }
}

/// A frame without a name goes by its binary's.
pub fn label(frame: &Frame, mark: &str) -> String {
    match (&frame.function, frame.module.as_deref().and_then(|path| path.rsplit_once('/'))) {
        (None, Some((_, file))) => format!("[{file}]{mark}"),
        _ => format!("{}{mark}", frame.name()),
    }
}

fn color(frame: &str) -> Color {
    let (r, g, b) = match frame {
        ROOT | SEPARATOR => (160, 160, 160),
        _ if frame.ends_with(WAKER_MARK) => (120, 200, 160),
        _ if frame.ends_with(KERNEL_MARK) => (170, 155, 215),
        _ => (120, 170, 215),
    };
    // Neighbors differ in shade, and a function has the same one in every graph.
    let shade = frame.bytes().fold(0, u8::wrapping_add) % 40;
    Color { r: r + shade, g: g + shade, b: b + shade }
}
