//! Walks a copy of a user stack.
//!
//! The kernel follows frame pointers, and most distributions build libc without them, so its chain
//! misses the very function that called `sleep` or `read`. The unwinding tables in `.eh_frame`
//! find that one. They reach as far as the copy does, and the kernel's chain goes on from there.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, NativeEndian, Register, RegisterRule,
    UnwindContext, UnwindSection,
};
use object::{Object, ObjectSection};
use schedmon_common::waits::{Registers, USER_DEPTH};

/// DWARF's numbers for the stack pointer, the frame pointer and the return address.
const DWARF: [Register; 3] = if cfg!(target_arch = "aarch64") {
    [gimli::AArch64::SP, gimli::AArch64::X29, gimli::AArch64::X30]
} else {
    [gimli::X86_64::RSP, gimli::X86_64::RBP, gimli::X86_64::RA]
};
/// arm64 signs a return address in the bits above these.
const ADDRESS_MASK: u64 = (1 << 48) - 1;

/// A thread's user stack at one instant.
pub struct Snapshot<'a> {
    pub registers: Registers,
    /// From the stack pointer up.
    pub memory: &'a [u8],
    /// What following frame pointers gave.
    pub chain: &'a [u64],
}

/// Where a function keeps its caller's registers, as offsets from the caller's stack pointer.
#[derive(Clone, Copy, Debug)]
pub struct Rule {
    /// That stack pointer is this far above the frame pointer, or else above the stack pointer.
    above: i64,
    from_frame_pointer: bool,
    /// `None` while it is still in its register.
    return_address: Option<i64>,
    frame_pointer: Option<i64>,
}

impl Rule {
    /// For code without tables, such as Go's or a JIT compiler's.
    const FRAME_POINTER: Self = Self {
        above: 16,
        from_frame_pointer: true,
        return_address: Some(-8),
        frame_pointer: Some(-16),
    };

    /// For a function that has pushed nothing, on x86-64.
    const FRAMELESS: Self =
        Self { above: 8, from_frame_pointer: false, return_address: Some(-8), frame_pointer: None };

    pub(super) fn from_eh_frame(elf: &object::File, address: u64) -> Option<Self> {
        let section = elf.section_by_name(".eh_frame")?;
        let frames = EhFrame::new(section.data().ok()?, NativeEndian);
        let mut bases = BaseAddresses::default().set_eh_frame(section.address());
        let entry = if let Some(index) = elf.section_by_name(".eh_frame_hdr") {
            bases = bases.set_eh_frame_hdr(index.address());
            let index = EhFrameHdr::new(index.data().ok()?, NativeEndian).parse(&bases, 8).ok()?;
            index.table()?.fde_for_address(&frames, &bases, address, EhFrame::cie_from_offset)
        } else {
            frames.fde_for_address(&bases, address, EhFrame::cie_from_offset)
        };
        let mut context = UnwindContext::new();
        let row =
            entry.ok()?.unwind_info_for_address(&frames, &bases, &mut context, address).ok()?;
        let [sp, fp, ra] = DWARF;
        let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
        let saved = |register| match row.register(register) {
            Some(RegisterRule::Offset(offset)) => Some(offset),
            _ => None,
        };
        [sp, fp].contains(&register).then(|| Self {
            above: offset,
            from_frame_pointer: register == fp,
            return_address: saved(ra),
            frame_pointer: saved(fp),
        })
    }
}

impl Snapshot<'_> {
    /// The call chain, innermost first. `rule_at` knows the code at an address, or has no rule.
    pub(super) fn unwind(&self, mut rule_at: impl FnMut(u64) -> Option<Rule>) -> Vec<u64> {
        let mut registers = self.registers;
        let mut found = vec![registers.ip];
        while found.len() < USER_DEPTH {
            // A return address is just past its call.
            let rule = rule_at(registers.ip - u64::from(found.len() > 1)).or_else(|| {
                // glibc's tables end before the system call in `clone`.
                let on_top = self.word(registers.sp).filter(|_| found.len() == 1)?;
                rule_at(on_top.checked_sub(1)?).map(|_| Rule::FRAMELESS)
            });
            let Some(caller) = self.caller(registers, rule.unwrap_or(Rule::FRAME_POINTER)) else {
                break;
            };
            registers = caller;
            found.push(registers.ip);
        }
        self.continue_by_chain(found)
    }

    fn caller(&self, callee: Registers, rule: Rule) -> Option<Registers> {
        let base = if rule.from_frame_pointer { callee.fp } else { callee.sp };
        let sp = base.checked_add_signed(rule.above).filter(|&sp| sp >= callee.sp)?;
        let restore = |saved: Option<i64>, unchanged| match saved {
            Some(offset) => self.word(sp.checked_add_signed(offset)?),
            None => Some(unchanged),
        };
        let ip = restore(rule.return_address, callee.link)? & ADDRESS_MASK;
        let fp = restore(rule.frame_pointer, callee.fp).unwrap_or(0);
        (ip != 0).then_some(Registers { ip, sp, fp, link: 0 })
    }

    fn word(&self, address: u64) -> Option<u64> {
        let from = self.memory.get(address.checked_sub(self.registers.sp)? as usize..)?;
        from.first_chunk().copied().map(u64::from_ne_bytes)
    }

    /// Appends what the chain has beyond the last frame that was found.
    fn continue_by_chain(&self, mut found: Vec<u64>) -> Vec<u64> {
        let last = found[found.len() - 1];
        // In a recursion, it matters which of the equal frames that was.
        let earlier = found.iter().filter(|&&address| address == last).count() - 1;
        let mut equals = (0..self.chain.len()).filter(|&depth| self.chain[depth] == last);
        if let Some(depth) = equals.nth(earlier) {
            found.extend(&self.chain[depth + 1..]);
        }
        found.truncate(USER_DEPTH);
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_find_the_caller_that_the_chain_skips_and_the_chain_goes_on_past_the_copy() {
        let (leaf, skipped, recursive, main) = (0x100, 0x200, 0x300, 0x400);
        let words: [u64; 5] = [skipped, 0x1018, recursive, 0x9000, recursive];
        let snapshot = Snapshot {
            registers: Registers { ip: leaf, sp: 0x1000, fp: 0x1008, link: 0 },
            memory: bytemuck::cast_slice(&words),
            chain: &[leaf, recursive, recursive, recursive, main],
        };
        let found = snapshot.unwind(|address| (address == leaf).then_some(Rule::FRAMELESS));
        assert_eq!(found, [leaf, skipped, recursive, recursive, recursive, main]);
    }
}
