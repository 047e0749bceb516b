// SPDX-License-Identifier: GPL-2.0-only

//! Callbacks on entry and return, through the kernel's graph infrastructure.
//!
//! fgraph replaces a function's return address and keeps the real one on a stack of the task's,
//! where the unwinder finds it. A task that sleeps past our unload returns into the kernel's text.
//!
//! Each instance has a [`Registration`] of its own. fgraph then keeps, for each, the set of sites, a
//! word in every task, and a bit in every frame that says who wants the return.
//!
//! C header: `include/linux/ftrace.h`.

mod callbacks;
pub mod entry;
mod frame;
mod frame_proof;
mod open_calls;
mod ops;
mod proof;
mod return_stack;
mod slot;
mod tasks;

pub use entry::NewCall;
pub use frame::{EntryState, GraphFrame, ReturnState, TaskVar};
pub use proof::{features, test_features, test_features_if_alone};
pub use slot::Slot;
pub use tasks::LockedTask;

use super::{
    calibration::Calls,
    ftrace::Sites,
    trampoline::{self, Linked, Obstacle, SiteFilter},
};
use crate::{
    arch,
    bindings::{self, fgraph_ops},
    context::{PreemptDisabled, Task},
    cpu, rcu,
    symbols::Kallsyms,
};
use callbacks::Callback;
use core::{ptr, slice, sync::atomic::Ordering};
use entry::OwnEntry;
use kernel::{
    ffi::{c_int, c_ulong, c_void},
    prelude::*,
    sync::Arc,
};
use ops::Ops;

/// Whether a call's return is wanted, in the form that fgraph takes, so that an entry callback can
/// end in a jump.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Hooked(c_int);

impl Hooked {
    /// Makes one.
    #[inline(always)]
    pub fn new(is_hooked: bool) -> Self {
        Self(is_hooked.into())
    }

    /// Reads it.
    #[inline(always)]
    pub fn get(self) -> bool {
        self.0 != 0
    }
}

/// Takes an entry for `H` where the trampoline has seen that the task is selected, and that no flag
/// of `FOR_ANY_GRAPH_ENTRY` is set.
pub trait FastEntry<H> {
    /// A function is being entered, and has no frame yet.
    fn push_and_enter<const HAS_ROOTS: bool>(&self, call: NewCall<'_, H>);
}

/// Is called for entries and returns.
pub trait Handler: FastEntry<Self> + Linked + Sized + Send + Sync + 'static {
    /// What may take its fast entries.
    type Delegate: FastEntry<Self> + Sync;

    /// Takes the fast entries in its place. It is asked for once, which spares each call a test.
    fn delegate(&self) -> Option<&Self::Delegate>;

    /// A function is being entered.
    fn entry(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        entry: EntryState<'_>,
        frame: GraphFrame,
    ) -> Hooked;

    /// A [`FastEntry`] but for the flag `MUTING`. There may be roots.
    fn muting_entry(&self, call: NewCall<'_, Self>);

    /// The variable of a task whose calls it refuses if there are roots, but for those of the
    /// functions given to [`Registration::set_roots`].
    fn var_outside_roots(&self) -> u64;

    /// A function is returning. An earlier registration may have hooked it, even one of an earlier load.
    fn exit(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        returning: ReturnState<'_>,
        frame: GraphFrame,
    );
}

/// An `fgraph_ops`. Dropping it waits for the callbacks that are running.
///
/// # Invariants
///
/// It has claimed `slot`, whose hook is null or points to `handler`. So does the trampoline's, if
/// there is an `own_entry`. If the slot is bound, the ops are registered.
pub struct Registration<H: Handler> {
    ops: Ops,
    own_entry: Option<OwnEntry<H>>,
    /// Why there is no `own_entry`.
    obstacle: Option<Obstacle>,
    handler: KBox<H>,
    slot: Slot,
}

// SAFETY: ftrace uses the ops under its own locks, from any task, and `H` is `Send`.
unsafe impl<H: Handler> Send for Registration<H> {}

/// Where a [`Registration`] is called.
#[derive(Clone, Copy)]
pub struct GraphSites<'a> {
    /// The functions to trace.
    pub traced: Sites<'a>,
    /// One that is hardly ever called, for fgraph to patch while the trampoline has the others.
    pub placeholder: u64,
}

impl<H: Handler> Registration<H> {
    /// Patches `sites` to call `handler`. Fails with `EBUSY` if `slot` has a registration.
    pub fn new(
        symbols: &Kallsyms,
        slot: Slot,
        recorder: &Arc<H::Recorder>,
        handler: H,
        sites: GraphSites<'_>,
    ) -> Result<Self> {
        let new_ops = || {
            Ops::new(fgraph_ops {
                entryfunc: Some(Callback::for_slot::<H>(slot)),
                retfunc: Some(Callback::for_slot::<H>(slot)),
                ..Default::default()
            })
        };
        let (ops, handler) = (new_ops()?, KBox::new(handler, GFP_KERNEL)?);
        slot.claim()?;
        let mut this = Self {
            ops,
            own_entry: None,
            obstacle: None,
            handler,
            slot,
        };
        // SAFETY: The ops are new each time, and have the callbacks of a slot that is ours until
        // `drop` has stopped them.
        unsafe {
            match OwnEntry::start(symbols, recorder, &mut this.ops, sites)? {
                Ok(own_entry) => this.own_entry = Some(own_entry),
                Err(obstacle) => {
                    (this.obstacle, this.ops) = (Some(obstacle), new_ops()?);
                    this.ops.register(symbols, sites.traced)?;
                }
            }
        }

        let (index, var_offset) = this.ops.index_and_var_offset()?;
        // SAFETY: We have claimed the slot, and it has no hook yet. The handler is kept until it has
        // been unhooked and callbacks have been waited for.
        unsafe {
            slot.bind(index, var_offset);
            this.set_hooks(Some(&this.handler));
        }
        Ok(this)
    }

    /// Why its entries do not come through rftrace's trampoline, unless they do.
    pub fn obstacle(&self) -> Option<Obstacle> {
        self.obstacle
    }

    /// Names every function that the handler may hook in a task outside the roots.
    pub fn set_roots(&mut self, sites: impl Iterator<Item = u64>) {
        if let Some(own_entry) = &mut self.own_entry {
            own_entry.set_filter(SiteFilter::Roots, sites);
        }
    }

    /// Tells rftrace's trampoline which calls have fetch programs, and so need their registers.
    pub fn set_programs(&mut self, sites: impl Iterator<Item = u64>) {
        if let Some(own_entry) = &mut self.own_entry {
            own_entry.set_filter(SiteFilter::Programs, sites);
        }
    }

    /// Returns come first, so that no call is hooked whose return would be missed.
    ///
    /// # Safety
    ///
    /// A handler needs the slot to be bound, and stays valid until callbacks have been waited for
    /// after the next call.
    unsafe fn set_hooks(&self, handler: Option<&H>) {
        // SAFETY: The slot is ours, callbacks test for null, and the ops stay registered for as
        // long as there is a handler.
        unsafe {
            self.slot.set_hook(handler.map_or(ptr::null_mut(), hook_of));
            if let Some(own_entry) = &self.own_entry {
                own_entry.set_hook(handler);
            }
        }
    }

    /// The handler that is being called.
    pub fn handler(&self) -> &H {
        &self.handler
    }

    /// Hands the callbacks to another handler without patching anything, or changes nothing.
    pub fn replace(&mut self, handler: H) -> Result {
        let handler = KBox::new(handler, GFP_KERNEL)?;
        // SAFETY: The slot is ours and bound. Both handlers are kept for as long as a callback can
        // use them: the old one until after the wait.
        unsafe { self.set_hooks(Some(&handler)) };
        cpu::with_read_lock(rcu::wait_for_callbacks);
        self.handler = handler;
        Ok(())
    }

    /// The nanoseconds of a round of `calls` that go to `handler` and to no instance. The task's
    /// variable starts as what `var_for` makes of the number of its frames.
    pub fn time_stand_in(
        &self,
        handler: &H,
        recorder: &H::Recorder,
        var_for: impl FnOnce(u32) -> u64,
        calls: Calls,
    ) -> Result<u64> {
        let task = current_with_return_stack()?;
        // SAFETY: The slot is bound, and the task has a return stack.
        let var = unsafe { self.slot.task_var_unchecked(task) };
        let state = trampoline::state_of(recorder).map_err(|_| EINVAL)?;
        recorder
            .var_outside_roots
            .store(handler.var_outside_roots(), Ordering::Relaxed);
        let (fast_index, fast_hook) = entry::fast_hook_of(handler);
        let stand_in = bindings::rftrace_stand_in {
            slot: self.slot.number() as u32,
            hook: hook_of(handler),
            fast_index: fast_index as u32,
            fast_hook,
            trampoline_state: self
                .own_entry
                .as_ref()
                .map_or(ptr::null(), |_| state.cast()),
            task_var: var.0.cast(),
            value: var_for(task.frames()) as c_ulong,
            has_foreign_frames: calls.has_foreign_frames,
        };
        // SAFETY: The hooks have the types that their readers expect. Only this CPU sees them and the
        // state, and only during the call. The variable is the running task's.
        Ok(unsafe { bindings::rftrace_time_empty_calls(calls.count, calls.is_nested, &stand_in) })
    }

    /// Changes the sites while it runs, or changes nothing. Calls in progress still return to us.
    pub fn set_sites(&mut self, sites: Sites<'_>) -> Result {
        match &mut self.own_entry {
            Some(own_entry) => own_entry.set_sites(sites),
            None => self.ops.set_sites(sites),
        }
    }
}

impl<H: Handler> Drop for Registration<H> {
    fn drop(&mut self) {
        // SAFETY: There is no handler.
        unsafe { self.set_hooks(None) };
        self.own_entry = None;
        // fgraph clears the variables for a new user only if it is not the first. The kernel's
        // tracer would take what is left there for its own flags.
        if let Some(offset) = self.slot.var_offset() {
            cpu::with_read_lock(rcu::wait_for_callbacks);
            // SAFETY: By the invariant these variables are still ours, and no callback uses them.
            unsafe { bindings::rftrace_clear_task_vars(offset) };
        }
        Ops::stop(slice::from_mut(&mut self.ops));
        // SAFETY: The slot is ours. No callback for `H` can run any more, so it may get another type.
        unsafe { self.slot.release() };
    }
}

/// Whether any graph tracer is registered. Never, if the kernel has no symbols for its data.
fn has_users() -> bool {
    // SAFETY: The function reads one variable, if it has been found.
    unsafe { bindings::rftrace_fgraph_user_count() != 0 }
}

fn hook_of<H>(handler: &H) -> *mut c_void {
    ptr::from_ref(handler).cast_mut().cast()
}

/// A task that was forked while memory was short has no return stack.
fn current_with_return_stack() -> Result<Task<'static>> {
    // SAFETY: The running task outlives its own code, and a `Task` cannot be sent to another.
    let task = unsafe { Task::from_raw(arch::current()) };
    (!task.return_stack().is_null())
        .then_some(task)
        .ok_or(ENOMEM)
}
