// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Why a task waited: the [`Holder`] of the lock that it wanted, and its [`Waker`]. Both are stored as
//! [`Cell`]s, after a wait in a tree and as the payload of the scheduler's records alike.
//!
//! ```text
//! holder    | readers | lock |            name   name   thread : local thread
//! waker     | local process | process |   name   name   thread : local thread
//!  or, with the flag, | known? | source |
//! callers   |                             six ids of return addresses
//! ```

use crate::{
    record::CallerId,
    sched::{Interrupt, TaskIds},
    tree::{Cell, Kind, CELL_WORDS},
};

/// The most callers that a [`Waker`] has.
pub const MAX_CALLERS: usize = 12;
/// How many cells a [`Waker`] takes.
pub const WAKER_CELLS: usize = 3;
/// The same in words.
pub const WAKER_WORDS: usize = WAKER_CELLS * CELL_WORDS;

/// No pid has more bits.
const PID_BITS: u32 = 23;
const SOURCE_IS_KNOWN: u64 = 1 << 32;
const READERS_SHIFT: u32 = 8;

/// A thread other than the one that a record or a tree is about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Thread {
    /// Its name, in little-endian words, up to the first zero byte.
    pub name: [u64; 2],
    /// Its id in the initial pid namespace.
    pub pid: u32,
    /// Its other ids. Of a holder's, only the thread's own is stored.
    pub ids: TaskIds,
}

impl Thread {
    #[inline(always)]
    fn words(self) -> [u64; 3] {
        let ([head, tail], local) = (self.name, u64::from(self.ids.local_thread));
        [head, tail, u64::from(self.pid) | (local << 32)]
    }

    fn in_cell(Cell([_, head, tail, ids]): Cell, processes: u64) -> Self {
        Self {
            name: [head, tail],
            pid: ids as u32,
            ids: TaskIds {
                process: processes as u32 % (1 << PID_BITS),
                local_thread: (ids >> 32) as u32,
                local_process: (processes >> PID_BITS) as u32,
            },
        }
    }
}

/// The context that a wakeup came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Who {
    /// A task, in its own code.
    Task(Thread),
    /// An interrupt, with its source if that is known.
    Interrupt(Option<Interrupt>),
}

/// Who woke a task, and from where.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Waker {
    /// The task or the interrupt.
    pub who: Who,
    /// The return addresses on its stack, the innermost first, up to an id of zero.
    pub callers: [CallerId; MAX_CALLERS],
}

impl Waker {
    /// The words of its cells.
    #[inline(always)]
    pub fn encode(&self) -> [u64; WAKER_WORDS] {
        let Cell([head, x, y, z]) = match self.who {
            Who::Task(thread) => {
                let local = u64::from(thread.ids.local_process) << PID_BITS;
                let processes = local | u64::from(thread.ids.process);
                Cell::new(Kind::Waker, 0, processes, thread.words())
            }
            Who::Interrupt(source) => {
                let bits = source.map_or(0, |it| SOURCE_IS_KNOWN | u64::from(it.bits()));
                Cell::new(Kind::Waker, 0, bits, [0; 3]).flagged(true)
            }
        };
        let id = |index: usize| self.callers.get(index).map_or(0, |it| u64::from(it.bits()));
        let pair = |index: usize| id(index) | (id(index.wrapping_add(1)) << 32);
        let Cell([callers, ..]) = Cell::new(Kind::Callers, 0, 0, [0; 3]);
        let (a, b, c, d, e, f) = (pair(0), pair(2), pair(4), pair(6), pair(8), pair(10));
        [head, x, y, z, callers, a, b, c, callers, d, e, f]
    }

    /// The waker in the words of some cells.
    pub fn decode(words: &[u64]) -> Option<Self> {
        let cell = cells(words).find(|cell| cell.is(Kind::Waker))?;
        let number = cell.number();
        let who = if cell.has_flag() {
            let source = Interrupt::from_bits(number as u32);
            Who::Interrupt(Some(source).filter(|_| number & SOURCE_IS_KNOWN != 0))
        } else {
            Who::Task(Thread::in_cell(cell, number))
        };
        let mut found = [CallerId::new(0); MAX_CALLERS];
        for (place, id) in found.iter_mut().zip(callers(words)) {
            *place = id;
        }
        Some(Self {
            who,
            callers: found,
        })
    }
}

/// The callers of all wakers in the words of some cells, such as a part of a tree.
pub fn callers(words: &[u64]) -> impl Iterator<Item = CallerId> + '_ {
    cells(words)
        .filter(|cell| cell.is(Kind::Callers))
        .flat_map(|Cell([_, pairs @ ..])| pairs)
        .flat_map(|pair| [pair as u32, (pair >> 32) as u32].map(CallerId::new))
        .filter(|id| id.bits() != 0)
}

/// The kinds of sleeping lock. Their numbers are part of the format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    /// A `struct mutex`.
    Mutex,
    /// A `struct rw_semaphore`.
    Rwsem,
    /// An `rt_mutex`, which under `PREEMPT_RT` most locks are built on.
    RtMutex,
    /// Any other, such as an rwsem or rwlock of `PREEMPT_RT` whose writer waits for its readers.
    Other,
}

impl Lock {
    /// The inverse of `as u8`.
    #[inline(always)]
    pub fn from_number(number: u8) -> Self {
        match number {
            0 => Self::Mutex,
            1 => Self::Rwsem,
            2 => Self::RtMutex,
            _ => Self::Other,
        }
    }
}

/// Who held the lock that a task was waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holder {
    /// The lock's kind.
    pub lock: Lock,
    /// How many readers held it, or zero if one task had it to itself.
    pub readers: u32,
    /// The holder, unless it has exited; or one of the readers, if the kernel knows one.
    pub thread: Option<Thread>,
}

impl Holder {
    /// Its cell.
    #[inline(always)]
    pub fn encode(&self) -> Cell {
        let number = (u64::from(self.readers) << READERS_SHIFT) | self.lock as u64;
        let words = self.thread.unwrap_or_default().words();
        Cell::new(Kind::Holder, 0, number, words).flagged(self.thread.is_some())
    }

    /// The holder in the words of some cells.
    pub fn decode(words: &[u64]) -> Option<Self> {
        let cell = cells(words).find(|cell| cell.is(Kind::Holder))?;
        Some(Self {
            lock: Lock::from_number(cell.number() as u8),
            readers: (cell.number() >> READERS_SHIFT) as u32,
            thread: cell.has_flag().then(|| Thread::in_cell(cell, 0)),
        })
    }
}

fn cells(words: &[u64]) -> impl Iterator<Item = Cell> + '_ {
    let whole = words.chunks_exact(CELL_WORDS);
    whole.filter_map(|cell| cell.first_chunk().copied().map(Cell))
}

#[cfg(test)]
mod tests {
    use super::*;

    const THREAD: Thread = Thread {
        name: [1, 2],
        pid: 1 << 22,
        ids: TaskIds {
            process: 1 << 22,
            local_thread: 5,
            local_process: (1 << 22) - 1,
        },
    };

    #[test]
    fn a_waker_reads_as_it_was_written() {
        let callers = core::array::from_fn(|index| CallerId::new(0x7fff_fff0 + index as u32));
        let sources = [
            None,
            Some(Interrupt::Device(0)),
            Some(Interrupt::Softirq(3)),
        ];
        for who in sources
            .map(Who::Interrupt)
            .into_iter()
            .chain([Who::Task(THREAD)])
        {
            let words = Waker { who, callers }.encode();
            assert_eq!(Waker::decode(&words), Some(Waker { who, callers }));
            assert_eq!(Holder::decode(&words), None);
        }
    }

    #[test]
    fn a_holder_reads_as_it_was_written() {
        let ids = TaskIds {
            local_thread: 5,
            ..TaskIds::default()
        };
        for (lock, readers, thread) in [
            (Lock::Mutex, 0, Some(Thread { ids, ..THREAD })),
            (Lock::Rwsem, u32::MAX, None),
        ] {
            let holder = Holder {
                lock,
                readers,
                thread,
            };
            assert_eq!(Holder::decode(&holder.encode().0), Some(holder));
        }
    }
}
