//! One frame of a stack, as printable text.

use std::fmt;
use std::sync::Arc;

/// A function's printable name, and how far into it an address lies.
pub type Symbol = (Arc<str>, u64);

#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize)]
pub struct Frame {
    /// Written in hex, since JSON readers round numbers past 53 bits.
    #[serde(serialize_with = "hex")]
    pub address: u64,
    pub function: Option<Arc<str>>,
    /// From the function's start.
    pub offset: u64,
    /// A binary's path, `[kernel]`, or a kernel module as `[xfs]`.
    pub module: Option<Arc<str>>,
}

const UNKNOWN: &str = "[unknown]";

impl Frame {
    pub(super) fn new(address: u64, symbol: Option<Symbol>, module: Option<Arc<str>>) -> Self {
        let (function, offset) = symbol.unzip();
        Self { address, function, offset: offset.unwrap_or(0), module }
    }

    pub(super) fn bare(address: u64) -> Self {
        Self::new(address, None, None)
    }

    /// The function, or `[unknown]`.
    pub fn name(&self) -> &str {
        self.function.as_deref().unwrap_or(UNKNOWN)
    }
}

/// As `perf script` has it: `ffffffff81e0a1b2 schedule+0x22 ([kernel])`.
impl fmt::Display for Frame {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:16x} {}", self.address, self.name())?;
        if self.function.is_some() {
            write!(out, "+{:#x}", self.offset)?;
        }
        write!(out, " ({})", self.module.as_deref().unwrap_or(UNKNOWN))
    }
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde's signature")]
fn hex<S: serde::Serializer>(address: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{address:#x}"))
}

/// All frames but the first are return addresses. The call is the instruction before, and after a
/// call that never returns, the address itself belongs to the next function.
pub(super) fn stack(addresses: &[u64], mut name: impl FnMut(u64) -> Frame) -> Vec<Frame> {
    let frames = addresses.iter().enumerate().map(|(depth, &address)| {
        let back = u64::from(depth > 0 && address > 0);
        let frame = name(address - back);
        let offset = if frame.function.is_some() { frame.offset + back } else { 0 };
        Frame { address, offset, ..frame }
    });
    frames.collect()
}
