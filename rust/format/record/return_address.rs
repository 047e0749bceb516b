// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`ReturnAddress`] says where a call was made, and the records of `funcgraph-retaddr` carry it.
//!
//! ```text
//! entry   | header | entry | return address | six registers? | context? |
//! return  | header | exit  | return address | value? | duration? | overhead? | context? |
//! ```

use super::*;

pub(super) const KIND_ENTRY_FROM: u8 = 16;
pub(super) const KIND_RETURN_TO: u8 = 17;

const HAS_ARGUMENTS: u64 = 1 << 25;
const HAS_CONTEXT: u64 = 1 << 26;
const ADDRESS_WORD: usize = 2;
const ENTRY_WORDS: usize = 3;
const ARGUMENT_WORDS: usize = 6;

/// Every address of the kernel's has this bit, so a word without it can mark a tail call.
const TOP_BIT: u64 = 1 << 63;

/// Where a call returns to, in one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ReturnAddress(pub u64);

impl ReturnAddress {
    /// `is_tail_call` says that a function whose return was hooked has jumped to this one. The
    /// `address` is then that function's own.
    #[inline(always)]
    pub fn new(address: u64, is_tail_call: bool) -> Self {
        Self(address & !TOP_BIT | if is_tail_call { 0 } else { TOP_BIT })
    }

    /// The address.
    pub fn address(self) -> u64 {
        self.0 | TOP_BIT
    }

    /// An address in the call itself. A call can be a function's last instruction.
    pub fn call_address(self) -> u64 {
        self.address().wrapping_sub(1)
    }

    /// Whether a hooked function has jumped to this one. An untraced one's jump leaves no mark.
    pub fn is_tail_call(self) -> bool {
        self.0 & TOP_BIT == 0
    }
}

/// Encodes [`Body::Entry`] in `buffer`, with its return address.
#[inline(always)]
pub fn entry_from(
    call: Call,
    from: ReturnAddress,
    arguments: Option<Arguments>,
    context: Option<Context>,
    buffer: &mut [u64; 10],
) -> &[u64] {
    let [header, first, address, rest @ ..] = buffer;
    ([*first], *address) = (entry(call), from.0);
    let (mut flags, mut length) = (0, 0_usize);
    if let Some([a, b, c, d, e, f]) = arguments {
        (*rest, flags, length) = ([a, b, c, d, e, f, 0], HAS_ARGUMENTS, ARGUMENT_WORDS);
    }
    if let Some((word, context)) = rest.get_mut(length).zip(context) {
        *word = encode::encode_context(context);
        (flags, length) = (flags | HAS_CONTEXT, length.wrapping_add(1));
    }
    let length = length.wrapping_add(ENTRY_WORDS);
    *header = long_header(KIND_ENTRY_FROM, length as u16, true) | flags;
    buffer.get(..length).unwrap_or_default()
}

/// Encodes [`Body::Return`] in `buffer`, with the return address of a call whose entry has no record.
#[inline(always)]
pub fn return_to(
    call: Call,
    to: ReturnAddress,
    outcome: Outcome,
    context: Option<Context>,
    buffer: &mut [u64; 7],
) -> &[u64] {
    // An ordinary return is laid one word further on, and its first two words then move up.
    let [_, later @ ..] = buffer;
    let length = encode::encode_return(call, outcome, context, later).len();
    let length = length.wrapping_add(1);
    let [header, second, third, ..] = buffer;
    *header = long_header(KIND_RETURN_TO, length as u16, true) | (*second & !(LONG_IS_EVENT - 1));
    (*second, *third) = (*third, to.0);
    buffer.get(..length).unwrap_or_default()
}

/// The return address in one whole record, if it has one.
#[inline]
pub(crate) fn of(words: &[u64]) -> Option<ReturnAddress> {
    let (&first, &address) = (words.first()?, words.get(ADDRESS_WORD)?);
    let has_one = first & TAG_MASK == TAG_LONG
        && matches!(decode::kind(first), KIND_ENTRY_FROM | KIND_RETURN_TO);
    has_one.then_some(ReturnAddress(address))
}

/// The registers in an entry of this kind.
pub(super) fn arguments(words: &[u64]) -> Option<&[u64]> {
    words.first().filter(|&first| first & HAS_ARGUMENTS != 0)?;
    words.get(ENTRY_WORDS..ENTRY_WORDS + ARGUMENT_WORDS)
}

/// The index of the context word in an entry of this kind that starts with `first`.
pub(super) fn context_index(first: u64) -> Option<usize> {
    let index = match first & HAS_ARGUMENTS {
        0 => ENTRY_WORDS,
        _ => ENTRY_WORDS + ARGUMENT_WORDS,
    };
    (first & HAS_CONTEXT != 0).then_some(index)
}
