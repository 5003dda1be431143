//! Tools that go into the cache rather than onto the machine.

use std::fs;
use std::process::Command;

use anyhow::Result;
use schedmon_tests::deploy;

use crate::shell::Run;
use crate::tools::{apt, conda, unless_current};

pub fn python() -> Result<()> {
    let folder = deploy::python();
    unless_current(&folder, &deploy::read("grafana/requirements.txt"), || {
        apt(&["python3-venv"])?;
        Command::new("python3").args(["-m", "venv"]).arg(&folder).run()?;
        Command::new(folder.join("bin/pip"))
            .args(["install", "--quiet", "--disable-pip-version-check", "--requirement"])
            .arg(deploy::path("grafana/requirements.txt"))
            .run()
    })
}

pub fn kubernetes() -> Result<()> {
    let (folder, version) = (deploy::kubernetes(), deploy::KUBERNETES_VERSION);
    let packages = format!(
        "kubernetes-server={version} kubernetes-node={version} kubernetes-client={version} \
         kubernetes-helm=4 etcd cni-plugins prometheus"
    );
    conda(&folder, &packages)
}

/// Installing these would start a service, and would remove Docker's own containerd.
pub fn runtime() -> Result<()> {
    let folder = deploy::runtime();
    let script = r#"apt-get download -qq containerd runc && for deb in ./*.deb; do dpkg -x "$deb" . && rm "$deb" || exit; done"#;
    unless_current(&folder, script, || {
        fs::create_dir(&folder)?;
        Command::new("sh").args(["-c", script]).current_dir(&folder).run()
    })
}
