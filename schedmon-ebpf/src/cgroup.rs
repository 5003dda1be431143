//! A thread's cgroup, and the names that user space needs to spell its path.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::btf_maps::LruHashMap;
use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use aya_ebpf::macros::btf_map;
use schedmon_common::cgroup::{CgroupId, MAX_DEPTH, Node};
use schedmon_common::layout::ABSENT;

use crate::kernel::{Object, Task};
use crate::layout;

/// User space sizes this, and reads a node when it first meets its id.
#[btf_map]
static CGROUPS: LruHashMap<CgroupId, Node, 1> = LruHashMap::new();

static EMPTY: Node = Node { parent: CgroupId::NONE, owner: CgroupId::NONE, name: [0; _] };

#[derive(Clone, Copy)]
pub struct Cgroup(Object);

impl Cgroup {
    /// The deepest of the thread's v2, `cpu` and `pids` cgroups. On v1 and hybrid machines that is
    /// the one that its service manager or container runtime made.
    #[inline]
    pub fn of(task: Task) -> Self {
        let set: Object = task.field(layout!(task_cgroups));
        let deeper = |best: Self, controller: u32| {
            if controller == ABSENT {
                return best;
            }
            let other = Self(set.field::<Object>(controller).field(layout!(css_cgroup)));
            if other.level() > best.level() { other } else { best }
        };
        deeper(
            deeper(Self(set.field(layout!(css_set_default))), layout!(css_set_cpu)),
            layout!(css_set_pids),
        )
    }

    #[inline]
    fn level(self) -> u32 {
        self.0.field(layout!(cgroup_level))
    }

    #[inline]
    fn directory(self) -> Object {
        self.0.field(layout!(cgroup_kn))
    }

    #[inline]
    fn hierarchy(self) -> u32 {
        self.0.field::<Object>(layout!(cgroup_root)).field(layout!(root_hierarchy_id))
    }

    #[inline]
    pub fn id(self) -> CgroupId {
        id_of(self.hierarchy(), self.directory())
    }

    /// Makes sure that user space can look its path up, and gives its pod's cgroup, or else
    /// itself. The first call for a cgroup walks to the root, so keep it off the hot path.
    #[inline]
    pub fn publish(self) -> CgroupId {
        match known(self.id()) {
            Some(node) if node.owner != CgroupId::NONE => node.owner,
            _ => self.publish_path(),
        }
    }

    /// The same for a cgroup that has been published, with one lookup at most.
    #[inline]
    pub fn owner(self) -> CgroupId {
        let owner = known(self.id()).map(|node| node.owner);
        owner.filter(|&owner| owner != CgroupId::NONE).unwrap_or(self.id())
    }

    #[inline(never)]
    fn publish_path(self) -> CgroupId {
        // Read once: Linux 6.12's verifier searches all of BTF at each such load of each turn.
        let (hierarchy, mut directory) = (self.hierarchy(), self.directory());
        let own = id_of(hierarchy, directory);
        let (mut id, mut owner) = (own, own);
        for _ in 0..=MAX_DEPTH {
            // A node is filled in place, because the stack has no room for one. Whoever races
            // with us writes the same bytes.
            #[expect(clippy::needless_borrows_for_generic_args)]
            let _ = CGROUPS.insert(id, &EMPTY, BPF_NOEXIST.into());
            let Some(node) = known(id) else { break };
            let name = directory.field::<Object>(layout!(kn_name)).address() as *const _;
            // SAFETY: it writes no more than the buffer's size.
            let with_nul =
                unsafe { bpf_probe_read_kernel_str(node.name.as_mut_ptr().cast(), 256, name) };
            // The nearest pod wins, for clusters that run inside a pod.
            if node.is_pod((with_nul as usize).wrapping_sub(1)) && owner == own {
                owner = id;
            }
            directory = directory.field(layout!(kn_parent));
            if directory.address() == 0 {
                node.parent = id;
                break;
            }
            id = id_of(hierarchy, directory);
            node.parent = id;
        }
        if let Some(node) = known(own) {
            node.owner = owner;
        }
        owner
    }
}

#[inline]
fn id_of(hierarchy: u32, directory: Object) -> CgroupId {
    CgroupId::new(hierarchy, directory.field(layout!(kn_id)))
}

#[inline]
fn known(id: CgroupId) -> Option<&'static mut Node> {
    // SAFETY: an LRU map's memory stays valid for the run, even if the entry is evicted.
    CGROUPS.get_ptr_mut(id).map(|node| unsafe { &mut *node })
}
