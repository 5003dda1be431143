//! Just enough of a BTF reader to find fields.
//!
//! aya's reader hides struct members, and the other crates copy all of a kernel's 100,000 or so
//! types into owned trees. This one borrows the bytes and keeps one offset per type. The format is
//! in the kernel's Documentation/bpf/btf.rst.

use anyhow::{Context, Result, ensure};

const MAGIC_AND_VERSION: u32 = 0x0001_eb9f;
const HEADER_WORDS: usize = 3;
/// No real chain of typedefs or anonymous members comes near this.
const MAX_NESTING: usize = 16;

mod kind {
    pub const INT: u32 = 1;
    pub const POINTER: u32 = 2;
    pub const ARRAY: u32 = 3;
    pub const STRUCT: u32 = 4;
    pub const UNION: u32 = 5;
    pub const ENUM: u32 = 6;
    pub const TYPEDEF: u32 = 8;
    pub const VOLATILE: u32 = 9;
    pub const CONST: u32 = 10;
    pub const RESTRICT: u32 = 11;
    pub const FUNCTION: u32 = 12;
    pub const PROTOTYPE: u32 = 13;
    pub const VARIABLE: u32 = 14;
    pub const SECTION: u32 = 15;
    pub const DECL_TAG: u32 = 17;
    pub const TYPE_TAG: u32 = 18;
    pub const ENUM64: u32 = 19;
}

pub struct Btf<'a> {
    /// Type `id` is at `types[id - 1]`.
    types: Vec<Type<'a>>,
    /// The few kinds that are looked up by name.
    named: Vec<Type<'a>>,
    strings: &'a [u8],
}

/// A type's words: its name, its kind and length, its size or target, then its items.
#[derive(Clone, Copy)]
pub struct Type<'a>(&'a [[u8; 4]]);

#[derive(Clone, Copy)]
pub struct Member {
    pub bit_offset: u32,
    type_id: u32,
}

impl<'a> Type<'a> {
    fn word(self, index: usize) -> u32 {
        self.0.get(index).map_or(0, |&word| u32::from_ne_bytes(word))
    }

    fn kind(self) -> u32 {
        self.word(1) >> 24 & 0x1f
    }

    fn item_count(self) -> usize {
        self.word(1) as usize & 0xffff
    }

    fn items(self, words: usize) -> impl Iterator<Item = Type<'a>> {
        self.0[HEADER_WORDS..].chunks_exact(words).map(Type)
    }

    fn words(self) -> usize {
        HEADER_WORDS
            + match self.kind() {
                kind::INT | kind::VARIABLE | kind::DECL_TAG => 1,
                kind::ARRAY => 3,
                kind::ENUM | kind::PROTOTYPE => 2 * self.item_count(),
                kind::STRUCT | kind::UNION | kind::SECTION | kind::ENUM64 => 3 * self.item_count(),
                _ => 0,
            }
    }
}

impl<'a> Btf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let header = Type(bytes.as_chunks().0);
        ensure!(header.word(0) & 0xff_ffff == MAGIC_AND_VERSION, "it is not BTF");
        let section = |at: usize| {
            let start = header.word(1) as usize + header.word(at) as usize;
            bytes.get(start..start + header.word(at + 1) as usize).context("it is cut short")
        };
        let (mut rest, strings) = (section(2)?.as_chunks().0, section(4)?);
        let (mut types, mut named) = (Vec::new(), Vec::new());
        while !rest.is_empty() {
            let (words, after) =
                rest.split_at_checked(Type(rest).words()).context("it is cut short")?;
            types.push(Type(words));
            if matches!(
                Type(words).kind(),
                kind::STRUCT | kind::ENUM | kind::TYPEDEF | kind::SECTION
            ) {
                named.push(Type(words));
            }
            rest = after;
        }
        Ok(Self { types, named, strings })
    }

    fn is_named(&self, item: Type, name: &str) -> bool {
        let text = self.strings.get(item.word(0) as usize..).unwrap_or_default();
        text.get(name.len()) == Some(&0) && text.starts_with(name.as_bytes())
    }

    fn find(&self, kind: u32, name: &str) -> Option<Type<'a>> {
        self.named.iter().copied().find(|&found| found.kind() == kind && self.is_named(found, name))
    }

    /// The type behind any typedefs and qualifiers.
    fn resolve(&self, mut id: u32) -> Option<Type<'a>> {
        for _ in 0..MAX_NESTING {
            let found = *self.types.get(id.checked_sub(1)? as usize)?;
            match found.kind() {
                kind::TYPEDEF | kind::VOLATILE | kind::CONST | kind::RESTRICT | kind::TYPE_TAG => {
                    id = found.word(2);
                }
                _ => return Some(found),
            }
        }
        None
    }

    fn pointee(&self, id: u32) -> Option<Type<'a>> {
        self.resolve(self.resolve(id).filter(|found| found.kind() == kind::POINTER)?.word(2))
    }

    pub fn structure(&self, name: &str) -> Option<Type<'a>> {
        self.find(kind::STRUCT, name)
    }

    /// A member by a path such as `se.cfs_rq`.
    pub fn member(&self, structure: Type, path: &str) -> Option<Member> {
        let Some((first, rest)) = path.split_once('.') else {
            return self.direct_member(structure, path, 0);
        };
        let outer = self.direct_member(structure, first, 0)?;
        Some(self.member(self.resolve(outer.type_id)?, rest)?.within(outer))
    }

    fn direct_member(&self, structure: Type, name: &str, depth: usize) -> Option<Member> {
        if !matches!(structure.kind(), kind::STRUCT | kind::UNION) || depth == MAX_NESTING {
            return None;
        }
        // With this flag, an offset's top byte holds a bitfield's width.
        let offset_mask = if structure.word(1) >> 31 == 1 { 0xff_ffff } else { u32::MAX };
        structure.items(3).find_map(|item| {
            let member = Member { type_id: item.word(1), bit_offset: item.word(2) & offset_mask };
            if self.is_named(item, "") {
                return Some(
                    self.direct_member(self.resolve(member.type_id)?, name, depth + 1)?
                        .within(member),
                );
            }
            self.is_named(item, name).then_some(member)
        })
    }

    pub fn is_pointer(&self, member: Member) -> bool {
        self.pointee(member.type_id).is_some()
    }

    pub fn points_to_pointer(&self, member: Member) -> bool {
        self.pointee(member.type_id).is_some_and(|target| target.kind() == kind::POINTER)
    }

    pub fn enumerator(&self, enumeration: &str, name: &str) -> Option<u32> {
        let mut items = self.find(kind::ENUM, enumeration)?.items(2);
        items.find(|&item| self.is_named(item, name)).map(|item| item.word(1))
    }

    pub fn function_id(&self, name: &str) -> Option<u32> {
        self.id(kind::FUNCTION, name)
    }

    pub fn structure_id(&self, name: &str) -> Option<u32> {
        self.id(kind::STRUCT, name)
    }

    fn id(&self, kind: u32, name: &str) -> Option<u32> {
        let is_it = |&found: &Type| found.kind() == kind && self.is_named(found, name);
        self.types.iter().position(is_it).map(|index| index as u32 + 1)
    }

    /// Where a per-CPU variable lies in each CPU's data.
    pub fn per_cpu_offset(&self, name: &str) -> Option<u32> {
        let mut variables = self.find(kind::SECTION, ".data..percpu")?.items(3);
        let is_it =
            |item: &Type| self.resolve(item.word(0)).is_some_and(|it| self.is_named(it, name));
        variables.find(is_it).map(|item| item.word(1))
    }

    /// How many arguments a tracepoint has, or `None` when this kernel lacks it.
    pub fn tracepoint_arguments(&self, name: &str) -> Option<usize> {
        let prototype =
            self.pointee(self.find(kind::TYPEDEF, &format!("btf_trace_{name}"))?.word(2))?;
        // The first parameter is the tracepoint's own.
        prototype.item_count().checked_sub(1)
    }
}

impl Member {
    pub fn byte_offset(self) -> u32 {
        self.bit_offset / 8
    }

    fn within(self, outer: Self) -> Self {
        Self { bit_offset: outer.bit_offset.saturating_add(self.bit_offset), ..self }
    }
}
