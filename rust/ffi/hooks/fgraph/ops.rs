// SPDX-License-Identifier: GPL-2.0-only

//! [`Ops`]: one user of fgraph, from its allocation until no callback of its can run.

use crate::{
    bindings::{self, fgraph_ops},
    cpu,
    hooks::ftrace::{self, Sites},
    rcu, sched,
    symbols::Kallsyms,
};
use core::{mem::ManuallyDrop, slice};
use kernel::{error::to_result, ffi::c_int, prelude::*, types::Opaque};

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// fgraph does not know the ops.
    Idle,
    Registered,
    /// Registering failed, which can have started callbacks all the same.
    Refused,
    /// fgraph still points at the ops, but no longer calls through them.
    Abandoned,
}

/// An `fgraph_ops`. Dropping it stops it.
///
/// # Invariants
///
/// `state` is true of the ops. Unless it is `Idle`, the unexported functions are bound.
pub(super) struct Ops {
    raw: ManuallyDrop<KBox<Opaque<fgraph_ops>>>,
    state: State,
}

impl Ops {
    pub(super) fn new(ops: fgraph_ops) -> Result<Self> {
        Ok(Self {
            raw: ManuallyDrop::new(KBox::new(Opaque::new(ops), GFP_KERNEL)?),
            state: State::Idle,
        })
    }

    pub(super) fn as_raw(&self) -> *mut fgraph_ops {
        self.raw.get()
    }

    /// Changes the sites, or changes nothing.
    pub(super) fn set_sites(&mut self, sites: Sites<'_>) -> Result {
        // SAFETY: The ops stay on the heap until `drop` has freed their filter.
        unsafe { sites.apply(&raw mut (*self.as_raw()).ops) }
    }

    /// Patches `sites`.
    ///
    /// # Safety
    ///
    /// This is the first call. The ops have both callbacks, which may run until they are stopped.
    pub(super) unsafe fn register(&mut self, _: &Kallsyms, sites: Sites<'_>) -> Result {
        self.set_sites(sites)?;
        self.state = State::Refused;
        // SAFETY: `Kallsyms` shows that the call is bound. The ops are new, and on the heap until
        // they have been unregistered.
        to_result(unsafe { bindings::rftrace_register_ftrace_graph(self.as_raw()) })?;
        self.state = State::Registered;
        Ok(())
    }

    /// Their index among fgraph's users, and where their variable lies in a return stack. Neither
    /// changes while they are registered.
    pub(super) fn index_and_var_offset(&self) -> Result<(c_int, usize)> {
        if self.state != State::Registered {
            return Err(EINVAL);
        }
        let (ops, stack) = (
            self.as_raw(),
            super::current_with_return_stack()?.return_stack(),
        );
        // SAFETY: The call is bound, the ops are registered, and this task has a return stack.
        let (var, index) = unsafe { (bindings::rftrace_fgraph_get_task_var(ops), (*ops).idx) };
        Ok((index, (var as usize).wrapping_sub(stack as usize)))
    }

    /// Unregisters `all`, and waits for their callbacks, which takes no longer than for one.
    pub(super) fn stop(all: &mut [Self]) {
        let mut may_be_running = false;
        for ops in all.iter_mut().rev() {
            may_be_running |= matches!(ops.state, State::Registered | State::Refused);
            ops.unregister();
        }
        if may_be_running {
            // The first wait frees what callbacks use. The second frees the ops and our code, where
            // an old kernel's callback can be preempted before it looks for its hook.
            cpu::with_read_lock(rcu::wait_for_callbacks);
            sched::synchronize_rcu_tasks();
        }
    }

    fn unregister(&mut self) {
        let ops = self.as_raw();
        self.state = match self.state {
            State::Registered => {
                // SAFETY: By the invariant the call is bound, and the ops are registered.
                unsafe { bindings::rftrace_unregister_ftrace_graph(ops) };
                State::Idle
            }
            // SAFETY: By the invariant the call is bound, and the ops are valid and not registered.
            State::Refused if unsafe { bindings::rftrace_fgraph_abandon(ops) } => State::Abandoned,
            State::Refused | State::Idle => State::Idle,
            State::Abandoned => State::Abandoned,
        };
    }
}

impl Drop for Ops {
    fn drop(&mut self) {
        Self::stop(slice::from_mut(self));
        // SAFETY: Neither the ops nor the box are used again. They are left to the kernel if it had
        // no memory to unlist them, or still points at them; it no longer calls through them.
        unsafe {
            if !ftrace::release(&raw mut (*self.as_raw()).ops) {
                pr_warn!("fgraph had no memory to unpatch a tracer; other graph tracers may see its functions\n");
            } else if self.state != State::Abandoned {
                ManuallyDrop::drop(&mut self.raw);
            }
        }
    }
}
