// SPDX-License-Identifier: GPL-2.0-only

//! Starting, pausing and stopping the recording.

use super::{Control, Instance};
use kernel::sync::Arc;
use rftrace_core::probe::flags::TraceFlags;
use rftrace_format::sched::TaskChange;

impl Instance {
    pub(crate) fn set_tracing_on(&self, is_on: bool) {
        let flags = &self.recorder.flags;
        if is_on {
            self.crash.note_recording();
        }
        // Unless tasks are to be visited, this must not wait for `control`.
        if !flags.has(TraceFlags::BACKFILL) || is_on == self.recorder.is_on() {
            return flags.set(TraceFlags::OFF, !is_on);
        }
        let control = self.control.lock();
        // Either way the visit happens while recording, so that no later wakeup is missed.
        if is_on {
            flags.set(TraceFlags::OFF, false);
        } else {
            self.charge_open_sleep(&control);
        }
        self.visit_tasks(&control, !is_on);
        // A warning may have stopped the recording during the visit.
        if !is_on {
            flags.set(TraceFlags::OFF, true);
        }
    }

    /// Shows the tracer which calls each traced task is in, as recording begins or, if `is_last`, ends.
    pub(super) fn visit_tasks(&self, control: &Control, is_last: bool) {
        let recorder = &*self.recorder;
        let backfills = recorder.is_on() && recorder.flags.has(TraceFlags::BACKFILL);
        let Some(registration) = control.graph_registration().filter(|_| backfills) else {
            return;
        };
        registration.for_each_task(|cpu, locked| {
            let task = locked.task();
            let writer = recorder.sched_writer(cpu, task);
            let is_wanted = !is_last && recorder.selects(recorder.flags.get(), cpu, task);
            if writer.is_none() && !is_wanted {
                return;
            }
            let backfill = recorder.backfill_locked(cpu, locked);
            if let Some(writer) = writer {
                if !is_last {
                    writer.write_change(TaskChange::Present, None);
                }
                writer.write_stack(locked.state(), is_last, backfill.functions());
            }
            recorder.visit_contention(cpu, locked);
            if is_last {
                registration.handler().record_unreturned(cpu, locked);
            } else {
                registration.handler().backfill(cpu, locked, &backfill);
            }
        });
    }
}

/// Keeps recording paused, without changing `tracing_on`.
pub(crate) struct Pause(Arc<Instance>);

impl Pause {
    pub(crate) fn new(instance: &Arc<Instance>) -> Self {
        let mut status = instance.status.lock();
        status.pauses += 1;
        instance.recorder.flags.set(TraceFlags::PAUSED, true);
        Self(instance.clone())
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        let mut status = self.0.status.lock();
        status.pauses -= 1;
        self.0
            .recorder
            .flags
            .set(TraceFlags::PAUSED, status.pauses > 0);
    }
}

/// An open of `stop_on_close`. Dropping the last one stops the instance.
pub(crate) struct StopOnClose(Arc<Instance>);

impl StopOnClose {
    pub(crate) fn new(instance: &Arc<Instance>) -> Self {
        instance.status.lock().stop_on_close_opens += 1;
        instance.crash.mark_temporary();
        Self(instance.clone())
    }
}

impl Drop for StopOnClose {
    fn drop(&mut self) {
        self.0.status.lock().stop_on_close_opens -= 1;
        self.0
            .stop_if(|| self.0.status.lock().stop_on_close_opens == 0);
    }
}
