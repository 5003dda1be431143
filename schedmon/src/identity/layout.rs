//! What a cgroup's path says about the tasks in it.
//!
//! The layouts are the same on cgroup v1 and v2, and may start anywhere in the tree:
//!
//! ```text
//! kubepods/QOS/podUID/ID                       Kubernetes, cgroupfs driver
//! kubepods-QOS-podUID.slice/RUNTIME-ID.scope   Kubernetes, systemd driver
//! kubepods-QOS-podUID.slice:RUNTIME:ID         the same, with a runtime set to cgroupfs
//! docker/ID, libpod-ID.scope                   a container outside Kubernetes
//! lxc.payload.NAME, lxc/NAME                   a container of LXC, LXD, Incus or Proxmox
//! systemd-nspawn@NAME.service                  one of systemd-nspawn, and likewise
//! machine.slice/machine-NAME.scope/payload
//! system.slice/NAME.service                    a systemd unit
//! ```
//!
//! The outermost match wins: whatever a container or a unit nests inside itself is its own. The
//! exceptions are a pod, wherever it is, and a container with an id inside one with a name.

use schedmon_common::cgroup::CONTAINER_ID_DIGITS;

#[derive(Debug, PartialEq, Eq)]
pub enum Layout<'a> {
    /// `container` is the runtime's id, and is absent for the pod's own cgroup.
    Pod { uid: String, container: Option<&'a str> },
    /// Outside Kubernetes. A unit may run a container, and a cgroup may hold neither.
    Host { unit: Option<&'a str>, container: Option<Container<'a>> },
    /// In the kubelet's tree, but not in anything that looks like a pod.
    Unknown,
}

/// How a container outside Kubernetes is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Container<'a> {
    Id(&'a str),
    /// The name that its owner gave it, with any escapes of systemd's.
    Name(&'a str),
}

/// A cgroup whose CPU weight the kubelet makes from requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KubernetesLevel {
    Pod,
    Burstable,
    BestEffort,
}

impl KubernetesLevel {
    pub fn of(path: &str) -> Option<Self> {
        match Layout::of(path) {
            Layout::Pod { .. } => Some(Self::Pod),
            Layout::Unknown => match path.trim_end_matches(".slice").rsplit(['/', '-']).next()? {
                "burstable" => Some(Self::Burstable),
                "besteffort" => Some(Self::BestEffort),
                _ => None,
            },
            Layout::Host { .. } => None,
        }
    }
}

/// The kinds of unit that hold processes.
const UNIT_SUFFIXES: [&str; 5] = [".service", ".scope", ".socket", ".mount", ".swap"];

impl<'a> Layout<'a> {
    pub fn of(path: &'a str) -> Self {
        match path.find("kubepods") {
            Some(start) => Self::of_pod(&path[start..]).unwrap_or_else(|| {
                if path.split('/').any(is_kubelet_root) {
                    Self::Unknown
                } else {
                    Self::of_host(path)
                }
            }),
            None => Self::of_host(path),
        }
    }

    fn of_pod(path: &'a str) -> Option<Self> {
        let mut parts = path.split(['/', ':']);
        let uid = parts.find_map(pod_uid)?;
        Some(Self::Pod { uid, container: parts.find_map(container_id) })
    }

    fn of_host(path: &'a str) -> Self {
        let parts: Vec<_> = path.split('/').collect();
        let (mut unit, mut name) = (None, None);
        for (at, &part) in parts.iter().enumerate() {
            // CRI-O keeps each container's monitor outside its pod by default. They are one workload.
            if name.is_none() && part.starts_with("crio-conmon-") {
                return Self::Host { unit: Some("crio-conmon"), container: None };
            }
            // Podman's cgroupfs driver puts a pod's containers below the pod's own id.
            let is_podman_pod = parts[..at].last() == Some(&"libpod_parent")
                && parts.get(at + 1).is_some_and(|next| next.starts_with("libpod-"));
            if let Some(id) = container_id(part).filter(|_| !is_podman_pod) {
                return Self::Host { unit, container: Some(Container::Id(id)) };
            }
            if name.is_none() {
                unit = unit.or_else(|| unit_name(part));
                name = container_name(&parts[at..]).filter(|name| !name.is_empty());
            }
        }
        Self::Host { unit, container: name.map(Container::Name) }
    }
}

/// The name of the container whose cgroup these parts of a path begin with. Its monitor or
/// supervisor counts with it.
fn container_name<'a>(parts: &[&'a str]) -> Option<&'a str> {
    match *parts {
        ["lxc" | "lxc.payload" | "lxc.monitor", name, ..] => Some(name),
        // A virtual machine's scope has no such children.
        [scope, "payload" | "supervisor", ..] if scope.strip_suffix(".scope").is_some() => {
            let name = scope.strip_suffix(".scope")?;
            Some(name.strip_prefix("machine-").unwrap_or(name))
        }
        [part, ..] => part
            .strip_prefix("lxc.payload.")
            .or_else(|| part.strip_prefix("lxc.monitor."))
            .or_else(|| part.strip_suffix(".libvirt-lxc"))
            .or_else(|| part.strip_prefix("systemd-nspawn@")?.strip_suffix(".service")),
        [] => None,
    }
}

fn is_kubelet_root(part: &str) -> bool {
    part == "kubepods" || part.ends_with("kubepods.slice")
}

/// A UUID, or a static pod's hash. In a slice's name, `_` stands for `-`.
fn pod_uid(part: &str) -> Option<String> {
    let uid = match part.strip_suffix(".slice") {
        Some(slice) => slice.rsplit_once("-pod")?.1,
        None => part.strip_prefix("pod")?,
    };
    let plausible = uid.len() >= 32
        && uid.bytes().all(|byte| byte.is_ascii_hexdigit() || b"-_".contains(&byte));
    plausible.then(|| uid.replace('_', "-"))
}

/// A runtime's monitor, such as `crio-conmon-ID.scope`, counts with the container that it serves.
fn container_id(part: &str) -> Option<&str> {
    let id = part.strip_suffix(".scope").unwrap_or(part).rsplit(['-', '_', ':']).next()?;
    (id.len() == CONTAINER_ID_DIGITS && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .then_some(id)
}

fn unit_name(part: &str) -> Option<&str> {
    // systemd puts `_` before a name that could clash with one of the kernel's files.
    let name = part.strip_prefix('_').unwrap_or(part);
    UNIT_SUFFIXES.iter().any(|suffix| name.ends_with(suffix)).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
    const UID: &str = "5f0c7a1e-93b2-4d6e-8a41-7c2d9e0b3f15";

    fn spell(template: &str) -> String {
        let path = template.replace("U_ID", &UID.replace('-', "_")).replace("UID", UID);
        path.replace("ID", ID).replace("INNER", &"f".repeat(64))
    }

    #[test]
    fn every_driver_and_runtime_gives_the_pod_and_the_container() {
        let slice = "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podU_ID.slice";
        for template in [
            "/kubepods/burstable/podUID/ID",
            "/kubepods/podUID/ID",
            "/custom/root/kubepods/besteffort/podUID/crio-ID",
            "/kubepods/podUID/kata_ID",
            "/kubepods/podUID/ID/docker/INNER",
            "/kubepods/podUID/ID/system.slice/cron.service",
            "/kubepods.slice/kubepods-podU_ID.slice/cri-containerd-ID.scope",
            &format!("{slice}/docker-ID.scope"),
            &format!("{slice}/crio-ID.scope/container"),
            &format!("{slice}/crio-conmon-ID.scope"),
            "/system.slice/containerd.service/kubepods-burstable-podU_ID.slice:cri-containerd:ID",
            "/docker/INNER/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-podU_ID.slice/cri-containerd-ID.scope",
        ] {
            let expected = Layout::Pod { uid: UID.into(), container: Some(ID) };
            assert_eq!(Layout::of(&spell(template)), expected, "{template}");
        }
    }

    #[test]
    fn a_static_pod_has_a_hash_for_a_uid() {
        let hash = UID.replace('-', "");
        let path = format!("/kubepods.slice/kubepods-pod{hash}.slice");
        assert_eq!(Layout::of(&path), Layout::Pod { uid: hash, container: None });
    }

    #[test]
    fn outside_kubernetes_there_are_units_and_containers() {
        for (template, unit, container) in [
            ("/", None, None),
            ("/batch/podUID", None, None),
            ("/system.slice", None, None),
            ("/init.scope", Some("init.scope"), None),
            ("/system.slice/ssh.service", Some("ssh.service"), None),
            ("/system.slice/_cpu.service", Some("cpu.service"), None),
            ("/system.slice/kubepods-gc.service", Some("kubepods-gc.service"), None),
            ("/system.slice/systemd-udevd.service/udev", Some("systemd-udevd.service"), None),
            (r"/system.slice/system-a.slice/a@b\x2dc.service", Some(r"a@b\x2dc.service"), None),
            (
                "/user.slice/user-7.slice/user@7.service/app.slice/a.scope",
                Some("user@7.service"),
                None,
            ),
            ("/system.slice/crio-conmon-ID.scope", Some("crio-conmon"), None),
            ("/system.slice/lxc.service", Some("lxc.service"), None),
            ("/machine.slice/machine-vm.scope/libvirt/vcpu0", Some("machine-vm.scope"), None),
            ("/docker/ID", None, Some(ID)),
            ("/system.slice/docker-ID.scope/system.slice/cron.service", None, Some(ID)),
            ("/libpod_parent/libpod-ID", None, Some(ID)),
            ("/machine.slice/libpod-ID.scope/container", None, Some(ID)),
            ("/system.slice/db.service/libpod-payload-ID", Some("db.service"), Some(ID)),
            (
                "/user.slice/user@7.service/user.slice/libpod-ID.scope",
                Some("user@7.service"),
                Some(ID),
            ),
        ] {
            let expected = Layout::Host { unit, container: container.map(Container::Id) };
            assert_eq!(Layout::of(&spell(template)), expected, "{template}");
        }
    }

    #[test]
    fn a_nested_system_s_units_are_its_own() {
        let (web, id) = (Container::Name("web"), Container::Id(ID));
        let user = Some("user@7.service");
        for (template, unit, container) in [
            ("/lxc.payload.web", None, web),
            ("/lxc.monitor.web", None, web),
            ("/lxc.payload/web", None, web),
            ("/lxc/web/ns", None, web),
            ("/machine/web.libvirt-lxc", None, web),
            ("/lxc.payload.web/lxc.payload.inner", None, web),
            ("/user.slice/user@7.service/app.slice/run-1.scope/lxc.payload.web", user, web),
            ("/machine.slice/machine-web.scope/payload", Some("machine-web.scope"), web),
            ("/machine.slice/web.scope/payload", Some("web.scope"), web),
            (
                "/machine.slice/systemd-nspawn@web.service/payload",
                Some("systemd-nspawn@web.service"),
                web,
            ),
            ("/user.slice/user@7.service/user.slice/libpod-ID.scope/container", user, id),
            ("/user@7.service/user-libpod_pod_INNER.slice/libpod-ID.scope", user, id),
            ("/libpod_parent/INNER/libpod-ID", None, id),
            ("/docker/ID/docker/INNER", None, id),
            ("/system.slice/docker-ID.scope/system.slice/docker-INNER.scope", None, id),
            ("/docker/ID/system.slice/crio-conmon-INNER.scope", None, id),
            ("/docker/ID/lxc.payload.web", None, id),
            ("/lxc.payload.web/system.slice/docker-ID.scope", None, id),
        ] {
            for inside in ["", "/init.scope", "/system.slice/cron.service"] {
                let path = spell(template) + inside;
                let expected = Layout::Host { unit, container: Some(container) };
                assert_eq!(Layout::of(&path), expected, "{path}");
            }
        }
    }

    #[test]
    fn anything_else_in_the_kubelet_s_tree_is_unknown() {
        for path in ["/kubepods", "/kubepods/podium/a", "/kubepods.slice/sandbox-7.scope"] {
            assert_eq!(Layout::of(path), Layout::Unknown, "{path}");
        }
    }
}
