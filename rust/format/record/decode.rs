// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Reading records.

use super::{
    return_address::{KIND_ENTRY_FROM, KIND_RETURN_TO},
    *,
};

/// Whether the record that starts with `first` counts in a ring's statistics.
#[inline]
pub fn is_event(first: u64) -> bool {
    first & TAG_MASK != TAG_LONG || first & LONG_IS_EVENT != 0
}

/// Whether the record that starts with `first` is an entry or an exit of one word.
#[inline(always)]
pub fn is_entry_or_exit(first: u64) -> bool {
    first & TAG_ENTRY & TAG_EXIT != 0
}

/// How many entries and exits of one word `words` starts with. They are most of a call graph's
/// pages, and a loop that knows their number need not look at each one's tag.
#[inline(always)]
pub fn entries_and_exits(words: &[u64]) -> usize {
    let mut rest = words;
    while let Some((group, after)) = rest.split_first_chunk::<16>() {
        let [first, ..] = *group;
        if !is_entry_or_exit(first)
            || !is_entry_or_exit(group.iter().fold(!0, |all, word| all & word))
        {
            break;
        }
        rest = after;
    }
    let singles = rest.iter().take_while(|&&word| is_entry_or_exit(word));
    let grouped = words.len().wrapping_sub(rest.len());
    grouped.wrapping_add(singles.count())
}

/// The length in words of the record that starts with `first`.
#[inline(always)]
pub fn length(first: u64) -> usize {
    match first & TAG_MASK {
        TAG_LONG => usize::from((first >> LENGTH_SHIFT) as u16),
        TAG_FUNCTION => 2,
        _ => 1,
    }
}

/// The full timestamp of the record that starts with `first`, given that of its sync record.
#[inline(always)]
pub(crate) fn timestamp(first: u64, synced: Timestamp) -> Timestamp {
    let elapsed = (first >> TIME_SHIFT).wrapping_sub(synced.0) % TIME_SPAN;
    Timestamp(synced.0.wrapping_add(elapsed))
}

/// The payload of one whole record.
#[inline]
pub(crate) fn payload(words: &[u64]) -> &[u64] {
    let payload = match words.first().map(|&first| (first & TAG_MASK, kind(first))) {
        Some((TAG_LONG, KIND_ENTRY_ARGUMENTS)) => words.get(2..8),
        Some((TAG_LONG, KIND_FUNCTION_ARGUMENTS)) => words.get(3..9),
        Some((TAG_LONG, KIND_ENTRY_FROM)) => return_address::arguments(words),
        Some((TAG_LONG, KIND_RETURN | KIND_RETURN_TO | KIND_ENTRY_CONTEXT)) => None,
        _ => words.get(PREFIX_WORDS..),
    };
    payload.unwrap_or_default()
}

/// The context in one whole record of an entry or a return, if the writer has added it.
pub(crate) fn call_context(words: &[u64]) -> Option<Context> {
    let &first = words
        .first()
        .filter(|&first| first & TAG_MASK == TAG_LONG)?;
    let index = match kind(first) {
        KIND_ENTRY_CONTEXT => 2,
        KIND_ENTRY_ARGUMENTS if first & ENTRY_HAS_CONTEXT != 0 => 8,
        KIND_ENTRY_FROM => return_address::context_index(first)?,
        kind @ (KIND_RETURN | KIND_RETURN_TO) if first & RETURN_HAS_CONTEXT != 0 => {
            let fields = first & (RETURN_HAS_VALUE | RETURN_HAS_DURATION | RETURN_HAS_OVERHEAD);
            (fields.count_ones() as usize).wrapping_add(if kind == KIND_RETURN { 2 } else { 3 })
        }
        _ => return None,
    };
    words.get(index).map(|&word| decode_context(word))
}

#[inline(always)]
pub(super) fn kind(first: u64) -> u8 {
    (first >> KIND_SHIFT) as u8 & KIND_MASK
}

#[inline(always)]
fn function_event(first: u64, second: u64) -> FunctionEvent {
    let call = Call::decode(first);
    FunctionEvent {
        function: call.function,
        caller: CallerId::new(second as u32),
        context: context_of(second, call.depth),
    }
}

/// A decoded record. Sync records only change the decoder's state.
pub(crate) enum Decoded {
    Sync(Timestamp, Task),
    Body(Body),
}

/// Decodes a short record (a call, an entry or an exit), given its first word and the next.
#[inline(always)]
pub(crate) fn decode_short(first: u64, second: u64) -> Option<Body> {
    match first & TAG_MASK {
        TAG_ENTRY => Some(Body::Entry(Call::decode(first))),
        TAG_EXIT => Some(Body::Exit(Call::decode(first))),
        TAG_FUNCTION => Some(Body::Function(function_event(first, second))),
        _ => None,
    }
}

/// Decodes one whole record. A later version may lengthen a long record, but not shorten it.
#[inline]
pub(crate) fn decode(words: &[u64]) -> Option<Decoded> {
    let (&first, rest) = words.split_first()?;
    if first & TAG_MASK != TAG_LONG {
        return decode_short(first, *words.last()?).map(Decoded::Body);
    }
    let kind = kind(first);
    let unknown = Body::Unknown {
        kind,
        is_event: is_event(first),
    };
    let body = match kind {
        KIND_SYNC => {
            let &[timestamp, ids, head, tail] = rest.first_chunk()?;
            let task = Task {
                pid: ids as u32,
                migrations: (ids >> 32) as u32,
                name: [head, tail],
            };
            return Some(Decoded::Sync(Timestamp(timestamp), task));
        }
        KIND_OPEN => Body::Open(Call::decode(*rest.first()?)),
        KIND_VALUES => Body::Values(Call::decode(*rest.first()?)),
        KIND_SKIPPED => Body::Skipped(*rest.first()?),
        KIND_OVERHEAD if first & OVERHEAD_IS_OF_SLOW_PATH != 0 => {
            Body::Overhead(*rest.first()?, Cause::SlowPath)
        }
        KIND_OVERHEAD => Body::Overhead(*rest.first()?, Cause::HiddenCalls),
        KIND_SLEEP => {
            let &[blocked, runnable] = rest.first_chunk()?;
            Body::Sleep(Sleep { blocked, runnable })
        }
        KIND_MISSED_RETURN => Body::MissedReturn(Call::decode(*rest.first()?)),
        KIND_RETURN | KIND_RETURN_TO => {
            let mut rest = rest.iter().copied();
            let call = Call::decode(rest.next()?);
            if kind == KIND_RETURN_TO {
                rest.next()?;
            }
            let mut field = |flag: u64| match first & flag {
                0 => Some(None),
                _ => rest.next().map(Some),
            };
            let (value, duration) = (field(RETURN_HAS_VALUE)?, field(RETURN_HAS_DURATION)?);
            let overhead = field(RETURN_HAS_OVERHEAD)?;
            let is_unwound = first & RETURN_IS_UNWOUND != 0;
            Body::Return(
                call,
                Outcome {
                    value,
                    duration,
                    overhead,
                    is_unwound,
                },
            )
        }
        KIND_MARKER => {
            let length = (first >> MARKER_LENGTH_SHIFT) as u16 & MARKER_LENGTH_MASK;
            let &word = rest.get(..=length.div_ceil(8).into())?.first()?;
            Body::Marker(decode_context(word), length)
        }
        KIND_STACK if first & STACK_IS_OF_NEXT_CALL != 0 => {
            Body::Callers(rest.first().map(|&word| decode_context(word))?)
        }
        KIND_STACK => Body::Stack(rest.first().map(|&word| decode_context(word))?),
        KIND_ENTRY_ARGUMENTS => {
            let &[call, _, _, _, _, _, _] = rest.first_chunk()?;
            Body::Entry(Call::decode(call))
        }
        KIND_ENTRY_CONTEXT | KIND_ENTRY_FROM => Body::Entry(Call::decode(*rest.first()?)),
        KIND_EVENT => match EventId::new((first >> EVENT_ID_SHIFT) as u8) {
            Some(id) => trace_event(id, rest)?,
            None => unknown,
        },
        KIND_FUNCTION_ARGUMENTS => {
            let &[first, second, _, _, _, _, _, _] = rest.first_chunk()?;
            Body::Function(function_event(first, second))
        }
        KIND_TREE_PART => Body::TreePart(rest.first().map(|&word| Part {
            first: word as u32,
            total: (word >> 32) as u32,
        })?),
        error::KIND_ERROR => ErrorRecord::decode(*rest.first()?).map_or(unknown, Body::Error),
        _ if sched::has_kind(kind) => Body::Sched(sched::decode(kind, rest)?),
        _ => unknown,
    };
    Some(Decoded::Body(body))
}

#[cold]
fn trace_event(id: EventId, words: &[u64]) -> Option<Body> {
    let (&context, payload) = words.split_first()?;
    Fields::decode(id.class(), payload).map(|_| Body::TraceEvent(decode_context(context), id))
}

#[inline(always)]
fn decode_context(word: u64) -> Context {
    context_of(word, word as u32)
}

#[inline(always)]
fn context_of(word: u64, flags: u32) -> Context {
    Context {
        count: (word & !u64::from(CALLER_MASK)).rotate_right(32),
        flags: flags & MAX_DEPTH,
    }
}
