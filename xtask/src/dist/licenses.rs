//! The licences of the libraries in the binary, its eBPF objects and its page.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use spdx::{Expression, ParseMode};

use crate::shell::{Run, cargo};

/// These ask for a notice. CDDL-1.0, which `inferno` has, covers only that crate's own files, and
/// also asks that the notice tell how to get their source.
const ACCEPTED: &[&str] = &[
    "Apache-2.0",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "CDDL-1.0",
    "ISC",
    "MIT",
    "Unicode-3.0",
    "Zlib",
];

const PREAMBLE: &str = "\
The schedmon binary contains the libraries listed below, the Rust standard
library (MIT OR Apache-2.0), and, when it is static, the GNU C Library of the
machine that built it (LGPL-2.1-or-later) and GCC's runtime (GPL-3.0-or-later
WITH GCC-exception-3.1). To link it with another C library, build it from source.

The crates are unmodified. `cargo vendor`, in schedmon's source, fetches theirs.
";

/// Cargo's name for the target of this machine.
pub const HOST: &str = "host-tuple";

struct Crate {
    /// Its name and version.
    title: String,
    license: String,
    folder: PathBuf,
}

pub fn check() -> Result<()> {
    accepted_crates(HOST).map(drop)
}

/// The list of crates, and then each distinct text with the crates that carry it.
pub fn notice(target: &str) -> Result<String> {
    let crates = accepted_crates(target)?;
    let mut notice = format!("{PREAMBLE}\n");
    let mut texts: BTreeMap<String, BTreeSet<&str>> = BTreeMap::new();
    for Crate { title, license, folder } in &crates {
        writeln!(notice, "{title:<40} {license}")?;
        for text in texts_in(folder)? {
            texts.entry(text).or_default().insert(title);
        }
    }
    let rule = "=".repeat(79);
    for (text, titles) in texts {
        writeln!(notice, "\n{rule}\n{}\n{rule}\n\n{text}", Vec::from_iter(titles).join("\n"))?;
    }
    Ok(notice)
}

fn accepted_crates(target: &str) -> Result<Vec<Crate>> {
    let mut crates = linked_crates(target)?;
    crates.push(Crate {
        title: "uPlot (JavaScript, in the page)".into(),
        license: "MIT".into(),
        folder: schedmon_tests::checkout().join("schedmon/src/web/page/uplot"),
    });
    let refused = crates.iter().filter(|each| !is_accepted(&each.license));
    let refused: Vec<_> =
        refused.map(|each| format!("{} ({})", each.title, each.license)).collect();
    ensure!(
        refused.is_empty(),
        "these licences are not accepted: {}; replace the crate, or review its terms and add them to {}",
        refused.join(", "),
        file!()
    );
    Ok(crates)
}

fn is_accepted(license: &str) -> bool {
    Expression::parse_mode(license, ParseMode::LAX).is_ok_and(|expression| {
        expression.evaluate(|term| term.license.id().is_some_and(|id| ACCEPTED.contains(&id.name)))
    })
}

/// `cargo tree` knows which features are on, and `cargo metadata` where the sources are.
fn linked_crates(target: &str) -> Result<Vec<Crate>> {
    let tree = cargo(["tree", "--locked", "--edges=normal,no-proc-macro", "--prefix=none"])
        .args(["--package=schedmon", "--package=schedmon-ebpf", "--target", target])
        .read()?;
    let linked: BTreeSet<_> = tree.lines().filter_map(|line| line.split(" (").next()).collect();
    let metadata =
        cargo(["metadata", "--locked", "--format-version=1", "--filter-platform", target])
            .read()?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let packages = metadata["packages"].as_array().context("cargo metadata lists no packages")?;
    let foreign = packages.iter().filter(|package| !package["source"].is_null()).map(|package| {
        let field = |name: &str| package[name].as_str().unwrap_or_default();
        Crate {
            title: format!("{} v{}", field("name"), field("version")),
            license: field("license").into(),
            folder: Path::new(field("manifest_path")).with_file_name(""),
        }
    });
    Ok(foreign.filter(|each| linked.contains(each.title.as_str())).collect())
}

/// Licence files at any depth, since a crate that bundles a C library keeps its licence beside it.
fn texts_in(folder: &Path) -> Result<Vec<String>> {
    let mut texts = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_uppercase();
        if entry.file_type()?.is_dir() {
            texts.extend(texts_in(&entry.path())?);
        } else if ["LICENSE", "LICENCE", "NOTICE", "COPYRIGHT"]
            .iter()
            .any(|start| name.starts_with(start))
        {
            texts.push(String::from_utf8_lossy(&fs::read(entry.path())?).trim().into());
        }
    }
    Ok(texts)
}
