// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`Values`] reads what a program has recorded. Each value is a [`Header`] and its words.
//!
//! ```text
//!  63   32 31    20 19    8 7   6 5    0
//! | label | length | words | cut | kind |
//! ```

/// A number that a program's author gives a value, to know it again.
pub type Label = u32;

const KIND_MASK: u64 = 0x3f;
const CUT_SHIFT: u32 = 6;
const WORDS_SHIFT: u32 = 8;
const LENGTH_SHIFT: u32 = 20;
const SIZE_MASK: u16 = 0xfff;

/// What a value's words hold. The numbers are part of the format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// One word.
    Integer = 1,
    /// A string without its zero, or a path.
    Text,
    /// A piece of memory.
    Bytes,
    /// The address that could not be read, if there is a word.
    Unreadable,
    /// Nothing.
    Missing,
    /// The address of a user string that the tracer will try again. To a reader it is unreadable.
    NotPagedIn,
}

/// Which part of a text found no room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// It is whole.
    Nothing,
    /// A string keeps its start.
    End,
    /// A path keeps its end.
    Start,
}

/// The first word of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// From the instruction.
    pub label: Label,
    /// What follows.
    pub kind: Kind,
    /// For a text.
    pub cut: Cut,
    /// How many words follow. There can be more than `length` needs.
    pub words: u16,
    /// How many of their bytes count.
    pub length: u16,
}

impl Header {
    /// The word.
    #[inline(always)]
    pub fn encode(self) -> u64 {
        (u64::from(self.label) << 32)
            | (u64::from(self.length & SIZE_MASK) << LENGTH_SHIFT)
            | (u64::from(self.words & SIZE_MASK) << WORDS_SHIFT)
            | ((self.cut as u64) << CUT_SHIFT)
            | self.kind as u64
    }

    /// `None` for a word that ends the values. A kind from a later version is missing.
    #[inline(always)]
    pub fn decode(word: u64) -> Option<Self> {
        let kind = match word & KIND_MASK {
            0 => return None,
            1 => Kind::Integer,
            2 => Kind::Text,
            3 => Kind::Bytes,
            4 => Kind::Unreadable,
            6 => Kind::NotPagedIn,
            _ => Kind::Missing,
        };
        let cut = match (word >> CUT_SHIFT) & 3 {
            0 => Cut::Nothing,
            2 => Cut::Start,
            _ => Cut::End,
        };
        Some(Self {
            label: (word >> 32) as Label,
            kind,
            cut,
            words: (word >> WORDS_SHIFT) as u16 & SIZE_MASK,
            length: (word >> LENGTH_SHIFT) as u16 & SIZE_MASK,
        })
    }
}

/// What an instruction has recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    /// A register.
    Integer(u64),
    /// A string or a path: any bytes but zero.
    Text(Bytes<'a>, Cut),
    /// A piece of memory.
    Bytes(Bytes<'a>),
    /// A read has failed. The address is that of a text or of bytes, if the failure was theirs.
    Unreadable(Option<u64>),
    /// The call's registers were not to be had.
    Missing,
}

/// Bytes that are packed into words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bytes<'a>(&'a [u64], usize);

impl<'a> Bytes<'a> {
    /// The bytes in order.
    pub fn iter(self) -> impl Iterator<Item = u8> + 'a {
        (self.0.iter().flat_map(|word| word.to_le_bytes())).take(self.1)
    }
}

/// The values in some words, in order. Damage ends them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Values<'a>(pub &'a [u64]);

impl<'a> Iterator for Values<'a> {
    type Item = (Label, Value<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        let (&first, rest) = self.0.split_first()?;
        let header = Header::decode(first)?;
        let words;
        (words, self.0) = rest.split_at_checked(header.words.into())?;
        let (bytes, word) = (Bytes(words, header.length.into()), words.first().copied());
        let value = match header.kind {
            Kind::Integer => word.map_or(Value::Missing, Value::Integer),
            Kind::Text => Value::Text(bytes, header.cut),
            Kind::Bytes => Value::Bytes(bytes),
            Kind::Unreadable | Kind::NotPagedIn => Value::Unreadable(word),
            Kind::Missing => Value::Missing,
        };
        Some((header.label, value))
    }
}
