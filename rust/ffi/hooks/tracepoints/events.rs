// SPDX-License-Identifier: GPL-2.0-only

//! [`EventProbes`] probes the tracepoints of trace events, and reads the fields that ftrace would.
//!
//! C headers: `include/trace/events/{irq,nmi,sched}.h`, `asm/trace/irq_vectors.h`.

use super::{find, string_words, with};
use crate::{
    arch::CpuState,
    bindings::{self, irqaction, task_struct, tracepoint},
    context::{PreemptDisabled, Task},
};
use kernel::{
    error::to_result,
    ffi::{c_int, c_uint, c_void},
    prelude::*,
    sync::Arc,
};
use rftrace_format::event::{Class, EventId, Fields, TaskFields, TaskState};

/// Is told of trace events, under the same rules as a tracing callback.
pub trait Handler: Send + Sync + 'static {
    /// An event has happened. `state` is that of the code that holds the tracepoint.
    fn on_event(&self, cpu: PreemptDisabled<'_>, state: CpuState, id: EventId, fields: &Fields);
}

/// Whether this kernel has the event's tracepoint.
pub fn is_available(id: EventId) -> bool {
    find(id.name().as_bytes(), b"").is_some()
}

/// One event's probe. Its address is the probe's data.
struct Probe<H> {
    id: EventId,
    tracepoint: *mut tracepoint,
    handler: Arc<H>,
}

impl<H: Handler> Probe<H> {
    fn function(&self) -> *mut c_void {
        match self.id.class() {
            Class::Switch => on_switch::<H> as *mut c_void,
            Class::Wakeup => on_wakeup::<H> as *mut c_void,
            Class::IrqEntry => on_irq_entry::<H> as *mut c_void,
            Class::IrqExit => on_irq_exit::<H> as *mut c_void,
            Class::Softirq => on_softirq::<H> as *mut c_void,
            Class::Vector => on_vector::<H> as *mut c_void,
            Class::Nmi => on_nmi::<H> as *mut c_void,
        }
    }

    fn data(&self) -> *mut c_void {
        core::ptr::from_ref(self).cast_mut().cast()
    }
}

/// The probes of some events, by their numbers. Dropping them waits for the calls in progress.
///
/// # Invariants
///
/// Each probe is registered on its tracepoint.
pub struct EventProbes<H: Handler>([Option<KBox<Probe<H>>>; EventId::LIMIT as usize]);

// SAFETY: The tracepoints are the kernel's for good, any task can unregister from them, and the
// handlers are `Send` and `Sync`.
unsafe impl<H: Handler> Send for EventProbes<H> {}

impl<H: Handler> Default for EventProbes<H> {
    fn default() -> Self {
        Self([const { None }; EventId::LIMIT as usize])
    }
}

impl<H: Handler> EventProbes<H> {
    /// Probes an event, unless it has a probe. Fails with `ENOENT` if this kernel lacks the event.
    pub fn add(&mut self, id: EventId, handler: &Arc<H>) -> Result {
        let slot = self.0.get_mut(usize::from(id.number())).ok_or(ENOENT)?;
        if slot.is_some() {
            return Ok(());
        }
        let tracepoint = find(id.name().as_bytes(), b"").ok_or(ENOENT)?;
        let probe = KBox::new(
            Probe {
                id,
                tracepoint,
                handler: handler.clone(),
            },
            GFP_KERNEL,
        )?;
        // SAFETY: The function has the prototype of the event's class, and takes a `Probe<H>` as its
        // data. That stays on the heap until `retain` has unregistered it and waited.
        to_result(unsafe {
            bindings::tracepoint_probe_register(tracepoint, probe.function(), probe.data())
        })?;
        // INVARIANT: The probe has just been registered.
        *slot = Some(probe);
        Ok(())
    }

    /// Removes the probes of the events that are not wanted, and waits once for all their calls.
    pub fn retain(&mut self, is_wanted: impl Fn(EventId) -> bool) {
        let mut is_removed = [false; EventId::LIMIT as usize];
        for (slot, is_removed) in self.0.iter().zip(&mut is_removed) {
            if let Some(probe) = slot.as_ref().filter(|probe| !is_wanted(probe.id)) {
                // SAFETY: By the invariant the probe is registered, with this function and data.
                unsafe {
                    bindings::tracepoint_probe_unregister(
                        probe.tracepoint,
                        probe.function(),
                        probe.data(),
                    )
                };
                *is_removed = true;
            }
        }
        if is_removed.contains(&true) {
            // SAFETY: The function has no preconditions but that it may sleep.
            unsafe { bindings::rftrace_tracepoint_synchronize() };
        }
        for (slot, is_removed) in self.0.iter_mut().zip(is_removed) {
            // INVARIANT: This drops just the probes that were unregistered above.
            slot.take_if(|_| is_removed);
        }
    }
}

impl<H: Handler> Drop for EventProbes<H> {
    fn drop(&mut self) {
        self.retain(|_| false);
    }
}

/// Defines probes. Each body turns its tracepoint's arguments into the event's fields.
macro_rules! probes {
    ($(fn $name:ident($($argument:tt: $type:ty),*) $fields:block)*) => {$(
        /// # Safety
        ///
        /// The caller is a tracepoint of this class, and `data` is a live `Probe<H>`.
        unsafe extern "C" fn $name<H: Handler>(data: *mut c_void, $($argument: $type),*) {
            let state = CpuState::read_without(bindings::RFTRACE_TRACEPOINT_PREEMPT_DEPTH);
            let report = |probe: &Probe<H>, cpu: PreemptDisabled<'_>| {
                probe.handler.on_event(cpu, state, probe.id, &$fields)
            };
            // SAFETY: By the precondition `data` is a live `Probe<H>`.
            unsafe { with(data, report) }
        }
    )*};
}

probes! {
    fn on_switch(is_preempted: bool, prev: *mut task_struct, next: *mut task_struct, state: c_uint) {
        // SAFETY: A tracepoint's tasks stay live during the call.
        let (prev, next) = unsafe { (Task::from_raw(prev), Task::from_raw(next)) };
        let state = if is_preempted { TaskState::PREEMPTED } else { TaskState(prev.state_index(state)) };
        Fields::Switch { prev: task_fields(prev), state, next: task_fields(next) }
    }

    fn on_wakeup(task: *mut task_struct) {
        // SAFETY: A tracepoint's task stays live during the call.
        let task = unsafe { Task::from_raw(task) };
        Fields::Wakeup { task: task_fields(task), target_cpu: task.cpu() }
    }

    fn on_irq_entry(irq: c_int, action: *mut irqaction) {
        // SAFETY: The action is live while its handler is being called.
        let name = unsafe { (*action).name };
        let name = if name.is_null() { c"(null)".to_bytes_with_nul().as_ptr().cast() } else { name };
        // SAFETY: A handler's name is a C string that lasts as long as its action.
        Fields::IrqEntry { irq: irq as u32, name: unsafe { string_words(name) } }
    }

    fn on_irq_exit(irq: c_int, _: *mut irqaction, result: c_int) {
        Fields::IrqExit { irq: irq as u32, is_handled: result != 0 }
    }

    fn on_softirq(number: c_uint) {
        Fields::Softirq(number)
    }

    fn on_vector(vector: c_int) {
        Fields::Vector(vector as u32)
    }

    fn on_nmi(handler: *mut c_void, nanoseconds: i64, handled: c_int) {
        Fields::Nmi { handler: handler as u64, nanoseconds, handled }
    }
}

#[inline(always)]
fn task_fields(task: Task<'_>) -> TaskFields {
    TaskFields {
        name: [task.name::<0>(), task.name::<1>()],
        pid: task.pid(),
        priority: task.priority(),
    }
}
