// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`CType`] is a type of C, as much of it as an expression needs.

use super::{
    scope::{Scope, Tag},
    section::{Item, Kind},
};
use rftrace_file::Type;
use std::fmt;

/// How deep anonymous structs and unions are followed. A damaged struct can hold itself.
const MAX_NESTING: usize = 12;
/// How many members they may have together.
const MAX_MEMBERS: usize = 1 << 14;

#[derive(Clone, PartialEq)]
pub(crate) enum CType<'a> {
    Void,
    Bool,
    /// Plain `char`, of which strings are made.
    Char(Integer),
    Integer(Integer),
    Enum(Integer, Enum<'a>),
    Pointer {
        to: Box<CType<'a>>,
        /// Whether what it points to is `const`.
        is_const: bool,
    },
    /// The element and the length, which is 0 for a flexible array.
    Array(Box<CType<'a>>, u32),
    Aggregate(Aggregate<'a>),
    /// A struct or a union that is only declared.
    Incomplete(Tag, &'a str),
    Function,
    Int128,
    /// With its size.
    Float(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Integer {
    pub(crate) bytes: u8,
    pub(crate) is_signed: bool,
}

impl Integer {
    pub(crate) const INT: Self = Self::new(4, true);
    pub(crate) const UNSIGNED: Self = Self::new(4, false);
    pub(crate) const LONG: Self = Self::new(8, true);
    pub(crate) const UNSIGNED_LONG: Self = Self::new(8, false);

    pub(crate) const fn new(bytes: u8, is_signed: bool) -> Self {
        Self { bytes, is_signed }
    }

    pub(crate) fn bits(self) -> u8 {
        8 * self.bytes
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Enum<'a>(Scope<'a>, Item<'a>);

/// A struct or a union.
#[derive(Clone, Copy)]
pub(crate) struct Aggregate<'a>(Scope<'a>, Item<'a>);

#[derive(Clone)]
pub(crate) struct Member<'a> {
    pub(crate) name: &'a str,
    pub(crate) ctype: CType<'a>,
    pub(crate) bit_offset: u64,
    /// The width, if it is a bit field.
    pub(crate) bits: Option<u8>,
}

impl<'a> CType<'a> {
    pub(crate) fn pointer_to(to: Self) -> Self {
        Self::Pointer {
            to: Box::new(to),
            is_const: false,
        }
    }

    /// How a type that fits a register is stored. A pointer is unsigned.
    pub(crate) fn scalar(&self) -> Option<Integer> {
        match self {
            Self::Bool => Some(Integer::new(1, false)),
            Self::Char(integer) | Self::Integer(integer) | Self::Enum(integer, _) => Some(*integer),
            Self::Pointer { .. } => Some(Integer::UNSIGNED_LONG),
            _ => None,
        }
    }

    pub(crate) fn pointee(&self) -> Option<&Self> {
        match self {
            Self::Pointer { to, .. } => Some(to),
            _ => None,
        }
    }

    pub(crate) fn size(&self) -> Option<u64> {
        match self {
            Self::Array(element, length) => element.size()?.checked_mul((*length).into()),
            Self::Aggregate(aggregate) => Some(aggregate.1.size_or_type.into()),
            Self::Int128 => Some(16),
            Self::Float(size) => Some((*size).into()),
            _ => Some(self.scalar()?.bytes.into()),
        }
    }

    /// The name of a struct, whether or not its members are known.
    pub(crate) fn struct_name(&self) -> Option<&'a str> {
        match self {
            Self::Aggregate(aggregate) => Some(aggregate.name()),
            Self::Incomplete(_, name) => Some(name),
            _ => None,
        }
    }

    /// How to print a register that holds it, or a part of it.
    pub(crate) fn register_type(&self) -> Type {
        match self {
            Self::Void => Type::Void,
            Self::Bool => Type::Bool,
            Self::Char(it) | Self::Integer(it) if it.is_signed => Type::Signed { bits: it.bits() },
            Self::Char(it) | Self::Integer(it) => Type::Unsigned { bits: it.bits() },
            Self::Enum(integer, constants) => Type::Enum {
                bits: integer.bits(),
                values: (constants.values().into_iter())
                    .map(|(name, value)| (name.into(), value))
                    .collect(),
            },
            Self::Pointer { .. } => Type::Pointer,
            _ => Type::Struct,
        }
    }
}

impl<'a> Enum<'a> {
    pub(super) fn new(scope: Scope<'a>, item: Item<'a>) -> Self {
        Self(scope, item)
    }

    pub(crate) fn values(&self) -> Vec<(&'a str, i64)> {
        let Self(scope, item) = *self;
        let named = |name, value| Some((scope.name(name)?, value));
        match item.kind {
            Kind::Enum if item.flag => (item.members())
                .filter_map(|[name, value]| named(name, (value as i32).into()))
                .collect(),
            Kind::Enum => (item.members())
                .filter_map(|[name, value]| named(name, value.into()))
                .collect(),
            _ => (item.members())
                .filter_map(|[name, low, high]| {
                    named(name, (i64::from(high) << 32) | i64::from(low))
                })
                .collect(),
        }
    }
}

impl<'a> Aggregate<'a> {
    pub(super) fn new(scope: Scope<'a>, item: Item<'a>) -> Self {
        Self(scope, item)
    }

    pub(crate) fn name(&self) -> &'a str {
        self.0.name(self.1.name).unwrap_or_default()
    }

    /// Its members, with those of its anonymous structs and unions in their place.
    pub(crate) fn members(&self) -> Vec<Member<'a>> {
        let (mut members, mut budget) = (Vec::new(), MAX_MEMBERS);
        self.collect(0, MAX_NESTING, &mut budget, &mut members);
        members
    }

    pub(crate) fn member(&self, name: &str) -> Option<Member<'a>> {
        self.members().into_iter().find(|it| it.name == name)
    }

    fn collect(&self, base: u64, nesting: usize, budget: &mut usize, into: &mut Vec<Member<'a>>) {
        let Self(scope, item) = *self;
        for [name, id, offset] in item.members() {
            let Some(left) = budget.checked_sub(1) else {
                return;
            };
            *budget = left;
            let (Some(name), Some(ctype)) = (scope.name(name), scope.ctype(id)) else {
                continue;
            };
            let (offset, bits) = if item.flag {
                (offset & 0xff_ffff, (offset >> 24) as u8)
            } else {
                (offset, 0)
            };
            let bit_offset = base + u64::from(offset);
            match ctype {
                ctype if !name.is_empty() => into.push(Member {
                    name,
                    ctype,
                    bit_offset,
                    bits: (bits > 0).then_some(bits.min(64)),
                }),
                CType::Aggregate(inner) if nesting > 0 => {
                    inner.collect(bit_offset, nesting - 1, budget, into)
                }
                _ => {}
            }
        }
    }
}

/// Types are compared to tell two functions of one name apart, for which names and sizes do.
impl PartialEq for Aggregate<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name() && self.1.size_or_type == other.1.size_or_type
    }
}

impl PartialEq for Enum<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.values() == other.values()
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Struct => "struct",
            Self::Union => "union",
            Self::Enum => "enum",
            Self::Typedef => "type",
        })
    }
}

impl fmt::Display for CType<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tagged = |f: &mut fmt::Formatter<'_>, tag: Tag, name: &str| match name {
            "" => write!(f, "anonymous {tag}"),
            _ => write!(f, "{tag} {name}"),
        };
        match self {
            Self::Void => f.write_str("void"),
            Self::Bool => f.write_str("bool"),
            Self::Char(_) => f.write_str("char"),
            Self::Integer(it) => write!(f, "{}{}", if it.is_signed { 's' } else { 'u' }, it.bits()),
            Self::Enum(_, Enum(scope, item)) => {
                tagged(f, Tag::Enum, scope.name(item.name).unwrap_or_default())
            }
            Self::Pointer { to, .. } if to.pointee().is_some() => write!(f, "{to}*"),
            Self::Pointer { to, .. } => write!(f, "{to} *"),
            Self::Array(element, length) => write!(f, "{element}[{length}]"),
            Self::Aggregate(it) if it.1.kind == Kind::Union => tagged(f, Tag::Union, it.name()),
            Self::Aggregate(it) => tagged(f, Tag::Struct, it.name()),
            Self::Incomplete(tag, name) => tagged(f, *tag, name),
            Self::Function => f.write_str("function"),
            Self::Int128 => f.write_str("__int128"),
            Self::Float(_) => f.write_str("floating point"),
        }
    }
}
