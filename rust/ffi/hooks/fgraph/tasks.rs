// SPDX-License-Identifier: GPL-2.0-only

//! Visiting every task while it cannot start or stop running; see `shim/tasks.c`.

use super::{Handler, Registration, Slot, TaskVar};
use crate::{
    bindings,
    context::{self, PreemptDisabled, Task, TaskWithStack},
    tasks,
};
use core::{slice, sync::atomic::AtomicU64};
use rftrace_format::sched::RunState;

const RETURN_STACK_WORDS: usize = bindings::RFTRACE_RETURN_STACK_BYTES / 8;

/// A task whose scheduling state cannot change for `'a`.
///
/// # Invariants
///
/// The task has not exited, `task_call_func` holds its locks, and `slot` is bound.
#[derive(Clone, Copy)]
pub struct LockedTask<'a> {
    task: Task<'a>,
    state: RunState,
    slot: Slot,
}

impl<'a> LockedTask<'a> {
    /// The task.
    pub fn task(self) -> Task<'a> {
        self.task
    }

    /// Its state.
    pub fn state(self) -> RunState {
        self.state
    }

    /// Its task variable, unless it is running, and so using that itself.
    pub fn var(self) -> Option<TaskVar<'a>> {
        let has_var = self.state != RunState::Running && !self.task.return_stack().is_null();
        // SAFETY: The slot is bound and the task has a return stack. It is off every CPU, and the
        // locks keep it so.
        has_var.then(|| unsafe { self.slot.task_var_unchecked(self.task) })
    }

    /// The used words of its return stack. If the task is running, they can change meanwhile.
    pub fn return_stack(self) -> &'a [AtomicU64] {
        let (words, used) = (self.task.return_stack(), self.task.return_stack_length());
        if words.is_null() {
            return &[];
        }
        // SAFETY: A return stack is that many aligned words, and is freed only with its task, which
        // is live. The task writes them as whole words.
        unsafe { slice::from_raw_parts(words.cast(), used.min(RETURN_STACK_WORDS)) }
    }

    /// The return addresses on its stack, the innermost first. A running task has none.
    pub fn stack_trace(self, addresses: &mut [u64]) -> &[u64] {
        if self.state == RunState::Running {
            return &[];
        }
        let capacity = u32::try_from(addresses.len()).unwrap_or(u32::MAX);
        // SAFETY: The slice has room for that many words. The task has not exited, so it has its
        // stack, which cannot change while the locks keep it off every CPU.
        let depth = unsafe {
            bindings::rftrace_task_stack_trace(
                self.task.as_raw(),
                addresses.as_mut_ptr().cast(),
                capacity,
            )
        };
        addresses.get(..depth as usize).unwrap_or_default()
    }
}

impl<'a> From<LockedTask<'a>> for TaskWithStack<'a> {
    #[inline(always)]
    fn from(locked: LockedTask<'a>) -> Self {
        // INVARIANT: The task has not exited, and the locks keep it from doing so.
        Self(locked.task)
    }
}

impl<H: Handler> Registration<H> {
    /// Calls `visit` for each task but the idle ones, under the rules of a tracing callback. No
    /// instance sees the calls that this makes.
    pub fn for_each_task(&self, mut visit: impl FnMut(PreemptDisabled<'_>, LockedTask<'_>)) {
        tasks::for_each_locked(|task| {
            // SAFETY: The task's `pi_lock` is held, so preemption is off and the task is live.
            let (cpu, state, task) = unsafe {
                (
                    PreemptDisabled::assume(),
                    bindings::rftrace_locked_task_state(task),
                    Task::from_raw(task),
                )
            };
            let state = if task.is_on_cpu() {
                RunState::Running
            } else {
                context::run_state(state)
            };
            if state != RunState::Dead {
                // INVARIANT: The task has not exited, and borrowing the registration keeps the slot bound.
                let slot = self.slot;
                visit(cpu, LockedTask { task, state, slot });
            }
        });
    }
}
