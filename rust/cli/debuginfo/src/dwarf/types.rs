// SPDX-License-Identifier: MIT OR Apache-2.0

//! Makes a [`DataType`] of a type's entry.

use super::entry::Entry;
use crate::prototype::{DataType, Kind};
use gimli::{constants::*, AttributeValue};
use rftrace_file::Type;
use std::{cell::Cell, iter};

/// Bounds a damaged file's cycles.
const MAX_DEPTH: usize = 64;
const MAX_MEMBERS: u32 = 4096;
/// No larger aggregate is passed in registers.
const REGISTER_BYTES: u64 = 16;

const UNKNOWN: DataType = DataType {
    kind: Kind::Unknown,
    bytes: 0,
    alignment: 1,
};

/// The type of a parameter, or the result of a function.
pub(super) fn of(entry: Entry) -> DataType {
    Reader {
        members_left: Cell::new(MAX_MEMBERS),
    }
    .type_of(entry, MAX_DEPTH)
    .unwrap_or(UNKNOWN)
}

/// The entry's type without typedefs and qualifiers. `Some(None)` is `void`.
fn bare_type(entry: Entry) -> Option<Option<Entry>> {
    let aliases = [
        DW_TAG_typedef,
        DW_TAG_const_type,
        DW_TAG_volatile_type,
        DW_TAG_restrict_type,
        DW_TAG_atomic_type,
    ];
    let mut entry = entry;
    for _ in 0..MAX_DEPTH {
        let Some(holder) = entry.holder(DW_AT_type) else {
            return Some(None);
        };
        entry = holder.follow(DW_AT_type)?;
        if !aliases.contains(&entry.tag()) {
            return Some(Some(entry));
        }
    }
    None
}

fn plain(kind: Kind, bytes: u64) -> DataType {
    DataType {
        kind,
        bytes,
        alignment: bytes.max(1),
    }
}

fn pair(half: DataType) -> DataType {
    let (bytes, alignment) = (2 * half.bytes, half.alignment);
    let members = vec![(0, half.clone()), (half.bytes, half)];
    DataType {
        kind: Kind::Aggregate {
            members,
            is_trivial: true,
        },
        bytes,
        alignment,
    }
}

struct Reader {
    members_left: Cell<u32>,
}

impl Reader {
    fn type_of(&self, entry: Entry, depth: usize) -> Option<DataType> {
        self.members_left
            .set(self.members_left.get().checked_sub(1)?);
        let (depth, Some(entry)) = (depth.checked_sub(1)?, bare_type(entry)?) else {
            return Some(plain(Kind::Void, 0));
        };
        let (bytes, pointer) = (
            entry.number(DW_AT_byte_size),
            plain(Kind::Scalar(Type::Pointer), 8),
        );
        let points_to = |is_it: fn(Entry) -> bool| bare_type(entry).flatten().is_some_and(is_it);
        #[allow(non_upper_case_globals)]
        Some(match entry.tag() {
            DW_TAG_base_type => base(entry, bytes.filter(|&it| it <= 32)?)?,
            DW_TAG_pointer_type if points_to(is_char) => plain(Kind::Text, 8),
            DW_TAG_ptr_to_member_type if points_to(|it| it.tag() == DW_TAG_subroutine_type) => {
                pair(pointer)
            }
            DW_TAG_pointer_type
            | DW_TAG_reference_type
            | DW_TAG_rvalue_reference_type
            | DW_TAG_ptr_to_member_type
            | DW_TAG_unspecified_type => pointer,
            DW_TAG_enumeration_type => {
                let value = |it: Entry| Some((it.name()?, it.number(DW_AT_const_value)? as i64));
                let values = entry.children().into_iter().filter_map(value).collect();
                let bytes = bytes.filter(|&it| it <= 8)?;
                plain(
                    Kind::Scalar(Type::Enum {
                        bits: 8 * bytes as u8,
                        values,
                    }),
                    bytes,
                )
            }
            DW_TAG_structure_type | DW_TAG_class_type | DW_TAG_union_type => {
                self.record(entry, bytes?, depth)?
            }
            DW_TAG_array_type => self.array(entry, depth)?,
            _ => return None,
        })
    }

    fn record(&self, entry: Entry, bytes: u64, depth: usize) -> Option<DataType> {
        let children = entry.children();
        let is_stored = |it: &&Entry| {
            [DW_TAG_member, DW_TAG_inheritance].contains(&it.tag())
                && it.own(DW_AT_declaration).is_none()
        };
        let member = |&it: &Entry| {
            let mut of = self.type_of(it, depth).unwrap_or(UNKNOWN);
            let mut offset = it.number(DW_AT_data_member_location).unwrap_or(0);
            if let Some(bits) = it.number(DW_AT_bit_size) {
                // A bit field counts for the byte that it begins in.
                offset = it
                    .number(DW_AT_data_bit_offset)
                    .map_or(offset, |bit| bit / 8);
                (of.bytes, of.alignment) = (bits.min(1), 1);
            }
            (offset, of)
        };
        let mut members = Vec::from_iter(children.iter().filter(is_stored).map(member));
        // The variants of a Rust enum.
        members.extend(
            children
                .iter()
                .any(|it| it.tag() == DW_TAG_variant_part)
                .then_some((0, UNKNOWN)),
        );
        let is_trivial = match entry.own(DW_AT_calling_convention) {
            Some(AttributeValue::CallingConvention(stated)) => stated != DW_CC_pass_by_reference,
            _ => members.iter().all(|(_, it)| is_trivial(it)) && !has_own_copying(entry, &children),
        };
        let alignments = members.iter().map(|(_, it)| it.alignment);
        let alignment = alignments
            .chain(entry.number(DW_AT_alignment))
            .fold(1, u64::max);
        Some(DataType {
            kind: Kind::Aggregate {
                members,
                is_trivial,
            },
            bytes,
            alignment,
        })
    }

    fn array(&self, entry: Entry, depth: usize) -> Option<DataType> {
        let element = self.type_of(entry, depth)?;
        let count = |it: &Entry| {
            it.number(DW_AT_count).or(it
                .number(DW_AT_upper_bound)
                .map(|last| last.wrapping_add(1)))
        };
        let bytes = entry
            .children()
            .iter()
            .try_fold(element.bytes, |bytes, it| {
                bytes.checked_mul(count(it).unwrap_or(0))
            })?;
        if entry.has(DW_AT_GNU_vector) {
            return (8..=REGISTER_BYTES)
                .contains(&bytes)
                .then(|| plain(Kind::Vector, bytes));
        }
        let offsets = (0..bytes.min(REGISTER_BYTES)).step_by(element.bytes.max(1) as usize);
        let (is_trivial, alignment) = (is_trivial(&element), element.alignment);
        let members = offsets.zip(iter::repeat(element)).collect();
        Some(DataType {
            kind: Kind::Aggregate {
                members,
                is_trivial,
            },
            bytes,
            alignment,
        })
    }
}

/// What the entry's type refers to, if that is a reference.
fn referent(entry: Entry) -> Option<Entry> {
    let tags = [DW_TAG_reference_type, DW_TAG_rvalue_reference_type];
    bare_type(bare_type(entry)?.filter(|it| tags.contains(&it.tag()))?)?
}

fn is_char(entry: Entry) -> bool {
    entry.tag() == DW_TAG_base_type && entry.text(DW_AT_name) == Some(b"char")
}

fn is_trivial(of: &DataType) -> bool {
    !matches!(
        of.kind,
        Kind::Aggregate {
            is_trivial: false,
            ..
        }
    )
}

fn base(entry: Entry, bytes: u64) -> Option<DataType> {
    let Some(AttributeValue::Encoding(encoding)) = entry.own(DW_AT_encoding) else {
        return None;
    };
    let float = |bytes| {
        let is_x87 = entry
            .name()
            .is_some_and(|it| it.contains("long double") || it.contains("64x"));
        match bytes {
            4 | 8 => plain(
                Kind::Scalar(Type::Float {
                    bits: 8 * bytes as u8,
                }),
                bytes,
            ),
            16 if is_x87 => plain(Kind::Scalar(Type::Float { bits: 80 }), bytes),
            _ => plain(Kind::Vector, bytes),
        }
    };
    let bits = u8::try_from(8 * bytes).ok();
    #[allow(non_upper_case_globals)]
    Some(match encoding {
        _ if bytes == 0 => plain(Kind::Void, 0),
        DW_ATE_boolean => plain(Kind::Scalar(Type::Bool), bytes),
        DW_ATE_signed | DW_ATE_signed_char => {
            plain(Kind::Scalar(Type::Signed { bits: bits? }), bytes)
        }
        DW_ATE_unsigned | DW_ATE_unsigned_char | DW_ATE_UTF => {
            plain(Kind::Scalar(Type::Unsigned { bits: bits? }), bytes)
        }
        DW_ATE_float => float(bytes),
        DW_ATE_complex_float if bytes <= REGISTER_BYTES => pair(float(bytes / 2)),
        _ => return None,
    })
}

/// Whether a class has virtual parts, a destructor or a way to be copied that is not the compiler's
/// own, or no way to be copied at all. gcc leaves it to the reader to work that out.
fn has_own_copying(class: Entry, children: &[Entry]) -> bool {
    let name = class.name().unwrap_or_default();
    let name = name.split('<').next().unwrap_or_default();
    let is_copying = |method: &&Entry| {
        let parameters = method.children();
        let mut parameters = parameters
            .iter()
            .filter(|it| it.tag() == DW_TAG_formal_parameter && !it.has(DW_AT_artificial));
        method.name().as_deref() == Some(name)
            && parameters
                .next()
                .copied()
                .and_then(referent)
                .is_some_and(|it| it.is(class))
            && parameters.next().is_none()
    };
    let is_destructor = |it: &&Entry| it.name().is_some_and(|it| it.starts_with('~'));
    let methods = children.iter().filter(|it| it.tag() == DW_TAG_subprogram);
    let is_deleted = |it: &Entry| it.has(DW_AT_deleted);
    let is_written = |it: &Entry| {
        !it.has(DW_AT_artificial)
            && !is_deleted(it)
            && it.number(DW_AT_defaulted) != Some(DW_DEFAULTED_in_class.0.into())
    };
    let copying = Vec::from_iter(methods.clone().filter(is_copying));
    children.iter().any(|it| it.own(DW_AT_virtuality).is_some())
        || methods
            .filter(is_destructor)
            .chain(copying.iter().copied())
            .any(is_written)
        || (!copying.is_empty() && copying.into_iter().all(is_deleted))
}
