// SPDX-License-Identifier: GPL-2.0-only

//! The tracepoints behind the scheduler probe.
//!
//! C headers: `include/trace/events/{cgroup,irq,lock,nmi,sched,task}.h`, `asm/trace/irq_vectors.h`.

use super::{if_present, string_words, with, Probes};
use crate::{
    arch::{CpuState, HAS_NMI_TRACEPOINT},
    bindings::{self, irqaction, task_struct},
    context::{self, PreemptDisabled, Task},
    locks::SleepingLock,
};
use kernel::{
    ffi::{c_char, c_int, c_uint, c_void},
    prelude::*,
    sync::Arc,
};
use rftrace_format::{
    architecture::Architecture,
    context::Context,
    sched::{Interrupt, RunState, VECTORS},
};

/// Is told of the scheduler's work, under the same rules as a tracing callback.
pub trait Handler: Send + Sync + 'static {
    /// The running task has made `child`, which has not run yet.
    fn on_fork(&self, cpu: PreemptDisabled<'_>, child: Task<'_>);
    /// The running task's `exec` has reached its point of no return.
    fn on_exec(&self, cpu: PreemptDisabled<'_>);
    /// `task` is about to get `name`.
    fn on_rename(&self, cpu: PreemptDisabled<'_>, task: Task<'_>, name: [u64; 2]);
    /// Some tasks have been moved to another cgroup.
    fn on_cgroup_move(&self, cpu: PreemptDisabled<'_>);

    /// The running task is leaving the CPU in `state`, and `next` gets it. Interrupts are off.
    fn on_switch(&self, cpu: PreemptDisabled<'_>, state: RunState, next: Task<'_>);
    /// `task` is being woken. It may still be on its way off another CPU.
    fn on_wakeup(&self, cpu: PreemptDisabled<'_>, task: Task<'_>);
    /// The running task begins to wait for `lock`. It can do so again without an end in between.
    fn on_contention(&self, cpu: PreemptDisabled<'_>, lock: SleepingLock);
    /// A wait for the lock at `address` is over. That can be any lock, also an interrupt's spinlock.
    fn on_contention_end(&self, cpu: PreemptDisabled<'_>, address: u64);
    /// An interrupt's handler begins.
    fn on_interrupt_entry(&self, cpu: PreemptDisabled<'_>, source: Interrupt);
    /// It ends. While the probes come or go, either of the two can be missed.
    fn on_interrupt_exit(&self, cpu: PreemptDisabled<'_>, source: Interrupt);
    /// The scheduler begins to preempt the running task. Older kernels do not tell.
    fn on_preemption(&self, cpu: PreemptDisabled<'_>);

    /// The scheduler returns to the running task, whether or not it has preempted that.
    fn on_scheduler_exit(&self, cpu: PreemptDisabled<'_>);

    /// An NMI's handler has run for so many nanoseconds.
    fn on_nmi(&self, cpu: PreemptDisabled<'_>, duration: u64);
}

impl<H: Handler> Probes<H> {
    /// For forks, execs, renames and moves between cgroups. `sched_process_fork` would miss io_uring's threads.
    pub fn on_task_changes(handler: Arc<H>) -> Result<Self> {
        let mut this = Self::new(handler);
        // SAFETY: Each function has its tracepoint's prototype, and takes an `H`.
        unsafe {
            this.add("task_newtask", "", on_fork::<H> as *mut c_void)?;
            this.add("sched_prepare_exec", "", on_exec::<H> as *mut c_void)?;
            this.add("task_rename", "", on_rename::<H> as *mut c_void)?;
            if_present(this.add("cgroup_attach_task", "", on_cgroup_move::<H> as *mut c_void))?;
        }
        Ok(this)
    }

    /// For context switches.
    pub fn on_switches(handler: Arc<H>) -> Result<Self> {
        let mut this = Self::new(handler);
        // SAFETY: The function has the tracepoint's prototype, and takes an `H`.
        unsafe { this.add("sched_switch", "", on_switch::<H> as *mut c_void)? };
        Ok(this)
    }

    /// For wakeups, waits for locks, and interrupts.
    pub fn on_wakeups_and_interrupts(handler: Arc<H>) -> Result<Self> {
        let mut this = Self::new(handler);
        // SAFETY: Each function has its tracepoint's prototype, and takes an `H`.
        unsafe {
            this.add("sched_waking", "", on_wakeup::<H> as *mut c_void)?;
            this.add("contention", "_end", on_contention_end::<H> as *mut c_void)?;
            this.add("contention", "_begin", on_contention::<H> as *mut c_void)?;
            if HAS_NMI_TRACEPOINT {
                this.add("nmi_handler", "", on_nmi::<H> as *mut c_void)?;
            }
            this.add("irq_handler", "_exit", on_device_exit::<H> as *mut c_void)?;
            this.add("irq_handler", "_entry", on_device_entry::<H> as *mut c_void)?;
            this.add("softirq", "_exit", on_softirq::<H, false> as *mut c_void)?;
            this.add("softirq", "_entry", on_softirq::<H, true> as *mut c_void)?;
            if_present(
                this.add("sched_exit_tp", "", on_scheduler_exit::<H> as *mut c_void)
                    .and_then(|()| {
                        this.add("sched_entry_tp", "", on_scheduler_entry::<H> as *mut c_void)
                    }),
            )?;
        }
        macro_rules! add_vectors {
            ($($index:literal)*) => {
                kernel::static_assert!([$($index),*].len() == VECTORS.len());
                $(this.add_vector::<$index>()?;)*
            };
        }
        add_vectors!(0 1 2 3 4 5 6 7 8 9 10);
        Ok(this)
    }

    fn add_vector<const INDEX: u32>(&mut self) -> Result {
        let name = VECTORS[INDEX as usize];
        // SAFETY: All vectors' tracepoints have the functions' prototype, which take an `H`.
        let added = unsafe {
            self.add(name, "_exit", on_vector::<H, INDEX, false> as *mut c_void)
                .and_then(|()| self.add(name, "_entry", on_vector::<H, INDEX, true> as *mut c_void))
        };
        if_present(added)
    }
}

/// Defines probes. Each is unsafe to call but from its tracepoint, with an `H` as its data.
macro_rules! probes {
    ($(fn $name:ident $(<$(const $constant:ident: $kind:ty),*>)?
        ($handler:ident, $cpu:ident $(, $argument:tt: $type:ty)*) $body:block)*) => {$(
        /// # Safety
        ///
        /// The caller is the tracepoint, and `data` is a live `H`.
        unsafe extern "C" fn $name<H: Handler $($(, const $constant: $kind)*)?>(
            data: *mut c_void $(, $argument: $type)*
        ) {
            let work = |$handler: &H, $cpu: PreemptDisabled<'_>| $body;
            // SAFETY: `data` is a live `H`.
            unsafe { with(data, work) }
        }
    )*};
}

probes! {
    fn on_fork(handler, cpu, child: *mut task_struct, _: u64) {
        // SAFETY: A tracepoint's task stays live during the call.
        handler.on_fork(cpu, unsafe { Task::from_raw(child) })
    }

    fn on_exec(handler, cpu, _: *mut task_struct, _: *mut c_void) {
        handler.on_exec(cpu)
    }

    fn on_rename(handler, cpu, task: *mut task_struct, name: *const c_char) {
        // SAFETY: A tracepoint's task stays live during the call, and the name is a C string.
        let (task, name) = unsafe { (Task::from_raw(task), string_words(name)) };
        handler.on_rename(cpu, task, name)
    }

    fn on_cgroup_move(
        handler, cpu, _: *mut c_void, _: *const c_char, _: *mut task_struct, _: bool
    ) {
        handler.on_cgroup_move(cpu)
    }

    fn on_switch(
        handler, cpu, is_preempted: bool, _: *mut task_struct, next: *mut task_struct, state: c_uint
    ) {
        // A preempted task stays on its run queue, whatever state it has set.
        let state = context::run_state(if is_preempted { 0 } else { state });
        // SAFETY: A tracepoint's task stays live during the call.
        handler.on_switch(cpu, state, unsafe { Task::from_raw(next) })
    }

    fn on_scheduler_entry(handler, cpu, is_preemption: bool) {
        if is_preemption {
            handler.on_preemption(cpu)
        }
    }

    fn on_scheduler_exit(handler, cpu, _: bool) {
        handler.on_scheduler_exit(cpu)
    }

    fn on_wakeup(handler, cpu, task: *mut task_struct) {
        // SAFETY: A tracepoint's task stays live during the call.
        handler.on_wakeup(cpu, unsafe { Task::from_raw(task) })
    }

    fn on_contention(handler, cpu, lock: *mut c_void, flags: c_uint) {
        if let Some(lock) = SleepingLock::of_contention(lock, flags) {
            handler.on_contention(cpu, lock)
        }
    }

    fn on_contention_end(handler, cpu, lock: *mut c_void, _: c_int) {
        handler.on_contention_end(cpu, lock as u64)
    }

    fn on_nmi(handler, cpu, _: *mut c_void, duration: i64, _: c_int) {
        handler.on_nmi(cpu, duration.max(0) as u64)
    }

    fn on_device_entry(handler, cpu, irq: c_int, action: *mut irqaction) {
        if is_pseudo_nmi() {
            // SAFETY: The function writes this CPU's variable, and NMIs do not nest.
            return unsafe { bindings::rftrace_nmi_begins() };
        }
        // SAFETY: The action is live while its handler is being called.
        handler.on_interrupt_entry(cpu, unsafe { source_of(irq, action) })
    }

    fn on_device_exit(handler, cpu, irq: c_int, action: *mut irqaction, _: c_int) {
        if is_pseudo_nmi() {
            // SAFETY: The function uses this CPU's variables, and NMIs do not nest.
            return handler.on_nmi(cpu, unsafe { bindings::rftrace_nmi_duration() });
        }
        // SAFETY: The action is live while its handler is being called.
        handler.on_interrupt_exit(cpu, unsafe { source_of(irq, action) })
    }

    fn on_softirq<const IS_ENTRY: bool>(handler, cpu, number: c_uint) {
        report::<IS_ENTRY>(handler, cpu, Interrupt::Softirq(number))
    }

    fn on_vector<const INDEX: u32, const IS_ENTRY: bool>(handler, cpu, _: c_int) {
        report::<IS_ENTRY>(handler, cpu, Interrupt::Vector(INDEX))
    }
}

/// # Safety
///
/// `action` is live.
#[inline(always)]
unsafe fn source_of(irq: c_int, action: *mut irqaction) -> Interrupt {
    // SAFETY: `action` is live.
    let name = unsafe { (*action).name };
    if Architecture::NATIVE != Architecture::Arm64 || name.is_null() {
        return Interrupt::Device(irq as u32);
    }
    // SAFETY: A handler's name is a C string that lasts as long as its action.
    Interrupt::of_arm64_handler(irq as u32, unsafe { string_words(name) })
}

/// Whether the interrupt whose handler is being called is an NMI.
#[inline(always)]
fn is_pseudo_nmi() -> bool {
    !HAS_NMI_TRACEPOINT && CpuState::count_now() & Context::NMI_DEPTH != 0
}

#[inline(always)]
fn report<const IS_ENTRY: bool>(
    handler: &impl Handler,
    cpu: PreemptDisabled<'_>,
    source: Interrupt,
) {
    if IS_ENTRY {
        handler.on_interrupt_entry(cpu, source);
    } else {
        handler.on_interrupt_exit(cpu, source);
    }
}
