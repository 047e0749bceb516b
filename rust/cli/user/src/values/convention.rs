// SPDX-License-Identifier: MIT OR Apache-2.0

//! Where a function's values are as it begins and as it returns.
//!
//! Optimised code's DWARF says where each argument is. Other code's only gives the place that the
//! prologue copies it to, so there the System V ABI decides.

use rftrace_debuginfo::prototype::{Convention, DataType, Kind, Location, Prototype};
use rftrace_file::Type;
use rftrace_session::plan::Place;

/// DWARF's numbers for rdi, rsi, rdx, rcx, r8 and r9.
const INTEGER_REGISTERS: [u16; 6] = [5, 4, 1, 2, 8, 9];
const VECTOR_REGISTERS: std::ops::Range<u16> = 17..25;

/// How a value is passed.
#[derive(Clone, Copy, PartialEq)]
enum Class {
    Registers {
        integers: u8,
        vectors: u8,
    },
    Stack,
    X87,
    /// As a pointer to a copy.
    Indirect,
}

const POINTER: Class = Class::Registers {
    integers: 1,
    vectors: 0,
};

/// The registers and the stack that earlier arguments have taken.
#[derive(Default)]
struct Taken {
    integers: u8,
    vectors: u8,
    stack: u64,
}

/// The place of the result, and of each parameter.
pub fn places(prototype: &Prototype) -> (Place, Vec<Place>) {
    let class = |of: &DataType| match prototype.convention {
        Convention::Platform => platform_class(of),
        Convention::Rust => rust_class(of),
        Convention::Custom => None,
    };
    let result = class(&prototype.result);
    // After a value of an unknown class, nothing is known of the later ones.
    let mut taken = result.map(|it| Taken {
        integers: matches!(it, Class::Stack | Class::Indirect).into(),
        ..Taken::default()
    });
    let parameters = prototype.parameters.iter().map(|parameter| {
        let by_class = taken
            .as_mut()
            .zip(class(&parameter.of))
            .and_then(|(taken, class)| taken.take(class, &parameter.of));
        taken.take_if(|_| by_class.is_none());
        match parameter.location {
            Location::Nowhere => Place::Unknown,
            Location::Constant(value) => Place::Constant(value),
            Location::Frame(offset) => Place::Stack(offset),
            Location::Register(number) => register(number).or(by_class).unwrap_or(Place::Unknown),
            Location::Unstated => by_class.unwrap_or(Place::Unknown),
        }
    });
    let result = match result {
        Some(Class::Registers { integers: 1.., .. }) => Place::Integer(0),
        Some(Class::Registers { vectors: 1.., .. }) => Place::Vector(0),
        Some(Class::X87) => Place::X87,
        _ => Place::Unknown,
    };
    (result, parameters.collect())
}

fn register(number: u16) -> Option<Place> {
    let integer = INTEGER_REGISTERS.iter().position(|&it| it == number);
    let vector = VECTOR_REGISTERS
        .contains(&number)
        .then(|| Place::Vector((number - VECTOR_REGISTERS.start) as u8));
    integer.map(|index| Place::Integer(index as u8)).or(vector)
}

impl Taken {
    fn take(&mut self, class: Class, of: &DataType) -> Option<Place> {
        let (class, bytes, alignment) = match class {
            Class::Indirect => (POINTER, 8, 8),
            _ => (class, of.bytes, of.alignment.max(8)),
        };
        if let Class::Registers { integers, vectors } = class {
            let first = if integers > 0 {
                Place::Integer(self.integers)
            } else {
                Place::Vector(self.vectors)
            };
            if usize::from(self.integers + integers) <= INTEGER_REGISTERS.len()
                && usize::from(self.vectors + vectors) <= VECTOR_REGISTERS.len()
            {
                (self.integers, self.vectors) = (self.integers + integers, self.vectors + vectors);
                return Some(first);
            }
        }
        let offset = self.stack.checked_next_multiple_of(alignment)?;
        self.stack = offset.checked_add(bytes.checked_next_multiple_of(8)?)?;
        Some(Place::Stack(offset.try_into().ok()?))
    }
}

/// What one of a value's two words holds. The later of these prevails.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Word {
    Padding,
    Vector,
    Integer,
    X87,
    Misaligned,
}

fn platform_class(of: &DataType) -> Option<Class> {
    match of.kind {
        Kind::Aggregate {
            is_trivial: false, ..
        } => return Some(Class::Indirect),
        // The layout of a member that is only declared is unknown, and so is how it is copied.
        Kind::Aggregate { .. } if of.bytes > 16 => return is_known(of).then_some(Class::Stack),
        _ => {}
    }
    let mut words = [Word::Padding; 2];
    mark(of, 0, &mut words)?;
    let count = |kind| words.iter().filter(|&&word| word == kind).count() as u8;
    Some(match words.iter().max()? {
        Word::Misaligned => Class::Stack,
        Word::X87 => Class::X87,
        _ => Class::Registers {
            integers: count(Word::Integer),
            vectors: count(Word::Vector),
        },
    })
}

fn is_known(of: &DataType) -> bool {
    match &of.kind {
        Kind::Aggregate { members, .. } => members.iter().all(|(_, it)| is_known(it)),
        other => !matches!(other, Kind::Unknown),
    }
}

fn mark(of: &DataType, offset: u64, words: &mut [Word; 2]) -> Option<()> {
    let (kind, bytes) = match &of.kind {
        Kind::Unknown => return None,
        Kind::Aggregate { members, .. } => {
            return members
                .iter()
                .try_for_each(|(within, it)| mark(it, offset.checked_add(*within)?, words));
        }
        _ if offset % of.alignment != 0 => (Word::Misaligned, 1),
        Kind::Scalar(Type::Float { bits: 80 }) => (Word::X87, 1),
        // A vector fills one register, however long it is.
        Kind::Scalar(Type::Float { .. }) | Kind::Vector => (Word::Vector, 1),
        Kind::Void | Kind::Scalar(_) | Kind::Text => (Word::Integer, of.bytes),
    };
    let first = (offset / 8) as usize;
    for word in words
        .iter_mut()
        .skip(first)
        .take(bytes.div_ceil(8) as usize)
    {
        *word = kind.max(*word);
    }
    Some(())
}

/// rustc's ABI is not specified. These are the cases that it has kept to.
fn rust_class(of: &DataType) -> Option<Class> {
    let is_scalar = |it: &DataType| matches!(it.kind, Kind::Scalar(_) | Kind::Text);
    match &of.kind {
        Kind::Aggregate { .. } if of.bytes == 0 => Some(Class::Registers {
            integers: 0,
            vectors: 0,
        }),
        // A slice or a `str`.
        Kind::Aggregate { members, .. } => {
            let is_pair =
                members.len() == 2 && members.iter().all(|(_, it)| is_scalar(it) && it.bytes == 8);
            is_pair.then(|| platform_class(of))?
        }
        _ => platform_class(of),
    }
}
