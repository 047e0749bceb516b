// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`Program`] is code that has been checked: a run of it ends soon, and its values fit a record.

use super::{
    Instruction, INSTRUCTION_BYTES, MAX_INSTRUCTIONS, MAX_PATTERN_BYTES, MAX_TEXTS, MAX_TEXT_BYTES,
    MAX_VALUE_WORDS, REGISTERS,
};
use core::fmt;

/// What is wrong with an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Problem {
    /// It is unknown or cut short, or has bits that mean nothing.
    Malformed,
    /// A register, a width or a range of bits does not exist.
    Operand,
    /// It skips into an instruction, or past the end.
    Skip,
    /// See [`MAX_INSTRUCTIONS`].
    TooManyInstructions,
    /// See [`MAX_TEXTS`].
    TooManyTexts,
    /// See [`MAX_PATTERN_BYTES`].
    LongPattern,
    /// See [`MAX_TEXT_BYTES`].
    LongValue,
    /// See [`MAX_VALUE_WORDS`].
    TooManyValues,
}

impl Problem {
    /// The problem as a phrase.
    pub fn message(self) -> &'static str {
        match self {
            Self::Malformed => "an instruction is unknown or cut short",
            Self::Operand => "an operand is out of range",
            Self::Skip => "a skip does not land on an instruction",
            Self::TooManyInstructions => "a program has at most 256 instructions",
            Self::TooManyTexts => "a program reads at most 16 strings, paths and arrays",
            Self::LongPattern => "a pattern has at most 128 bytes",
            Self::LongValue => "a value has 1 to 1024 bytes",
            Self::TooManyValues => "a program's values take at most 3072 bytes",
        }
    }
}

/// Why code is no program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Invalid {
    /// The first byte of the instruction.
    pub offset: usize,
    /// What is wrong with it.
    pub problem: Problem,
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.problem.message())
    }
}

impl core::error::Error for Invalid {}

/// What the check has found out about some code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Program {
    /// The most words that its values take.
    pub value_words: usize,
    /// Whether it can leave a call untraced.
    pub has_condition: bool,
    texts: usize,
}

impl Program {
    /// Checks any bytes.
    pub fn check(code: &[u8]) -> Result<Self, Invalid> {
        let (mut program, mut rest) = (Self::default(), code);
        for _ in 0..MAX_INSTRUCTIONS {
            if rest.is_empty() {
                break;
            }
            let offset = code.len().saturating_sub(rest.len());
            (program.add(&mut rest)).map_err(|problem| Invalid { offset, problem })?;
        }
        if rest.is_empty() {
            return Ok(program);
        }
        Err(Invalid {
            offset: code.len().saturating_sub(rest.len()),
            problem: Problem::TooManyInstructions,
        })
    }

    /// Takes the first instruction off `code`.
    fn add(&mut self, code: &mut &[u8]) -> Result<(), Problem> {
        let require = |holds: bool, problem| holds.then_some(()).ok_or(problem);
        let bytes = code.first_chunk::<INSTRUCTION_BYTES>().copied();
        let (instruction, register) = Instruction::decode(code).ok_or(Problem::Malformed)?;
        // Unused bits are kept free for later versions.
        let is_canonical = bytes == Some(instruction.encode(register));
        require(is_canonical, Problem::Malformed)?;
        match instruction {
            Instruction::Set(..)
            | Instruction::ApplyConstant(..)
            | Instruction::FileOfDescriptor => {}
            Instruction::Copy(other) | Instruction::Apply(_, other) => {
                require(usize::from(other) < REGISTERS, Problem::Operand)?;
            }
            Instruction::Extract { shift, bits, .. } => {
                let fits = bits > 0 && shift.saturating_add(bits) <= 64;
                require(fits, Problem::Operand)?;
            }
            Instruction::Load { bytes, .. } => {
                require(matches!(bytes, 1 | 2 | 4 | 8), Problem::Operand)?;
            }
            Instruction::Match(_, pattern) => {
                require(pattern.len() <= MAX_PATTERN_BYTES, Problem::LongPattern)?;
                self.texts = self.texts.saturating_add(1);
            }
            Instruction::SkipIfZero(bytes)
            | Instruction::SkipUnlessZero(bytes)
            | Instruction::Skip(bytes) => {
                let skipped = code.get(..bytes.into());
                require(skipped.is_some_and(is_whole), Problem::Skip)?;
            }
            Instruction::Require => self.has_condition = true,
            Instruction::EmitInteger(_) => self.value_words = self.value_words.saturating_add(2),
            Instruction::EmitText(_, _, bytes) | Instruction::EmitBytes(_, _, bytes) => {
                let bytes = usize::from(bytes);
                require((1..=MAX_TEXT_BYTES).contains(&bytes), Problem::LongValue)?;
                let words = bytes.div_ceil(8).saturating_add(1);
                self.value_words = self.value_words.saturating_add(words);
                self.texts = self.texts.saturating_add(1);
            }
        }
        require(self.texts <= MAX_TEXTS, Problem::TooManyTexts)?;
        require(self.value_words <= MAX_VALUE_WORDS, Problem::TooManyValues)
    }
}

/// Whether `code` ends where an instruction does.
fn is_whole(mut code: &[u8]) -> bool {
    while !code.is_empty() {
        if Instruction::decode(&mut code).is_none() {
            return false;
        }
    }
    true
}
