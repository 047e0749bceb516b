// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Fetch programs, which the module runs at a function's entry to record values or to test a
//! condition. `Documentation/fetch.md` is the specification.
//!
//! | Step | Type |
//! |---|---|
//! | The command compiles an expression | `Builder`, of [`Instruction`]s |
//! | It binds programs to functions, in the file `set_fetch` | [`Word`] |
//! | The module checks each | [`Program`] |
//! | A run leaves words in a record or in a tree | [`Values`] |

#[cfg(feature = "heap")]
mod builder;
mod instruction;
mod program;
#[cfg(feature = "heap")]
mod unclaimed;
mod value;
mod word;

#[cfg(feature = "heap")]
pub use builder::{Builder, Jump};
pub use instruction::{Instruction, Memory, Operator, Register, Source, Text, INSTRUCTION_BYTES};
pub use program::{Invalid, Problem, Program};
#[cfg(feature = "heap")]
pub use unclaimed::Unclaimed;
pub use value::{Bytes, Cut, Header, Kind, Label, Value, Values};
pub use word::{hex_bytes, Word};

/// How many registers a program has.
pub const REGISTERS: usize = 8;
/// The most instructions in a program.
pub const MAX_INSTRUCTIONS: usize = 256;
/// The most instructions in a program that read a [`Text`] or bytes.
pub const MAX_TEXTS: usize = 16;
/// The most bytes in a pattern.
pub const MAX_PATTERN_BYTES: usize = 128;
/// The most bytes in one value, or in a text that is matched.
pub const MAX_TEXT_BYTES: usize = 1024;
/// The most words that a program's values can take together. Each takes one, and one for an
/// integer or for each 8 bytes of its limit.
pub const MAX_VALUE_WORDS: usize = 384;
/// The most bytes in `set_fetch`.
pub const MAX_FILE_BYTES: usize = 8 << 20;
