//! Writes what only the running kernel knows into an object's instructions.

use schedmon_common::layout::{ABSENT, CAST_PLACEHOLDER, FIELD_PLACEHOLDER, Layout};

// An instruction is one word: its opcode, two registers, an offset, and a constant on top.
const SET_REGISTER: u32 = 0xb4;
const DESTINATION_REGISTER: u32 = 0xf << 8;
const CALL: u32 = 0x85;
/// The source register that marks a callee as a function of the kernel.
const OF_KERNEL_FUNCTION: u32 = 2 << 12;

/// The object as aligned words, with its placeholders replaced. Where the kernel has no
/// `bpf_rdonly_cast` its calls stay as they are, in code that the verifier finds dead.
pub fn fill_in(object: &[u8], layout: &Layout) -> Vec<u64> {
    let fields: &[u32] = bytemuck::cast_slice(std::slice::from_ref(layout));
    let mut words: Vec<u64> = bytemuck::pod_collect_to_vec(object);
    for [operation, constant] in bytemuck::cast_slice_mut::<u64, [u32; 2]>(&mut words) {
        if *operation & !DESTINATION_REGISTER == SET_REGISTER
            && let Some(&value) = fields.get(constant.wrapping_sub(FIELD_PLACEHOLDER) as usize / 4)
        {
            *constant = value;
        } else if [*operation, *constant] == [CALL, CAST_PLACEHOLDER]
            && layout.cast_function != ABSENT
        {
            (*operation, *constant) = (CALL | OF_KERNEL_FUNCTION, layout.cast_function);
        }
    }
    words
}
