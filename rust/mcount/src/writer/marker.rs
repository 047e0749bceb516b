// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Marker`]: the record of a line of text.

use core::fmt::{self, Write};
use rftrace_format::{context::Context, record};

const PREFIX_WORDS: usize = 2;
/// With the prefix. Longer text is cut.
pub const MAX_WORDS: usize = PREFIX_WORDS + 7;

#[derive(Default)]
pub struct Marker {
    words: [u64; MAX_WORDS],
    text_bytes: usize,
}

impl Marker {
    pub fn new(text: fmt::Arguments<'_>) -> Self {
        let mut marker = Self::default();
        let _ = marker.write_fmt(text);
        let prefix = record::marker_prefix(Context::default(), marker.text_bytes as u16);
        [marker.words[0], marker.words[1]] = prefix;
        marker
    }

    pub fn words(&self) -> &[u64] {
        let length = PREFIX_WORDS + self.text_bytes.div_ceil(8);
        self.words.get(..length).unwrap_or(&self.words)
    }
}

impl Write for Marker {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            let word = self.words.get_mut(PREFIX_WORDS + self.text_bytes / 8);
            *word.ok_or(fmt::Error)? |= u64::from(byte) << (self.text_bytes % 8 * 8);
            self.text_bytes += 1;
        }
        Ok(())
    }
}
