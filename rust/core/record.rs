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
//! `time` is the low bits of a [`Stamp`]; the latest sync record supplies the rest, and the task.

use crate::{clock::Stamp, context::Context, tree::Part};

const TAG_MASK: u64 = 3;
const TAG_LONG: u64 = 0;
const TAG_FUNCTION: u64 = 1;
const TAG_ENTRY: u64 = 2;
const TAG_EXIT: u64 = 3;

const FUNCTION_MASK: u32 = 0x7fff_fffc;
const CALLER_MASK: u32 = 0x7fff_ffff;
const DEPTH_SHIFT: u32 = 31;
const TIME_SHIFT: u32 = 38;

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
const KIND_OPEN: u8 = 32;

const RETURN_HAS_VALUE: u64 = 1 << 25;
const RETURN_HAS_DURATION: u64 = 1 << 26;
const RETURN_IS_UNWOUND: u64 = 1 << 27;
const MARKER_LENGTH_SHIFT: u32 = 25;
const MARKER_LENGTH_MASK: u16 = 0x1fff;

/// The registers in which a function takes its first six arguments.
pub type Arguments = [u64; 6];

/// The words of a marker, a stack or a tree's part before its payload.
pub const PREFIX_WORDS: usize = 2;

/// The word after a block's last record.
pub(crate) const END: u64 = 0;

/// The length of a sync record.
pub const SYNC_WORDS: usize = 5;

/// How many ticks past its sync record a record's time can be.
pub const TIME_SPAN: u64 = 1 << (64 - TIME_SHIFT);

/// The greatest depth that an entry or an exit holds.
pub const MAX_DEPTH: u32 = 0x7f;

/// How many depths there are.
pub(crate) const DEPTHS: usize = MAX_DEPTH as usize + 1;

/// Names a function to whoever knows the traced code: a multiple of 4, below 2^31.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FunctionId(u32);

impl FunctionId {
    /// Keeps the bits that an id has.
    #[inline(always)]
    pub fn new(bits: u32) -> Self {
        Self(bits & FUNCTION_MASK)
    }

    /// The id as a number.
    pub fn bits(self) -> u32 {
        self.0
    }
}

/// Names the place that a function was called from: a number below 2^31, or 0 for none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallerId(u32);

impl CallerId {
    /// Keeps the bits that an id has.
    #[inline(always)]
    pub fn new(bits: u32) -> Self {
        Self(bits & CALLER_MASK)
    }

    /// The id as a number.
    pub fn bits(self) -> u32 {
        self.0
    }
}

/// The task that a run of records belongs to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Task {
    /// Its thread id. Every CPU's idle task has 0.
    pub pid: u32,
    /// How often it had changed CPU, which tells a reader which rings may hold its other events.
    /// Counts from [`Task::origin`].
    pub migrations: u32,
    /// Its name, in little-endian words, up to the first zero byte.
    pub name: [u64; 2],
}

impl Task {
    /// The migration counts of two tasks that have had one pid differ by at least this, most likely.
    pub const ORIGIN_STEP: u32 = 1 << 15;

    /// Where the count of migrations starts for the task that `identity` tells from all others.
    /// A thread that calls `execve` takes over its leader's pid, and must not inherit its calls.
    #[inline(always)]
    pub fn origin(identity: u64) -> u32 {
        (identity.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32 & 0xffff_0000
    }

    /// The name's bytes, with zeros after its end.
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
    #[inline(always)]
    pub(crate) fn encode(self, tag: u64) -> u64 {
        (u64::from(self.depth & MAX_DEPTH) << DEPTH_SHIFT) | u64::from(self.function.0) | tag
    }

    pub(crate) fn decode(word: u64) -> Self {
        Self {
            function: FunctionId::new(word as u32),
            depth: (word >> DEPTH_SHIFT) as u32 & MAX_DEPTH,
        }
    }
}

/// A call as the `function` tracer sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hit {
    /// The function.
    pub function: FunctionId,
    /// Where it was called from.
    pub caller: CallerId,
    /// What the CPU was doing.
    pub context: Context,
}

/// What is known of a call once it has returned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// The register that holds its result, if it has one.
    pub value: Option<u64>,
    /// How long it took, in nanoseconds.
    pub duration: Option<u64>,
    /// It did not return, but was left by an exception, a `longjmp` or its thread's end.
    pub is_unwound: bool,
}

/// What a record says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    /// A function was called. The payload, if there is one, is its [`Arguments`].
    Function(Hit),
    /// A call began. The payload, if there is one, is its [`Arguments`].
    Entry(Call),
    /// A call had begun before the stream did.
    Open(Call),
    /// A call returned.
    Exit(Call),
    /// A call returned, and the writer had more to say.
    Return(Call, Outcome),
    /// A task wrote this many bytes to `trace_marker`. They are the record's payload.
    Marker(Context, u16),
    /// The payload is the return addresses on the stack, the innermost first.
    Stack(Context),
    /// The payload is some cells of a [`Tree`](crate::tree::Tree).
    TreePart(Part),
    /// This many of the task's calls went untraced because its return stack was full.
    Skipped(u64),
    /// A kind from a later version.
    Unknown {
        /// Its number.
        kind: u8,
        /// Whether it counts as an event.
        is_event: bool,
    },
}

impl Body {
    /// Whether the record counts in a ring's statistics.
    pub fn is_event(&self) -> bool {
        match *self {
            Self::Skipped(_) | Self::Open(_) => false,
            Self::Unknown { is_event, .. } => is_event,
            _ => true,
        }
    }

    /// Either kind of exit.
    #[inline]
    pub fn as_return(&self) -> Option<(Call, Outcome)> {
        match *self {
            Self::Exit(call) => Some((call, Outcome::default())),
            Self::Return(call, outcome) => Some((call, outcome)),
            _ => None,
        }
    }
}

/// Encodes [`Body::Function`].
#[inline(always)]
pub fn function(hit: Hit) -> [u64; 2] {
    let first = Call {
        function: hit.function,
        depth: hit.context.flags,
    };
    [
        first.encode(TAG_FUNCTION),
        with_count(hit.context.count, hit.caller.0),
    ]
}

/// Encodes [`Body::Entry`].
#[inline(always)]
pub fn entry(call: Call) -> [u64; 1] {
    [call.encode(TAG_ENTRY)]
}

/// Encodes [`Body::Function`] with a payload.
#[inline(always)]
pub fn function_with_arguments(hit: Hit, [a, b, c, d, e, f]: Arguments) -> [u64; 9] {
    let (header, [first, second]) = (long_header(KIND_FUNCTION_ARGUMENTS, 9, true), function(hit));
    [header, first, second, a, b, c, d, e, f]
}

/// Encodes [`Body::Entry`] with a payload.
#[inline(always)]
pub fn entry_with_arguments(call: Call, [a, b, c, d, e, f]: Arguments) -> [u64; 8] {
    let (header, [first]) = (long_header(KIND_ENTRY_ARGUMENTS, 8, true), entry(call));
    [header, first, a, b, c, d, e, f]
}

/// Encodes [`Body::Open`].
#[inline]
pub fn open(call: Call) -> [u64; 2] {
    [long_header(KIND_OPEN, 2, false), call.encode(TAG_ENTRY)]
}

/// [`entry`] or [`exit`], for a depth that is known to be at most [`MAX_DEPTH`].
#[inline(always)]
pub fn shallow<const IS_ENTRY: bool>(call: Call) -> [u64; 1] {
    let tag = if IS_ENTRY { TAG_ENTRY } else { TAG_EXIT };
    [(u64::from(call.depth) << DEPTH_SHIFT) | u64::from(call.function.0) | tag]
}

/// Encodes [`Body::Exit`].
#[inline(always)]
pub fn exit(call: Call) -> [u64; 1] {
    [call.encode(TAG_EXIT)]
}

/// Encodes [`Body::Return`] in `buffer`.
#[inline(always)]
pub fn returned(call: Call, outcome: Outcome, buffer: &mut [u64; 4]) -> &[u64] {
    let (flags, length, third, fourth) = match (outcome.value, outcome.duration) {
        (Some(value), Some(duration)) => {
            (RETURN_HAS_VALUE | RETURN_HAS_DURATION, 4, value, duration)
        }
        (Some(value), None) => (RETURN_HAS_VALUE, 3, value, 0),
        (None, Some(duration)) => (RETURN_HAS_DURATION, 3, duration, 0),
        (None, None) => (0, 2, 0, 0),
    };
    let unwound = if outcome.is_unwound {
        RETURN_IS_UNWOUND
    } else {
        0
    };
    let header = long_header(KIND_RETURN, length, true) | flags | unwound;
    *buffer = [header, call.encode(TAG_EXIT), third, fourth];
    buffer.get(..length.into()).unwrap_or_default()
}

/// The payload of a [`Body::Marker`].
pub fn marker_payload(text: &[u8]) -> impl Iterator<Item = u64> + '_ {
    let pack = |word: u64, &byte: &u8| (word << 8) | u64::from(byte);
    text.chunks(8).map(move |bytes| bytes.iter().rfold(0, pack))
}

/// The start of a [`Body::Marker`] of `length` bytes.
#[inline]
pub fn marker_prefix(context: Context, length: u16) -> [u64; PREFIX_WORDS] {
    let length = length & MARKER_LENGTH_MASK;
    let [header, context] = prefix(KIND_MARKER, context, length.div_ceil(8));
    [header | (u64::from(length) << MARKER_LENGTH_SHIFT), context]
}

/// The start of a [`Body::Stack`] of `frames` addresses.
#[inline(always)]
pub fn stack_prefix(context: Context, frames: u16) -> [u64; PREFIX_WORDS] {
    prefix(KIND_STACK, context, frames)
}

/// The start of a [`Body::TreePart`] whose cells take `payload_words`.
#[inline(always)]
pub fn tree_part_prefix(part: Part, payload_words: u16) -> [u64; PREFIX_WORDS] {
    let words = payload_words.wrapping_add(PREFIX_WORDS as u16);
    [
        long_header(KIND_TREE_PART, words, true),
        (u64::from(part.total) << 32) | u64::from(part.first),
    ]
}

#[inline(always)]
fn prefix(kind: u8, context: Context, payload_words: u16) -> [u64; PREFIX_WORDS] {
    let words = payload_words.wrapping_add(PREFIX_WORDS as u16);
    [
        long_header(kind, words, true),
        with_count(context.count, context.flags),
    ]
}

/// A preemption count leaves 31 bits of its word free.
#[inline(always)]
fn with_count(count: u64, low: u32) -> u64 {
    count.rotate_left(32) | u64::from(low)
}

fn context_of(word: u64, flags: u32) -> Context {
    Context {
        count: (word & !u64::from(CALLER_MASK)).rotate_right(32),
        flags: flags & MAX_DEPTH,
    }
}

/// Encodes [`Body::Skipped`].
#[inline]
pub fn skipped(calls: u64) -> [u64; 2] {
    [long_header(KIND_SKIPPED, 2, false), calls]
}

/// The first word of a long record that is `words` long, this one included.
#[inline]
pub fn long_header(kind: u8, words: u16, is_event: bool) -> u64 {
    let event = if is_event { LONG_IS_EVENT } else { 0 };
    event
        | (u64::from(words) << LENGTH_SHIFT)
        | (u64::from(kind & KIND_MASK) << KIND_SHIFT)
        | TAG_LONG
}

/// Encodes a sync record: the records after it are `task`'s, and not before `stamp`.
#[inline]
pub fn sync(stamp: Stamp, task: &Task) -> [u64; SYNC_WORDS] {
    let [head, tail] = task.name;
    [
        long_header(KIND_SYNC, SYNC_WORDS as u16, false),
        stamp.0,
        (u64::from(task.migrations) << 32) | u64::from(task.pid),
        head,
        tail,
    ]
}

/// Fills in the time of a record's first word.
#[inline(always)]
pub fn stamped(first: u64, stamp: Stamp) -> u64 {
    first | (stamp.0 << TIME_SHIFT)
}

#[inline]
pub(crate) fn unstamped(first: u64) -> u64 {
    first & ((1 << TIME_SHIFT) - 1)
}

#[inline]
pub(crate) fn is_event(first: u64) -> bool {
    first & TAG_MASK != TAG_LONG || first & LONG_IS_EVENT != 0
}

/// The length in words of the record that starts with `first`.
pub(crate) fn length(first: u64) -> usize {
    match first & TAG_MASK {
        TAG_LONG => usize::from((first >> LENGTH_SHIFT) as u16),
        TAG_FUNCTION => 2,
        _ => 1,
    }
}

/// The full stamp of the record that starts with `first`.
pub(crate) fn stamp(first: u64, synced: Stamp) -> Stamp {
    let elapsed = (first >> TIME_SHIFT).wrapping_sub(synced.0) % TIME_SPAN;
    Stamp(synced.0.wrapping_add(elapsed))
}

/// The payload of one whole record.
#[inline]
pub(crate) fn payload(words: &[u64]) -> &[u64] {
    let payload = match words.first().map(|&first| (first & TAG_MASK, kind(first))) {
        Some((TAG_LONG, KIND_ENTRY_ARGUMENTS)) => words.get(2..8),
        Some((TAG_LONG, KIND_FUNCTION_ARGUMENTS)) => words.get(3..9),
        _ => words.get(PREFIX_WORDS..),
    };
    payload.unwrap_or_default()
}

#[inline(always)]
fn kind(first: u64) -> u8 {
    (first >> KIND_SHIFT) as u8 & KIND_MASK
}

#[inline(always)]
fn hit(first: u64, second: u64) -> Hit {
    let call = Call::decode(first);
    Hit {
        function: call.function,
        caller: CallerId::new(second as u32),
        context: context_of(second, call.depth),
    }
}

pub(crate) enum Decoded {
    Sync(Stamp, Task),
    Body(Body),
}

/// Decodes one whole record. A later version may lengthen a long record, but not shorten it.
#[inline]
pub(crate) fn decode(words: &[u64]) -> Option<Decoded> {
    let (&first, rest) = words.split_first()?;
    let kind = kind(first);
    let body = match (first & TAG_MASK, kind) {
        (TAG_ENTRY, _) => Body::Entry(Call::decode(first)),
        (TAG_EXIT, _) => Body::Exit(Call::decode(first)),
        (TAG_FUNCTION, _) => Body::Function(hit(first, *rest.first()?)),
        (_, KIND_SYNC) => {
            let &[stamp, ids, head, tail] = rest.first_chunk()?;
            let task = Task {
                pid: ids as u32,
                migrations: (ids >> 32) as u32,
                name: [head, tail],
            };
            return Some(Decoded::Sync(Stamp(stamp), task));
        }
        (_, KIND_OPEN) => Body::Open(Call::decode(*rest.first()?)),
        (_, KIND_SKIPPED) => Body::Skipped(*rest.first()?),
        (_, KIND_RETURN) => {
            let mut rest = rest.iter().copied();
            let call = Call::decode(rest.next()?);
            let mut field = |flag: u64| match first & flag {
                0 => Some(None),
                _ => rest.next().map(Some),
            };
            let (value, duration) = (field(RETURN_HAS_VALUE)?, field(RETURN_HAS_DURATION)?);
            let is_unwound = first & RETURN_IS_UNWOUND != 0;
            Body::Return(
                call,
                Outcome {
                    value,
                    duration,
                    is_unwound,
                },
            )
        }
        (_, KIND_MARKER) => {
            let length = (first >> MARKER_LENGTH_SHIFT) as u16 & MARKER_LENGTH_MASK;
            let &word = rest.get(..=length.div_ceil(8).into())?.first()?;
            Body::Marker(context_of(word, word as u32), length)
        }
        (_, KIND_STACK) => Body::Stack(rest.first().map(|&word| context_of(word, word as u32))?),
        (_, KIND_ENTRY_ARGUMENTS) => {
            let &[call, _, _, _, _, _, _] = rest.first_chunk()?;
            Body::Entry(Call::decode(call))
        }
        (_, KIND_FUNCTION_ARGUMENTS) => {
            let &[first, second, _, _, _, _, _, _] = rest.first_chunk()?;
            Body::Function(hit(first, second))
        }
        (_, KIND_TREE_PART) => Body::TreePart(rest.first().map(|&word| Part {
            first: word as u32,
            total: (word >> 32) as u32,
        })?),
        _ => Body::Unknown {
            kind,
            is_event: is_event(first),
        },
    };
    Some(Decoded::Body(body))
}
