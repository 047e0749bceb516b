// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`Output`] is a buffer to print into. Its methods bypass `core::fmt`, which would be most of a
//! line's cost.

use core::fmt;

/// A one in every byte.
const ONES: u64 = u64::MAX / 0xff;
const ZEROS: u64 = b'0' as u64 * ONES;

/// The least number with more digits than a word has bytes.
const WORD_LIMIT: u64 = 100_000_000;

/// Text in the caller's buffer. What does not fit is left out.
pub struct Output<'a> {
    buffer: &'a mut [u8],
    length: usize,
}

impl<'a> Output<'a> {
    /// Starts at the beginning of `buffer`.
    pub fn new(buffer: &'a mut [u8]) -> Self {
        Self { buffer, length: 0 }
    }

    /// How many bytes have been printed.
    pub fn written(&self) -> usize {
        self.length
    }

    /// The text.
    pub fn into_written(self) -> &'a [u8] {
        self.buffer.get(..self.length).unwrap_or_default()
    }

    #[inline]
    fn extend(&mut self, count: usize) -> Option<&mut [u8]> {
        let end = self.length.wrapping_add(count);
        let room = self.buffer.get_mut(self.length..end)?;
        self.length = end;
        Some(room)
    }

    /// Prints one byte.
    #[inline]
    pub fn byte(&mut self, byte: u8) {
        self.bytes(&[byte]);
    }

    /// Prints bytes as they are.
    #[inline]
    pub fn bytes(&mut self, bytes: &[u8]) {
        if let Some(room) = self.extend(bytes.len()) {
            room.copy_from_slice(bytes);
        }
    }

    /// Prints the little-endian bytes of `words`.
    #[inline]
    pub fn words(&mut self, words: &[u64]) {
        let room = self.extend(size_of_val(words)).unwrap_or_default();
        for (bytes, word) in room.chunks_exact_mut(8).zip(words) {
            bytes.copy_from_slice(&word.to_le_bytes());
        }
    }

    /// Prints the `length` low bytes of `word`, eight at the most. One store is cheaper than a call
    /// of `memcpy`, and what it leaves beyond the text's end does no harm.
    #[inline(always)]
    fn word(&mut self, word: u64, length: usize) {
        let room = self
            .buffer
            .get_mut(self.length..self.length.wrapping_add(8));
        match room.and_then(<[u8]>::first_chunk_mut) {
            Some(room) => {
                (*room, self.length) = (word.to_le_bytes(), self.length.wrapping_add(length))
            }
            None => self.last_word(word, length),
        }
    }

    #[cold]
    #[inline(never)]
    fn last_word(&mut self, word: u64, length: usize) {
        self.bytes(word.to_le_bytes().get(..length).unwrap_or_default());
    }

    /// Prints `count` copies of a byte.
    #[inline]
    pub fn repeat(&mut self, byte: u8, mut count: usize) {
        let word = ONES.wrapping_mul(byte.into());
        while count > 8 {
            self.word(word, 8);
            count = count.wrapping_sub(8);
        }
        self.word(word, count);
    }

    /// Changes one byte into another in what has been printed from `start` on.
    pub fn replace_since(&mut self, start: usize, old: u8, new: u8) {
        let printed = self.buffer.get_mut(start..self.length).unwrap_or_default();
        printed
            .iter_mut()
            .filter(|byte| **byte == old)
            .for_each(|byte| *byte = new);
    }

    /// Prints text from outside so that it cannot end a line or steer a terminal: control characters
    /// and whatever is not UTF-8 become `\xNN`.
    #[inline]
    pub fn escaped(&mut self, text: &[u8]) {
        if is_printable(text) {
            self.bytes(text);
        } else {
            self.escape(text);
        }
    }

    #[cold]
    #[inline(never)]
    fn escape(&mut self, text: &[u8]) {
        for chunk in text.utf8_chunks() {
            for character in chunk.valid().chars() {
                let mut buffer = [0; 4];
                let bytes = character.encode_utf8(&mut buffer).as_bytes();
                match character {
                    '\0'..='\x1f' | '\x7f'..='\u{9f}' | '\u{2028}' | '\u{2029}' => self.hex(bytes),
                    _ => self.bytes(bytes),
                }
            }
            self.hex(chunk.invalid());
        }
    }

    fn hex(&mut self, bytes: &[u8]) {
        for byte in bytes {
            self.bytes(&[b'\\', b'x', hex_digit(byte >> 4), hex_digit(*byte)]);
        }
    }

    /// Prints a number, with `fill` before it up to `width`.
    #[inline(always)]
    pub fn number(&mut self, number: u64, width: usize, fill: u8) {
        if number >= WORD_LIMIT || width > 8 {
            return self.long_number(number, width, fill);
        }
        let digits = eight_digits(number);
        let zero_bits = (digits | (1 << 56)).trailing_zeros() & !7;
        let filling = ONES.wrapping_mul((fill ^ b'0').into()) & !(u64::MAX << zero_bits);
        let length = width.max(8_usize.wrapping_sub(zero_bits as usize / 8));
        let text = (digits | ZEROS) ^ filling;
        self.word(
            text.wrapping_shr((length as u32).wrapping_mul(8).wrapping_neg()),
            length,
        );
    }

    /// Prints a number below ten million as thousands with three decimals.
    #[inline(always)]
    pub(super) fn thousandths(&mut self, number: u64) {
        let digits = eight_digits(number);
        let (whole, fraction) = ((digits >> 8) & 0xffff_ffff, digits >> 40);
        let zero_bits = (whole | (1 << 24)).trailing_zeros() & !7;
        let text = (whole | (fraction << 40)) | u64::from_le_bytes(*b"0000.000");
        self.word(
            text >> zero_bits,
            8_usize.wrapping_sub(zero_bits as usize / 8),
        );
    }

    #[inline(never)]
    fn long_number(&mut self, number: u64, width: usize, fill: u8) {
        let digits = digits(number);
        self.repeat(fill, width.saturating_sub(digits));
        let mut rest = number;
        for slot in self.extend(digits).into_iter().flatten().rev() {
            *slot = b'0' | (rest % 10) as u8;
            rest /= 10;
        }
    }

    /// Prints a number in hexadecimal, with no prefix.
    pub fn hexadecimal(&mut self, number: u64) {
        let digits = (number.checked_ilog2().unwrap_or(0) / 4).saturating_add(1);
        let mut rest = number;
        for slot in self
            .extend(digits as usize)
            .unwrap_or_default()
            .iter_mut()
            .rev()
        {
            *slot = hex_digit(rest as u8);
            rest >>= 4;
        }
    }

    /// Prints a time as seconds with six decimals, rounded to the nearest.
    #[inline(always)]
    pub fn seconds(&mut self, nanoseconds: u64) {
        let microseconds = nanoseconds.saturating_add(500) / 1000;
        self.number(microseconds / 1_000_000, 5, b' ');
        self.byte(b'.');
        self.number(microseconds % 1_000_000, 6, b'0');
    }
}

impl fmt::Write for Output<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.bytes(text.as_bytes());
        Ok(())
    }
}

/// Whether all of `text` is ASCII from space to `~`. Tests eight bytes at a time.
#[inline]
fn is_printable(text: &[u8]) -> bool {
    let is_good = |bytes: &[u8; 8]| {
        let word = u64::from_le_bytes(*bytes);
        (word | word.wrapping_sub(0x20 * ONES) | word.wrapping_add(ONES)) & (0x80 * ONES) == 0
    };
    let Some(last) = text.last_chunk() else {
        return text.iter().all(|byte| (b' '..=b'~').contains(byte));
    };
    let mut words = text.chunks_exact(8).filter_map(<[u8]>::first_chunk);
    is_good(last) && words.all(is_good)
}

/// The decimal digits of a number below [`WORD_LIMIT`], one in each byte, the first in the lowest.
/// The number is split into two, four and then eight parts, and each step divides all its parts
/// with one multiplication by a reciprocal.
#[inline(always)]
fn eight_digits(number: u64) -> u64 {
    let split = |parts: u64, high: u64, divisor: u64, bits: u32| {
        high | (parts.wrapping_sub(high.wrapping_mul(divisor)) << bits)
    };
    let halves = split(number, u64::from(number as u32 / 10_000), 10_000, 32);
    let hundreds = (halves.wrapping_mul(10_486) >> 20) & 0x0000_007f_0000_007f;
    let pairs = split(halves, hundreds, 100, 16);
    let tens = (pairs.wrapping_mul(103) >> 10) & 0x000f_000f_000f_000f;
    split(pairs, tens, 10, 8)
}

/// The digit for the low four bits.
#[inline]
fn hex_digit(bits: u8) -> u8 {
    *b"0123456789abcdef"
        .get(usize::from(bits & 0xf))
        .unwrap_or(&b'?')
}

/// How many decimal digits a number has.
#[inline]
pub(super) fn digits(number: u64) -> usize {
    number.checked_ilog10().unwrap_or(0).saturating_add(1) as usize
}
