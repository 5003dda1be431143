//! A thread's cgroup, and the names that user space needs to spell its path.
//!
//! The walks up a v1 hierarchy are global functions, which `no_mangle` makes them. The verifier
//! checks those once for each program, and any other function again on every path that calls it.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::btf_maps::LruHashMap;
use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use aya_ebpf::macros::btf_map;
use schedmon_common::cgroup::{CONTAINER_ID_DIGITS, CgroupId, MAX_DEPTH, Node, is_plain_unit};
use schedmon_common::layout::ABSENT;

use crate::kernel::{Address, Task};
use crate::layout;

/// User space sizes this, and reads a node when it first meets its id.
#[btf_map]
static CGROUPS: LruHashMap<CgroupId, Node, 1> = LruHashMap::new();

/// The id of the v2 hierarchy.
const UNIFIED: u32 = 0;

static EMPTY: Node = Node { parent: CgroupId::NONE, owner: CgroupId::NONE, name: [0; _] };

/// A thread's cgroup. Each question about it is a global function.
#[derive(Clone, Copy)]
pub struct Cgroup {
    task: u64,
}

impl Cgroup {
    #[inline]
    pub fn of(task: Task) -> Self {
        Self { task: task.address() }
    }

    #[inline]
    pub fn id(self) -> CgroupId {
        CgroupId(cgroup_id(self.task))
    }

    /// See [`KernelCgroup::publish`].
    #[inline]
    pub fn publish(self) -> CgroupId {
        CgroupId(cgroup_publish(self.task))
    }

    /// See [`KernelCgroup::owner`].
    #[inline]
    pub fn owner(self) -> CgroupId {
        CgroupId(cgroup_owner(self.task))
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn cgroup_id(task: u64) -> u64 {
    KernelCgroup::of(Address(task)).id().0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn cgroup_publish(task: u64) -> u64 {
    KernelCgroup::of(Address(task)).publish().0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn cgroup_owner(task: u64) -> u64 {
    KernelCgroup::of(Address(task)).owner().0
}

/// The kernel's `struct cgroup`.
#[derive(Clone, Copy)]
struct KernelCgroup(Address);

impl KernelCgroup {
    /// The cgroup that says whose task this is, among its v2, `pids` and `cpu` cgroups.
    /// `identity/hierarchies.rs` in user space states the rule, and applies it to paths.
    #[inline]
    fn of(task: Address) -> Self {
        let set: Address = task.field(layout!(task_cgroups));
        let or_that_of = |best: Self, controller: u32| {
            if controller == ABSENT {
                return best;
            }
            let other = Self(set.field::<Address>(controller).field(layout!(css_cgroup)));
            if other.replaces(best) { other } else { best }
        };
        let unified = Self(set.field(layout!(css_set_default)));
        or_that_of(or_that_of(unified, layout!(css_set_pids)), layout!(css_set_cpu))
    }

    #[inline]
    fn replaces(self, best: Self) -> bool {
        let (level, best_level) = (self.level(), best.level());
        if level == 0 || self.hierarchy() == UNIFIED {
            return false;
        }
        level > best_level
            || was_moved_apart(self.directory().0, best.directory().0, best_level - level) != 0
    }

    #[inline]
    fn level(self) -> u32 {
        self.0.field(layout!(cgroup_level))
    }

    #[inline]
    fn directory(self) -> Address {
        self.0.field(layout!(cgroup_kn))
    }

    /// Changes when a v1 cgroup or one of its ancestors is renamed. The cgroup then has a new id,
    /// and its threads are seen to have moved.
    #[inline]
    fn path_hash(self, hierarchy: u32) -> u32 {
        if hierarchy == UNIFIED { 0 } else { sum_of_name_hashes(self.directory().0) }
    }

    #[inline]
    fn hierarchy(self) -> u32 {
        self.0.field::<Address>(layout!(cgroup_root)).field(layout!(root_hierarchy_id))
    }

    #[inline]
    fn id(self) -> CgroupId {
        let (hierarchy, directory) = (self.hierarchy(), self.directory());
        id_of(hierarchy, directory, self.path_hash(hierarchy))
    }

    /// Makes sure that user space can look its path up, and gives its pod's cgroup, or else
    /// itself. The first call for a cgroup walks to the root, so keep it off the hot path.
    #[inline]
    fn publish(self) -> CgroupId {
        let (hierarchy, directory) = (self.hierarchy(), self.directory());
        let path_hash = self.path_hash(hierarchy);
        match known(id_of(hierarchy, directory, path_hash)) {
            Some(node) if node.owner != CgroupId::NONE => node.owner,
            _ => self.publish_path(path_hash),
        }
    }

    /// The same for a cgroup that has been published, with one lookup at most.
    #[inline]
    fn owner(self) -> CgroupId {
        let id = self.id();
        known(id).map(|node| node.owner).filter(|&owner| owner != CgroupId::NONE).unwrap_or(id)
    }

    #[inline(never)]
    fn publish_path(self, mut path_hash: u32) -> CgroupId {
        let (hierarchy, mut directory) = (self.hierarchy(), self.directory());
        let own = id_of(hierarchy, directory, path_hash);
        let renamable = if hierarchy == UNIFIED { 0 } else { u32::MAX };
        let (mut id, mut owner) = (own, own);
        for _ in 0..=MAX_DEPTH {
            // A node is filled in place, because the stack has no room for one. Whoever races
            // with us writes the same bytes.
            #[expect(clippy::needless_borrows_for_generic_args)]
            let _ = CGROUPS.insert(id, &EMPTY, BPF_NOEXIST.into());
            let Some(node) = known(id) else { break };
            let name = directory.field::<Address>(layout!(kn_name)).address() as *const _;
            // SAFETY: it writes no more than the buffer's size.
            let with_nul =
                unsafe { bpf_probe_read_kernel_str(node.name.as_mut_ptr().cast(), 256, name) };
            // The nearest pod wins, for clusters that run inside a pod.
            if node.is_pod((with_nul as usize).wrapping_sub(1)) && owner == own {
                owner = id;
            }
            path_hash =
                path_hash.wrapping_sub(directory.field::<u32>(layout!(kn_hash)) & renamable);
            directory = directory.field(layout!(kn_parent));
            if directory.address() == 0 {
                node.parent = id;
                break;
            }
            id = id_of(hierarchy, directory, path_hash);
            node.parent = id;
        }
        if let Some(node) = known(own) {
            node.owner = owner;
        }
        owner
    }
}

#[inline]
fn id_of(hierarchy: u32, directory: Address, path_hash: u32) -> CgroupId {
    CgroupId::new(hierarchy, directory.field(layout!(kn_id)), path_hash)
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn sum_of_name_hashes(mut directory: u64) -> u32 {
    let mut sum = 0_u32;
    for _ in 0..MAX_DEPTH {
        sum = sum.wrapping_add(read(directory, layout!(kn_hash)));
        directory = read(directory, layout!(kn_parent));
        if directory == 0 {
            break;
        }
    }
    sum
}

/// Whether the v1 cgroup at `directory` is neither an ancestor by name of `best`, which is `deeper`
/// levels deeper, nor a place where systemd left the task. The kernel keeps a hash of each name.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn was_moved_apart(directory: u64, mut best: u64, deeper: u32) -> u32 {
    for _ in 0..deeper.min(MAX_DEPTH as u32) {
        best = read(best, layout!(kn_parent));
    }
    let fork = first_difference(directory, best);
    (fork != 0 && !(names_plain_unit(fork) && names_plain_unit(directory))).into()
}

/// Of two directories at one level, the highest part of the first's path that has another name in
/// the second's. It is zero when the paths are the same.
#[expect(clippy::inline_always, reason = "a chain of calls has at most eight frames")]
#[inline(always)]
fn first_difference(mut directory: u64, mut other: u64) -> u64 {
    let mut highest = 0;
    for _ in 0..MAX_DEPTH {
        if read::<u32>(directory, layout!(kn_hash)) != read::<u32>(other, layout!(kn_hash)) {
            highest = directory;
        }
        (directory, other) = (read(directory, layout!(kn_parent)), read(other, layout!(kn_parent)));
        if directory == 0 {
            break;
        }
    }
    highest
}

#[expect(clippy::inline_always, reason = "a chain of calls has at most eight frames")]
#[inline(always)]
fn names_plain_unit(directory: u64) -> bool {
    let name: u64 = read(directory, layout!(kn_name));
    let mut start = [0_u8; CONTAINER_ID_DIGITS + 1];
    // SAFETY: it writes no more than the buffer's size.
    let with_nul = unsafe {
        bpf_probe_read_kernel_str(start.as_mut_ptr().cast(), start.len() as u32, name as *const _)
    };
    let length = (with_nul as u64).wrapping_sub(1);
    // Of a name that is shorter than eight bytes, this also reads what lies before it.
    let ending: u64 = read(name.wrapping_add(length).wrapping_sub(8), 0);
    is_plain_unit(length as usize, ending.to_le_bytes())
}

#[inline]
fn read<T: Copy>(address: u64, offset: u32) -> T {
    Address(address).field(offset)
}

#[inline]
fn known(id: CgroupId) -> Option<&'static mut Node> {
    // SAFETY: an LRU map's memory stays valid for the run, even if the entry is evicted.
    CGROUPS.get_ptr_mut(id).map(|node| unsafe { &mut *node })
}
