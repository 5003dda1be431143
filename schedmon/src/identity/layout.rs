//! What a cgroup's path says about the tasks in it.
//!
//! The layouts are the same on cgroup v1 and v2, and may start anywhere in the tree:
//!
//! ```text
//! kubepods/QOS/podUID/ID                       Kubernetes, cgroupfs driver
//! kubepods-QOS-podUID.slice/RUNTIME-ID.scope   Kubernetes, systemd driver
//! kubepods-QOS-podUID.slice:RUNTIME:ID         the same, with a runtime set to cgroupfs
//! docker/ID, libpod-ID.scope                   a container outside Kubernetes
//! system.slice/NAME.service                    a systemd unit
//! ```
//!
//! The outermost match wins: whatever a container or a unit nests inside itself is its own.

#[derive(Debug, PartialEq, Eq)]
pub enum Layout<'a> {
    /// `container` is the runtime's id, and is absent for the pod's own cgroup.
    Pod { uid: String, container: Option<&'a str> },
    /// Outside Kubernetes. A unit may run a container, and a cgroup may hold neither.
    Host { unit: Option<&'a str>, container: Option<&'a str> },
    /// In the kubelet's tree, but not in anything that looks like a pod.
    Unknown,
}

/// The kinds of unit that hold processes.
const UNIT_SUFFIXES: [&str; 5] = [".service", ".scope", ".socket", ".mount", ".swap"];
const CONTAINER_ID_DIGITS: usize = 64;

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
        // CRI-O keeps each container's monitor outside its pod by default. They are one workload.
        if path.contains("/crio-conmon-") {
            return Self::Host { unit: Some("crio-conmon"), container: None };
        }
        let mut outside_containers =
            path.split('/').take_while(|part| container_id(part).is_none());
        Self::Host {
            unit: outside_containers.find_map(unit_name),
            container: path.split('/').find_map(container_id),
        }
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
            assert_eq!(
                Layout::of(&spell(template)),
                Layout::Host { unit, container },
                "{template}"
            );
        }
    }

    #[test]
    fn anything_else_in_the_kubelet_s_tree_is_unknown() {
        for path in ["/kubepods", "/kubepods/podium/a", "/kubepods.slice/sandbox-7.scope"] {
            assert_eq!(Layout::of(path), Layout::Unknown, "{path}");
        }
    }
}
