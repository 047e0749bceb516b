// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Field`] is one line of a format: where a value lies in an event, and its type.

use crate::{types::IntType, Kernel};

/// No event is longer, since an offset in one has 16 bits.
const MAX_EVENT_BYTES: usize = 1 << 16;

#[derive(Debug)]
pub(crate) struct Field {
    pub(crate) name: String,
    offset: usize,
    size: usize,
    place: Place,
    pub(crate) shape: Shape,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    Fixed,
    /// The field has a length and an offset from the event's start: `__data_loc`.
    Dynamic,
    /// The same, with an offset from the field's end: `__rel_loc`.
    Relative,
    /// It takes the rest of the event.
    Rest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shape {
    Int(IntType),
    Pointer,
    /// A pointer to `char`.
    StringPointer,
    /// An array of `char`.
    Text,
    /// Any other array, with the type of its elements if that is known.
    Array(Option<IntType>),
    /// A struct or a union.
    Opaque,
}

impl Field {
    /// Parses what follows `field:`, such as `char comm[16]; offset:8; size:16; signed:0;`.
    pub(crate) fn parse(line: &str) -> Option<Self> {
        let mut parts = line.split(';').map(str::trim);
        let declaration = parts.next()?;
        let mut number = |key| {
            let number: usize = parts.next()?.strip_prefix(key)?.parse().ok()?;
            (number <= MAX_EVENT_BYTES).then_some(number)
        };
        let (offset, size) = (number("offset:")?, number("size:")?);
        let is_signed = number("signed:")? != 0;

        let (declaration, length) = match declaration.strip_suffix(']') {
            Some(rest) => rest.split_once('[').map(|(it, count)| (it, Some(count)))?,
            None => (declaration, None),
        };
        let declaration = declaration.replace("[]", " ").replace('*', " * ");
        let words = Vec::from_iter(declaration.split_whitespace());
        let (name, words) = words.split_last()?;
        let (place, words) = match words {
            ["__data_loc", rest @ ..] => (Place::Dynamic, rest),
            ["__rel_loc", rest @ ..] => (Place::Relative, rest),
            _ if size == 0 => (Place::Rest, words),
            _ => (Place::Fixed, words),
        };
        let shape = match words {
            _ if place == Place::Fixed && length.is_none() => scalar(words, size, is_signed),
            ["char"] | ["const", "char"] => Shape::Text,
            [.., "*"] => Shape::Array(Some(IntType::ULONG)),
            _ => {
                let count = length.and_then(|it| it.parse().ok());
                let by_count = || IntType::sized(size.checked_div(count?)?, is_signed);
                Shape::Array(IntType::named(words).or_else(by_count))
            }
        };
        Some(Self {
            name: (*name).into(),
            offset,
            size,
            place,
            shape,
        })
    }

    /// Its bytes in `event`, unless they lie beyond that.
    pub(crate) fn bytes<'a>(&self, event: &'a [u8]) -> Option<&'a [u8]> {
        let own = event.get(self.offset..)?;
        let base = match self.place {
            Place::Fixed => return own.get(..self.size),
            Place::Rest => return Some(own),
            Place::Dynamic => 0,
            Place::Relative => self.offset + self.size,
        };
        let location = u32::from_le_bytes(*own.first_chunk()?) as usize;
        event
            .get(base + (location & 0xffff)..)?
            .get(..location >> 16)
    }

    /// Its value, without the help of `print fmt`.
    pub(crate) fn show(&self, event: &[u8], kernel: &dyn Kernel) -> Option<String> {
        let bytes = self.bytes(event)?;
        Some(match self.shape {
            Shape::Int(kind) => kind.read(bytes)?.to_string(),
            Shape::Pointer | Shape::StringPointer => {
                let address = IntType::ULONG.read(bytes)?.bits;
                let text = kernel
                    .string(address)
                    .filter(|_| self.shape != Shape::Pointer);
                text.map_or_else(|| format!("{address:#x}"), String::from)
            }
            Shape::Text => String::from_utf8_lossy(until_nul(bytes)).into(),
            Shape::Array(Some(kind)) => {
                let elements = bytes.chunks(kind.bytes.into());
                let elements = elements.filter_map(|it| Some(kind.read(it)?.to_string()));
                format!("{{{}}}", Vec::from_iter(elements).join(","))
            }
            Shape::Array(None) | Shape::Opaque => {
                Vec::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))).join(":")
            }
        })
    }
}

fn scalar(words: &[&str], size: usize, is_signed: bool) -> Shape {
    match words {
        ["char", "*"] | ["const", "char", "*"] => Shape::StringPointer,
        [.., "*"] => Shape::Pointer,
        ["struct" | "union", ..] => Shape::Opaque,
        _ => IntType::sized(size, is_signed).map_or(Shape::Opaque, Shape::Int),
    }
}

pub(crate) fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}
