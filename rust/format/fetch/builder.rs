// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`Builder`] puts a program's code together, in user space.

extern crate alloc;

use super::{Instruction, Invalid, Program, Register};
use alloc::vec::Vec;

/// A skip whose end is not known yet.
#[must_use = "a jump that does not land skips nothing"]
pub struct Jump {
    skip: fn(u16) -> Instruction<'static>,
    register: Register,
    /// Where the instruction after it begins.
    end: usize,
}

/// The code so far.
#[derive(Clone, Debug, Default)]
pub struct Builder(Vec<u8>);

impl Builder {
    /// Appends an instruction that works on `register`.
    pub fn push(&mut self, register: Register, instruction: Instruction<'_>) -> &mut Self {
        self.0.extend(instruction.encode(register));
        if let Instruction::Match(_, pattern) = instruction {
            self.0.extend(pattern);
        }
        self
    }

    /// Appends a `skip`, such as [`Instruction::SkipIfZero`], up to where it will [`Self::land`].
    pub fn jump(&mut self, register: Register, skip: fn(u16) -> Instruction<'static>) -> Jump {
        self.push(register, skip(0));
        Jump {
            skip,
            register,
            end: self.0.len(),
        }
    }

    /// Has `jump` go on at the next instruction.
    pub fn land(&mut self, jump: Jump) {
        // Code that is too long for a skip fails the check for its length.
        let bytes = u16::try_from(self.0.len().saturating_sub(jump.end)).unwrap_or(0);
        if let Some(place) = self.0.get_mut(..jump.end).and_then(<[_]>::last_chunk_mut) {
            *place = (jump.skip)(bytes).encode(jump.register);
        }
    }

    /// Whether there is no instruction.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The code, if the module will take it.
    pub fn finish(self) -> Result<Vec<u8>, Invalid> {
        Program::check(&self.0).map(|_| self.0)
    }
}
