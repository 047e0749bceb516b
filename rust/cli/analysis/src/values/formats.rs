// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Inputs`] makes the text of one argument, as its [`Format`] says. Formats and values come from a
//! file, so any may meet any other.

use super::{
    arguments::CodeNames,
    decimal_or_hex, sockets,
    text::{bracketed, quoted},
    typed, wide,
};
use crate::show::escaped;
use rftrace_file::{
    arguments::{Field, Flag, Format},
    Type,
};
use rftrace_format::{
    errno::{Errno, Returns},
    fetch::{Cut, Value},
};

const AT_FDCWD: i32 = -100;

/// A value that was not recorded.
const MISSING: &str = "?";
pub(super) const UNREADABLE: &str = "<unreadable>";

/// `None` for one that was not recorded.
#[derive(Clone, Copy)]
pub(super) struct Inputs<'a>(pub(super) &'a [Option<Value<'a>>]);

impl<'a> Inputs<'a> {
    pub(super) fn get(self, index: usize) -> Option<Value<'a>> {
        self.0.get(index).copied().flatten()
    }

    pub(super) fn number(self, index: usize) -> Option<u64> {
        match self.get(index)? {
            Value::Integer(number) => Some(number),
            _ => None,
        }
    }

    pub(super) fn bytes(self, index: usize) -> Option<(Vec<u8>, Cut)> {
        match self.get(index)? {
            Value::Text(bytes, cut) => Some((bytes.iter().collect(), cut)),
            Value::Bytes(bytes) => Some((bytes.iter().collect(), Cut::Nothing)),
            _ => None,
        }
    }

    /// Safe to print.
    pub(super) fn text(self, format: &Format, code: CodeNames) -> String {
        self.formatted(format, code)
            .unwrap_or_else(|| match self.get(0) {
                Some(Value::Integer(number)) => decimal_or_hex(number),
                Some(Value::Text(bytes, cut)) => quoted(&Vec::from_iter(bytes.iter()), cut),
                Some(Value::Bytes(bytes)) => bytes
                    .iter()
                    .fold("0x".into(), |text, it| text + &format!("{it:02x}")),
                Some(Value::Unreadable(_)) => UNREADABLE.into(),
                Some(Value::Missing) | None => MISSING.into(),
            })
    }

    fn formatted(self, format: &Format, code: CodeNames) -> Option<String> {
        let name = || self.bytes(1).map(|(bytes, cut)| bracketed(&bytes, cut, ""));
        Some(match format {
            Format::Typed { of } => match self.get(0)? {
                Value::Bytes(bytes) => wide(
                    u128::from_le_bytes(Vec::from_iter(bytes.iter()).try_into().ok()?),
                    of,
                ),
                _ => typed(self.number(0)?, of),
            },
            Format::CString => match self.get(0)? {
                Value::Unreadable(Some(address)) => hex(address) + UNREADABLE,
                _ => typed(self.number(0)?, &Type::Pointer),
            },
            Format::Hex => hex(self.number(0)?),
            Format::Mode => match self.number(0)? {
                0 => "0".into(),
                mode => format!("0{mode:02o}"),
            },
            Format::Flags { flags } => named_flags(self.number(0)?, flags),
            Format::Directory if self.number(0)? as i32 == AT_FDCWD => "AT_FDCWD".into(),
            Format::Descriptor | Format::Directory => {
                format!("{}{}", self.number(0)? as i32, name().unwrap_or_default())
            }
            Format::String => self.string().or_else(|| self.pointer(None))?,
            Format::Named => self.pointer(name())?,
            Format::Task => {
                let id = self.number(2).map(|id| format!("-{}", id as i32));
                let name = self.bytes(1).zip(id);
                self.pointer(name.map(|((name, cut), id)| bracketed(&name, cut, &id)))?
            }
            Format::Function => {
                let address = self.number(0)?;
                code(address).unwrap_or_else(|| typed(address, &Type::Pointer))
            }
            Format::Socket => self.pointer(sockets::socket(self))?,
            Format::SocketAddress => sockets::address(self).or_else(|| self.pointer(None))?,
            Format::Struct { fields, is_partial } => self.fields(fields, *is_partial)?,
            Format::Rest => "...".into(),
            Format::Untyped => return None,
        })
    }

    fn string(self) -> Option<String> {
        let (mut bytes, mut cut) = self.bytes(1)?;
        if let Some(length) = self.number(2).filter(|&it| it <= bytes.len() as u64) {
            bytes.truncate(length as usize);
            cut = Cut::Nothing;
        }
        Some(quoted(&bytes, cut))
    }

    /// The address in the first input, and what it stands for.
    fn pointer(self, object: Option<String>) -> Option<String> {
        let Some(address) = self.number(0) else {
            return object.or_else(|| {
                matches!(self.get(1), Some(Value::Unreadable(_))).then(|| UNREADABLE.into())
            });
        };
        let is_unreadable = address != 0 && matches!(self.get(1), Some(Value::Unreadable(_)));
        if let Some(name) = Errno::returned(address, Returns::Long).and_then(Errno::name) {
            return Some(format!("ERR_PTR(-{name})"));
        }
        let object = object.or(is_unreadable.then(|| UNREADABLE.into()));
        Some(typed(address, &Type::Pointer) + &object.unwrap_or_default())
    }

    fn fields(self, fields: &[Field], is_partial: bool) -> Option<String> {
        let bytes = match self.bytes(0) {
            Some((bytes, _)) => bytes,
            None => {
                let words = (0..self.0.len()).map_while(|index| self.number(index));
                words.flat_map(u64::to_le_bytes).collect()
            }
        };
        if bytes.is_empty() && !self.0.is_empty() {
            return None;
        }
        let text = |field: &Field| {
            let value = bits_of(&bytes, field).map_or(MISSING.into(), |it| typed(it, &field.kind));
            match &*field.name {
                "" => value,
                name => format!("{}={value}", escaped(name)),
            }
        };
        let texts = fields
            .iter()
            .map(text)
            .chain(is_partial.then(|| "...".into()));
        Some(format!("{{{}}}", Vec::from_iter(texts).join(", ")))
    }
}

fn bits_of(bytes: &[u8], field: &Field) -> Option<u64> {
    let (offset, bits) = (field.offset as usize, usize::from(field.bits.clamp(1, 64)));
    let bytes = bytes.get(offset / 8..(offset + bits).div_ceil(8))?;
    let word = (bytes.iter().rev()).fold(0, |word: u128, &byte| (word << 8) | u128::from(byte));
    Some((word >> (offset % 8)) as u64 & (u64::MAX >> (64 - bits)))
}

fn hex(number: u64) -> String {
    match number {
        0 => "0".into(),
        _ => format!("{number:#x}"),
    }
}

/// Such as `O_WRONLY|O_CREAT`, with the bits that have no name in hexadecimal.
fn named_flags(number: u64, flags: &[Flag]) -> String {
    let (mut names, mut named) = (Vec::new(), 0);
    for flag in flags {
        if flag.mask & named == 0 && number & flag.mask == flag.value {
            names.push(escaped(&flag.name).into_owned());
            named |= flag.mask;
        }
    }
    if number & !named != 0 || names.is_empty() {
        names.push(hex(number & !named));
    }
    names.join("|")
}
