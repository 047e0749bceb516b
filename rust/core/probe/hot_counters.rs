// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Each CPU's counts of calls and their time, for finding hot functions.
//!
//! ```text
//! header | time of interrupts | is full | latest switch |
//! slot   | pid, level, depth and function | start |      one for each depth
//! cell   | function | calls | time | has been slow |     a hash table
//! ```
//!
//! The slots belong to the CPU, not to a task, which makes them cheap. So a call is timed only from
//! its task's latest switch on, and what came before is judged at that switch.

use crate::{
    probe::shadow_stack::Level,
    util::local::{Local64, LocalOps},
};
use core::ops::Deref;
use rftrace_format::record::{Call, FunctionId, DEPTHS};

/// A function with one call above this many nanoseconds is never muted.
pub const SLOW_NS: u64 = 50_000;

const STOLEN: usize = 0;
const IS_FULL: usize = 1;
const SWITCHED: usize = 2;
const SLOTS: usize = 8;
const CELLS: usize = SLOTS + 2 * DEPTHS;
const CELL_BITS: u32 = 14;
const CELL_WORDS: usize = 4;
const MAX_PROBES: usize = 32;
const LEVEL_SHIFT: u32 = 38;
const PID_SHIFT: u32 = 40;

/// How many words each CPU takes.
pub const WORDS_PER_CPU: usize = CELLS + (CELL_WORDS << CELL_BITS);

/// What has been seen of a function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// How many calls.
    pub calls: u64,
    /// Their nanoseconds, without those of interrupts.
    pub time: u64,
    /// Whether one took more than [`SLOW_NS`].
    pub has_been_slow: bool,
}

/// All CPUs' counters.
pub struct HotCounters<W>(W);

impl<W: Deref<Target = [Local64]>> HotCounters<W> {
    /// `words` are zeros, [`WORDS_PER_CPU`] for each CPU number.
    pub fn new(words: W) -> Self {
        Self(words)
    }

    /// The counters of one CPU. Only that CPU may change them.
    #[inline(always)]
    pub fn of(&self, cpu: u16) -> Option<Counters<'_>> {
        let start = usize::from(cpu).wrapping_mul(WORDS_PER_CPU);
        self.0.get(start..)?.first_chunk().map(Counters)
    }

    /// Those of every CPU.
    pub fn all(&self) -> impl Iterator<Item = Counters<'_>> {
        (0..=u16::MAX).map_while(|cpu| self.of(cpu))
    }
}

/// One CPU's counters.
#[derive(Clone, Copy)]
pub struct Counters<'a>(&'a [Local64; WORDS_PER_CPU]);

impl<'a> Counters<'a> {
    /// Counts a call without timing it.
    #[inline(always)]
    pub fn count(self, function: FunctionId) {
        if let Some([_, calls, ..]) = self.cell(function) {
            calls.local_add(1);
        }
    }

    /// Notes that a call of the task `pid` begins.
    #[inline(always)]
    pub fn begin(self, call: Call, pid: u32, level: Level, clock: impl FnOnce() -> u64) {
        if let Some([tag, start]) = self.slot(call.depth) {
            tag.set(owner(pid, level) | call.encode(0));
            // In this order an interrupt in between cannot make the call look longer.
            let stolen = self.0[STOLEN].local_read();
            start.set(clock().wrapping_sub(stolen));
        }
    }

    /// Notes that a task leaves the CPU with so many `frames`. To sleep is slow; to be preempted is not.
    #[inline(always)]
    pub fn switch(self, pid: u32, frames: u32, sleeps: bool, now: u64) {
        let now = now.wrapping_sub(self.0[STOLEN].local_read());
        for [tag, start] in (0..frames).map_while(|depth| self.slot(depth)) {
            let is_slow = sleeps || now.wrapping_sub(start.local_read()) as i64 > SLOW_NS as i64;
            if is_slow && tag.local_read() >> PID_SHIFT == u64::from(pid) && tag.local_read() != 0 {
                let cell = self.cell(Call::decode(tag.local_read()).function);
                cell.into_iter()
                    .for_each(|[.., has_been_slow]| has_been_slow.set(1));
            }
            tag.set(0);
        }
        self.0[SWITCHED].set(now);
    }

    /// Counts a call that ends.
    #[inline(always)]
    pub fn end(self, call: Call, pid: u32, now: u64) {
        let duration = self.duration(call, pid, now);
        if let Some([_, calls, time, has_been_slow]) = self.cell(call.function) {
            calls.local_add(1);
            match duration {
                ..=SLOW_NS => time.local_add(duration),
                _ => has_been_slow.set(1),
            }
        }
    }

    /// Whether a slow call of `function` could have gone unnoticed for lack of room.
    pub fn may_have_missed(self, function: FunctionId) -> bool {
        let is_there = |cell: &[Local64; CELL_WORDS]| cell[0].get() == key(function);
        let mut cells = (0..MAX_PROBES).filter_map(|probe| self.probed(function, probe));
        self.0[IS_FULL].get() != 0 && !cells.any(is_there)
    }

    /// Calls `visit` for each function that has been counted. Any CPU can do this.
    pub fn try_for_each<E>(
        self,
        mut visit: impl FnMut(FunctionId, Usage) -> Result<(), E>,
    ) -> Result<(), E> {
        for cell in self.0.get(CELLS..).unwrap_or_default().chunks(CELL_WORDS) {
            match cell {
                [key, calls, time, has_been_slow] if key.get() != 0 => {
                    let usage = Usage {
                        calls: calls.get(),
                        time: time.get(),
                        has_been_slow: has_been_slow.get() != 0,
                    };
                    visit(FunctionId::new(key.get() as u32), usage)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn duration(self, call: Call, pid: u32, now: u64) -> u64 {
        let stolen = &self.0[STOLEN];
        let now = now.wrapping_sub(stolen.local_read());
        let since = |start: &Local64| (now.wrapping_sub(start.local_read()) as i64).max(0) as u64;
        let (tag, start) = match self.slot(call.depth) {
            Some([tag, start]) => (tag.local_read(), start),
            None => return 0,
        };
        let levels = tag & (3 << LEVEL_SHIFT);
        if tag ^ levels != owner(pid, Level::Task) | call.encode(0) {
            return since(&self.0[SWITCHED]);
        }
        let duration = since(start);
        let has_same_owner =
            |[outer, _]: &[Local64; 2]| (outer.local_read() ^ tag) >> LEVEL_SHIFT == 0;
        if levels != 0
            && !self
                .slot(call.depth.wrapping_sub(1))
                .is_some_and(has_same_owner)
        {
            stolen.local_add(duration);
        }
        duration
    }

    #[inline(always)]
    fn slot(self, depth: u32) -> Option<&'a [Local64; 2]> {
        let depth = Some(depth as usize).filter(|&depth| depth < DEPTHS)?;
        let start = depth.wrapping_mul(2).wrapping_add(SLOTS);
        self.0.get(start..)?.first_chunk()
    }

    /// The function's cell, which is made if there is room.
    #[inline(always)]
    fn cell(self, function: FunctionId) -> Option<&'a [Local64; CELL_WORDS]> {
        let first = self.probed(function, 0)?;
        match first[0].local_read() == key(function) {
            true => Some(first),
            false => self.search(function),
        }
    }

    #[inline(never)]
    fn search(self, function: FunctionId) -> Option<&'a [Local64; CELL_WORDS]> {
        for probe in 0..MAX_PROBES {
            let cell = self.probed(function, probe)?;
            if cell[0].local_read() == 0 {
                cell[0].local_cmpxchg(0, key(function));
            }
            if cell[0].local_read() == key(function) {
                return Some(cell);
            }
        }
        self.0[IS_FULL].set(1);
        None
    }

    #[inline(always)]
    fn probed(self, function: FunctionId, probe: usize) -> Option<&'a [Local64; CELL_WORDS]> {
        let hash = key(function).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - CELL_BITS);
        let index = (hash as usize).wrapping_add(probe) % (1 << CELL_BITS);
        let start = index.wrapping_mul(CELL_WORDS).wrapping_add(CELLS);
        self.0.get(start..)?.first_chunk()
    }
}

#[inline(always)]
fn key(function: FunctionId) -> u64 {
    u64::from(function.bits()) | 1
}

#[inline(always)]
fn owner(pid: u32, level: Level) -> u64 {
    (u64::from(pid) << PID_SHIFT) | ((level as u64) << LEVEL_SHIFT)
}
