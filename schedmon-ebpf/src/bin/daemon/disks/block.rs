//! The block layer's structures.

use aya_ebpf::programs::BtfTracePointContext;
use schedmon_common::Nanos;
use schedmon_common::disk::DiskNumber;
use schedmon_common::layout::ABSENT;
use schedmon_ebpf::kernel::{Address, Layout, Object, layout_at};
use schedmon_ebpf::waits::copy;

/// A field of the [`BlockLayout`](schedmon_common::disk::BlockLayout).
macro_rules! block {
    ($field:ident) => {
        layout_at::<{ core::mem::offset_of!(Layout, block.$field) }>()
    };
}

#[inline]
fn non_null(object: Object) -> Option<Object> {
    (object.address() != 0).then_some(object)
}

#[derive(Clone, Copy)]
pub struct Request(Object);

impl Request {
    #[inline]
    pub fn argument(context: &BtfTracePointContext) -> Self {
        Self(Object::argument(context, 0))
    }

    /// The first of those that were merged into it.
    #[inline]
    pub fn bio(self) -> Option<Bio> {
        non_null(self.0.field(block!(request_bio))).map(Bio)
    }

    #[inline]
    pub fn start(self) -> Nanos {
        self.0.field(block!(request_start))
    }
}

#[derive(Clone, Copy)]
pub struct Bio(Object);

impl Bio {
    #[inline]
    pub fn argument(context: &BtfTracePointContext) -> Self {
        Self(Object::argument(context, 0))
    }

    /// Tells it from the other bios under way. Its end stays put when its front is split off.
    #[inline]
    pub fn key(self) -> u64 {
        let Self(bio) = self;
        bio_key(
            bio.field(block!(bio_private)),
            bio.field(block!(bio_sector)),
            bio.field(block!(bio_size)),
        )
    }

    /// The key of the bio that this was split from, if it was.
    #[inline]
    pub fn parent_key(self) -> u64 {
        let bio: Address = self.0.field(block!(bio_private));
        bio_key(
            bio.field(block!(bio_private)),
            bio.field(block!(bio_sector)),
            bio.field(block!(bio_size)),
        )
    }

    #[inline]
    fn device(self) -> Object {
        self.0.field(block!(bio_device))
    }

    /// That of its partition, if it is for one.
    #[inline]
    pub fn device_number(self) -> DiskNumber {
        self.device().field(block!(device_number))
    }

    #[inline]
    pub fn disk(self) -> Gendisk {
        Gendisk(self.device().field(block!(device_disk)))
    }

    #[inline]
    pub fn is_write(self) -> bool {
        const REQ_OP_WRITE: u8 = 1;
        self.0.field::<u32>(block!(bio_flags)) as u8 == REQ_OP_WRITE
    }

    #[inline]
    pub fn flushes_cache(self) -> bool {
        self.0.field::<u32>(block!(bio_flags)) & block!(preflush_mask) != 0
    }

    /// The serial number of its cgroup in the `io` controller, unless that is the root.
    #[inline]
    pub fn cgroup(self) -> Option<u64> {
        let offset = block!(bio_blkg);
        if offset == ABSENT {
            return None;
        }
        let blkg = non_null(self.0.field(offset))?;
        non_null(blkg.field(block!(blkg_parent)))?;
        Some(blkg.field::<Object>(block!(blkg_blkcg)).field(block!(blkcg_serial)))
    }
}

/// The verifier lets no pointer of a known type be hashed, so the bio's own address will not do.
#[inline]
fn bio_key(private: u64, sector: u64, size: u32) -> u64 {
    private ^ (sector + u64::from(size >> 9)).rotate_left(20)
}

#[derive(Clone, Copy)]
pub struct Gendisk(Object);

impl Gendisk {
    #[inline]
    pub fn number(self) -> DiskNumber {
        DiskNumber::new(self.0.field(block!(disk_major)), self.0.field(block!(disk_minor)))
    }

    #[inline]
    pub fn address(self) -> u64 {
        self.0.address()
    }

    #[inline]
    pub fn copy_name(self, name: &mut [u8; 32]) {
        copy(name, (self.address() + u64::from(block!(disk_name))) as *const _);
    }
}

#[derive(Clone, Copy)]
pub struct Inode(Object);

impl Inode {
    #[inline]
    pub fn new(inode: Object) -> Option<Self> {
        non_null(inode).map(Self)
    }

    #[inline]
    pub fn of_mapping(mapping: Object) -> Option<Self> {
        Self::new(non_null(mapping)?.field(block!(mapping_inode)))
    }

    #[inline]
    fn super_block(self) -> Object {
        self.0.field(block!(inode_super_block))
    }

    /// It is far above any cgroup's serial number.
    #[inline]
    pub fn key(self) -> u64 {
        let file_system: u32 = self.super_block().field(block!(super_block_number));
        self.0.field::<u64>(block!(inode_number)) ^ u64::from(file_system) << 32
    }

    /// The disk of its file system, if that names one.
    #[inline]
    pub fn disk(self) -> Option<Gendisk> {
        let device = non_null(self.super_block().field(block!(super_block_device)))?;
        Some(Gendisk(device.field(block!(device_disk))))
    }
}

/// Where a file is kept.
pub enum Storage {
    Disk(DiskNumber),
    /// On some disk that its file system does not name.
    Unnamed,
    /// In memory or swap, or it is a device's node.
    Memory,
    /// Such as on a network.
    Elsewhere,
}

impl Storage {
    #[inline]
    pub fn of(inode: Address) -> Self {
        const BTRFS: u32 = 0x9123_683e;
        const OVERLAYFS: u32 = 0x794c_7630;
        const TMPFS: u32 = 0x0102_1994;
        let super_block: Address = inode.field(block!(inode_super_block));
        let device: Address = super_block.field(block!(super_block_device));
        if device.0 != 0 {
            let disk: Address = device.field(block!(device_disk));
            let (major, minor) = (disk.field(block!(disk_major)), disk.field(block!(disk_minor)));
            return Self::Disk(DiskNumber::new(major, minor));
        }
        match super_block.field::<u32>(block!(super_block_magic)) {
            BTRFS | OVERLAYFS => Self::Unnamed,
            TMPFS => Self::Memory,
            _ => Self::Elsewhere,
        }
    }
}
