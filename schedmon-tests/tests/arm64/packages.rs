//! The packages and the image for arm64 hold the very binary that the guest tests.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use schedmon_tests::vm::arm64;
use schedmon_tests::{checkout, deploy, output_of, require};
use serde_json::Value;
use tempfile::TempDir;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// None skips the test.
fn packages() -> Option<PathBuf> {
    let folder = deploy::packages().join("arm64");
    deploy::all_exist(&[folder.join("tree/bin/schedmon")]).then_some(folder)
}

/// The kind of machine that a static program is for.
fn machine_of(program: &Path) -> String {
    let headers = output_of(Command::new("readelf").arg("-hlW").arg(program).env("LC_ALL", "C"));
    assert!(!headers.contains("INTERP"), "{headers}");
    headers.lines().find_map(|line| line.trim().strip_prefix("Machine:")).unwrap().trim().into()
}

#[track_caller]
fn assert_is_the_tested_binary(program: &Path) {
    assert_eq!(machine_of(program), "AArch64");
    output_of(Command::new("cmp").arg(program).arg(arm64::programs().join("schedmon")));
}

#[test]
#[ignore = "slow: it needs the packages"]
fn the_deb_says_arm64_and_has_the_files_of_the_one_for_amd64() {
    require!(Program("dpkg-deb"), Program("readelf"));
    let Some(packages) = packages() else { return };
    let roots = [(deploy::packages(), "amd64"), (packages, "arm64")].map(|(folder, name)| {
        let deb = folder.join(format!("schedmon_{VERSION}_{name}.deb"));
        let field = output_of(Command::new("dpkg-deb").arg("-f").arg(&deb).arg("Architecture"));
        assert_eq!(field.trim(), name);
        let root = TempDir::new().unwrap();
        output_of(Command::new("dpkg-deb").arg("--raw-extract").arg(deb).arg(root.path()));
        root
    });
    let [for_amd64, for_arm64] = roots.each_ref().map(TempDir::path);
    assert_is_the_tested_binary(&for_arm64.join("usr/bin/schedmon"));
    let differences =
        Command::new("diff").arg("-rq").args([for_amd64, for_arm64]).output().unwrap().stdout;
    let differences = String::from_utf8(differences).unwrap();
    assert!(differences.contains("usr/bin/schedmon differ"), "{differences}");
    for line in differences.lines() {
        let own = ["DEBIAN/control differ", "usr/bin/schedmon differ", "THIRD-PARTY differ"];
        assert!(own.iter().any(|end| line.ends_with(end)), "{line}");
    }
}

#[test]
#[ignore = "slow: it needs the packages"]
fn the_rpm_says_aarch64_and_it_and_the_tarball_hold_the_tree() {
    require!(Root, Program("rpm"), Program("readelf"));
    let Some(packages) = packages() else { return };
    assert_is_the_tested_binary(&packages.join("tree/bin/schedmon"));
    let root = TempDir::new().unwrap();
    let assert_is_the_tree = |folder: &str, flags: &[&str]| {
        let pair = [packages.join("tree"), root.path().join(folder)];
        output_of(Command::new("diff").arg("-r").args(flags).args(pair));
    };
    let rpm = |flags: &[&str]| {
        let package = packages.join(format!("schedmon-{VERSION}-1.aarch64.rpm"));
        output_of(Command::new("rpm").arg("--root").arg(root.path()).args(flags).arg(package))
    };
    assert_eq!(rpm(&["--query", "--queryformat=%{ARCH}", "--package"]), "aarch64");
    rpm(&["--install", "--ignorearch", "--nodeps", "--noscripts"]);
    assert_is_the_tree("usr", &["--exclude=man", "--exclude=sysimage"]);

    let name = format!("schedmon-{VERSION}-linux-aarch64");
    let tarball = packages.join(format!("{name}.tar.gz"));
    output_of(Command::new("tar").arg("-xf").arg(tarball).current_dir(&root));
    assert_is_the_tree(&name, &[]);
}

/// Builds as the manual says, and leaves the result in `folder/layout` instead of in a registry.
fn build_both_images(folder: &Path) {
    let manual = fs::read_to_string(checkout().join("docs/deployment.md")).unwrap();
    let builds =
        manual.lines().filter(|it| it.starts_with("buildah build") && it.contains("--man"));
    symlink(checkout().join("deploy"), folder.join("deploy")).unwrap();
    symlink(deploy::packages(), folder.join("dist")).unwrap();
    fs::write(folder.join("containers.conf"), "[network]\nnetwork_config_dir = '/run/networks'")
        .unwrap();
    // Buildah's storage goes with the mount namespace.
    let script = format!(
        "mount -t tmpfs none /var/lib; mount -t tmpfs none /run
         {}
         buildah manifest push --all $IMAGE:{VERSION} oci:layout",
        builds.collect::<Vec<_>>().join("\n")
    );
    let mut shell = Command::new("unshare");
    shell.args(["--mount", "--net", "sh", "-ec", &script]).current_dir(folder);
    shell.env("IMAGE", deploy::IMAGE).env("STORAGE_DRIVER", "vfs");
    output_of(shell.env("CONTAINERS_CONF", folder.join("containers.conf")));
}

#[test]
#[ignore = "slow: it needs the packages"]
fn one_name_gives_each_architecture_an_image_with_its_own_binary() {
    require!(Root, Program("buildah"), Program("readelf"));
    if packages().is_none() {
        return;
    }
    let folder = TempDir::new().unwrap();
    build_both_images(folder.path());
    let layout = folder.path().join("layout");
    let blob = |descriptor: &Value| {
        layout.join("blobs").join(descriptor["digest"].as_str().unwrap().replace(':', "/"))
    };
    let json = |file: PathBuf| fs::read_to_string(file).unwrap().parse::<Value>().unwrap();
    let list = json(blob(&json(layout.join("index.json"))["manifests"][0]));
    let images = list["manifests"].as_array().unwrap();
    assert_eq!(images.len(), 2, "{list}");
    let [for_amd64, for_arm64] = ["amd64", "arm64"].map(|name| {
        let image = images.iter().find(|it| it["platform"]["architecture"] == name).expect(name);
        let manifest = json(blob(image));
        let config = json(blob(&manifest["config"]));
        assert_eq!([&config["os"], &config["architecture"]], ["linux", name]);
        let root = folder.path().join(name);
        fs::create_dir(&root).unwrap();
        for layer in manifest["layers"].as_array().unwrap() {
            output_of(Command::new("tar").arg("-xf").arg(blob(layer)).current_dir(&root));
        }
        assert!(root.join("usr/share/doc/schedmon/licenses/THIRD-PARTY").exists());
        root.join(config["config"]["Entrypoint"][0].as_str().unwrap().trim_start_matches('/'))
    });
    assert!(machine_of(&for_amd64).ends_with("X86-64"));
    assert_is_the_tested_binary(&for_arm64);
}
