// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Which functions to trace, and the words of `set_ftrace_filter` that change that.

use crate::{
    glob,
    input::Refusal,
    object::{Function, Object},
    storage::{List, NoMemory, Storage},
    table::{Loaded, Table},
};

const NO_MATCH: Refusal =
    Refusal::Invalid("no traceable function matches; see available_filter_functions");

/// The prefix of a system call's entry point, before `sys_`.
const SYSCALL_PREFIX: &[u8] = b"__x64_";

/// One word of a filter: `[!]NAME[:mod:MODULE]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pattern<'a> {
    removes: bool,
    name: &'a [u8],
    module: Option<&'a [u8]>,
}

impl<'a> Pattern<'a> {
    /// Parses a word.
    pub fn parse(word: &'a [u8]) -> Result<Self, Refusal> {
        let rest = word.strip_prefix(b"!");
        let mut fields = rest.unwrap_or(word).splitn(3, |&byte| byte == b':');
        let (name, module) = match (fields.next().unwrap_or(word), fields.next(), fields.next()) {
            (name, None, _) => (name, None),
            (b"", Some(b"mod"), Some(module)) => (&b"*"[..], Some(module)),
            (name, Some(b"mod"), Some(module)) => (name, Some(module)),
            _ => return Err(Refusal::Invalid("only :mod:MODULE can follow a name")),
        };
        Ok(Self {
            removes: rest.is_some(),
            name,
            module,
        })
    }

    /// Whether matching it means looking at every function.
    pub fn is_glob(&self) -> bool {
        glob::is_pattern(self.name)
    }

    fn admits<S: Storage>(&self, object: &Object<S>) -> bool {
        let module = object.module();
        self.module
            .is_none_or(|pattern| !module.is_empty() && glob::matches(pattern, module))
    }
}

/// The selected functions of one object, a bit for each symbol.
struct Part<S: Storage> {
    serial: u64,
    bits: S::List<u64>,
}

impl<S: Storage> Part<S> {
    fn contains(&self, function: &Function<'_>) -> bool {
        let word = self.bits.get(function.index / 64);
        word.is_some_and(|word| (word >> (function.index % 64)) & 1 == 1)
    }

    fn set(&mut self, function: &Function<'_>, is_selected: bool) {
        if let Some(word) = self.bits.get_mut(function.index / 64) {
            let shift = function.index % 64;
            *word = *word & !(1 << shift) | (u64::from(is_selected) << shift);
        }
    }
}

/// A set of functions. One that is clear selects them all; one that lost its members, none.
pub struct Filter<S: Storage> {
    is_clear: bool,
    parts: S::List<Part<S>>,
}

impl<S: Storage> Default for Filter<S> {
    fn default() -> Self {
        Self {
            is_clear: true,
            parts: Default::default(),
        }
    }
}

impl<S: Storage> Filter<S> {
    /// Whether no function has been named, so that all are traced.
    pub fn is_clear(&self) -> bool {
        self.is_clear
    }

    /// A copy, without the functions that have been unloaded.
    pub fn copy(&self, table: &Table<S>) -> Result<Self, NoMemory> {
        let mut parts = S::List::default();
        for part in table.live().filter_map(|loaded| self.part(loaded)) {
            parts.try_push(Part {
                serial: part.serial,
                bits: List::try_collect(part.bits.iter().copied())?,
            })?;
        }
        Ok(Self {
            is_clear: self.is_clear,
            parts,
        })
    }

    /// The functions that have been named and are in memory, in the order of the table.
    pub fn members<'a>(
        &'a self,
        table: &'a Table<S>,
    ) -> impl Iterator<Item = (&'a Object<S>, Function<'a>)> {
        let parts = table
            .live()
            .filter_map(|l| Some((&l.object, self.part(l)?)));
        parts.flat_map(|(object, part)| {
            let members = object.functions().filter(|f| part.contains(f));
            members.map(move |function| (object, function))
        })
    }

    /// Adds or removes what a pattern matches. After an error the filter is only fit to discard.
    ///
    /// A plain name that no function has stands for its compiler clones, or failing those for its
    /// system call entry.
    pub fn apply(&mut self, pattern: &Pattern<'_>, table: &Table<S>) -> Result<(), Refusal> {
        let name = pattern.name;
        let mut entry = [0; 64];
        let readings = if pattern.is_glob() {
            [Some(Reading::Glob(name)), None, None]
        } else {
            [
                Some(Reading::Exact(name)),
                Some(Reading::Clones(name)),
                syscall_entry(name, &mut entry).map(Reading::Exact),
            ]
        };
        for reading in readings.into_iter().flatten() {
            let mut has_matched = false;
            for loaded in table.live().filter(|loaded| pattern.admits(&loaded.object)) {
                reading.for_each_match(&loaded.object, |function| {
                    has_matched = true;
                    self.set(loaded, function, !pattern.removes)
                })?;
            }
            if has_matched {
                return Ok(());
            }
        }
        Err(NO_MATCH)
    }

    fn part(&self, loaded: &Loaded<S>) -> Option<&Part<S>> {
        self.parts.iter().find(|part| part.serial == loaded.serial)
    }

    fn set(
        &mut self,
        loaded: &Loaded<S>,
        function: &Function<'_>,
        is_selected: bool,
    ) -> Result<(), NoMemory> {
        if is_selected && self.part(loaded).is_none() {
            self.parts.try_push(Part {
                serial: loaded.serial,
                bits: List::try_filled(0, loaded.object.symbol_count().div_ceil(64))?,
            })?;
            self.is_clear = false;
        }
        if let Some(part) = self.parts.iter_mut().find(|p| p.serial == loaded.serial) {
            part.set(function, is_selected);
        }
        Ok(())
    }
}

/// A way to understand a pattern's name.
#[derive(Clone, Copy)]
enum Reading<'a> {
    Glob(&'a [u8]),
    Exact(&'a [u8]),
    Clones(&'a [u8]),
}

impl Reading<'_> {
    fn for_each_match<S: Storage>(
        self,
        object: &Object<S>,
        mut visit: impl FnMut(&Function<'_>) -> Result<(), NoMemory>,
    ) -> Result<(), NoMemory> {
        let (name, suffix) = match self {
            Self::Glob(pattern) => {
                let mut matches = object
                    .functions()
                    .filter(|f| glob::matches(pattern, f.name));
                return matches.try_for_each(|function| visit(&function));
            }
            Self::Exact(name) => (name, None),
            Self::Clones(name) => (name, Some(&b'.')),
        };
        let is_match = |found: &[u8]| {
            found
                .strip_prefix(name)
                .is_some_and(|s| s.first() == suffix)
        };
        let mut matches = object.relatives(name).filter(|(found, _)| is_match(found));
        matches.try_for_each(|(_, function)| visit(&function))
    }
}

fn syscall_entry<'a>(name: &[u8], buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    if !name.starts_with(b"sys_") {
        return None;
    }
    let entry = buffer.get_mut(..SYSCALL_PREFIX.len().checked_add(name.len())?)?;
    for (place, &byte) in entry.iter_mut().zip(SYSCALL_PREFIX.iter().chain(name)) {
        *place = byte;
    }
    Some(entry)
}
