// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finds the task that a trace event fired in. It need not be a traced one.

use super::{find, TaskTracker};
use crate::{calls::Visitor, input::stream::StreamCursor, pairing::Pairer};
use rftrace_events::Entry;

impl TaskTracker {
    pub(in crate::input) fn handle_trace_event(
        &mut self,
        cpus: &[StreamCursor],
        cpu: u32,
        time: u64,
        entry: Entry,
        pairer: &mut Pairer<impl Visitor>,
    ) {
        let tid = entry.pid();
        let key = (tid, if tid == 0 { cpu } else { 0 });
        let is_new = !self.states.contains_key(&key);
        let task = self.state_at(key, time, pairer);
        if is_new && task.stack.task.name.is_empty() {
            let name = match tid {
                0 => format!("swapper/{cpu}"),
                _ => "<...>".into(),
            };
            pairer.rename(&mut task.stack, name);
        }
        if task.in_kernel.is_none() {
            task.stack.task.cpu = Some(cpu);
        }
        let has_gap = |cpu| find(cpus, cpu).is_some_and(|it| it.has_gap(task.stack.now, time));
        let has_lost_calls =
            (task.in_kernel).is_some_and(|seen| has_gap(cpu) || seen.cpu.is_some_and(has_gap));
        if task.stack.has_uncertain_calls() || has_lost_calls {
            pairer.defer_trace_event(&mut task.stack, cpu, time, entry)
        } else {
            pairer.trace_event(&mut task.stack, cpu, time, entry)
        }
    }
}
