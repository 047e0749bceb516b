// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`TraceLine`] is what a [`TraceIterator`](super::TraceIterator) yields.

use rftrace_format::{
    context::Context,
    event::EventId,
    record::{Call, FunctionEvent, Outcome, ReturnAddress, Task},
    tree::{Annotation, Heading, Step},
};

/// One line's worth of trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceLine {
    /// The CPU that recorded it.
    pub cpu: u16,
    /// The time, in nanoseconds.
    pub time: u64,
    /// The task that was running. A gap has the default.
    pub task: Task,
    /// The task of this CPU's previous line, if that was another.
    pub previous_task: Option<Task>,
    /// The state of interrupts and preemption at an entry or a return, if it was recorded.
    pub call_context: Option<Context>,
    /// Where the call returns to, if that was recorded.
    pub return_address: Option<ReturnAddress>,
    /// The time of the next record on any CPU, or 0 if there is none or it was not asked for.
    pub next_time: u64,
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
    /// A function was called, and then the same call was made so many times more, the last at the
    /// time given.
    Repeated(FunctionEvent, u64, u64),
    /// A call began.
    Open(Call),
    /// A call had begun before the trace. Nothing shows its return.
    Backfilled(Call),
    /// A call began and returned, with nothing in between.
    Leaf(Call, Outcome),
    /// A call returned.
    Close {
        /// The call.
        call: Call,
        /// Has a duration only if the writer gave one, or the call's entry is known for certain.
        outcome: Outcome,
        /// Whether the call's opening line is missing, on another CPU, or followed by another at
        /// its depth. The closing brace is then named.
        is_far: bool,
    },
    /// A task wrote to `trace_marker`. The payload is the text.
    Marker {
        /// The state of interrupts and preemption.
        context: Context,
        /// The text's length in bytes.
        length: u16,
        /// How many of the task's calls were open.
        depth: u32,
    },
    /// One of the kernel's trace events. The payload is its fields.
    TraceEvent {
        /// The state of interrupts and preemption.
        context: Context,
        /// The event.
        id: EventId,
        /// How many of the task's calls were open.
        depth: u32,
    },
    /// A stack trace. The payload is the return addresses.
    Stack(Context),
    /// A captured tree begins. All its steps follow, with no other line between.
    Capture(Heading),
    /// A line of that tree.
    Captured(Step, Annotation),
    /// A tree ended here, and its beginning is gone.
    Fragment,
}
