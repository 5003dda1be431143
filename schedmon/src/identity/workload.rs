//! From a cgroup's path to the workload in it.

use std::path::PathBuf;
use std::time::Instant;

use super::kubelet::{Links, PodName, SHORT_ID};
use super::layout::{Container, Layout};
use crate::model::Workload;
use crate::text::printable;

/// The `container` of a pod's tasks that are in none of its containers, chiefly the pause
/// container. cAdvisor has the same word for it, and no real container's name is in upper case.
const SANDBOX: &str = "POD";

#[derive(Debug, PartialEq, Eq)]
pub enum Resolution {
    Named(Workload),
    /// A container whose names have not appeared yet: ask again soon, and settle for this
    /// workload when they never do. A pause container looks the same, and stays so.
    Pending(Workload),
}

pub struct Names {
    links: Links,
    warned_of_layout: bool,
}

impl Names {
    /// Where the kubelet keeps one link per container.
    pub const KUBELET_LINKS: &str = "/var/log/containers";

    pub fn new(kubelet_links: PathBuf) -> Self {
        Self { links: Links::new(kubelet_links), warned_of_layout: false }
    }

    /// `path` is absolute within its hierarchy, whatever this process's cgroup namespace.
    pub fn resolve(&mut self, path: &[u8]) -> Resolution {
        self.resolve_at(path, Instant::now())
    }

    fn resolve_at(&mut self, path: &[u8], now: Instant) -> Resolution {
        let path = printable(path);
        let raw = Workload { cgroup: path.to_string(), ..Workload::default() };
        match Layout::of(&path) {
            Layout::Pod { uid, container } => self.resolve_pod(raw, &uid, container, now),
            Layout::Host { unit, container } => Resolution::Named(Workload {
                unit: unit.unwrap_or_default().into(),
                container: match container {
                    Some(Container::Id(id)) => short_id(Some(id)),
                    Some(Container::Name(name)) => name.replace(r"\x2d", "-"),
                    None => String::new(),
                },
                ..raw
            }),
            Layout::Unknown => {
                if !std::mem::replace(&mut self.warned_of_layout, true) {
                    tracing::warn!(
                        "the cgroup {path} is in the kubelet's tree, but its layout is unknown; \
                         such cgroups are counted under their path, which `--group-by cgroup` shows"
                    );
                }
                Resolution::Named(raw)
            }
        }
    }

    fn resolve_pod(
        &mut self,
        raw: Workload,
        uid: &str,
        id: Option<&str>,
        now: Instant,
    ) -> Resolution {
        let look_up = |links: &mut Links| match id {
            Some(id) => links.container(id),
            None => Some((links.pod(uid)?, SANDBOX.into())),
        };
        let found = look_up(&mut self.links).or_else(|| {
            self.links.refresh(now);
            look_up(&mut self.links)
        });
        if let Some((pod, container)) = found {
            Resolution::Named(raw.in_pod(pod, container))
        } else if let Some(pod) = self.links.pod(uid) {
            Resolution::Pending(raw.in_pod(pod, SANDBOX.into()))
        } else if self.links.is_usable() {
            Resolution::Pending(raw)
        } else {
            Resolution::Named(Workload { container: short_id(id), ..raw })
        }
    }
}

impl Workload {
    fn in_pod(self, pod: PodName, container: String) -> Self {
        Self { namespace: pod.namespace, pod: pod.name, container, ..self }
    }
}

fn short_id(id: Option<&str>) -> String {
    id.map_or("", |id| &id[..SHORT_ID]).into()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::Resolution::{Named, Pending};
    use super::*;
    use crate::identity::kubelet::tests::link;

    const UID: &str = "5f0c7a1e-93b2-4d6e-8a41-7c2d9e0b3f15";

    fn id(digit: &str) -> String {
        digit.repeat(64)
    }

    fn raw(id: &str) -> Workload {
        Workload { cgroup: format!("/kubepods/pod{UID}/{id}"), ..Workload::default() }
    }

    fn web(id: &str, container: &str) -> Workload {
        Workload {
            namespace: "shop".into(),
            pod: "web-1".into(),
            container: container.into(),
            ..raw(id)
        }
    }

    /// Resolves a container of the pod, each time a second later.
    fn asker(folder: PathBuf) -> impl FnMut(&str) -> Resolution {
        let (mut names, mut now) = (Names::new(folder), Instant::now());
        move |id| {
            now += Duration::from_secs(1);
            names.resolve_at(raw(id).cgroup.as_bytes(), now)
        }
    }

    #[test]
    fn a_container_is_pending_until_its_link_appears_and_named_after_it_is_gone() {
        let folder = tempfile::tempdir().unwrap();
        let mut ask = asker(folder.path().into());
        let (app, pause) = (id("a"), id("b"));
        assert_eq!(ask(&app), Pending(raw(&app)));
        let link = link(folder.path(), "web-1", UID, "my-app", &app);
        assert_eq!(ask(&app), Named(web(&app, "my-app")));
        std::fs::remove_file(link).unwrap();
        assert_eq!(ask(&pause), Pending(web(&pause, "POD")));
        assert_eq!(ask(&app), Named(web(&app, "my-app")));
        assert_eq!(ask(""), Named(web("", "POD")));
    }

    #[test]
    fn a_restarted_container_is_not_taken_for_the_pause_container() {
        let folder = tempfile::tempdir().unwrap();
        let mut ask = asker(folder.path().into());
        let second = id("b");
        link(folder.path(), "web-1", UID, "app", &id("a"));
        assert!(matches!(ask(&second), Pending(_)));
        link(folder.path(), "web-1", UID, "app", &second);
        assert_eq!(ask(&second), Named(web(&second, "app")));
    }

    #[test]
    fn without_the_folder_nothing_is_held_back() {
        let mut ask = asker(tempfile::tempdir().unwrap().path().join("absent"));
        assert_eq!(ask(&id("a")), Named(Workload { container: "a".repeat(12), ..raw(&id("a")) }));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_path_is_kept_and_gives_printable_names(
            path in prop::string::bytes_regex(
                r"(/|:|-|kubepods|pod[0-9a-f]{32}|[0-9a-f]{64}|\.slice|\.scope|\.service|lxc|payload|é|(?s-u:.)){0,12}"
            ).unwrap()
        ) {
            let (Named(workload) | Pending(workload)) = Names::new(PathBuf::new()).resolve(&path);
            prop_assert_eq!(workload.cgroup, printable(&path));
            prop_assert!(!(workload.unit + &workload.container).contains(char::is_control));
        }
    }
}
