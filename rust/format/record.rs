// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Records: what writers put in a ring. `Documentation/raw-format.md` is the specification.
//!
//! ```text
//!            63      38 37       31 30          2 1  0
//! entry     |   time   |   depth   |  function   | 2  |
//! exit      |   time   |   depth   |  function   | 3  |
//! function  |   time   |   flags   |  function   | 1  |   then  | count | caller |
//!
//!            63      38   24     23     8 7     2 1  0
//! long      |   time   | event  | length | kind  | 0  |   then length - 1 words
//! ```
//!
//! `time` is the low bits of a [`Timestamp`]; the latest sync record supplies the rest, and the task.

mod decode;
mod encode;
mod error;
pub(crate) mod return_address;
mod sched;

pub(crate) use decode::{call_context, decode, decode_short, payload, timestamp, Decoded};
pub use decode::{entries_and_exits, is_entry_or_exit, is_event, length};
pub use encode::*;
pub use error::{ErrorRecord, Request, Syscall};
pub use return_address::{entry_from, return_to, ReturnAddress};
pub use sched::{holder, sched, task_stack_prefix, wakeup};

use crate::{
    account::Sleep,
    clock::Timestamp,
    context::Context,
    event::{EventId, Fields, MAX_FIELD_WORDS},
    sched::SchedRecord,
    tree::Part,
};

const TAG_MASK: u64 = 3;
const TAG_LONG: u64 = 0;
/// The two low bits of a [`Body::Function`].
pub const TAG_FUNCTION: u64 = 1;
const TAG_ENTRY: u64 = 2;
const TAG_EXIT: u64 = 3;

/// The bits of a site's address that make its id.
pub const FUNCTION_MASK: u32 = 0x7fff_fffc;
/// Those of a return address.
pub const CALLER_MASK: u32 = 0x7fff_ffff;
/// Where a record's first word has a depth, or a [`Context`]'s flags.
pub const DEPTH_SHIFT: u32 = 31;
/// Where it has the low bits of the time.
pub const TIME_SHIFT: u32 = 38;

const KIND_SHIFT: u32 = 2;
const KIND_MASK: u8 = 0x3f;
const LENGTH_SHIFT: u32 = 8;
const LONG_IS_EVENT: u64 = 1 << 24;

const KIND_SYNC: u8 = 1;
const KIND_SKIPPED: u8 = 2;
const KIND_RETURN: u8 = 3;
const KIND_MARKER: u8 = 4;
const KIND_STACK: u8 = 5;
const KIND_ENTRY_ARGUMENTS: u8 = 6;
const KIND_FUNCTION_ARGUMENTS: u8 = 7;
const KIND_TREE_PART: u8 = 8;
const KIND_ENTRY_CONTEXT: u8 = 9;
const KIND_EVENT: u8 = 10;
const KIND_VALUES: u8 = 11;
const KIND_OPEN: u8 = 32;
const KIND_OVERHEAD: u8 = 41;
const KIND_SLEEP: u8 = 45;
const KIND_MISSED_RETURN: u8 = 46;

const RETURN_HAS_VALUE: u64 = 1 << 25;
const RETURN_HAS_DURATION: u64 = 1 << 26;
const RETURN_IS_UNWOUND: u64 = 1 << 27;
const RETURN_HAS_OVERHEAD: u64 = 1 << 28;
const RETURN_HAS_CONTEXT: u64 = 1 << 29;
const ENTRY_HAS_CONTEXT: u64 = 1 << 25;
const STACK_IS_OF_NEXT_CALL: u64 = 1 << 25;
const EVENT_ID_SHIFT: u32 = 25;
const OVERHEAD_IS_OF_SLOW_PATH: u64 = 1 << 25;
const MARKER_LENGTH_SHIFT: u32 = 25;
const MARKER_LENGTH_MASK: u16 = 0x1fff;

/// The registers in which a function takes its first six arguments.
pub type Arguments = [u64; 6];

/// The words of a marker, a stack, a trace event or a tree's part before its payload.
pub const PREFIX_WORDS: usize = 2;

/// The word after a block's last record.
pub const END: u64 = 0;

/// The length of a sync record.
pub const SYNC_WORDS: usize = 5;

/// How many ticks past its sync record a record's time can be.
pub const TIME_SPAN: u64 = 1 << (64 - TIME_SHIFT);

/// The greatest depth that an entry or an exit holds.
pub const MAX_DEPTH: u32 = 0x7f;

/// How many depths there are.
pub const DEPTHS: usize = MAX_DEPTH as usize + 1;

/// Identifies a function: a multiple of 4, below 2^31. Only the writer of the trace can map it to a
/// name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FunctionId(u32);

impl FunctionId {
    /// Masks `bits` to those that an id has.
    #[inline(always)]
    pub fn new(bits: u32) -> Self {
        Self(bits & FUNCTION_MASK)
    }

    /// The id as a number.
    pub fn bits(self) -> u32 {
        self.0
    }
}

/// Identifies the return address of a call: a number below 2^31, or 0 for none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallerId(u32);

impl CallerId {
    /// Masks `bits` to those that an id has.
    #[inline(always)]
    pub fn new(bits: u32) -> Self {
        Self(bits & CALLER_MASK)
    }

    /// An id that lies in the calling function. The return address itself can lie in the next.
    pub fn function(self) -> FunctionId {
        FunctionId::new(self.0.wrapping_sub(4))
    }

    /// The id as a number.
    pub fn bits(self) -> u32 {
        self.0
    }
}

/// The task that a run of records belongs to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Task {
    /// The thread id. Every CPU's idle task has 0.
    pub pid: u32,
    /// How often the task had changed CPU, which tells a reader which rings may hold its other
    /// events. The count starts at [`Task::first_migration_count`].
    pub migrations: u32,
    /// The task's name, in little-endian words, up to the first zero byte.
    pub name: [u64; 2],
}

impl Task {
    /// The migration counts of two tasks with the same pid almost always differ by at least this.
    pub const MIGRATION_COUNT_GAP: u32 = 1 << 15;

    /// The first migration count of a task, hashed from its unique `identity`. A thread that calls
    /// `execve` takes over its leader's pid; the jump in the count keeps it from inheriting the
    /// leader's open calls.
    #[inline(always)]
    pub fn first_migration_count(identity: u64) -> u32 {
        (identity.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32 & 0xffff_0000
    }

    /// The name as bytes. Those after its first zero mean nothing.
    pub fn name_bytes(&self) -> [u8; 16] {
        let [head, tail] = self.name;
        ((u128::from(tail) << 64) | u128::from(head)).to_le_bytes()
    }
}

/// A function at a depth of its task's call stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    /// The function.
    pub function: FunctionId,
    /// How many traced calls enclose it.
    pub depth: u32,
}

impl Call {
    /// Packs the call into a word as an entry holds it, with `tag` in the two low bits and no time.
    #[inline(always)]
    pub fn encode(self, tag: u64) -> u64 {
        let depth = self.depth & MAX_DEPTH;
        Self { depth, ..self }.encode_unmasked(tag)
    }

    /// Like [`Self::encode`], without masking the depth, which must be at most [`MAX_DEPTH`].
    #[inline(always)]
    pub fn encode_unmasked(self, tag: u64) -> u64 {
        (u64::from(self.depth) << DEPTH_SHIFT) | u64::from(self.function.0) | tag
    }

    /// The call in a word from [`Self::encode`]. The tag and the time are ignored.
    #[inline(always)]
    pub fn decode(word: u64) -> Self {
        Self {
            function: FunctionId::new(word as u32),
            depth: (word >> DEPTH_SHIFT) as u32 & MAX_DEPTH,
        }
    }
}

/// What a [`Body::Overhead`] is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// Calls that left no record, as when a filter has turned them away.
    HiddenCalls,
    /// The next entry or exit, which has cost more than its calibration says. In a program's stream,
    /// work or a wait of the runtime that ends at the record's time.
    SlowPath,
}

/// A call as the `function` tracer sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FunctionEvent {
    /// The function.
    pub function: FunctionId,
    /// The call's return address.
    pub caller: CallerId,
    /// The state of interrupts and preemption.
    pub context: Context,
}

/// What is known of a call once it has returned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// The return register, if it was recorded.
    pub value: Option<u64>,
    /// The call's duration in nanoseconds, if the writer measured it.
    pub duration: Option<u64>,
    /// The tracing overhead in `duration`, if the calls inside have left no records to count.
    pub overhead: Option<u64>,
    /// The call did not return, but was left by an exception, a `longjmp` or its thread's end.
    pub is_unwound: bool,
}

/// What a record says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    /// A function was called. The payload, if there is one, is its [`Arguments`].
    Function(FunctionEvent),
    /// A call began. The payload, if there is one, is its [`Arguments`].
    Entry(Call),
    /// The payload is the [`Values`](crate::fetch::Values) of a call that is beginning. Its entry
    /// follows, or under a threshold perhaps its return. In a program's stream, a result that needs
    /// more than a register comes before the return in the same way.
    Values(Call),
    /// A call had begun before the stream did.
    Open(Call),
    /// A call returned.
    Exit(Call),
    /// A call returned, with a return value, a duration or both.
    Return(Call, Outcome),
    /// A task wrote this many bytes to `trace_marker`. They are the record's payload.
    Marker(Context, u16),
    /// The payload is the return addresses on the stack, the innermost first.
    Stack(Context),
    /// The same, ahead of the entry of a task's outermost call.
    Callers(Context),
    /// One of the kernel's trace events. The payload is its [`Fields`].
    TraceEvent(Context, EventId),
    /// The payload is some cells of a [`Tree`](crate::tree::Tree).
    TreePart(Part),
    /// This many of the task's calls went untraced because its return stack was full.
    Skipped(u64),
    /// A record of the scheduler probe.
    Sched(SchedRecord),
    /// Since the task's previous record, tracing has added this many nanoseconds that no record
    /// accounts for.
    Overhead(u64, Cause),
    /// Since its previous record, a program's task has been off the CPU for so long.
    Sleep(Sleep),
    /// A program's call has ended at an unknown time after the task's previous record.
    MissedReturn(Call),
    /// The task has got an error from the kernel.
    Error(ErrorRecord),
    /// A kind from a later version.
    Unknown {
        /// The kind's number.
        kind: u8,
        /// Whether the record counts as an event.
        is_event: bool,
    },
}

impl Body {
    /// Whether the record counts in a ring's statistics.
    pub fn is_event(&self) -> bool {
        match *self {
            Self::Skipped(_)
            | Self::Open(_)
            | Self::Values(_)
            | Self::Sched(_)
            | Self::Overhead(..)
            | Self::Sleep(_)
            | Self::MissedReturn(_)
            | Self::Error(_) => false,
            Self::Unknown { is_event, .. } => is_event,
            _ => true,
        }
    }

    /// The call and the outcome of a [`Self::Exit`] or a [`Self::Return`].
    #[inline]
    pub fn as_return(&self) -> Option<(Call, Outcome)> {
        match *self {
            Self::Exit(call) => Some((call, Outcome::default())),
            Self::Return(call, outcome) => Some((call, outcome)),
            _ => None,
        }
    }
}
