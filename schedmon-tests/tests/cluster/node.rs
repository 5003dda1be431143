//! The cluster of `node.sh`.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::sched::{CloneFlags, setns};
use schedmon_tests::{Process, checkout, deploy, find_program, output_of};
use serde_json::Value;

pub struct Node {
    script: Process,
}

impl Node {
    /// The calling thread, and all that it starts, joins the node's network, which leads nowhere else.
    pub fn start() -> Self {
        let mut script = Command::new(checkout().join("schedmon-tests/tests/cluster/node.sh"));
        script.args([deploy::kubernetes(), deploy::runtime()]);
        script.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0);
        let mut node = Self { script: Process::spawn(&mut script) };
        assert_eq!(node.script.read_line(), "ready");
        let network = File::open(format!("/proc/{}/ns/net", node.script.pid())).unwrap();
        setns(network, CloneFlags::CLONE_NEWNET).unwrap();
        node.build_busybox();
        node
    }

    /// The name of its cgroup in each hierarchy.
    pub fn cgroup(&self) -> String {
        format!("schedmon-test-{}-node", self.script.pid())
    }

    /// One of the node's own files, as seen from outside.
    pub fn file(&self, name: &str) -> PathBuf {
        format!("/proc/{}/root/run/node/{name}", self.script.pid()).into()
    }

    /// A program that sees the node's mounts, with `/run/node` as its folder and its home.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--mount", "--wd", "--target", &self.script.pid().to_string()]);
        command.arg(program.as_ref()).env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        command
            .env("HOME", "/run/node")
            .env("TMPDIR", "/run/node")
            .env("KUBECONFIG", "/run/node/kubeconfig");
        command
    }

    /// A tool of Kubernetes, with arguments that have no spaces in them.
    pub fn tool(&self, line: &str) -> Command {
        let mut words = line.split(' ');
        let mut tool = self.command(deploy::kubernetes().join("bin").join(words.next().unwrap()));
        tool.args(words);
        tool
    }

    pub fn run(&self, line: &str) -> String {
        output_of(&mut self.tool(line))
    }

    pub fn apply(&self, objects: &[Value]) {
        let list = serde_json::json!({"apiVersion": "v1", "kind": "List", "items": objects});
        fs::write(self.file("objects.json"), list.to_string()).unwrap();
        self.run("kubectl apply --filename objects.json");
    }

    /// Builds an image and hands it to containerd, since there is no registry.
    pub fn build_image(&self, name: &str, containerfile: &Path, context: &Path) {
        fs::write(self.file("policy.json"), r#"{"default": [{"type": "insecureAcceptAnything"}]}"#)
            .unwrap();
        // By default, buildah would create its folder for networks in /etc.
        fs::write(
            self.file("containers.conf"),
            "[network]\nnetwork_config_dir = '/run/node/networks'",
        )
        .unwrap();
        let buildah = |verb: &str| {
            let mut buildah = self.command("buildah");
            buildah.env("CONTAINERS_CONF", "/run/node/containers.conf");
            buildah.args([
                "--storage-driver=vfs",
                verb,
                "--quiet",
                "--signature-policy=policy.json",
            ]);
            buildah
        };
        let flags =
            ["--pull-never", "--cni-config-dir=/run/node/networks", "--tag", name, "--file"];
        output_of(buildah("build").args(flags).args([containerfile, context]));
        output_of(buildah("push").args([name, &format!("docker-archive:image.tar:{name}")]));
        let mut ctr = self.command(deploy::runtime().join("usr/bin/ctr"));
        output_of(ctr.args(["--namespace=k8s.io", "images", "import", "image.tar"]));
        fs::remove_file(self.file("image.tar")).unwrap();
    }

    /// The image of the test's pods, and of every pause container.
    fn build_busybox(&self) {
        fs::create_dir(self.file("busybox")).unwrap();
        fs::copy(find_program("busybox").unwrap(), self.file("busybox/busybox")).unwrap();
        let recipe =
            "FROM scratch\nCOPY busybox /\nENTRYPOINT [\"/busybox\", \"sleep\", \"86400\"]";
        fs::write(self.file("Containerfile"), recipe).unwrap();
        self.build_image(
            "localhost/busybox:1",
            Path::new("/run/node/Containerfile"),
            Path::new("/run/node/busybox"),
        );
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for line in [
                "kubectl get pods --all-namespaces",
                "kubectl events --all-namespaces --types=Warning",
                "kubectl logs --namespace=schedmon daemonset/schedmon --tail=20",
            ] {
                let _ = self.tool(line).arg("--request-timeout=10s").status();
            }
        }
        // This closes its stdin.
        let _ = self.script.child.wait();
    }
}
