// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Making records.

use super::*;

/// Encodes [`Body::Function`].
#[inline(always)]
pub fn function(event: FunctionEvent) -> [u64; 2] {
    let first = Call {
        function: event.function,
        depth: event.context.flags,
    };
    [
        first.encode(TAG_FUNCTION),
        with_count(event.context.count, event.caller.0),
    ]
}

/// Encodes [`Body::Entry`].
#[inline(always)]
pub fn entry(call: Call) -> [u64; 1] {
    [call.encode(TAG_ENTRY)]
}

/// Encodes [`Body::Function`] with a payload.
#[inline(always)]
pub fn function_with_arguments(event: FunctionEvent, [a, b, c, d, e, f]: Arguments) -> [u64; 9] {
    let (header, [first, second]) = (
        long_header(KIND_FUNCTION_ARGUMENTS, 9, true),
        function(event),
    );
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

/// [`entry`] or [`exit`] for the fast path. It does not mask the depth, which must be at most
/// [`MAX_DEPTH`].
#[inline(always)]
pub fn call_unmasked<const IS_ENTRY: bool>(call: Call) -> [u64; 1] {
    [call.encode_unmasked(if IS_ENTRY { TAG_ENTRY } else { TAG_EXIT })]
}

/// [`returned`] with just a value, for the fast path. It does not mask the depth either.
#[inline(always)]
pub fn value_unmasked(call: Call, value: u64) -> [u64; 3] {
    let header = long_header(KIND_RETURN, 3, true) | RETURN_HAS_VALUE;
    [header, call.encode_unmasked(TAG_EXIT), value]
}

/// Encodes [`Body::Exit`].
#[inline(always)]
pub fn exit(call: Call) -> [u64; 1] {
    [call.encode(TAG_EXIT)]
}

/// Encodes [`Body::Return`] in `buffer`.
#[inline(always)]
pub fn returned(call: Call, outcome: Outcome, buffer: &mut [u64; 5]) -> &[u64] {
    encode_return(call, outcome, None, buffer)
}

/// Encodes [`Body::Return`] in `buffer`, with the context that `latency-format` shows.
#[inline(always)]
pub fn return_with_context(
    call: Call,
    outcome: Outcome,
    context: Context,
    buffer: &mut [u64; 6],
) -> &[u64] {
    encode_return(call, outcome, Some(context), buffer)
}

#[inline(always)]
pub(super) fn encode_return<const N: usize>(
    call: Call,
    outcome: Outcome,
    context: Option<Context>,
    buffer: &mut [u64; N],
) -> &[u64] {
    let (mut flags, mut length) = (0, 2_u16);
    let mut add = |flag: u64, field: Option<u64>| {
        if let Some((word, value)) = buffer.get_mut(usize::from(length)).zip(field) {
            (*word, flags, length) = (value, flags | flag, length.wrapping_add(1));
        }
    };
    add(RETURN_HAS_VALUE, outcome.value);
    add(RETURN_HAS_DURATION, outcome.duration);
    add(RETURN_HAS_OVERHEAD, outcome.overhead);
    add(RETURN_HAS_CONTEXT, context.map(encode_context));
    if outcome.is_unwound {
        flags |= RETURN_IS_UNWOUND;
    }
    if let Some(start) = buffer.first_chunk_mut() {
        *start = [
            long_header(KIND_RETURN, length, true) | flags,
            call.encode(TAG_EXIT),
        ];
    }
    buffer.get(..length.into()).unwrap_or_default()
}

/// Encodes [`Body::Entry`] in `buffer`, with the context that `latency-format` shows.
#[inline(always)]
pub fn entry_with_context(
    call: Call,
    arguments: Option<Arguments>,
    context: Context,
    buffer: &mut [u64; 9],
) -> &[u64] {
    let ([call], context) = (entry(call), encode_context(context));
    let Some([a, b, c, d, e, f]) = arguments else {
        [buffer[0], buffer[1], buffer[2]] =
            [long_header(KIND_ENTRY_CONTEXT, 3, true), call, context];
        return &buffer[..3];
    };
    let header = long_header(KIND_ENTRY_ARGUMENTS, 9, true) | ENTRY_HAS_CONTEXT;
    *buffer = [header, call, a, b, c, d, e, f, context];
    buffer
}

/// Encodes [`Body::TraceEvent`] in `buffer`. `fields` is of the event's class.
#[inline(always)]
pub fn trace_event<'a>(
    id: EventId,
    context: Context,
    fields: &Fields,
    buffer: &'a mut [u64; PREFIX_WORDS + MAX_FIELD_WORDS],
) -> &'a [u64] {
    let [first, second, payload @ ..] = buffer;
    let words = fields.encode(payload);
    [*first, *second] = prefix(KIND_EVENT, context, words as u16);
    *first |= u64::from(id.number()) << EVENT_ID_SHIFT;
    buffer
        .get(..words.wrapping_add(PREFIX_WORDS))
        .unwrap_or_default()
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

/// The start of a [`Body::Values`] of `payload_words`.
#[inline(always)]
pub fn values_prefix(call: Call, payload_words: u16) -> [u64; PREFIX_WORDS] {
    let words = payload_words.wrapping_add(PREFIX_WORDS as u16);
    [
        long_header(KIND_VALUES, words, false),
        call.encode(TAG_ENTRY),
    ]
}

/// The start of a [`Body::Callers`] of `frames` addresses.
#[inline(always)]
pub fn callers_prefix(context: Context, frames: u16) -> [u64; PREFIX_WORDS] {
    let [header, context] = stack_prefix(context, frames);
    [header | STACK_IS_OF_NEXT_CALL, context]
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
    [long_header(kind, words, true), encode_context(context)]
}

#[inline(always)]
pub(super) fn encode_context(context: Context) -> u64 {
    with_count(context.count, context.flags)
}

/// Packs a preemption count, and 31 bits of `low` into the bits that the count leaves free.
#[inline(always)]
fn with_count(count: u64, low: u32) -> u64 {
    u64::from(low) | count.rotate_left(32)
}

/// Encodes [`Body::Skipped`].
#[inline]
pub fn skipped(calls: u64) -> [u64; 2] {
    [long_header(KIND_SKIPPED, 2, false), calls]
}

/// Encodes [`Body::Overhead`].
#[inline]
pub const fn overhead(nanoseconds: u64, cause: Cause) -> [u64; 2] {
    let flag = match cause {
        Cause::HiddenCalls => 0,
        Cause::SlowPath => OVERHEAD_IS_OF_SLOW_PATH,
    };
    [long_header(KIND_OVERHEAD, 2, false) | flag, nanoseconds]
}

/// Encodes [`Body::Sleep`].
#[inline]
pub fn sleep(Sleep { blocked, runnable }: Sleep) -> [u64; 3] {
    [long_header(KIND_SLEEP, 3, false), blocked, runnable]
}

/// Encodes [`Body::MissedReturn`].
#[inline]
pub fn missed_return(call: Call) -> [u64; 2] {
    [
        long_header(KIND_MISSED_RETURN, 2, false),
        call.encode(TAG_EXIT),
    ]
}

/// The first word of a long record that is `words` long, this one included.
#[inline]
pub const fn long_header(kind: u8, words: u16, is_event: bool) -> u64 {
    let event = if is_event { LONG_IS_EVENT } else { 0 };
    event
        | ((words as u64) << LENGTH_SHIFT)
        | (((kind & KIND_MASK) as u64) << KIND_SHIFT)
        | TAG_LONG
}

/// Encodes a sync record: the records after it belong to `task`, and are not before `timestamp`.
#[inline]
pub fn sync(timestamp: Timestamp, task: &Task) -> [u64; SYNC_WORDS] {
    let [head, tail] = task.name;
    [
        long_header(KIND_SYNC, SYNC_WORDS as u16, false),
        timestamp.0,
        (u64::from(task.migrations) << 32) | u64::from(task.pid),
        head,
        tail,
    ]
}

/// Fills in the time of a record's first word.
#[inline(always)]
pub fn with_timestamp(first: u64, timestamp: Timestamp) -> u64 {
    first | (timestamp.0 << TIME_SHIFT)
}

/// Clears the time in a record's first word.
#[inline]
pub fn without_timestamp(first: u64) -> u64 {
    first & ((1 << TIME_SHIFT) - 1)
}
