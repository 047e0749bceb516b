// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What users write to control files: splitting it into words, and the reasons to refuse it.

use core::{fmt, ops::RangeInclusive};
use rftrace_format::storage::NoMemory;

/// The longest word: twice the longest symbol.
pub const MAX_WORD_BYTES: usize = 1024;

/// The most that a file with a single value takes.
pub const MAX_VALUE_BYTES: usize = 64;

/// The same for a value that is a path or a mask of CPUs.
pub const MAX_LONG_VALUE_BYTES: usize = 4096;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Why a write is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputError {
    /// There is more of something than its limit, which follows.
    TooMany(&'static str, usize),
    /// It is not a number in this range.
    NotInRange(u64, u64),
    /// It is none of the choices listed in this file.
    NotListedIn(&'static str),
    /// It names no function.
    NoMatch,
    /// It names a function that has no fentry site.
    Untraceable,
    /// It is wrong for this reason.
    Invalid(&'static str),
    /// Memory ran out.
    NoMemory,
}

impl From<NoMemory> for InputError {
    fn from(_: NoMemory) -> Self {
        Self::NoMemory
    }
}

impl fmt::Display for InputError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooMany(what, limit) => write!(f, "more than {limit} {what}"),
            Self::NotInRange(low, high) => write!(f, "not a whole number from {low} to {high}"),
            Self::NotListedIn(file) => write!(f, "not one of those in {file}"),
            Self::NoMatch => f.write_str("no traceable function matches; it may have been inlined"),
            Self::Untraceable => f.write_str(
                "no traceable function matches; this one is notrace, or Rust without #[traced]",
            ),
            Self::Invalid(reason) => f.write_str(reason),
            Self::NoMemory => f.write_str("not enough free memory"),
        }
    }
}

/// C programs often write their strings' terminators too.
fn is_separator(byte: u8) -> bool {
    matches!(byte, 0 | b'\t'..=b'\r' | b' ')
}

fn without_mark(text: &[u8]) -> Result<&[u8], InputError> {
    match text {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Err(InputError::Invalid(
            "the text is UTF-16; save it as UTF-8 or ASCII",
        )),
        _ => Ok(text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text)),
    }
}

/// The value in a write of at most `limit` bytes to a file that holds one.
pub fn value(text: &[u8], limit: usize) -> Result<&[u8], InputError> {
    if text.len() > limit {
        return Err(InputError::TooMany("bytes", limit));
    }
    let mut text = without_mark(text)?;
    loop {
        text = match text {
            [edge, rest @ ..] | [rest @ .., edge] if is_separator(*edge) => rest,
            _ => return Ok(text),
        };
    }
}

/// Parses a decimal number.
pub fn number(word: &[u8], range: RangeInclusive<u64>) -> Result<u64, InputError> {
    let number = core::str::from_utf8(word).ok().and_then(|s| s.parse().ok());
    number
        .filter(|number| range.contains(number))
        .ok_or(InputError::NotInRange(*range.start(), *range.end()))
}

/// Splits text into words, wherever the writes that carry it begin and end.
pub struct WordSplitter<B> {
    buffer: B,
    length: usize,
}

impl<B: core::ops::DerefMut<Target = [u8]>> WordSplitter<B> {
    /// `buffer` holds the current word, and should be [`MAX_WORD_BYTES`] long.
    pub fn new(buffer: B) -> Self {
        Self { buffer, length: 0 }
    }

    /// Hands each word that `text` completes to `take`. After an error, [`Self::current`] is the
    /// word at fault.
    pub fn feed<E: From<InputError>>(
        &mut self,
        text: &[u8],
        mut take: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        for &byte in text {
            if is_separator(byte) {
                self.finish(&mut take)?;
                continue;
            }
            let too_long = InputError::TooMany("bytes in a word", self.buffer.len());
            *self.buffer.get_mut(self.length).ok_or(too_long)? = byte;
            self.length = self.length.saturating_add(1);
        }
        Ok(())
    }

    /// Hands a last word with nothing after it to `take`.
    pub fn finish<E: From<InputError>>(
        &mut self,
        take: impl FnOnce(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let word = without_mark(self.current())?;
        if !word.is_empty() {
            take(word)?;
        }
        self.length = 0;
        Ok(())
    }

    /// The word in progress.
    pub fn current(&self) -> &[u8] {
        self.buffer.get(..self.length).unwrap_or_default()
    }
}
