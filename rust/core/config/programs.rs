// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`Programs`] is the content of `set_fetch`: checked programs, and the names of their functions.

use super::input::InputError;
use crate::symbols::table::SymbolTable;
use core::ops::Range;
use rftrace_format::{
    fetch::{
        hex_bytes, Program, Word, INSTRUCTION_BYTES, MAX_FILE_BYTES, MAX_INSTRUCTIONS,
        MAX_PATTERN_BYTES, MAX_TEXTS,
    },
    storage::{sort_by_key, List, NoMemory, Storage},
};

/// The longest program, in hexadecimal and with its sign.
pub const MAX_WORD_BYTES: usize =
    1 + 2 * (MAX_INSTRUCTIONS * INSTRUCTION_BYTES + MAX_TEXTS * MAX_PATTERN_BYTES);

/// Some of [`Programs::bytes`].
type Span = Range<u32>;

#[derive(Clone)]
struct Use {
    name: Span,
    module: Option<Span>,
    program: u32,
}

impl Use {
    fn word(&self) -> Span {
        self.name.start..self.module.as_ref().unwrap_or(&self.name).end
    }
}

/// The words in the order in which they were written.
pub struct Programs<S: Storage> {
    /// The programs' code and the functions' words.
    bytes: S::List<u8>,
    programs: S::List<(Span, Program)>,
    uses: S::List<Use>,
    /// The length of the file.
    written: usize,
}

impl<S: Storage> Default for Programs<S> {
    fn default() -> Self {
        Self {
            bytes: Default::default(),
            programs: Default::default(),
            uses: Default::default(),
            written: 0,
        }
    }
}

impl<S: Storage> Programs<S> {
    /// A copy to add to.
    pub fn copy(&self) -> Result<Self, NoMemory> {
        Ok(Self {
            bytes: List::try_collect(self.bytes.iter().copied())?,
            programs: List::try_collect(self.programs.iter().cloned())?,
            uses: List::try_collect(self.uses.iter().cloned())?,
            written: self.written,
        })
    }

    /// Takes a [`Word`].
    pub fn apply(&mut self, word: &[u8]) -> Result<(), InputError> {
        self.written = self.written.saturating_add(word.len()).saturating_add(1);
        if self.written > MAX_FILE_BYTES {
            return Err(InputError::TooMany("bytes", MAX_FILE_BYTES));
        }
        let start = self.bytes.len() as u32;
        if let Some(digits) = Word::digits(word) {
            for byte in hex_bytes(digits) {
                let problem = InputError::Invalid("a program is pairs of hexadecimal digits");
                self.bytes.try_push(byte.ok_or(problem)?)?;
            }
            return self.end_program(start);
        }
        let is_name = |byte: &u8| byte.is_ascii_graphic() && !b"!*?[".contains(byte);
        if !word.iter().all(is_name) {
            return Err(InputError::Invalid("it takes only exact names"));
        }
        let program = (self.programs.len() as u32).checked_sub(1);
        let program = program.ok_or(InputError::Invalid("a function needs a program before it"))?;
        self.bytes.try_extend(word.iter().copied())?;
        let ((name, module), end) = (Word::function(word), self.bytes.len() as u32);
        Ok(self.uses.try_push(Use {
            name: start..start.wrapping_add(name.len() as u32),
            module: module.map(|module| end.wrapping_sub(module.len() as u32)..end),
            program,
        })?)
    }

    /// Takes a program's code, which gets the next number.
    pub fn push(&mut self, code: &[u8]) -> Result<(), InputError> {
        let start = self.bytes.len() as u32;
        self.bytes.try_extend(code.iter().copied())?;
        self.end_program(start)
    }

    /// Makes the bytes from `start` on a program, if they pass the check.
    fn end_program(&mut self, start: u32) -> Result<(), InputError> {
        let code = start..self.bytes.len() as u32;
        let program = Program::check(self.get(&code))
            .map_err(|invalid| InputError::Invalid(invalid.problem.message()))?;
        Ok(self.programs.try_push((code, program))?)
    }

    /// Whether no function has a program.
    pub fn is_empty(&self) -> bool {
        self.uses.is_empty()
    }

    /// Whether some program can leave a call untraced.
    pub fn has_conditions(&self) -> bool {
        self.programs.iter().any(|(_, it)| it.has_condition)
    }

    /// The code of the program with this number, and what its check has found.
    #[inline(always)]
    pub fn program(&self, number: u32) -> Option<(&[u8], Program)> {
        let (code, program) = self.programs.get(number as usize)?;
        Some((self.get(code), *program))
    }

    /// Each program's code, with its functions' words.
    pub fn lines(&self) -> impl Iterator<Item = (&[u8], impl Iterator<Item = &[u8]>)> {
        let groups = self.uses.chunk_by(|a, b| a.program == b.program);
        groups.filter_map(|group| {
            let (code, _) = self.program(group.first()?.program)?;
            Some((code, group.iter().map(|it| self.get(&it.word()))))
        })
    }

    /// The site of each function in memory that has a program, with that program's number.
    pub fn bind(&self, table: &SymbolTable<S>) -> Result<S::List<(u64, u32)>, NoMemory> {
        let mut sorted: S::List<Use> = List::try_collect(self.uses.iter().cloned())?;
        // Of the words that fit a function, the last one counts.
        sort_by_key(&mut sorted, |it| {
            (self.get(&it.name), it.module.is_some(), it.program)
        });
        let mut bound = S::List::default();
        for loaded in table.live() {
            let is_here = |module: &Span| self.get(module) == loaded.section.module();
            for function in loaded.section.functions() {
                let end = sorted.partition_point(|it| self.get(&it.name) <= function.name);
                let earlier = sorted.get(..end).unwrap_or_default().iter().rev();
                let mut same = earlier.take_while(|it| self.get(&it.name) == function.name);
                if let Some(found) = same.find(|it| it.module.as_ref().is_none_or(is_here)) {
                    bound.try_push((function.site, found.program))?;
                }
            }
        }
        Ok(bound)
    }

    #[inline(always)]
    fn get(&self, span: &Span) -> &[u8] {
        let bytes = self.bytes.get(span.start as usize..span.end as usize);
        bytes.unwrap_or_default()
    }
}
