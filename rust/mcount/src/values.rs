// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Values`]: a call's arguments or its result, as the words of a record.

use crate::{
    arch::{
        frame::ReturnSlot,
        registers::{self, SavedRegisters},
    },
    sys::peek,
};
use rftrace_format::fetch::{Cut, Header, Kind, Label};
use rftrace_session::plan::{
    Place, Plan, Shape, Step, MAX_ARGUMENTS, MAX_TEXT_BYTES, RESULT_LABEL,
};

/// Several long strings share what the other values leave.
pub const MAX_WORDS: usize = 128;
/// A header, and the most that a value other than a string takes.
const FIXED_WORDS: usize = 3;

const _: () = assert!(MAX_ARGUMENTS * FIXED_WORDS < MAX_WORDS);

/// The registers that may hold a result: two general ones, a vector, and the top of the x87 stack.
pub type ResultRegisters = [u64; 6];

/// `with_x87` costs time.
pub fn result_registers(saved: SavedRegisters, with_x87: bool) -> ResultRegisters {
    let [first, second] = [0, 1].map(|index| saved.result(index).unwrap_or(0));
    let [low, high] = saved.vector(0).unwrap_or_default();
    let [mantissa, exponent] = if with_x87 {
        registers::x87_top()
    } else {
        [0; 2]
    };
    [first, second, low, high, mantissa, exponent]
}

pub struct Values {
    words: [u64; MAX_WORDS],
    length: usize,
}

impl Values {
    pub const fn new() -> Self {
        Self {
            words: [0; MAX_WORDS],
            length: 0,
        }
    }

    /// # Safety
    ///
    /// `plan` must be that of the function which has `slot`, and which is calling its hook.
    pub unsafe fn add_arguments(
        &mut self,
        plan: Plan<'_>,
        saved: SavedRegisters,
        slot: ReturnSlot,
    ) {
        let count = plan.arguments().count();
        for (index, Step { place, shape }) in plan.arguments().enumerate() {
            let word = |part: usize| match place {
                Place::Integer(first) => saved.argument(usize::from(first) + part),
                Place::Vector(register) => saved.vector(register.into())?.get(part).copied(),
                // SAFETY: the plan has an argument of that many words there.
                Place::Stack(offset) => Some(unsafe { slot.argument(offset as usize + 8 * part) }),
                Place::Constant(value) => Some(value),
                Place::Unknown | Place::X87 => None,
            };
            self.add(
                RESULT_LABEL + 1 + index as Label,
                shape,
                word,
                count - index - 1,
            );
        }
    }

    /// Gives a result of one word as it is, and adds any other.
    pub fn add_result(&mut self, Step { place, shape }: Step, registers: &[u64]) -> Option<u64> {
        let first = match place {
            Place::Vector(_) => 2,
            Place::X87 => 4,
            _ => 0,
        };
        let word = |part: usize| registers.get(first + part).copied();
        if shape != Shape::Word {
            self.add(RESULT_LABEL, shape, word, 0);
        }
        word(0)
    }

    /// `later` values are still to come.
    fn add(
        &mut self,
        label: Label,
        shape: Shape,
        word: impl Fn(usize) -> Option<u64>,
        later: usize,
    ) {
        let free = self
            .words
            .get_mut(self.length..MAX_WORDS - later * FIXED_WORDS);
        let Some([header, room @ ..]) = free else {
            return;
        };
        let mut put = |kind, words: &[u64]| {
            room.iter_mut()
                .zip(words)
                .for_each(|(to, from)| *to = *from);
            (kind, size_of_val(words), Cut::Nothing)
        };
        let (kind, bytes, cut) = match (shape, word(0)) {
            (_, None) => put(Kind::Missing, &[]),
            (Shape::Wide, Some(low)) => put(Kind::Bytes, &[low, word(1).unwrap_or(0)]),
            (Shape::Text, Some(address @ 1..)) => read_text(address, room),
            (_, Some(word)) => put(Kind::Integer, &[word]),
        };
        let words = bytes.div_ceil(8);
        *header = Header {
            label,
            kind,
            cut,
            words: words as u16,
            length: bytes as u16,
        }
        .encode();
        self.length += 1 + words;
    }

    /// Adds a word that another [`Values`] had.
    pub fn push(&mut self, word: u64) {
        if let Some(place) = self.words.get_mut(self.length) {
            (*place, self.length) = (word, self.length + 1);
        }
    }

    pub fn clear(&mut self) {
        self.length = 0;
    }

    pub fn words(&self) -> &[u64] {
        self.words.get(..self.length).unwrap_or_default()
    }
}

/// Fills `room` with the string at `address`, or else with that address.
fn read_text(address: u64, room: &mut [u64]) -> (Kind, usize, Cut) {
    let words = room.len().min(MAX_TEXT_BYTES / 8);
    let room = room.get_mut(..words).unwrap_or_default();
    let read = peek::copy(address as usize, room);
    let mut bytes = room.iter().flat_map(|word| word.to_le_bytes()).take(read);
    let (kind, length, cut) = match bytes.position(|byte| byte == 0) {
        Some(length) => (Kind::Text, length, Cut::Nothing),
        None if read > 0 => (Kind::Text, read, Cut::End),
        None => (Kind::Unreadable, 8, Cut::Nothing),
    };
    if let Some(last) = room.get_mut(length.saturating_sub(1) / 8) {
        match kind {
            Kind::Unreadable => *last = address,
            // What follows a string in memory is none of the trace's business.
            _ => *last &= u64::MAX >> (length.wrapping_neg() % 8 * 8),
        }
    }
    (kind, length, cut)
}
