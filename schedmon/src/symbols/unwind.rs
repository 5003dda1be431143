//! Walks a copy of a user stack.
//!
//! The kernel follows frame pointers, and most distributions build libc without them, so its chain
//! misses the very function that called `sleep` or `read`. The unwinding tables in `.eh_frame`
//! find that one. They reach as far as the copy does, and the kernel's chain goes on from there.

use std::rc::Rc;

use schedmon_common::waits::USER_DEPTH;

use super::registers::{FP, FrameRegisters, IP, SP};
use super::rule::Rule;

/// A thread's user stack at one instant.
pub struct Snapshot<'a> {
    pub registers: FrameRegisters,
    /// The address of `memory`, which is at or a little below the stack pointer.
    pub start: u64,
    pub memory: &'a [u8],
    /// What following frame pointers gave.
    pub chain: &'a [u64],
}

/// What is at an address.
pub enum Code {
    Absent,
    WithoutRule,
    With(Rc<Rule>),
}

/// Where a frame's function goes on.
#[derive(Clone, Copy)]
pub struct Position {
    pub address: u64,
    /// It is not so in the innermost frame, nor in one that a signal interrupted.
    pub is_return_address: bool,
}

impl Position {
    /// The positions in a chain from the kernel.
    pub fn of_chain(addresses: &[u64]) -> impl Iterator<Item = Self> {
        let position = |(depth, &address)| Self { address, is_return_address: depth > 0 };
        addresses.iter().enumerate().map(position)
    }

    /// An address inside the function. After a call that never returns, the return address itself
    /// belongs to the next one.
    pub fn instruction(self) -> u64 {
        self.address.saturating_sub(self.is_return_address.into())
    }
}

impl Snapshot<'_> {
    /// The call chain, innermost first.
    pub(super) fn unwind(&self, mut code_at: impl FnMut(u64) -> Code) -> Vec<Position> {
        let mut registers = self.registers;
        let Some(address @ 1..) = registers.get(IP) else { return Vec::new() };
        let mut found = vec![Position { address, is_return_address: false }];
        let mut code = code_at(address);
        let frame_pointer = Rule::frame_pointer();
        while found.len() < USER_DEPTH {
            let is_interrupted = !found[found.len() - 1].is_return_address;
            let caller = match code {
                Code::With(rule) if rule.is_outermost() => return found,
                Code::With(rule) => self.step(&registers, &rule, &mut code_at),
                // glibc's tables end before the system call in `clone`, and musl's assembly has none.
                _ if is_interrupted => self
                    .step(&registers, &Rule::frameless(), &mut code_at)
                    .filter(|(.., code)| matches!(code, Code::With(_))),
                _ => None,
            };
            let Some(caller) =
                caller.or_else(|| self.step(&registers, &frame_pointer, &mut code_at))
            else {
                break;
            };
            found.push(caller.1);
            (registers, _, code) = caller;
        }
        // A chain that leaves the code has taken data for a frame.
        let rest = self.rest_of_chain(&found, &registers).take(USER_DEPTH - found.len());
        found.extend(rest.take_while(|to| !matches!(code_at(to.instruction()), Code::Absent)));
        found
    }

    /// The caller by `rule`, if that leads up the stack and into code.
    fn step(
        &self,
        callee: &FrameRegisters,
        rule: &Rule,
        code_at: &mut impl FnMut(u64) -> Code,
    ) -> Option<(FrameRegisters, Position, Code)> {
        let caller = rule.caller(callee, &|address| self.word(address))?;
        let state = |registers: &FrameRegisters| [SP, FP, IP].map(|it| registers.get(it));
        let goes_down = caller.get(SP).zip(callee.get(SP)).is_some_and(|(to, from)| to < from);
        // A signal's handler may have a stack of its own, anywhere.
        if state(&caller) == state(callee) || goes_down && !rule.is_signal_frame {
            return None;
        }
        let position =
            Position { address: caller.get(IP)?, is_return_address: !rule.is_signal_frame };
        let code = code_at(position.instruction());
        (!matches!(code, Code::Absent)).then_some((caller, position, code))
    }

    fn word(&self, address: u64) -> Option<u64> {
        let from = self.memory.get(address.checked_sub(self.start)? as usize..)?;
        from.first_chunk().copied().map(u64::from_ne_bytes)
    }

    /// What the chain has beyond the last frame that was found, which has these `registers`.
    fn rest_of_chain(
        &self,
        found: &[Position],
        registers: &FrameRegisters,
    ) -> impl Iterator<Item = Position> + use<'_> {
        // The last frame that both have. In a recursion, it matters which of the equal ones it is.
        let depth_in_chain = |depth: usize| {
            let address = found[depth].address;
            let earlier = found[..depth].iter().filter(|it| it.address == address).count();
            (0..self.chain.len()).filter(|&place| self.chain[place] == address).nth(earlier)
        };
        let shared = (0..found.len()).rev().find_map(depth_in_chain);
        let is_on_chain = depth_in_chain(found.len() - 1).is_some()
            || registers.get(FP).is_some_and(|pointer| self.word(pointer).is_none());
        let next = shared.filter(|_| is_on_chain).map_or(usize::MAX, |depth| depth + 1);
        Position::of_chain(self.chain).skip(next)
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    const LEAF: u64 = 0x100;

    /// The stack is at 0x1000, and all code lies below it. Only `LEAF` has a rule.
    fn walk(frame_pointer: u64, words: &[u64], chain: &[u64]) -> Vec<u64> {
        let mut registers = FrameRegisters::from(&bytemuck::Zeroable::zeroed());
        for (register, value) in [(IP, LEAF), (SP, 0x1000), (FP, frame_pointer)] {
            registers.set(register, Some(value));
        }
        let snapshot =
            Snapshot { registers, start: 0x1000, memory: bytemuck::cast_slice(words), chain };
        let found = snapshot.unwind(|address| match address {
            LEAF => Code::With(Rule::frameless().into()),
            1..0x1000 => Code::WithoutRule,
            _ => Code::Absent,
        });
        found.iter().map(|position| position.address).collect()
    }

    #[test]
    fn tables_find_the_caller_that_the_chain_skips_and_the_chain_goes_on_past_the_copy() {
        let (skipped, recursive, main) = (0x200, 0x300, 0x400);
        let chain = [LEAF, recursive, recursive, recursive, main, 0xdead_beef];
        let whole = [LEAF, skipped, recursive, recursive, recursive, main];
        assert_eq!(walk(0x1008, &[skipped, 0x1018, recursive, 0x9000, recursive], &chain), whole);
        assert_eq!(walk(0x8000, &[skipped], &chain), whole, "a frame larger than the copy");
    }

    #[test]
    fn a_frame_pointer_that_points_to_itself_or_to_data_ends_the_walk() {
        assert_eq!(walk(0x1008, &[0x200, 0x1008, 0x300], &[]), [LEAF, 0x200, 0x300]);
        assert_eq!(walk(0x1008, &[0x200, 0x1018, 0x7777], &[]), [LEAF, 0x200]);
    }
}
