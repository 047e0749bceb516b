// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`ShadowFrame`] is one open call on a shadow stack.
//!
//! ```text
//!              63              40      38      37         31 30      2     1       0
//! call word   | FrameData::small | outermost | fgraph depth | function | root | notrace |
//! data word   |                          FrameData::large                               |
//! ```

use super::{layout::Header, Verdict, CHUNK_WORDS};
use crate::util::local::{self, overlay, Local64, LocalOps, Overlay};
use rftrace_format::record::Call;

pub(super) const MAX_FRAMES: usize = (CHUNK_WORDS - Header::WORDS) / 2;

// The documentation states this limit.
const _: () = assert!(MAX_FRAMES == 111);

const NOTRACE: u64 = 1;
const ROOT: u64 = 2;
const CALL_MASK: u64 = (1 << 38) - 4;
/// No hooked frame encloses this one.
const OUTERMOST: u64 = 1 << 38;
const SMALL_SHIFT: u32 = 40;

overlay! {
    /// The call words and the data words are two arrays, so that x86 can scale a depth to an address.
    struct FrameWords {
        call: Local64,
        _other_frames: [Local64; MAX_FRAMES - 1],
        data: Local64,
    }
}

/// What a consumer keeps in a frame.
#[derive(Clone, Copy, Default)]
pub struct FrameData {
    /// Only 24 bits are kept.
    pub(crate) small: u32,
    pub(crate) large: u64,
}

/// An open call.
#[derive(Clone, Copy)]
pub struct ShadowFrame<'a>(&'a FrameWords);

impl<'a> ShadowFrame<'a> {
    /// The frame whose call word is the first of `words`.
    #[inline(always)]
    pub(super) fn at(words: &'a [Local64]) -> Option<Self> {
        local::try_cast(words).map(Self)
    }

    #[inline(always)]
    pub(super) fn fill(self, call: Call, verdict: Verdict, is_outermost: bool, data: FrameData) {
        let flags = match verdict {
            Verdict::Notrace => NOTRACE,
            Verdict::Root => ROOT,
            Verdict::Trace | Verdict::Reject => 0,
        };
        let flags = flags | if is_outermost { OUTERMOST } else { 0 };
        let small = u64::from(data.small) << SMALL_SHIFT;
        self.0.call.local_set(small | call.encode(flags));
        self.set_large(data.large);
    }

    /// Fills the call word of an outermost root, or else of a frame that has none of the flags.
    #[inline(always)]
    pub(crate) fn set_call<const IS_OUTERMOST: bool>(self, call: Call, small: u32) {
        let small = u64::from(small) << SMALL_SHIFT;
        let flags = if IS_OUTERMOST { OUTERMOST | ROOT } else { 0 };
        self.0.call.local_set(small | call.encode_unmasked(flags));
    }

    #[inline(always)]
    pub(crate) fn set_small(self, small: u32) {
        let rest = self.0.call.local_read() & ((1 << SMALL_SHIFT) - 1);
        self.0
            .call
            .local_set((u64::from(small) << SMALL_SHIFT) | rest);
    }

    #[inline(always)]
    pub(crate) fn set_large(self, large: u64) {
        self.0.data.local_set(large);
    }

    #[inline(always)]
    pub(crate) fn small(self) -> u32 {
        (self.0.call.local_read() >> SMALL_SHIFT) as u32
    }

    #[inline(always)]
    pub(crate) fn large(self) -> u64 {
        self.0.data.local_read()
    }

    /// The function, and its depth in fgraph's return stack.
    #[inline(always)]
    pub(crate) fn call(self) -> Call {
        Call::decode(self.0.call.local_read())
    }

    #[inline(always)]
    pub(super) fn is(self, call: Call) -> bool {
        self.0.call.local_read() & CALL_MASK == call.encode(0)
    }

    /// Whether the frame is that of `call`, and has none of the flags.
    #[inline(always)]
    pub(super) fn is_unflagged(self, call: Call) -> bool {
        self.has_exactly(call, 0)
    }

    /// Whether the frame is that of `call`, a root that no hooked frame encloses.
    #[inline(always)]
    pub(super) fn is_outermost_root(self, call: Call) -> bool {
        self.has_exactly(call, OUTERMOST | ROOT)
    }

    #[inline(always)]
    fn has_exactly(self, call: Call, flags: u64) -> bool {
        (call.encode_unmasked(flags) ^ self.0.call.local_read()) << OUTERMOST.leading_zeros() == 0
    }

    /// Whether its function is in `set_graph_notrace`. The consumer knows nothing of such a frame.
    #[inline(always)]
    pub(crate) fn is_notrace(self) -> bool {
        self.0.call.local_read() & NOTRACE != 0
    }

    #[inline(always)]
    pub(crate) fn is_root(self) -> bool {
        self.0.call.local_read() & ROOT != 0
    }
}
