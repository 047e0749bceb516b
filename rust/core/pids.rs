// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Which tasks to trace: the list in `set_ftrace_pid`, and the bitmap that callbacks test.

use crate::{
    input::{self, Refusal},
    storage::{List, NoMemory, Storage},
    word::{Access, Word},
};
use core::ops::Deref;

/// One more than the greatest pid that Linux can hand out.
pub const PID_LIMIT: u32 = 1 << 22;

/// The most pids in a list.
pub const MAX_PIDS: usize = 1 << 16;

/// The length of a [`PidMap`]'s memory.
pub const MAP_WORDS: usize = PID_LIMIT as usize / 64;

/// A set of pids. One that is clear selects every task; one that lost its members, none.
pub struct PidList<S: Storage> {
    is_clear: bool,
    /// Sorted. Only the first `length` are in use.
    pids: S::List<u32>,
    length: usize,
}

impl<S: Storage> Default for PidList<S> {
    fn default() -> Self {
        Self {
            is_clear: true,
            pids: Default::default(),
            length: 0,
        }
    }
}

impl<S: Storage> PidList<S> {
    /// Whether no task has been named, so that all are traced.
    pub fn is_clear(&self) -> bool {
        self.is_clear
    }

    /// The members, in rising order.
    pub fn members(&self) -> &[u32] {
        self.pids.get(..self.length).unwrap_or_default()
    }

    /// A copy.
    pub fn copy(&self) -> Result<Self, NoMemory> {
        Ok(Self {
            pids: List::try_collect(self.members().iter().copied())?,
            ..*self
        })
    }

    /// Adds the pid in `word`, or removes it if `!` precedes it.
    pub fn apply(&mut self, word: &[u8]) -> Result<(), Refusal> {
        let removed = word.strip_prefix(b"!");
        let pid = input::number(removed.unwrap_or(word), 0..=u64::from(PID_LIMIT - 1))? as u32;
        match (self.members().binary_search(&pid), removed) {
            (Ok(index), Some(_)) => {
                let later = index.saturating_add(1)..self.length;
                self.pids.copy_within(later, index);
                self.length = self.length.saturating_sub(1);
            }
            (Err(index), None) => self.insert(index, pid)?,
            _ => {}
        }
        Ok(())
    }

    fn insert(&mut self, index: usize, pid: u32) -> Result<(), Refusal> {
        if self.length == MAX_PIDS {
            return Err(Refusal::TooMany("pids", MAX_PIDS));
        }
        if self.length == self.pids.len() {
            self.pids.try_push(0)?;
        }
        let later = index..self.length;
        self.pids.copy_within(later, index.saturating_add(1));
        if let Some(place) = self.pids.get_mut(index) {
            *place = pid;
        }
        self.length = self.length.saturating_add(1);
        self.is_clear = false;
        Ok(())
    }
}

/// A bit for every pid, so that a test costs the same for one pid as for thousands.
pub struct PidMap<W>(W);

impl<W: Deref<Target = [Word]>> PidMap<W> {
    /// `words` is [`MAP_WORDS`] of zeros.
    pub fn new(words: W) -> Self {
        Self(words)
    }

    /// Whether `pid` is in the map.
    #[inline(always)]
    pub fn contains(&self, pid: u32) -> bool {
        let word = self.0.get(pid as usize / 64);
        word.is_some_and(|word| (word.get() >> (pid % 64)) & 1 == 1)
    }

    /// Goes from holding `old` to holding `new`, both sorted, without ever lacking a pid that is in
    /// both. Callers take turns.
    pub fn replace(&self, old: &[u32], new: &[u32]) {
        new.iter().for_each(|&pid| self.set(pid, true));
        let removed = old.iter().filter(|pid| new.binary_search(pid).is_err());
        removed.for_each(|&pid| self.set(pid, false));
    }

    fn set(&self, pid: u32, is_member: bool) {
        if let Some(word) = self.0.get(pid as usize / 64) {
            let shift = pid % 64;
            word.set(word.get() & !(1 << shift) | (u64::from(is_member) << shift));
        }
    }
}
