// SPDX-License-Identifier: MIT OR Apache-2.0

//! Calls that are known only after their end: captured trees, and returns under a threshold.

use super::{heed_role, Entry, Pairer, Stack};
use crate::{
    calls::{Arguments, Fate, Remark, Visitor},
    names::Named,
};
use rftrace_core::record::{self, Outcome};
use std::mem;

/// How many returns wait for those of their callers, in a trace without entries.
const MAX_WAITING: usize = 1 << 16;

/// A call that was recorded only once it had returned.
pub(crate) struct Whole {
    pub(crate) named: Named,
    pub(crate) depth: u32,
    pub(crate) start: u64,
    pub(crate) duration: u64,
    pub(crate) value: Option<u64>,
    pub(crate) arguments: Option<record::Arguments>,
    pub(crate) omitted: u32,
    pub(crate) is_origin: bool,
}

impl<V: Visitor> Pairer<'_, V> {
    /// Shows kernel calls that are over already, given in the order in which they began.
    pub(crate) fn play(&mut self, stack: &mut Stack, calls: &[Whole]) {
        let now = stack.now;
        let parent_start = stack.frames.last().map_or(0, |parent| parent.start);
        let mut open: Vec<&Whole> = Vec::new();
        stack.now = parent_start;
        for next in calls.iter().map(Some).chain([None]) {
            while let Some(&last) = open
                .last()
                .filter(|last| next.is_none_or(|it| it.depth <= last.depth))
            {
                let end = last.start.saturating_add(last.duration);
                stack.advance(end);
                if last.omitted > 0 {
                    self.remark(stack, end, Remark::Skipped(last.omitted.into()));
                }
                let outcome = Outcome {
                    value: last.value,
                    duration: Some(last.duration),
                    is_unwound: false,
                };
                self.pop(stack, Fate::Returned, outcome);
                open.pop();
            }
            let Some(call) = next else { break };
            let registers = call.arguments.as_ref().map_or(&[][..], |all| all);
            let entry = Entry {
                named: call.named,
                time: call.start,
                depth: call.depth,
                arguments: Arguments::Registers(registers),
            };
            heed_role(stack, call.named.role);
            stack.advance(call.start);
            self.push(stack, entry, |frame| {
                frame.is_origin = call.is_origin;
                frame.is_rootless = open.is_empty() && call.depth > 0;
            });
            open.push(call);
        }
        stack.advance(now);
    }

    #[cold]
    pub(super) fn leave_unopened(
        &mut self,
        stack: &mut Stack,
        named: Option<Named>,
        (time, depth): (u64, u32),
        Outcome {
            value, duration, ..
        }: Outcome,
    ) {
        self.close_from(stack, depth);
        stack.floor = Some(depth);
        let (Some(named), Some(duration)) = (named, duration) else {
            return self.remark(stack, time, Remark::Return { named, value });
        };
        // Under `tracing_thresh` there are only returns, so callers come after what they called.
        stack.advance(time);
        let start = time.saturating_sub(duration);
        let call = Whole {
            named,
            depth,
            start,
            duration,
            value,
            arguments: None,
            omitted: 0,
            is_origin: false,
        };
        let inside = stack
            .waiting
            .iter()
            .rev()
            .take_while(|it| it.depth > depth)
            .count();
        stack.waiting.insert(stack.waiting.len() - inside, call);
        if depth == 0 || stack.waiting.len() >= MAX_WAITING {
            self.play_waiting(stack);
        }
    }

    pub(super) fn play_waiting(&mut self, stack: &mut Stack) {
        if !stack.waiting.is_empty() {
            let calls = mem::take(&mut stack.waiting);
            self.play(stack, &calls);
        }
    }
}
