// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`Entry`] is a decoded cell. Depths count from the root's, and times are nanoseconds, with starts
//! after the root's. Durations include sleep and interrupts, and not the tracing that was subtracted.

use super::cell::{Cell, Kind, IS_OPEN};
use crate::{
    account::{Sleep, Times},
    cost::{Cost, FRACTION_BITS},
    errno::Errno,
    record::{Call, FunctionId},
    sched::Interrupt,
};

/// Something that happened inside a tree's root, or the root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    /// A call, of the task or of an interrupt.
    Call(Captured),
    /// Calls that are only counted.
    Folded(Folded),
    /// The task was off its CPU.
    Wait(Wait),
    /// An interrupt. The deeper entries that follow are its own.
    Interrupt(Interrupted),
}

/// A call in a tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Captured {
    /// The index of the call's cell, which identifies it in its tree.
    pub place: u32,
    /// The function.
    pub function: FunctionId,
    /// How many of the tree's calls and interrupts enclose it.
    pub depth: u32,
    /// The start, after the root's.
    pub start: u64,
    /// The duration, or the time so far.
    pub duration: u64,
    /// The return register, if that is known.
    pub value: Option<u64>,
    /// How many calls at its end, at any depth below it, found no room.
    pub omitted: u32,
    /// The call had not returned when the tree was written.
    pub is_open: bool,
    /// The call was made by an interrupt.
    pub in_interrupt: bool,
}

impl Captured {
    /// The error in the return register, taking the function's type as unknown.
    pub fn errno(&self) -> Option<Errno> {
        Errno::in_value(self.value?)
    }
}

/// Finished sibling calls that were replaced by a count, with all inside them, when their tree
/// outgrew its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Folded {
    /// The depth of the outermost ones.
    pub depth: u32,
    /// When the first began.
    pub start: u64,
    /// The sum of the outermost ones' durations.
    pub duration: u64,
    /// How many calls there were, at any depth. It is zero if only waits or interrupts were folded.
    pub calls: u64,
    /// The part of `duration` off the CPU.
    pub sleep: u64,
    /// One of them may be the origin of its caller's error.
    pub hides_failure: bool,
    /// The calls were made by an interrupt.
    pub in_interrupt: bool,
}

/// One stretch off the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait {
    /// The index of the wait's cell.
    pub place: u32,
    /// One more than the depth of the call that waited.
    pub depth: u32,
    /// The start, after the root's.
    pub start: u64,
    /// The time blocked and the time runnable.
    pub sleep: Sleep,
    /// The wait had not ended when the tree was written.
    pub is_open: bool,
}

/// An interrupt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interrupted {
    /// One more than the depth of the call that it interrupted.
    pub depth: u32,
    /// The start, after the root's.
    pub start: u64,
    /// The duration, with the interrupts inside it.
    pub duration: u64,
    /// The source, unless the interrupt ran no handler that has a tracepoint.
    pub source: Option<Interrupt>,
    /// This interrupt is nested in another.
    pub in_interrupt: bool,
}

/// The sums of some waits and interrupts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Delays {
    /// The waits.
    pub sleep: Sleep,
    /// The time of the interrupts.
    pub interrupted: u64,
    /// The source of the longest interrupt.
    pub source: Option<Interrupt>,
}

/// The account of a root's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    /// The five parts. All but `tracing` add up to the root's duration.
    pub times: Times,
    /// What was subtracted for each ordinary call.
    pub cost: Cost,
    /// The root, and the other calls with its start, began before the trace. Their durations count
    /// from the beginning of the trace.
    pub began_earlier: bool,
}

impl Summary {
    /// About how much overhead was subtracted from a call with this many calls inside it.
    pub fn tracing_of(&self, calls_inside: u64) -> u64 {
        let inside = calls_inside.saturating_mul(self.cost.whole());
        inside.saturating_add(self.cost.inside.into()) >> FRACTION_BITS
    }
}

impl Entry {
    pub(super) fn decode(cell: Cell, place: u32, root: Cell) -> Option<Self> {
        let depth = cell.depth()?.saturating_sub(root.depth()?);
        let start = (cell.start().wrapping_sub(root.start()) as i64).max(0) as u64;
        let (duration, in_interrupt) = (cell.duration(), cell.in_interrupt());
        let [word, .., last] = cell.0;
        Some(if cell.is_call() {
            Self::Call(Captured {
                place,
                function: Call::decode(word).function,
                depth,
                start,
                duration,
                value: cell.value(),
                omitted: cell.omitted(),
                is_open: word & IS_OPEN != 0,
                in_interrupt,
            })
        } else if cell.is(Kind::Folded) {
            Self::Folded(Folded {
                depth,
                start,
                duration,
                calls: cell.calls(),
                sleep: cell.sleep().min(duration),
                hides_failure: cell.has_flag(),
                in_interrupt,
            })
        } else if cell.is(Kind::Wait) {
            let blocked = last.min(duration);
            let runnable = duration.wrapping_sub(blocked);
            Self::Wait(Wait {
                place,
                depth,
                start,
                sleep: Sleep { blocked, runnable },
                is_open: cell.has_flag(),
            })
        } else {
            Self::Interrupt(Interrupted {
                depth,
                start,
                duration,
                source: cell.source(),
                in_interrupt,
            })
        })
    }

    /// How many calls and interrupts enclose the entry.
    pub fn depth(&self) -> u32 {
        match self {
            Self::Call(it) => it.depth,
            Self::Folded(it) => it.depth,
            Self::Wait(it) => it.depth,
            Self::Interrupt(it) => it.depth,
        }
    }

    /// The entry's duration.
    pub fn duration(&self) -> u64 {
        match self {
            Self::Call(it) => it.duration,
            Self::Folded(it) => it.duration,
            Self::Wait(it) => it.sleep.total(),
            Self::Interrupt(it) => it.duration,
        }
    }

    /// How many calls the entry stands for, without those in the entries after it.
    pub fn calls(&self) -> u64 {
        match self {
            Self::Call(it) => u64::from(it.omitted).saturating_add(1),
            Self::Folded(it) => it.calls,
            Self::Wait(_) | Self::Interrupt(_) => 0,
        }
    }

    /// Whether the entry is an interrupt, or lies inside one.
    pub fn is_of_interrupt(&self) -> bool {
        match self {
            Self::Call(it) => it.in_interrupt,
            Self::Folded(it) => it.in_interrupt,
            Self::Wait(_) => false,
            Self::Interrupt(_) => true,
        }
    }
}
