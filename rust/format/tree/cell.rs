// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`Cell`] is the unit that trees are stored in, by the tracer and in the ring alike.
//!
//! ```text
//!             63     40    39      38     37   31 30      2 1 0
//! call       | omitted | open? | value? | depth | function | 2 |   start   duration   value
//! ... in an interrupt                                        0
//! arguments  |                                               1 |   three registers
//!
//!             63    17       16         15    14    8 7    2 1 0
//! any other  | number | in interrupt? | flag | depth | kind | 3 |   three words
//! ```

use crate::{
    account::{Sleep, Totals},
    cost::Cost,
    record::{Arguments, Call, ReturnAddress, MAX_DEPTH},
    sched::Interrupt,
};

/// The length of a cell.
pub const CELL_WORDS: usize = 4;

const TAG_MASK: u64 = 3;
const TAG_INTERRUPT_CALL: u64 = 0;
const TAG_ARGUMENTS: u64 = 1;
const TAG_CALL: u64 = 2;
const TAG_OTHER: u64 = 3;

/// In a call's first word: the cell's last word is the return register.
pub const HAS_VALUE: u64 = 1 << 38;
/// In a call's first word: the call has not returned, and its duration is the time so far.
pub const IS_OPEN: u64 = 1 << 39;
const CALL_DEPTH_SHIFT: u32 = 31;
const OMITTED_SHIFT: u32 = 40;
const MAX_OMITTED: u64 = u64::MAX >> OMITTED_SHIFT;

const KIND_SHIFT: u32 = 2;
const DEPTH_SHIFT: u32 = 8;
const FLAG: u64 = 1 << 15;
const IN_INTERRUPT: u64 = 1 << 16;
const NUMBER_SHIFT: u32 = 17;
const MAX_NUMBER: u64 = u64::MAX >> NUMBER_SHIFT;

/// The first word of a call's cell.
#[inline(always)]
pub fn call_word(call: Call) -> u64 {
    call.encode(TAG_CALL)
}

/// Adds to the count of omitted calls in a call's first word. The count saturates.
#[inline(always)]
pub fn with_omitted(word: u64, calls: u64) -> u64 {
    let room = MAX_OMITTED.wrapping_sub(word >> OMITTED_SHIFT);
    word.wrapping_add(calls.min(room) << OMITTED_SHIFT)
}

/// The two cells that follow a call's cell to hold its arguments.
#[inline(always)]
pub fn argument_cells([a, b, c, d, e, f]: Arguments) -> [u64; 2 * CELL_WORDS] {
    [TAG_ARGUMENTS, a, b, c, TAG_ARGUMENTS, d, e, f]
}

/// The kinds of cell that are neither calls nor arguments. Their numbers are part of the format.
#[derive(Clone, Copy)]
pub enum Kind {
    /// Finished calls that are only counted.
    Folded = 1,
    /// One stretch off the CPU.
    Wait,
    /// An interrupt, whose calls follow it.
    Interrupt,
    /// The task's [`Totals`] at the entry of a root inside another. Only the tracer uses it.
    Baseline,
    /// The sums of the root's waits, interrupts and overhead.
    Totals,
    /// The last cell, with the calibration.
    Trailer,
    /// Three words of the [`Values`](crate::fetch::Values) of the call before it.
    Values = 7,
    /// The [`Waker`](crate::wait::Waker) of the wait before it.
    Waker = 10,
    /// Six return addresses on that waker's stack.
    Callers,
    /// The [`Holder`](crate::wait::Holder) of the lock that the wait before it was for.
    Holder,
    /// Where the call before it returns to.
    ReturnAddress = 13,
}

/// Four words of a tree. In a cell with a depth, the middle two are its start and its duration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell(pub [u64; CELL_WORDS]);

impl Cell {
    /// Finished calls that are only counted. `sleep` is the part of their duration off the CPU.
    #[inline(always)]
    pub fn folded(depth: u32, start: u64, duration: u64, calls: u64, sleep: u64) -> Self {
        Self::new(Kind::Folded, depth, calls, [start, duration, sleep])
    }

    /// One stretch off the CPU.
    #[inline(always)]
    pub fn wait(depth: u32, start: u64, sleep: Sleep) -> Self {
        Self::new(Kind::Wait, depth, 0, [start, sleep.total(), sleep.blocked])
    }

    /// An interrupt. Its calls follow, one level deeper.
    #[inline(always)]
    pub fn interrupt(depth: u32, start: u64, duration: u64, source: Option<Interrupt>) -> Self {
        let bits = source.map_or(0, Interrupt::bits);
        Self::new(Kind::Interrupt, depth, bits.into(), [start, duration, 0])
            .flagged(source.is_some())
    }

    /// The cell that follows a call's, and its arguments', to say where it was made.
    #[inline(always)]
    pub fn return_address(address: ReturnAddress) -> Self {
        Self::new(Kind::ReturnAddress, 0, 0, [address.0, 0, 0])
    }

    /// Some words of a call's values.
    #[inline(always)]
    pub fn values(words: [u64; 3]) -> Self {
        Self::new(Kind::Values, 0, 0, words)
    }

    /// The two cells that end a tree.
    #[inline(always)]
    pub fn summary(totals: Totals, cost: Cost, began_earlier: bool) -> [Self; 2] {
        let costs = [cost.inside.into(), cost.outside.into(), 0];
        [
            Self::with_totals(Kind::Totals, totals),
            Self::new(Kind::Trailer, 0, 0, costs).flagged(began_earlier),
        ]
    }

    /// A cell of [`Kind::Baseline`] or [`Kind::Totals`].
    #[inline(always)]
    pub fn with_totals(kind: Kind, totals: Totals) -> Self {
        let Sleep { blocked, runnable } = totals.sleep;
        Self::new(
            kind,
            0,
            totals.tracing,
            [blocked, runnable, totals.interrupted],
        )
    }

    #[inline(always)]
    pub(crate) fn new(kind: Kind, depth: u32, number: u64, [a, b, c]: [u64; 3]) -> Self {
        let depth = u64::from(depth.min(MAX_DEPTH)) << DEPTH_SHIFT;
        let number = number.min(MAX_NUMBER) << NUMBER_SHIFT;
        Self([
            number | depth | ((kind as u64) << KIND_SHIFT) | TAG_OTHER,
            a,
            b,
            c,
        ])
    }

    /// Sets the flag if `is_set`. By kind it means that folded calls hide a failure, that a wait
    /// has not ended, that an interrupt's source is known, or that the root began before the trace.
    #[inline(always)]
    pub fn flagged(mut self, is_set: bool) -> Self {
        self.0[0] |= if is_set { FLAG } else { 0 };
        self
    }

    /// Whether the cell is of this kind.
    #[inline(always)]
    pub fn is(self, kind: Kind) -> bool {
        self.0[0] as u8 == ((kind as u8) << KIND_SHIFT) | TAG_OTHER as u8
    }

    /// Whether the cell is a call, of the task or of an interrupt.
    #[inline(always)]
    pub fn is_call(self) -> bool {
        matches!(self.0[0] & TAG_MASK, TAG_CALL | TAG_INTERRUPT_CALL)
    }

    /// Whether the cell lies inside an interrupt.
    #[inline(always)]
    pub fn in_interrupt(self) -> bool {
        match self.0[0] & TAG_MASK {
            TAG_OTHER => self.0[0] & IN_INTERRUPT != 0,
            tag => tag == TAG_INTERRUPT_CALL,
        }
    }

    /// The cell's level in the tree. A cell without one belongs to the call before it, or to the
    /// whole tree.
    #[inline(always)]
    pub fn depth(self) -> Option<u32> {
        let has_depth = self.is_call()
            || self.is(Kind::Folded)
            || self.is(Kind::Wait)
            || self.is(Kind::Interrupt);
        has_depth.then_some((self.0[0] >> self.depth_shift()) as u32 & MAX_DEPTH)
    }

    #[inline(always)]
    fn depth_shift(self) -> u32 {
        if self.is_call() {
            CALL_DEPTH_SHIFT
        } else {
            DEPTH_SHIFT
        }
    }

    /// When a cell with a depth began, by the shadow stack's clock.
    #[inline(always)]
    pub fn start(self) -> u64 {
        self.0[1]
    }

    /// The nanoseconds of a cell with a depth.
    #[inline(always)]
    pub fn duration(self) -> u64 {
        self.0[2]
    }

    /// A call's return register, if that is known.
    #[inline(always)]
    pub fn value(self) -> Option<u64> {
        (self.0[0] & HAS_VALUE != 0).then_some(self.0[3])
    }

    /// How many calls at the end of this one found no room.
    #[inline(always)]
    pub fn omitted(self) -> u32 {
        if self.is_call() {
            (self.0[0] >> OMITTED_SHIFT) as u32
        } else {
            0
        }
    }

    /// How many calls the cell stands for, without those in the cells after it.
    #[inline(always)]
    pub fn calls(self) -> u64 {
        if self.is(Kind::Folded) {
            self.number()
        } else {
            u64::from(self.is_call()).wrapping_add(self.omitted().into())
        }
    }

    /// How much time off the CPU the cell stands for.
    #[inline(always)]
    pub fn sleep(self) -> u64 {
        if self.is(Kind::Folded) {
            self.0[3]
        } else if self.is(Kind::Wait) {
            self.duration()
        } else {
            0
        }
    }

    /// Whether the cell is [flagged](Self::flagged).
    #[inline(always)]
    pub fn has_flag(self) -> bool {
        self.0[0] & FLAG != 0
    }

    #[inline(always)]
    pub(crate) fn number(self) -> u64 {
        self.0[0] >> NUMBER_SHIFT
    }

    /// An interrupt's source.
    #[inline(always)]
    pub fn source(self) -> Option<Interrupt> {
        self.has_flag()
            .then_some(Interrupt::from_bits(self.number() as u32))
    }

    /// The inverse of [`Self::with_totals`].
    #[inline(always)]
    pub fn totals(self) -> Totals {
        let [_, blocked, runnable, interrupted] = self.0;
        Totals {
            sleep: Sleep { blocked, runnable },
            interrupted,
            tracing: self.number(),
        }
    }

    /// The inverse of [`Self::return_address`].
    pub(super) fn as_return_address(self) -> Option<ReturnAddress> {
        self.is(Kind::ReturnAddress)
            .then_some(ReturnAddress(self.0[1]))
    }

    /// The three registers in a cell of arguments.
    pub(super) fn registers(self) -> Option<[u64; 3]> {
        let [tag, registers @ ..] = self.0;
        (tag == TAG_ARGUMENTS).then_some(registers)
    }

    /// Moves a cell from an interrupt's own tree into the tree that it interrupted: `levels`
    /// deeper, and by a clock that is `ahead` by so many nanoseconds.
    #[inline(always)]
    pub fn moved_into_interrupt(self, levels: u32, ahead: u64) -> Self {
        let Some(depth) = self.depth() else {
            return self;
        };
        let (Self([word, start, duration, last]), shift) = (self, self.depth_shift());
        let depth = u64::from(depth.saturating_add(levels).min(MAX_DEPTH));
        let word = (word & !(u64::from(MAX_DEPTH) << shift)) | (depth << shift);
        let word = if self.is_call() {
            (word & !TAG_MASK) | TAG_INTERRUPT_CALL
        } else {
            word | IN_INTERRUPT
        };
        Self([word, start.wrapping_add(ahead), duration, last])
    }
}
