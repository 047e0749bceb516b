// SPDX-License-Identifier: MIT OR Apache-2.0

//! A [`Plan`] says where a function's arguments and its result are. The recorder makes it from DWARF.
//!
//! In [`Session::words`](crate::Session::words) it is the number of arguments, the result's [`Step`],
//! and each argument's. A step is two words.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The most arguments that are recorded of a call.
pub const MAX_ARGUMENTS: usize = 16;
/// The most bytes that are recorded of a string.
pub const MAX_TEXT_BYTES: usize = 128;
/// The label of a result's value. An argument's is one more than the previous.
pub const RESULT_LABEL: u32 = 1 << 31;

/// Where a value is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// Nowhere that is known.
    Unknown,
    /// The general register for this argument or this part of a result, from 0.
    Integer(u8),
    /// The same among the vector registers.
    Vector(u8),
    /// So many bytes above the return address.
    Stack(u32),
    /// The top of the x87 stack.
    X87,
    /// The compiler has found it always to be this.
    Constant(u64),
}

/// What to record of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Its first word.
    Word,
    /// Two words.
    Wide,
    /// The string that it points to.
    Text,
}

/// One value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    /// Where it is.
    pub place: Place,
    /// What to record.
    pub shape: Shape,
}

impl Step {
    /// Its words.
    pub fn encode(self) -> [u64; 2] {
        let (kind, number) = match self.place {
            Place::Unknown => (0, 0),
            Place::Integer(index) => (1, index.into()),
            Place::Vector(index) => (2, index.into()),
            Place::Stack(offset) => (3, offset.into()),
            Place::X87 => (4, 0),
            Place::Constant(value) => (5, value),
        };
        [kind | ((self.shape as u64) << 8), number]
    }

    fn decode(words: &[AtomicU64]) -> Option<Self> {
        let [kind, number] = words.first_chunk()?.each_ref().map(|it| it.load(Relaxed));
        let place = match kind as u8 {
            1 => Place::Integer(number as u8),
            2 => Place::Vector(number as u8),
            3 => Place::Stack(number as u32),
            4 => Place::X87,
            5 => Place::Constant(number),
            _ => Place::Unknown,
        };
        let shape = *[Shape::Word, Shape::Wide, Shape::Text].get((kind >> 8) as usize)?;
        Some(Self { place, shape })
    }
}

/// The words from a plan's first on.
#[derive(Clone, Copy)]
pub struct Plan<'a>(pub &'a [AtomicU64]);

impl<'a> Plan<'a> {
    /// The words of a plan.
    pub fn encode(result: Step, arguments: &[Step]) -> impl Iterator<Item = u64> + '_ {
        let steps = [result].into_iter().chain(arguments.iter().copied());
        [arguments.len() as u64]
            .into_iter()
            .chain(steps.flat_map(Step::encode))
    }

    /// The step for the result, unless there is none to record.
    pub fn result(self) -> Option<Step> {
        Step::decode(self.0.get(1..)?).filter(|step| step.place != Place::Unknown)
    }

    /// The steps for the arguments.
    pub fn arguments(self) -> impl Iterator<Item = Step> + 'a {
        let count = self.0.first().map_or(0, |it| it.load(Relaxed) as usize);
        let steps = self.0.get(3..).unwrap_or_default().chunks(2);
        steps.take(count.min(MAX_ARGUMENTS)).map_while(Step::decode)
    }
}
