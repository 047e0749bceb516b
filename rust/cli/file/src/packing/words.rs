// SPDX-License-Identifier: MIT OR Apache-2.0

//! LZ77 over 64-bit words: [`Encoder`] turns words into sequences, and [`decode`] turns them back.
//!
//! A sequence is a token byte and its operands, and gives one new word or copies earlier ones.
//! `Documentation/trace-file.md` lists them.

use super::{stamps::STAMP_SHIFT, CHUNK_WORDS};

/// The most that a chunk's sequences take: a token and eight bytes for every word.
pub(super) const MAX_BYTES: usize = CHUNK_WORDS * 9;

/// Tokens below this are the bits above the low four bytes of a word without a stamp.
const WIDE_LITERAL: u8 = 1 << (STAMP_SHIFT - 32);
/// The exit of the entry before it. From [`WIDE_LITERAL`] up to here, a token is followed by 1 to 8
/// bytes that tell a word from the previous wide literal.
const LEAF_EXIT: u8 = WIDE_LITERAL + 8;
/// A copy with its length in two bytes. Each token above it is a copy of so many words more.
const LONG_COPY: u8 = 0x7f;
const MAX_SHORT_COPY: usize = (u8::MAX - LONG_COPY) as usize;

const PAIR_BITS: u32 = 13;
const WORD_BITS: u32 = 12;

// Positions, distances and lengths are stored in two bytes.
const _: () = assert!(CHUNK_WORDS <= u16::MAX as usize);

/// Finds repeats greedily. Only the places at which a sequence began are candidates.
pub(super) struct Encoder {
    /// Where a pair of words was last, by its hash.
    pairs: Box<[u16; 1 << PAIR_BITS]>,
    /// The same for single words that began no known pair.
    words: Box<[u16; 1 << WORD_BITS]>,
    sequences: Vec<u8>,
}

impl Encoder {
    pub(super) fn new() -> Self {
        Self {
            pairs: Box::new([0; 1 << PAIR_BITS]),
            words: Box::new([0; 1 << WORD_BITS]),
            sequences: vec![0; MAX_BYTES],
        }
    }

    /// The sequences for at most a chunk of `words`.
    pub(super) fn encode(&mut self, words: &[u64]) -> &[u8] {
        let (pairs, singles) = (&mut *self.pairs, &mut *self.words);
        pairs.fill(0);
        singles.fill(0);
        let (mut at, mut written, mut wide) = (0, 0, 0);
        let out = &mut self.sequences[..];
        while let Some(&word) = words.get(at) {
            // Whole words are stored, and the next sequence overwrites what is too much.
            let mut put = |token: u8, operands: u64, bytes: usize| {
                let room = &mut out[written..written + 9];
                room[0] = token;
                room[1..].copy_from_slice(&operands.to_le_bytes());
                written += 1 + bytes;
            };
            let find = |slot: &mut u16| {
                let earlier = usize::from(std::mem::replace(slot, at as u16));
                (earlier < at && words[earlier] == word).then_some(earlier)
            };
            let next = words.get(at + 1).copied().unwrap_or(0);
            let pair = hash(word.wrapping_mul(3).wrapping_add(next), PAIR_BITS);
            let mut earlier = find(&mut pairs[pair]);
            if earlier.is_none() && at > 0 && word == leaf_exit(words[at - 1]) {
                put(LEAF_EXIT, 0, 0);
                at += 1;
                continue;
            }
            earlier = earlier.or_else(|| find(&mut singles[hash(word, WORD_BITS)]));

            if let Some(earlier) = earlier {
                let length = common_prefix(&words[earlier..], &words[at..]);
                let distance = (at - earlier) as u64;
                if length <= MAX_SHORT_COPY {
                    put(LONG_COPY + length as u8, distance, 2);
                } else {
                    put(LONG_COPY, distance | ((length as u64) << 16), 4);
                }
                at += length;
            } else if word >> STAMP_SHIFT == 0 {
                put((word >> 32) as u8, word, 4);
                at += 1;
            } else {
                let change = word ^ std::mem::replace(&mut wide, word);
                let last_byte = (change | 1).ilog2() as u8 / 8;
                put(WIDE_LITERAL + last_byte, change, usize::from(last_byte) + 1);
                at += 1;
            }
        }
        &self.sequences[..written]
    }
}

/// Fills `words` from `sequences`, unless those are malformed or give another number of words.
pub(super) fn decode(mut sequences: &[u8], words: &mut [u64]) -> Option<()> {
    let (mut at, mut wide) = (0, 0);
    while let Some(&token) = sequences.first() {
        let operands = match sequences.get(1..9) {
            Some(bytes) => u64::from_le_bytes(bytes.try_into().ok()?),
            None => last_operands(&sequences[1..]),
        };
        let (length, operand_bytes) = if token >= LONG_COPY {
            let (length, operand_bytes) = match token - LONG_COPY {
                0 => ((operands >> 16) as u16 as usize, 4),
                length => (length.into(), 2),
            };
            copy(words, at, usize::from(operands as u16), length)?;
            (length, operand_bytes)
        } else if token < WIDE_LITERAL {
            *words.get_mut(at)? = (u64::from(token) << 32) | u64::from(operands as u32);
            (1, 4)
        } else if token < LEAF_EXIT {
            let last_byte = token - WIDE_LITERAL;
            wide ^= operands & (u64::MAX >> (56 - 8 * last_byte));
            *words.get_mut(at)? = wide;
            (1, usize::from(last_byte) + 1)
        } else if token == LEAF_EXIT {
            *words.get_mut(at)? = leaf_exit(*words.get(at.checked_sub(1)?)?);
            (1, 0)
        } else {
            return None;
        };
        at += length;
        sequences = sequences.get(1 + operand_bytes..)?;
    }
    (at == words.len()).then_some(())
}

#[cold]
fn last_operands(bytes: &[u8]) -> u64 {
    let bytes = bytes.iter().rev();
    bytes.fold(0, |word, &byte| (word << 8) | u64::from(byte))
}

/// Repeats at `at` the words from `distance` before it, which may reach into their own copy.
#[inline(always)]
fn copy(words: &mut [u64], at: usize, distance: usize, length: usize) -> Option<()> {
    const BLOCK: usize = 8;
    let from = at.checked_sub(distance).filter(|&from| from < at)?;
    let end = at + length;
    if distance >= BLOCK && end + BLOCK <= words.len() {
        // Later sequences overwrite what a whole block has too much.
        let mut done = 0;
        while done < length {
            words.copy_within(from + done..from + done + BLOCK, at + done);
            done += BLOCK;
        }
    } else {
        let words = words.get_mut(from..end)?;
        (distance..words.len()).for_each(|to| words[to] = words[to - distance]);
    }
    Some(())
}

/// The word that follows `entry` if its function calls nothing: the next tag, at the same depth.
#[inline(always)]
fn leaf_exit(entry: u64) -> u64 {
    (entry & 0x7fff_ffff) | 1
}

#[inline(always)]
fn hash(value: u64, bits: u32) -> usize {
    (value.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - bits)) as usize
}

/// How many words `later` starts with that the longer `earlier` does too.
#[inline(always)]
fn common_prefix(earlier: &[u64], later: &[u64]) -> usize {
    const BLOCK: usize = 8;
    let earlier = &earlier[..later.len()];
    let mut length = 0;
    // The inner loop is unrolled, which spares most words the test for the end.
    while let (Some(first), Some(second)) = (
        earlier.get(length..length + BLOCK),
        later.get(length..length + BLOCK),
    ) {
        if let Some(equal) = (0..BLOCK).find(|&index| first[index] != second[index]) {
            return length + equal;
        }
        length += BLOCK;
    }
    let rest = earlier[length..].iter().zip(&later[length..]);
    length + rest.take_while(|(first, second)| first == second).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(sequences: &[u8], count: usize) -> Option<Vec<u64>> {
        let mut words = vec![!0; count];
        decode(sequences, &mut words).map(|()| words)
    }

    #[test]
    fn each_sequence_has_its_documented_bytes() {
        let (entry, exit, wide) = (0x01_8000_0042, 0x43, 0xaa << 56);
        let mut words = vec![entry, exit, wide, wide + 5, entry, exit];
        words.extend([exit; 200]);
        let sequences = [
            &[0x01, 0x42, 0, 0, 0x80][..],
            &[0x48],
            &[0x47, 0, 0, 0, 0, 0, 0, 0, 0xaa],
            &[0x40, 5],
            &[0x81, 4, 0],
            &[0x7f, 1, 0, 200, 0],
        ];
        assert_eq!(decoded(&sequences.concat(), 206), Some(words));
    }

    #[test]
    fn malformed_sequences_are_refused() {
        let after_literal = |rest: &[u8], count| decoded(&[&[0, 2, 0, 0, 0], rest].concat(), count);
        assert_eq!(after_literal(&[0x80, 1, 0], 2), Some(vec![2, 2]));
        for (fault, rest, count) in [
            ("too few words", &[][..], 2),
            ("too many words", &[0x48], 1),
            ("a copy past the end", &[0x81, 1, 0], 2),
            ("a copy from before the start", &[0x80, 2, 0], 2),
            ("a copy of itself", &[0x80, 0, 0], 2),
            ("missing operands", &[0x80, 1], 2),
            ("an unknown token", &[0x49], 2),
        ] {
            assert_eq!(after_literal(rest, count), None, "{fault}");
        }
        assert_eq!(decoded(&[0x48], 1), None);
    }

    #[test]
    fn words_that_never_repeat_fit() {
        let noise =
            |index: u64| index.wrapping_mul(0x9e37_79b9_7f4a_7c15) | (index << 63) | (1 << 40);
        let words = Vec::from_iter((0..CHUNK_WORDS as u64).map(noise));
        assert_eq!(
            decoded(Encoder::new().encode(&words), CHUNK_WORDS),
            Some(words)
        );
    }
}
