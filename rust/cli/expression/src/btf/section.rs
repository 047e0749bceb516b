// SPDX-License-Identifier: MIT OR Apache-2.0

//! One BTF file, indexed. `Documentation/bpf/btf.rst` in the kernel's source has the format.

use std::ops::Range;

/// The magic number and version 1.
const SIGNATURE: u32 = 0x01_eb9f;
const ITEM_BYTES: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Int,
    Pointer,
    Array,
    Struct,
    Union,
    /// A struct or a union whose members are not given.
    Forward,
    Enum,
    Enum64,
    Typedef,
    Const,
    /// Another qualifier, or a tag.
    Qualifier,
    Function,
    Prototype,
    Float,
    Other,
}

/// Returns a kind, the fixed bytes that follow its `struct btf_type`, and the bytes for each member.
fn layout(number: u32) -> Option<(Kind, usize, usize)> {
    Some(match number {
        1 => (Kind::Int, 4, 0),
        2 => (Kind::Pointer, 0, 0),
        3 => (Kind::Array, 12, 0),
        4 => (Kind::Struct, 0, 12),
        5 => (Kind::Union, 0, 12),
        6 => (Kind::Enum, 0, 8),
        7 => (Kind::Forward, 0, 0),
        8 => (Kind::Typedef, 0, 0),
        10 => (Kind::Const, 0, 0),
        9 | 11 | 18 => (Kind::Qualifier, 0, 0),
        12 => (Kind::Function, 0, 0),
        13 => (Kind::Prototype, 0, 8),
        14 | 17 => (Kind::Other, 4, 0),
        15 => (Kind::Other, 0, 12),
        16 => (Kind::Float, 0, 0),
        19 => (Kind::Enum64, 0, 12),
        _ => return None,
    })
}

/// One `struct btf_type`, with the data that follows it.
#[derive(Clone, Copy)]
pub(super) struct Item<'a> {
    pub(super) kind: Kind,
    pub(super) name: u32,
    /// `kind_flag`: an enum is signed, a struct has bit fields, or a forward declaration is a union's.
    pub(super) flag: bool,
    pub(super) size_or_type: u32,
    rest: &'a [u8],
}

impl<'a> Item<'a> {
    /// The data after the `struct btf_type`, in groups of `N` words.
    pub(super) fn members<const N: usize>(&self) -> impl Iterator<Item = [u32; N]> + 'a {
        self.rest.chunks_exact(4 * N).filter_map(words)
    }
}

pub(super) struct Section {
    bytes: Vec<u8>,
    types: Range<usize>,
    names: Range<usize>,
    /// The sizes that the file itself gives for each kind, for those that are newer than this code.
    layouts: Range<usize>,
    first_id: u32,
    first_name: u32,
    /// Where each item starts.
    offsets: Vec<usize>,
    /// The hash of each function's name and the function's id, in order.
    functions: Vec<(u32, u32)>,
}

impl Section {
    /// `base` is the kernel's section, if this is a module's.
    pub(super) fn parse(bytes: Vec<u8>, base: Option<&Self>) -> Option<Self> {
        let [signature, header_size] = words(&bytes)?;
        let (header, _) = bytes.split_at_checked(header_size as usize)?;
        let part = |field: usize| {
            let [offset, length] = words(header.get(field..)?)?.map(|word| word as usize);
            let range = header.len() + offset..header.len() + offset + length;
            (range.end <= bytes.len()).then_some(range)
        };
        if signature & 0xff_ffff != SIGNATURE {
            return None;
        }
        let mut section = Self {
            types: part(8)?,
            names: part(16)?,
            layouts: part(24).unwrap_or_default(),
            first_id: base.map_or(1, |base| base.offsets.len() as u32 + 1),
            first_name: base.map_or(0, |base| base.names.len() as u32),
            offsets: Vec::new(),
            functions: Vec::new(),
            bytes,
        };

        let (mut offsets, mut functions, mut at) = (Vec::new(), Vec::new(), section.types.start);
        while at < section.types.end {
            let item = section.item_at(at)?;
            if item.kind == Kind::Function {
                let name = section.name(item.name).or_else(|| base?.name(item.name))?;
                functions.push((hash(name), section.first_id + offsets.len() as u32));
            }
            offsets.push(at);
            at += ITEM_BYTES + item.rest.len();
        }
        functions.sort_unstable();
        (section.offsets, section.functions) = (offsets, functions);
        Some(section)
    }

    fn item_at(&self, offset: usize) -> Option<Item<'_>> {
        let bytes = self.bytes.get(offset..self.types.end)?;
        let [name, info, size_or_type] = words(bytes)?;
        let (number, members) = ((info >> 24) & 0x7f, info as usize & 0xff_ffff);
        let (kind, fixed_bytes, member_bytes) = layout(number).or_else(|| {
            let sizes = self.bytes[self.layouts.clone()]
                .chunks_exact(4)
                .nth(number as usize)?;
            Some((Kind::Other, sizes[0].into(), sizes[1].into()))
        })?;
        let rest = bytes[ITEM_BYTES..].get(..fixed_bytes + member_bytes * members)?;
        Some(Item {
            kind,
            name,
            flag: info >> 31 != 0,
            size_or_type,
            rest,
        })
    }

    /// The item with this id, if it is one of this section's.
    pub(super) fn item(&self, id: u32) -> Option<Item<'_>> {
        self.item_at(*self.offsets.get(id.checked_sub(self.first_id)? as usize)?)
    }

    pub(super) fn items(&self) -> impl Iterator<Item = (u32, Item<'_>)> {
        let ids = (self.first_id..).zip(&self.offsets);
        ids.filter_map(|(id, &offset)| Some((id, self.item_at(offset)?)))
    }

    /// The name at this offset, if it is one of this section's.
    pub(super) fn name(&self, offset: u32) -> Option<&[u8]> {
        let rest =
            self.bytes[self.names.clone()].get(offset.checked_sub(self.first_name)? as usize..)?;
        Some(std::ffi::CStr::from_bytes_until_nul(rest).ok()?.to_bytes())
    }

    /// The ids of the prototypes of this section's functions that have `name`.
    pub(super) fn prototypes_of<'a>(
        &'a self,
        name: &'a str,
        base: &'a Self,
    ) -> impl Iterator<Item = u32> + 'a {
        let functions = self.functions_named(name, base);
        functions.filter_map(|id| Some(self.item(id)?.size_or_type))
    }

    /// The ids of this section's functions that have `name`.
    pub(super) fn functions_named<'a>(
        &'a self,
        name: &'a str,
        base: &'a Self,
    ) -> impl Iterator<Item = u32> + 'a {
        let wanted = hash(name.as_bytes());
        let start = self.functions.partition_point(|&(hash, _)| hash < wanted);
        let candidates = self.functions[start..]
            .iter()
            .take_while(move |&&(hash, _)| hash == wanted);
        candidates.filter_map(move |&(_, id)| {
            let item = self.item(id)?;
            let found = self.name(item.name).or_else(|| base.name(item.name))?;
            (found == name.as_bytes()).then_some(id)
        })
    }
}

fn words<const N: usize>(bytes: &[u8]) -> Option<[u32; N]> {
    let bytes = bytes.get(..4 * N)?;
    Some(std::array::from_fn(|index| {
        bytemuck::pod_read_unaligned(&bytes[4 * index..][..4])
    }))
}

fn hash(name: &[u8]) -> u32 {
    name.iter().fold(0, |hash: u32, &byte| {
        hash.wrapping_mul(31).wrapping_add(byte.into())
    })
}
