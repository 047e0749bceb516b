// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Costs`] sums up the time that tracing takes beyond what readers reckon for each recorded call.

use crate::tracker::{nanoseconds, HookEvent, OpenCalls};
use core::{
    mem::offset_of,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};
use rftrace_format::{
    cost::FRACTION_BITS,
    record::{self, Cause},
};
use rftrace_session::{CallPath, Session};

/// All are nanoseconds with [`FRACTION_BITS`].
#[derive(Default)]
#[repr(C)]
pub struct Costs {
    /// What no record has accounted for yet.
    unrecorded: AtomicU64,
    ignored: u64,
    too_deep: u64,
    instrumented_ignored: u64,
    /// What an entry or a return costs more on the slow path.
    slow_event: u64,
}

impl Costs {
    // For `hooks.S`.
    pub const UNRECORDED: usize = offset_of!(Self, unrecorded);
    pub const IGNORED: usize = offset_of!(Self, ignored);

    pub fn new(session: &Session) -> Self {
        let whole = |path| session.cost(path).into_iter().map(u64::from).sum::<u64>();
        Self {
            unrecorded: AtomicU64::new(0),
            ignored: whole(CallPath::Ignored),
            too_deep: whole(CallPath::TooDeep),
            instrumented_ignored: whole(CallPath::InstrumentedIgnored),
            slow_event: whole(CallPath::Slow).saturating_sub(whole(CallPath::Fast)) / 2,
        }
    }

    /// Counts an event that has taken the slow path.
    #[inline]
    pub fn add_slow_path(&self, event: HookEvent, is_traced: bool) {
        let cost = match (event, is_traced) {
            (HookEvent::Call(_) | HookEvent::TailCall(_) | HookEvent::Return, true) => {
                self.slow_event
            }
            (HookEvent::Call(_) | HookEvent::TailCall(_), false) => self.too_deep,
            (HookEvent::FuncEnter { .. }, false) => self.instrumented_ignored,
            _ => return,
        };
        self.unrecorded
            .store(self.unrecorded.load(Relaxed) + cost, Relaxed);
    }

    /// Takes over what `ticks` has counted.
    #[inline]
    pub fn add_ticks(&self, session: &Session, ticks: &AtomicU64) {
        if ticks.load(Relaxed) != 0 {
            (self.unrecorded).fetch_add(
                nanoseconds(session, ticks.swap(0, Relaxed)) << FRACTION_BITS,
                Relaxed,
            );
        }
    }

    /// Writes the whole nanoseconds so far, for the innermost open call. Before an event that
    /// leaves no record, they can wait.
    #[inline]
    pub fn write_unrecorded(&self, calls: &mut OpenCalls, event: HookEvent, ticks: u64) {
        let cost = self.unrecorded.load(Relaxed);
        if cost >> FRACTION_BITS != 0 && calls.would_record(event) {
            self.unrecorded.store(cost % (1 << FRACTION_BITS), Relaxed);
            if calls.stack.depth() > 0 {
                let record = record::overhead(cost >> FRACTION_BITS, Cause::HiddenCalls);
                calls.writer.write_other(ticks, &record, || ());
            }
        }
    }
}
