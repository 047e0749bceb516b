// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Conversion`] is one `%` of a format string, as the kernel's `vsnprintf` treats it. That differs
//! from C's in small ways: `%#x` puts `0x` before a zero too, and a precision does not cancel `0`.

use super::{evaluate::Value, pointer};
use crate::{
    field::until_nul,
    types::{Int, IntType},
    Kernel, Reference,
};

const MAX_WIDTH: usize = 1 << 16;

#[derive(Debug)]
pub(super) enum Piece {
    Text(String),
    Conversion(Conversion),
}

#[derive(Clone, Debug)]
pub(super) struct Conversion {
    flags: String,
    width: Option<Count>,
    precision: Option<Count>,
    /// The size of an integer argument.
    bytes: u8,
    letter: char,
    /// What follows `%p`.
    extension: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Count {
    Fixed(u16),
    /// `*`
    Argument,
}

pub(super) fn pieces(mut text: &str) -> Option<Vec<Piece>> {
    let mut pieces = Vec::new();
    while let Some((before, rest)) = text.split_once('%') {
        pieces.push(Piece::Text(before.into()));
        text = rest;
        pieces.push(match text.strip_prefix('%') {
            Some(rest) => {
                text = rest;
                Piece::Text("%".into())
            }
            None => Piece::Conversion(Conversion::parse(&mut text)?),
        });
    }
    pieces.push(Piece::Text(text.into()));
    Some(pieces)
}

/// Takes the characters at the start of `text` that are wanted.
fn take<'a>(text: &mut &'a str, is_wanted: impl Fn(char) -> bool) -> &'a str {
    let (taken, rest) = text.split_at(text.find(|c| !is_wanted(c)).unwrap_or(text.len()));
    *text = rest;
    taken
}

fn count(text: &mut &str) -> Option<Option<Count>> {
    match take(text, |c| c == '*' || c.is_ascii_digit()) {
        "" => Some(None),
        "*" => Some(Some(Count::Argument)),
        digits => Some(Some(Count::Fixed(digits.parse().ok()?))),
    }
}

impl Conversion {
    /// Takes what follows the `%`.
    fn parse(text: &mut &str) -> Option<Self> {
        let flags = take(text, |c| "-+ #0".contains(c)).into();
        let width = count(text)?;
        let precision = match take(text, |c| c == '.') {
            "" => None,
            _ => count(text)?,
        };
        let bytes = match take(text, |c| "hlLzt".contains(c)) {
            "hh" => 1,
            "h" => 2,
            "" => 4,
            "l" | "ll" | "L" | "z" | "t" => 8,
            _ => return None,
        };
        let letter = text.chars().next().filter(|&c| "diuoxXcsp".contains(c))?;
        *text = &text[1..];
        Some(Self {
            flags,
            width,
            precision,
            bytes,
            letter,
            extension: take(text, |c| letter == 'p' && c.is_ascii_alphanumeric()).into(),
        })
    }

    pub(super) fn argument_count(&self) -> usize {
        let counts = [self.width, self.precision].into_iter();
        1 + counts.filter(|&it| it == Some(Count::Argument)).count()
    }

    /// What printing `address` asks the kernel about.
    pub(super) fn reference(&self, address: u64) -> Option<Reference> {
        match (self.letter, &*self.extension) {
            ('s', _) => Some(Reference::String(address)),
            ('p', "S" | "s") => Some(Reference::Symbol(address)),
            _ => None,
        }
    }

    /// `next` gives the arguments.
    pub(super) fn print<'a>(
        &self,
        mut next: impl FnMut() -> Option<Value<'a>>,
        kernel: &dyn Kernel,
    ) -> Option<Vec<u8>> {
        let mut count = |count| match count {
            None => Some(None),
            Some(Count::Fixed(count)) => Some(Some(count.into())),
            Some(Count::Argument) => Some(Some(next()?.int()?.bits as i32)),
        };
        let (width, precision) = (count(self.width)?, count(self.precision)?);
        let is_left = self.flags.contains('-') || width.is_some_and(i32::is_negative);
        let mut width = width.map(|width| width.unsigned_abs() as usize);
        let precision = precision.map(|precision| precision.max(0) as usize);
        if width.max(precision) > Some(MAX_WIDTH) {
            return None;
        }
        let value = next()?;
        let mut text = match (self.letter, &*self.extension) {
            ('c', _) => vec![value.int()?.bits as u8],
            ('s', _) => string(&value, kernel)?.into(),
            // The kernel hashes the first two, but a trace has the addresses anyway.
            ('p', "" | "K" | "x") if width.is_none() => {
                format!("{:016x}", value.int()?.bits).into()
            }
            ('p', "" | "K" | "x") => self.number(value.int()?, width, precision, is_left).into(),
            ('p', extension) => pointer::print(extension, &value, &mut width, kernel)?.into(),
            (letter, _) => {
                let kind = IntType::sized(self.bytes.into(), "di".contains(letter))?;
                let int = kind.of(value.int()?.bits);
                self.number(int, width, precision, is_left).into()
            }
        };
        if let ('s' | 'p', Some(precision)) = (self.letter, precision) {
            text.truncate(precision);
        }
        let padding = vec![b' '; width.unwrap_or(0).saturating_sub(text.len())];
        let parts = if is_left {
            [text, padding]
        } else {
            [padding, text]
        };
        Some(parts.concat())
    }

    /// Pads with zeros, but not with spaces.
    fn number(
        &self,
        int: Int,
        width: Option<usize>,
        precision: Option<usize>,
        is_left: bool,
    ) -> String {
        let (magnitude, has) = (int.value().unsigned_abs(), |it| self.flags.contains(it));
        let digits = match self.letter {
            'x' | 'p' => format!("{magnitude:x}"),
            'X' => format!("{magnitude:X}"),
            'o' => format!("{magnitude:o}"),
            _ => magnitude.to_string(),
        };
        let prefix = match self.letter {
            _ if int.value() < 0 => "-",
            'd' | 'i' if has('+') => "+",
            'd' | 'i' if has(' ') => " ",
            'x' | 'p' if has('#') => "0x",
            'X' if has('#') => "0X",
            'o' if has('#') && magnitude != 0 => "0",
            _ => "",
        };
        let filled = width.filter(|_| has('0') && !is_left).unwrap_or(0);
        let length = (filled.saturating_sub(prefix.len())).max(precision.unwrap_or(0));
        let zeros = "0".repeat(length.saturating_sub(digits.len()));
        [prefix, &zeros, &digits].concat()
    }
}

fn string<'a>(value: &'a Value, kernel: &'a dyn Kernel) -> Option<&'a [u8]> {
    match value.int() {
        None => value.bytes().map(until_nul),
        Some(Int { bits: 0, .. }) => Some(b"(null)"),
        Some(address) => kernel.string(address.bits).map(str::as_bytes),
    }
}
