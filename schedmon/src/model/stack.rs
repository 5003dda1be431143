//! Stacks and their frames, as printable text.

use std::fmt;
use std::sync::Arc;

use crate::text::printable;

/// A function's printable name, and how far into it an address lies.
pub type Symbol = (Arc<str>, u64);

#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize)]
pub struct Frame {
    /// Written in hex, since JSON readers round numbers past 53 bits. Zero when it is withheld.
    #[serde(serialize_with = "hex", skip_serializing_if = "is_withheld")]
    pub address: u64,
    pub function: Option<Arc<str>>,
    /// The address's distance from the start of the function.
    pub offset: u64,
    /// A binary's path, `[kernel]`, or a kernel module as `[xfs]`.
    pub module: Option<Arc<str>>,
}

/// A thread's stacks, each innermost frame first.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Stacks {
    #[serde(rename = "kernel_stack", skip_serializing_if = "Vec::is_empty")]
    pub kernel: Vec<Frame>,
    #[serde(rename = "user_stack", skip_serializing_if = "Vec::is_empty")]
    pub user: Vec<Frame>,
}

const UNKNOWN: &str = "[unknown]";

impl Frame {
    /// The module of kernel code that is not in a loadable module.
    pub const KERNEL: &str = "[kernel]";

    pub fn new(address: u64, symbol: Option<Symbol>, module: Option<Arc<str>>) -> Self {
        let (function, offset) = symbol.unzip();
        Self { address, function, offset: offset.unwrap_or(0), module }
    }

    pub fn bare(address: u64) -> Self {
        Self::new(address, None, None)
    }

    /// Parses the kernel's own `%pB` of an address, such as `xfs_ilock+0x22/0x90 [xfs]`.
    pub fn from_backtrace_text(address: u64, text: &[u8]) -> Self {
        let parse = |text: &str| {
            let (function, rest) = text.split_once("+0x")?;
            let offset = u64::from_str_radix(rest.split_once('/')?.0, 16).ok()?;
            let module = rest.split_once(' ').map_or(Self::KERNEL, |(_, module)| module);
            Some(Self::new(address, Some((function.into(), offset)), Some(module.into())))
        };
        parse(&printable(text)).unwrap_or_else(|| Self::bare(address))
    }

    /// The function, or `[unknown]`.
    pub fn name(&self) -> &str {
        self.function.as_deref().unwrap_or(UNKNOWN)
    }
}

/// Prints as `perf script` does: `ffffffff81e0a1b2 schedule+0x22 ([kernel])`.
impl fmt::Display for Frame {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:16x} {}", self.address, self.name())?;
        if self.function.is_some() {
            write!(out, "+{:#x}", self.offset)?;
        }
        write!(out, " ({})", self.module.as_deref().unwrap_or(UNKNOWN))
    }
}

/// Prints one indented line for each frame.
impl fmt::Display for Stacks {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.kernel.iter().chain(&self.user).try_for_each(|frame| writeln!(out, "    {frame}"))
    }
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde's signature")]
fn hex<S: serde::Serializer>(address: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{address:#x}"))
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde's signature")]
fn is_withheld(address: &u64) -> bool {
    *address == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_kernel_s_own_names() {
        let texts = ["schedule+0x22/0x90", "xfs_ilock+0x1/0x9 [xfs]", "0xffffffffc0001000"];
        let frames = texts.map(|text| Frame::from_backtrace_text(1, text.as_bytes()).to_string());
        assert_eq!(
            frames.each_ref().map(|frame| frame.trim_start()),
            ["1 schedule+0x22 ([kernel])", "1 xfs_ilock+0x1 ([xfs])", "1 [unknown] ([unknown])"]
        );
    }
}
