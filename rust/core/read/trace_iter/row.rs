// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a timeline yields.

use rftrace_format::{
    context::Context,
    record::{Call, FunctionEvent, Outcome, Task},
    tree::{Annotation, Heading, Step},
};

/// One line's worth of trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceLine {
    /// The CPU that it happened on.
    pub cpu: u16,
    /// When, in nanoseconds.
    pub time: u64,
    /// The task that was running; nobody for a gap.
    pub task: Task,
    /// The task of this CPU's previous row, if it was another.
    pub previous_task: Option<Task>,
    /// What happened.
    pub kind: LineKind,
}

/// What a [`TraceLine`] shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LineKind {
    /// This many events are missing here.
    Lost(u64),
    /// This many calls went untraced because the task's return stack was full.
    Skipped(u64),
    /// A function was called.
    Function(FunctionEvent),
    /// A function was called, and then so many times more until the time given, all alike.
    Repeated(FunctionEvent, u64, u64),
    /// A call began.
    Open(Call),
    /// A call had begun before the trace. Nothing shows its return.
    Earlier(Call),
    /// A call began and returned, with nothing in between.
    Leaf(Call, Outcome),
    /// A call returned.
    Close {
        /// Which.
        call: Call,
        /// It has a duration only if the writer gave one, or its entry is known for certain.
        outcome: Outcome,
        /// Whether its opening is not the latest at this depth on this CPU.
        is_far: bool,
    },
    /// A task wrote to `trace_marker`; see [`TraceIterator::payload`](super::Timeline::payload).
    Marker {
        /// What its CPU was doing.
        context: Context,
        /// How many bytes.
        length: u16,
        /// How many of the task's calls were open.
        depth: u32,
    },
    /// A stack trace; see [`TraceIterator::payload`](super::Timeline::payload).
    Stack(Context),
    /// A kept tree begins. All its steps follow, with no other row between.
    Capture(Heading),
    /// A line of that tree.
    Captured(Step, Annotation),
    /// A tree ended here, and its beginning is gone.
    Fragment,
}
