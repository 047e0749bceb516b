// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Operand`] is a value or an object of C: its type, and where it is at a function's entry.

use crate::{
    btf::{CType, Declaration, Integer, Location, Member},
    code::Node,
};
use rftrace_format::fetch::Source;

#[derive(Clone)]
pub(crate) struct Operand<'a> {
    pub(crate) ctype: CType<'a>,
    pub(crate) place: Place,
    /// The width, if it is a bit field.
    pub(crate) bits: Option<u8>,
}

#[derive(Clone)]
pub(crate) enum Place {
    /// A result, extended to 64 bits as its type says.
    Value(Node),
    /// So many bits after an address.
    Memory(Node, u64),
    /// So many bits into the argument registers.
    Registers(u64),
}

impl<'a> Operand<'a> {
    pub(crate) fn new(ctype: CType<'a>, place: Place) -> Self {
        Self {
            ctype,
            place,
            bits: None,
        }
    }

    pub(crate) fn value(ctype: CType<'a>, node: Node) -> Self {
        Self::new(ctype, Place::Value(node))
    }

    pub(crate) fn integer(integer: Integer, node: Node) -> Self {
        Self::value(CType::Integer(integer), node)
    }

    /// `None` if the calling convention does not say where it is.
    pub(crate) fn parameter(declaration: &Declaration<'a>) -> Option<Self> {
        let place = place_of(&declaration.location)?;
        Some(Self::new(declaration.ctype.clone(), place))
    }

    /// The computation that reads a number or a pointer, or gives the address of an array.
    pub(crate) fn read(&self) -> Option<Node> {
        if let CType::Array(..) = self.ctype {
            return self.address();
        }
        let integer = self.ctype.scalar()?;
        let bits = self.bits.unwrap_or(integer.bits());
        let (word, shift) = match self.place {
            Place::Value(ref node) => return Some(node.clone()),
            Place::Registers(offset) => (Node::Source(Source::Argument, offset / 64), offset % 64),
            Place::Memory(ref base, offset) => {
                // A bit field lies within one aligned unit of its type, unless its struct is packed.
                let unit = u64::from(integer.bits());
                let (start, bytes) = if offset % unit + u64::from(bits) <= unit {
                    (offset / unit * unit, integer.bytes)
                } else {
                    let bytes = ((offset % 8) as u8 + bits).div_ceil(8);
                    (offset / 8 * 8, bytes.next_power_of_two().min(8))
                };
                (base.clone().plus(start / 8).load(bytes), offset - start)
            }
        };
        let is_in_word = shift + u64::from(bits) <= 64;
        is_in_word.then(|| word.extract(shift as u8, bits, integer.is_signed))
    }

    pub(crate) fn address(&self) -> Option<Node> {
        match &self.place {
            Place::Memory(base, offset) if self.bits.is_none() => {
                Some(base.clone().plus(offset / 8))
            }
            _ => None,
        }
    }

    /// What a pointer points to, or the type of an array's elements.
    pub(crate) fn target(&self) -> Option<&CType<'a>> {
        match &self.ctype {
            CType::Pointer { to, .. } | CType::Array(to, _) => Some(to),
            _ => None,
        }
    }

    pub(crate) fn dereference(&self) -> Option<Self> {
        let place = Place::Memory(self.read()?, 0);
        Some(Self::new(self.target()?.clone(), place))
    }

    /// A member of this struct, or an element of this array.
    pub(crate) fn part(&self, member: Member<'a>) -> Option<Self> {
        let place = match &self.place {
            Place::Value(_) => return None,
            Place::Memory(base, offset) => Place::Memory(base.clone(), offset + member.bit_offset),
            Place::Registers(offset) => Place::Registers(offset + member.bit_offset),
        };
        Some(Self {
            ctype: member.ctype,
            place,
            bits: member.bits,
        })
    }

    /// Follows the members of a `path` such as `sk.__sk_common.skc_num`, through pointers too.
    pub(crate) fn follow(&self, path: &str) -> Option<Self> {
        path.split('.').try_fold(self.clone(), |outer, name| {
            let outer = outer.dereference().unwrap_or(outer);
            let CType::Aggregate(aggregate) = outer.ctype else {
                return None;
            };
            outer.part(aggregate.member(name)?)
        })
    }

    /// The type in which C computes with it.
    pub(crate) fn promoted(&self) -> Option<Integer> {
        let integer = match self.ctype {
            CType::Array(..) => Integer::UNSIGNED_LONG,
            _ => self.ctype.scalar()?,
        };
        let is_narrow = self.bits.unwrap_or(integer.bits()) < 32;
        Some(if is_narrow { Integer::INT } else { integer })
    }
}

fn place_of(location: &Location) -> Option<Place> {
    Some(match location {
        Location::Register(first) => Place::Registers(64 * u64::from(*first)),
        Location::Stack(word) => {
            Place::Memory(Node::Source(Source::Stack, 0), 64 * u64::from(*word))
        }
        Location::Indirect(address) => {
            let address = Operand::new(CType::pointer_to(CType::Void), place_of(address)?);
            Place::Memory(address.read()?, 0)
        }
        Location::Unknown => return None,
    })
}
