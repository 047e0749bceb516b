// SPDX-License-Identifier: MIT OR Apache-2.0

//! Puts trace events among a task's calls.
//!
//! An event is deferred where the task's open calls are uncertain, as charges are. It then goes into
//! the innermost call that is known to have enclosed it.

use super::{Pairer, Stack};
use crate::{
    calls::{InstantEvent, TaskContext, Visibility, Visitor},
    trace_events::TraceEvent,
};
use rftrace_events::Entry;

/// Bounds the memory of a task's deferred events. Older ones are shown outside the calls that are
/// not known yet.
const MAX_DEFERRED: usize = 1 << 20;

pub(super) struct DeferredEvent {
    cpu: u32,
    time: u64,
    bytes: Box<[u8]>,
}

impl<V: Visitor> Pairer<'_, V> {
    /// Shows an event in the task's innermost open call.
    pub(crate) fn trace_event(&mut self, stack: &mut Stack, cpu: u32, time: u64, entry: Entry) {
        self.emit_trace_events(stack, u64::MAX);
        self.show_trace_event(stack, cpu, time, entry);
    }

    pub(crate) fn defer_trace_event(
        &mut self,
        stack: &mut Stack,
        cpu: u32,
        time: u64,
        entry: Entry,
    ) {
        if let Some(older) = stack.trace_events.get(MAX_DEFERRED / 2) {
            if stack.trace_events.len() >= MAX_DEFERRED {
                self.emit_trace_events(stack, older.time);
            }
        }
        let bytes = entry.bytes().into();
        (stack.trace_events).push_back(DeferredEvent { cpu, time, bytes });
    }

    /// Shows the deferred events before `time`, in the innermost open call.
    #[inline]
    pub(super) fn emit_trace_events(&mut self, stack: &mut Stack, time: u64) {
        while stack.trace_events.front().is_some_and(|it| it.time < time) {
            self.emit_first_trace_event(stack);
        }
    }

    #[cold]
    fn emit_first_trace_event(&mut self, stack: &mut Stack) {
        let Some(DeferredEvent { cpu, time, bytes }) = stack.trace_events.pop_front() else {
            return;
        };
        if let Some(entry) = Entry::new(&bytes) {
            self.show_trace_event(stack, cpu, time, entry);
        }
    }

    /// This leaves the task's time alone, so its calls have the same figures with events and without.
    fn show_trace_event(&mut self, stack: &mut Stack, cpu: u32, time: u64, entry: Entry) {
        let placement = self.place(stack, None, time);
        let format = self.names.trace_events.get(entry.id());
        let (Some(format), Visibility::Shown) = (format, placement.visibility) else {
            return;
        };
        let cx = TaskContext {
            task: &stack.task,
            names: self.names,
        };
        let event = TraceEvent {
            format,
            entry,
            cpu,
            time,
        };
        let level = self.instant_level(stack, placement);
        (self.visitor).instant_event(cx, time, level, InstantEvent::Trace(event));
    }
}
