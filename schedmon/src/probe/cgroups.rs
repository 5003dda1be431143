//! A cgroup's path, from the nodes that the kernel side publishes.

use anyhow::Result;
use aya::maps::{HashMap, MapData};
use schedmon_common::cgroup::{CgroupId, MAX_DEPTH, Node};

use super::object::{Object, Plain};
use crate::text::until_nul;

pub struct CgroupPaths(HashMap<MapData, Plain<CgroupId>, Plain<Node>>);

impl CgroupPaths {
    pub(super) fn take_from(object: &mut Object) -> Result<Self> {
        object.take_map("CGROUPS").map(Self)
    }

    /// The path within its hierarchy, or `None` when a node has been evicted, or is not yet whole.
    pub fn path(&self, mut id: CgroupId) -> Option<Vec<u8>> {
        let mut path = Vec::new();
        for _ in 0..=MAX_DEPTH {
            let Plain(node) = self.0.get(&Plain(id), 0).ok()?;
            if node.parent == id {
                return Some(if path.is_empty() { b"/".into() } else { path });
            }
            path = [b"/", until_nul(&node.name), &path].concat();
            id = node.parent;
        }
        Some([b"/...", &path[..]].concat())
    }
}
