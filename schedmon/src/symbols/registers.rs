//! This architecture's registers, under DWARF's numbers.

use gimli::Register;
use schedmon_common::waits::Registers;

pub const IS_ARM64: bool = cfg!(target_arch = "aarch64");
pub const SP: Register = if IS_ARM64 { gimli::AArch64::SP } else { gimli::X86_64::RSP };
pub const FP: Register = if IS_ARM64 { gimli::AArch64::X29 } else { gimli::X86_64::RBP };
pub const IP: Register = if IS_ARM64 { gimli::AArch64::PC } else { gimli::X86_64::RA };
/// Where a caller's next instruction is found. On x86-64 this is no real register.
pub const RETURN_ADDRESS: Register = if IS_ARM64 { gimli::AArch64::X30 } else { gimli::X86_64::RA };

/// The place in `pt_regs` of each of x86-64's registers. On arm64 the two orders are the same.
const X86_64_PLACES: [usize; 17] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16];

/// What is known of the registers in one frame.
#[derive(Clone, Copy)]
pub struct FrameRegisters([Option<u64>; Registers::WORDS]);

impl FrameRegisters {
    pub fn get(&self, register: Register) -> Option<u64> {
        *self.0.get(usize::from(register.0))?
    }

    /// Vector registers are ignored.
    pub fn set(&mut self, register: Register, value: Option<u64>) {
        if let Some(place) = self.0.get_mut(usize::from(register.0)) {
            *place = value;
        }
    }
}

impl From<&Registers> for FrameRegisters {
    fn from(saved: &Registers) -> Self {
        Self(std::array::from_fn(|number| {
            let place = if IS_ARM64 { number } else { *X86_64_PLACES.get(number)? };
            Some(saved.0[place])
        }))
    }
}
