//! The programs on the block layer, and the sums of waits for disks that they keep.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use anyhow::Result;
use aya::maps::{Array, HashMap, MapData};
use bytemuck::Zeroable;
use rustc_hash::FxHashMap;
use schedmon_common::culprit::Cause;
use schedmon_common::disk::{BlockLayout, Disk, MOST_WAITS, WaitKey};
use schedmon_common::{GroupHash, Nanos};

use super::btf::Btf;
use super::layout::Structure;
use super::object::{Object, Plain};
use crate::text::{printable, until_nul};

/// Of two that belong together, the one that ends something comes first.
const TRACEPOINTS: [&str; 7] = [
    "block_rq_complete",
    "block_bio_remap",
    "block_bio_queue",
    "writeback_single_inode",
    "writeback_single_inode_start",
    "writeback_dirty_folio",
    "writeback_dirty_page",
];

/// A sum is removed when it has not grown for this long, or at once in a table that is half full.
const KEPT_FOR: Nanos = 30_000_000_000;

/// A part of one group's waits for one disk.
pub struct DiskWait {
    pub waiter: GroupHash,
    pub device: Arc<str>,
    pub cause: Cause,
    /// Who it was, when the cause is a neighbor.
    pub neighbor: GroupHash,
    pub wait: Nanos,
}

pub struct DiskProbe {
    sums: HashMap<MapData, Plain<WaitKey>, Nanos>,
    disks: Array<MapData, Plain<Disk>>,
    /// Each sum as it was last read, and when it last grew.
    seen: FxHashMap<WaitKey, (Nanos, Nanos)>,
}

impl DiskProbe {
    /// On a kernel whose block layer it cannot read, it attaches nothing and finds no waits.
    pub(super) fn attach(object: &mut Object) -> Result<Self> {
        if is_supported(&object.layout.block) {
            object.attach_if_present(&TRACEPOINTS)?;
        }
        let (sums, disks) = (object.take_map("DISK_WAITS")?, object.take_map("DISKS")?);
        Ok(Self { sums, disks, seen: FxHashMap::default() })
    }

    /// The waits that have ended since the last call.
    pub fn collect(&mut self, now: Nanos) -> Result<Vec<DiskWait>> {
        let sums: Vec<_> = self.sums.iter().collect::<Result<_, _>>()?;
        let kept_for = if sums.len() > MOST_WAITS / 2 { 0 } else { KEPT_FOR };
        let (mut waits, mut names) = (Vec::new(), FxHashMap::<u32, Arc<str>>::default());
        for (Plain(key), sum) in sums {
            let (before, grew_at) = self.seen.entry(key).or_insert((0, now));
            if sum > *before {
                if let Entry::Vacant(name) = names.entry(key.disk) {
                    let Plain(disk) = self.disks.get(&key.disk, 0)?;
                    name.insert(printable(until_nul(&disk.name)).into());
                }
                waits.push(DiskWait {
                    waiter: key.waiter,
                    device: names[&key.disk].clone(),
                    cause: Cause::ALL[key.cause as usize],
                    neighbor: key.neighbor,
                    wait: sum - *before,
                });
                (*before, *grew_at) = (sum, now);
            } else if now - *grew_at > kept_for && self.sums.get(&Plain(key), 0)? == sum {
                self.sums.remove(&Plain(key))?;
                self.seen.remove(&key);
            }
        }
        Ok(waits)
    }
}

pub(super) fn is_supported(layout: &BlockLayout) -> bool {
    layout.preflush_mask != 0
}

pub(super) fn layout(btf: &Btf) -> BlockLayout {
    read_layout(btf).unwrap_or_else(BlockLayout::zeroed)
}

fn read_layout(btf: &Btf) -> Option<BlockLayout> {
    // Before Linux 5.11, a queue came before the bio.
    (btf.tracepoint_arguments("block_bio_queue")? == 1).then_some(())?;
    let structure = |name| Structure::new(btf, name);
    let [request, bio, blkg, device, disk, inode, super_block] =
        ["request", "bio", "blkcg_gq", "block_device", "gendisk", "inode", "super_block"]
            .map(structure);
    Some(BlockLayout {
        preflush_mask: 1 << btf.enumerator("req_flag_bits", "__REQ_PREFLUSH")?,
        request_bio: request.offset("bio").ok()?,
        request_start: request.offset("start_time_ns").ok()?,
        bio_device: bio.offset("bi_bdev").ok()?,
        bio_flags: bio.offset("bi_opf").ok()?,
        bio_sector: bio.offset("bi_iter.bi_sector").ok()?,
        bio_size: bio.offset("bi_iter.bi_size").ok()?,
        bio_private: bio.offset("bi_private").ok()?,
        bio_blkg: bio.optional("bi_blkg"),
        blkg_parent: blkg.optional("parent"),
        blkg_blkcg: blkg.optional("blkcg"),
        blkcg_serial: structure("blkcg").optional("css.serial_nr"),
        device_disk: device.offset("bd_disk").ok()?,
        device_number: device.offset("bd_dev").ok()?,
        disk_major: disk.offset("major").ok()?,
        disk_minor: disk.offset("first_minor").ok()?,
        disk_name: disk.offset("disk_name").ok()?,
        mapping_inode: structure("address_space").offset("host").ok()?,
        inode_number: inode.offset("i_ino").ok()?,
        inode_super_block: inode.offset("i_sb").ok()?,
        super_block_device: super_block.offset("s_bdev").ok()?,
        super_block_number: super_block.offset("s_dev").ok()?,
        super_block_magic: super_block.offset("s_magic").ok()?,
    })
}
