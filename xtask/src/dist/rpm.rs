//! The `.rpm`, for RHEL, Fedora and their kin.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use schedmon_tests::deploy;

use super::VERSION;
use crate::shell::Run;

/// `architecture` is that of the binary in `tree`, as `uname -m` names it.
pub fn build(tree: &Path, out: &Path, architecture: &str, level: u8) -> Result<()> {
    let scratch = tempfile::tempdir_in(out)?;
    let mut rpmbuild = Command::new("rpmbuild");
    for definition in [
        format!("_topdir {}", scratch.path().display()),
        format!("_dbpath {}", scratch.path().display()),
        format!("_rpmdir {}", out.display()),
        "_rpmfilename %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm".into(),
        format!("_binary_payload w{level}.gzdio"),
        format!("schedmon_version {VERSION}"),
        format!("tree {}", tree.display()),
    ] {
        rpmbuild.arg("--define").arg(definition);
    }
    rpmbuild.args(["-bb", "--quiet", "--target", architecture]);
    rpmbuild.arg(deploy::path("rpm/schedmon.spec")).read().map(drop)
}
