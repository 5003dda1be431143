//! Writes what only the running kernel knows into an object's instructions.

use schedmon_common::layout::{
    ABSENT, CAST_PLACEHOLDER, DISTANCE_PLACEHOLDER, FIELD_PLACEHOLDER, Layout,
};

// An instruction is one word: its opcode, two registers, an offset, and a constant on top.
/// Those that set a register to a constant, and that add, multiply, mask and shift by one.
const WITH_CONSTANT: [u32; 5] = [0xb4, 0x07, 0x27, 0x57, 0x77];
const DESTINATION_REGISTER: u32 = 0xf << 8;
/// A load from memory, of any size.
const LOAD: u32 = 0x61;
const LOAD_MASK: u32 = 0xe7;
const CALL: u32 = 0x85;
/// The source register that marks a callee as a function of the kernel.
const OF_KERNEL_FUNCTION: u32 = 2 << 12;

/// The object as aligned words, with its placeholders replaced. Where the kernel has no
/// `bpf_rdonly_cast` its calls stay as they are, in code that the verifier finds dead.
pub fn fill_in(object: &[u8], layout: &Layout) -> Vec<u64> {
    let fields: &[u32] = bytemuck::cast_slice(std::slice::from_ref(layout));
    let field_at = |offset: u32| fields.get(offset as usize / 4).copied();
    let mut words: Vec<u64> = bytemuck::pod_collect_to_vec(object);
    for [operation, constant] in bytemuck::cast_slice_mut::<u64, [u32; 2]>(&mut words) {
        let distance = (*operation >> 16) as u16;
        if WITH_CONSTANT.contains(&(*operation & !DESTINATION_REGISTER))
            && let Some(value) = field_at(constant.wrapping_sub(FIELD_PLACEHOLDER))
        {
            *constant = value;
        } else if [*operation & LOAD_MASK, *constant] == [LOAD, 0]
            && let Some(value) = field_at(distance.wrapping_sub_signed(DISTANCE_PLACEHOLDER).into())
        {
            *operation = *operation & 0xffff | value << 16;
        } else if [*operation, *constant] == [CALL, CAST_PLACEHOLDER]
            && layout.cast_function != ABSENT
        {
            (*operation, *constant) = (CALL | OF_KERNEL_FUNCTION, layout.cast_function);
        }
    }
    words
}
