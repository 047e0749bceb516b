// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A list of pids, as a write to one of the task lists changes it.

use crate::config::input::{self, InputError};
use rftrace_format::storage::{List, NoMemory, Storage};

/// One more than the greatest pid that Linux can hand out.
pub const PID_LIMIT: u32 = 1 << 22;

/// The most pids in a list.
pub const MAX_PIDS: usize = 1 << 16;

/// A set of pids. One that is clear differs from one that lost its members.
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
    /// A list that is not clear, of pids in rising order.
    pub fn of(pids: impl Iterator<Item = u32>) -> Result<Self, NoMemory> {
        let pids = S::List::try_collect(pids)?;
        Ok(Self {
            is_clear: false,
            length: pids.len(),
            pids,
        })
    }

    /// Whether no task has been named.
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

    /// Adds the pid in `word`, or removes it if `!` precedes it. `translate` turns the writer's
    /// number for a task into ours.
    pub fn apply(
        &mut self,
        word: &[u8],
        translate: impl Fn(u32) -> Option<u32>,
    ) -> Result<(), InputError> {
        let removed = word.strip_prefix(b"!");
        let pid = input::number(removed.unwrap_or(word), 0..=u64::from(PID_LIMIT - 1))? as u32;
        let pid = translate(pid).ok_or(InputError::Invalid(
            "no such task in the writer's pid namespace",
        ))?;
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

    fn insert(&mut self, index: usize, pid: u32) -> Result<(), InputError> {
        if self.length >= MAX_PIDS {
            return Err(InputError::TooMany("pids", MAX_PIDS));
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

/// How many words a cache line has.
const LINE_WORDS: u32 = 8;

/// How many entries a table needs that has one for each pid and for each of so many `cpus`' idle tasks.
pub fn task_slots(cpus: u32) -> usize {
    (PID_LIMIT as usize).saturating_add(cpus.saturating_mul(LINE_WORDS) as usize)
}

/// The entry in such a table of a task that runs on `cpu`.
///
/// Tasks that run at once write their words at once, so each idle task has a cache line to itself,
/// and pids share one only if they are a multiple of 2^19 apart.
#[inline(always)]
pub fn task_slot(pid: u32, cpu: u16) -> usize {
    match pid {
        0 => (PID_LIMIT | u32::from(cpu).wrapping_mul(LINE_WORDS)) as usize,
        pid => {
            ((pid.wrapping_mul(LINE_WORDS) % PID_LIMIT) | (pid / (PID_LIMIT / LINE_WORDS))) as usize
        }
    }
}
