// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A set of functions, as one of the function lists holds it.

use crate::{
    config::{input::InputError, pattern::Pattern},
    symbols::{
        section::Function,
        table::{Loaded, SymbolTable},
    },
};
use rftrace_format::{
    glob,
    storage::{List, NoMemory, Storage},
};

/// The most patterns of one list that can wait for their modules.
pub const MAX_WAITING: usize = 1024;

const SELECTED: u64 = 1;
const NAMED: u64 = 2;

/// The selected functions of one section, with those two bits for each symbol.
struct Part<S: Storage> {
    serial: u64,
    bits: S::List<u64>,
}

impl<S: Storage> Part<S> {
    fn contains(&self, index: usize) -> bool {
        self.get(index) & SELECTED != 0
    }

    fn get(&self, index: usize) -> u64 {
        let word = self.bits.get(index / 32);
        word.map_or(0, |word| (word >> (index % 32).wrapping_mul(2)) & 3)
    }

    /// Adds to a function's bits, or with none clears them.
    fn set(&mut self, index: usize, bits: u64) {
        if let Some(word) = self.bits.get_mut(index / 32) {
            let shift = (index % 32).wrapping_mul(2);
            *word = match bits {
                0 => *word & !(3 << shift),
                _ => *word | (bits << shift),
            };
        }
    }
}

/// A set of functions. One that is clear differs from one that lost its members: to most lists the
/// first means every function, and the second none.
pub struct Filter<S: Storage> {
    is_clear: bool,
    parts: S::List<Part<S>>,
    /// Patterns for modules that are not loaded yet, as lines of text.
    waiting: S::List<u8>,
}

impl<S: Storage> Default for Filter<S> {
    fn default() -> Self {
        Self {
            is_clear: true,
            parts: Default::default(),
            waiting: Default::default(),
        }
    }
}

impl<S: Storage> Filter<S> {
    /// What a pattern matches now, whether or not it starts with `!`.
    pub(crate) fn matching(
        pattern: &Pattern<'_>,
        table: &SymbolTable<S>,
    ) -> Result<Self, InputError> {
        let mut filter = Self::default();
        pattern.for_each_match(table, |loaded, function| {
            filter.set(loaded, function, SELECTED)
        })?;
        Ok(filter)
    }

    /// Whether nothing has been named.
    pub fn is_clear(&self) -> bool {
        self.is_clear
    }

    /// A copy, without the functions that have been unloaded.
    pub fn copy(&self, table: &SymbolTable<S>) -> Result<Self, NoMemory> {
        let mut parts = S::List::default();
        for part in table.live().filter_map(|loaded| self.part(loaded.serial)) {
            parts.try_push(Part {
                serial: part.serial,
                bits: List::try_collect(part.bits.iter().copied())?,
            })?;
        }
        Ok(Self {
            is_clear: self.is_clear,
            parts,
            waiting: List::try_collect(self.waiting.iter().copied())?,
        })
    }

    /// Whether it has the function at `index` of the section with this serial.
    pub fn contains(&self, serial: u64, index: usize) -> bool {
        self.part(serial).is_some_and(|part| part.contains(index))
    }

    /// Whether it has that function by its own name, and not only through a glob.
    pub fn names_exactly(&self, serial: u64, index: usize) -> bool {
        self.part(serial)
            .is_some_and(|part| part.get(index) & NAMED != 0)
    }

    /// The functions that have been named and are in memory, in the order of the table.
    pub fn members<'a>(
        &'a self,
        table: &'a SymbolTable<S>,
    ) -> impl Iterator<Item = (&'a Loaded<S>, Function<'a>)> {
        let (mut objects, mut current) = (table.live(), None);
        // Adapters would do, but their symbols outgrow the kernel's limit on names.
        core::iter::from_fn(move || loop {
            if let Some((loaded, part, position)) = &mut current {
                let (loaded, part): (&Loaded<S>, &Part<S>) = (*loaded, *part);
                let found = loaded
                    .section
                    .next_function(position, |index| part.contains(index));
                if let Some(function) = found {
                    return Some((loaded, function));
                }
            }
            let loaded = objects.next()?;
            current = self.part(loaded.serial).map(|part| (loaded, part, 0));
        })
    }

    /// The words that wait for their modules.
    pub fn waiting(&self) -> impl Iterator<Item = &[u8]> {
        lines(&self.waiting)
    }

    /// Adds or removes what a pattern matches. After an error the filter is only fit to discard.
    pub fn apply(
        &mut self,
        pattern: &Pattern<'_>,
        table: &SymbolTable<S>,
    ) -> Result<(), InputError> {
        if pattern.command.is_some() {
            return Err(InputError::Invalid("commands belong in set_ftrace_filter"));
        }
        if pattern.awaits_module(table) || awaits_any_module(pattern, table) {
            return self.change_waiting(pattern);
        }
        let bits = match (pattern.removes, glob::is_pattern(pattern.name)) {
            (true, _) => 0,
            (false, true) => SELECTED,
            (false, false) => SELECTED | NAMED,
        };
        pattern.for_each_match(table, |loaded, function| self.set(loaded, function, bits))
    }

    /// Applies, once, the words whose modules have come. `report` gets those that fail.
    /// After an error the filter is only fit to discard.
    pub fn admit_modules(
        &mut self,
        table: &SymbolTable<S>,
        mut report: impl FnMut(&[u8], InputError),
    ) -> Result<(), NoMemory> {
        for word in lines(&core::mem::take(&mut self.waiting)) {
            match Pattern::parse(word).and_then(|pattern| self.apply(&pattern, table)) {
                Err(InputError::NoMemory) => return Err(NoMemory),
                Err(error) => report(word, error),
                Ok(()) => {}
            }
        }
        Ok(())
    }

    fn change_waiting(&mut self, pattern: &Pattern<'_>) -> Result<(), InputError> {
        let is_named = |word: &[u8]| {
            Pattern::parse(word).is_ok_and(|old| {
                let takes_all = pattern.removes && pattern.name == b"*";
                old.module == pattern.module && (takes_all || old.name == pattern.name)
            })
        };
        let is_waiting = self.waiting().any(is_named);
        match (pattern.removes, is_waiting) {
            (true, false) => {
                return Err(InputError::Invalid("no such module is loaded or awaited"))
            }
            (true, true) => {
                let kept = self.waiting().filter(|word| !is_named(word));
                let text = kept.flat_map(|word| word.iter().chain(b"\n")).copied();
                self.waiting = List::try_collect(text)?;
            }
            (false, true) => {}
            (false, false) if self.waiting().count() >= MAX_WAITING => {
                return Err(InputError::TooMany(
                    "patterns for absent modules",
                    MAX_WAITING,
                ));
            }
            (false, false) => {
                let parts = [
                    pattern.name,
                    b":mod:",
                    pattern.module.unwrap_or_default(),
                    b"\n",
                ];
                self.waiting
                    .try_extend(parts.into_iter().flatten().copied())?;
                self.is_clear = false;
            }
        }
        Ok(())
    }

    fn part(&self, serial: u64) -> Option<&Part<S>> {
        self.parts.iter().find(|part| part.serial == serial)
    }

    fn set(
        &mut self,
        loaded: &Loaded<S>,
        function: &Function<'_>,
        bits: u64,
    ) -> Result<(), NoMemory> {
        if bits != 0 && self.part(loaded.serial).is_none() {
            self.parts.try_push(Part {
                serial: loaded.serial,
                bits: List::try_filled(0, loaded.section.symbol_count().div_ceil(32))?,
            })?;
            self.is_clear = false;
        }
        if let Some(part) = self.parts.iter_mut().find(|p| p.serial == loaded.serial) {
            part.set(function.index, bits);
        }
        Ok(())
    }
}

/// `NAME:mod:*` waits for the first module that has such a function.
fn awaits_any_module<S: Storage>(pattern: &Pattern<'_>, table: &SymbolTable<S>) -> bool {
    pattern.module == Some(b"*")
        && pattern.for_each_match(table, |_, _| Ok(())) == Err(InputError::NoMatch)
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b'\n')
        .filter(|line| !line.is_empty())
}
