//! How to get from a function's registers to its caller's.
//!
//! gimli reads the tables and runs their expressions. framehop would replace this file, but it
//! follows only the stack and frame pointers and reads no memory in an expression, so it stops at
//! `vfork`, at a signal handler and in a function that realigns its stack.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, Encoding, EndianSlice, Evaluation,
    EvaluationResult, Format, Location, NativeEndian, Register, RegisterRule, UnwindContext,
    UnwindExpression, UnwindSection, Vendor,
};
use object::{Architecture, Object, ObjectSection, ObjectSymbol};

use super::registers::{FP, FrameRegisters, IP, IS_ARM64, RETURN_ADDRESS, SP};

const ARCHITECTURE: Architecture =
    if IS_ARM64 { Architecture::Aarch64 } else { Architecture::X86_64 };
/// arm64 signs a return address in the bits above these.
const ADDRESS_MASK: u64 = if IS_ARM64 { (1 << 48) - 1 } else { u64::MAX };
/// An expression may loop. Real ones have about ten operations.
const MAX_OPERATIONS: u32 = 1000;

pub struct Rule {
    /// The canonical frame address, which is the caller's stack pointer unless `saved` has that.
    cfa: Value,
    /// The registers that the function has changed.
    saved: Vec<(Register, Value)>,
    return_address: Register,
    /// Its caller was interrupted by a signal, so that address is not a return address.
    pub is_signal_frame: bool,
}

enum Value {
    Unknown,
    /// That register plus an offset.
    Register(Register, i64),
    /// The canonical frame address plus an offset.
    Cfa(i64),
    Expression(Box<[u8]>),
    StoredAt(Box<Value>),
}

/// Reads a word of the stack.
pub type Memory<'a> = &'a dyn Fn(u64) -> Option<u64>;

impl Rule {
    /// For code without tables, such as a JIT compiler's.
    pub fn frame_pointer() -> Self {
        let mut saved = vec![(RETURN_ADDRESS, Value::at_cfa(-8)), (FP, Value::at_cfa(-16))];
        if IS_ARM64 {
            // There, the two may be anywhere in the frame.
            saved.push((SP, Value::Unknown));
        }
        Self::new(Value::Register(FP, 16), saved)
    }

    /// For a function that has pushed nothing.
    pub fn frameless() -> Self {
        if IS_ARM64 {
            Self::new(Value::Register(SP, 0), Vec::new())
        } else {
            Self::new(Value::Register(SP, 8), vec![(RETURN_ADDRESS, Value::at_cfa(-8))])
        }
    }

    /// For arm64's return from a signal handler, which is in the vDSO and has no table.
    pub fn from_vdso(elf: &object::File, address: u64) -> Option<Self> {
        /// Where the kernel's `rt_sigframe` has the interrupted registers, in DWARF's order.
        const REGISTERS: i64 = 312;
        let mut symbols = elf.dynamic_symbols();
        let start = symbols.find(|it| it.name() == Ok("__kernel_rt_sigreturn"))?.address();
        let saved =
            (0..=IP.0).map(|it| (Register(it), Value::at_cfa(REGISTERS + 8 * i64::from(it))));
        // A handler returns to its start, so the walk asks about the byte before.
        (start.wrapping_sub(1)..start.wrapping_add(8)).contains(&address).then(|| Self {
            return_address: IP,
            is_signal_frame: true,
            ..Self::new(Value::Register(SP, 0), saved.collect())
        })
    }

    fn new(cfa: Value, saved: Vec<(Register, Value)>) -> Self {
        Self { cfa, saved, return_address: RETURN_ADDRESS, is_signal_frame: false }
    }

    pub fn from_eh_frame(elf: &object::File, address: u64) -> Option<Self> {
        let section =
            elf.section_by_name(".eh_frame").filter(|_| elf.architecture() == ARCHITECTURE)?;
        let mut frames = EhFrame::new(section.data().ok()?, NativeEndian);
        frames.set_vendor(if IS_ARM64 { Vendor::AArch64 } else { Vendor::Default });
        let mut bases = BaseAddresses::default().set_eh_frame(section.address());
        let entry = if let Some(index) = elf.section_by_name(".eh_frame_hdr") {
            bases = bases.set_eh_frame_hdr(index.address());
            let index = EhFrameHdr::new(index.data().ok()?, NativeEndian).parse(&bases, 8).ok()?;
            index.table()?.fde_for_address(&frames, &bases, address, EhFrame::cie_from_offset)
        } else {
            frames.fde_for_address(&bases, address, EhFrame::cie_from_offset)
        };
        let (entry, mut context) = (entry.ok()?, UnwindContext::new());
        let row = entry.unwind_info_for_address(&frames, &bases, &mut context, address).ok()?;
        let expression = |expression: &UnwindExpression<usize>| {
            expression
                .get(&frames)
                .map_or(Value::Unknown, |it| Value::Expression(it.0.slice().into()))
        };
        let saved = row.registers().map(|(register, rule)| {
            let value = match rule {
                RegisterRule::SameValue => Value::Register(*register, 0),
                RegisterRule::Register(other) => Value::Register(*other, 0),
                RegisterRule::Offset(offset) => Value::at_cfa(*offset),
                RegisterRule::ValOffset(offset) => Value::Cfa(*offset),
                RegisterRule::Expression(place) => Value::StoredAt(expression(place).into()),
                RegisterRule::ValExpression(value) => expression(value),
                _ => Value::Unknown,
            };
            (*register, value)
        });
        Some(Self {
            cfa: match row.cfa() {
                &CfaRule::RegisterAndOffset { register, offset } => {
                    Value::Register(register, offset)
                }
                CfaRule::Expression(value) => expression(value),
            },
            saved: saved.collect(),
            return_address: entry.cie().return_address_register(),
            is_signal_frame: entry.is_signal_trampoline(),
        })
    }

    /// Whether the tables say that the function has no caller, as in `_start`.
    pub fn is_outermost(&self) -> bool {
        let mut saved = self.saved.iter();
        saved.any(|(register, value)| {
            *register == self.return_address && matches!(value, Value::Unknown)
        })
    }

    pub fn caller(&self, callee: &FrameRegisters, memory: Memory) -> Option<FrameRegisters> {
        let cfa = self.cfa.evaluate(callee, None, memory)?;
        let mut caller = *callee;
        caller.set(SP, Some(cfa));
        for (register, value) in &self.saved {
            caller.set(*register, value.evaluate(callee, Some(cfa), memory));
        }
        let ip = caller.get(self.return_address)? & ADDRESS_MASK;
        if !self.is_signal_frame {
            // The call has overwritten the caller's link register.
            caller.set(RETURN_ADDRESS, None);
        }
        caller.set(IP, Some(ip));
        Some(caller)
    }
}

impl Value {
    fn at_cfa(offset: i64) -> Self {
        Self::StoredAt(Self::Cfa(offset).into())
    }

    fn evaluate(
        &self,
        registers: &FrameRegisters,
        cfa: Option<u64>,
        memory: Memory,
    ) -> Option<u64> {
        match self {
            Self::Unknown => None,
            Self::Register(register, offset) => {
                registers.get(*register)?.checked_add_signed(*offset)
            }
            Self::Cfa(offset) => cfa?.checked_add_signed(*offset),
            Self::Expression(code) => run(code, registers, cfa, memory),
            Self::StoredAt(place) => memory(place.evaluate(registers, cfa, memory)?),
        }
    }
}

fn run(code: &[u8], registers: &FrameRegisters, cfa: Option<u64>, memory: Memory) -> Option<u64> {
    let encoding = Encoding { address_size: 8, format: Format::Dwarf32, version: 4 };
    let mut evaluation = Evaluation::new(EndianSlice::new(code, NativeEndian), encoding);
    evaluation.set_max_iterations(MAX_OPERATIONS);
    if let Some(cfa) = cfa {
        evaluation.set_initial_value(cfa);
    }
    let mut progress = evaluation.evaluate();
    loop {
        progress = match progress.ok()? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresRegister { register, .. } => {
                evaluation.resume_with_register(gimli::Value::Generic(registers.get(register)?))
            }
            EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. } => {
                let value = memory(address)? & (u64::MAX >> (64 - 8 * size));
                evaluation.resume_with_memory(gimli::Value::Generic(value))
            }
            _ => return None,
        };
    }
    match evaluation.as_result().last()?.location {
        Location::Address { address } => Some(address),
        _ => None,
    }
}
