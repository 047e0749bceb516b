// SPDX-License-Identifier: GPL-2.0-only

//! [`OwnEntry`]: a graph tracer's entries through rftrace's trampoline.
//!
//! The sites belong to an `ftrace_ops` of ours, whose callbacks push fgraph's frames themselves. The
//! `fgraph_ops` stay registered on a placeholder, for their index, the return stacks and the
//! returns. So stack traces, and tasks that sleep past our unload, see no difference.
//!
//! ftrace calls the users of a shared site from the newest to the oldest. Our ops are older than
//! fgraph's, so there they find the frame that fgraph has pushed for others, and join it.

use super::{
    frame_proof,
    ops::Ops,
    return_stack::{self, ReturnStack},
    EntryState, FastEntry, GraphFrame, GraphSites, Handler, Hooked, TaskVar,
};
use crate::{
    arch,
    bindings::{self, ftrace_regs},
    context::PreemptDisabled,
    hooks::{
        ftrace::{self, Call, Sites},
        trampoline::{self, site_below, site_filters, Claim, Kind, Obstacle, SiteFilter},
    },
    symbols::Kallsyms,
};
use core::{
    marker::PhantomData,
    ptr,
    sync::atomic::{AtomicU8, Ordering},
};
use kernel::{
    ffi::{c_ulong, c_void},
    prelude::*,
    sync::Arc,
};

const HOOK: usize = bindings::RFTRACE_TRAMPOLINE_HOOK as usize;
/// For fast entries, one of these two holds the handler again, or its delegate.
const FAST_HOOK: usize = bindings::RFTRACE_FAST_HOOK as usize;
const DELEGATE_HOOK: usize = bindings::RFTRACE_DELEGATE_HOOK as usize;
const NOT_FIRST: Obstacle = Obstacle("another graph tracer was first");
const FRAME_DIFFERS: Obstacle = Obstacle("this kernel's fgraph pushes other frames than expected");

/// What [`frame_proof`] has found.
static PROOF: AtomicU8 = AtomicU8::new(UNTRIED);
const UNTRIED: u8 = 0;
const PROVED: u8 = 1;
const DISPROVED: u8 = 2;

/// What would keep a new registration from using the trampoline.
pub fn obstacle() -> Option<Obstacle> {
    Kind::Graph
        .obstacle()
        .or(if !bindings::RFTRACE_FGRAPH_WAS_READ {
            Some(Obstacle(
                "fgraph's frames are known only for Linux 6.12 and 7.3",
            ))
        } else if !trampoline::has_fgraph_data() {
            Some(Obstacle("this kernel lacks CONFIG_KALLSYMS_ALL"))
        } else if PROOF.load(Ordering::Relaxed) == DISPROVED {
            Some(FRAME_DIFFERS)
        } else {
            super::has_users().then_some(NOT_FIRST)
        })
}

/// The handler of the sites that have other users too.
struct SharedSites<H: Handler>(Claim<H>);

/// The sites of a [`Registration`](super::Registration) that has the trampoline.
pub(super) struct OwnEntry<H: Handler>(ftrace::Registration<SharedSites<H>>);

impl<H: Handler> OwnEntry<H> {
    /// Patches the sites, and registers `ops` on the placeholder. Calls are turned away until
    /// [`Self::set_hook`]. After an obstacle the caller drops the ops, which may be registered.
    ///
    /// # Safety
    ///
    /// The ops are new, and their return callback may run until they are stopped.
    pub(super) unsafe fn start(
        symbols: &Kallsyms,
        recorder: &Arc<H::Recorder>,
        ops: &mut Ops,
        GraphSites {
            traced,
            placeholder,
        }: GraphSites<'_>,
    ) -> Result<Result<Self, Obstacle>> {
        const { assert!(matches!(H::KIND, Kind::Graph)) };
        let claim = match obstacle().map_or_else(|| Claim::new(recorder), Err) {
            Ok(claim) => claim,
            Err(obstacle) => return Ok(Err(obstacle)),
        };
        site_filters::pass_all();
        let address = claim.address();
        let mut registration = ftrace::Registration::idle(symbols, SharedSites(claim))?;
        // SAFETY: The handler has the claim.
        unsafe { registration.set_trampoline(address) };
        let this = Self(registration.start(traced)?);
        // Only now is it certain that whoever registers fgraph's `ftrace_ops` comes after ours.
        if super::has_users() {
            return Ok(Err(NOT_FIRST));
        }

        // SAFETY: The ops are new, and get their second callback. The claim makes us the only ones
        // to change `rftrace_fgraph` or to prove anything, and the trampoline has no hook.
        let is_same = unsafe {
            bindings::rftrace_set_refusing_entry(ops.as_raw());
            ops.register(symbols, Sites::Only(&[placeholder]))?;
            let (index, var_offset) = ops.index_and_var_offset()?;
            let fgraph = &raw mut bindings::rftrace_fgraph;
            (*fgraph).frame_word = return_stack::top_word_for(index) as c_ulong;
            (&raw mut (*fgraph).var_offset).write_volatile(var_offset as c_ulong);
            if PROOF.load(Ordering::Relaxed) == PROVED {
                return Ok(Ok(this));
            }
            frame_proof::compare(placeholder)
        };
        let Some(is_same) = is_same else {
            return Ok(Err(NOT_FIRST));
        };
        PROOF.store(if is_same { PROVED } else { DISPROVED }, Ordering::Relaxed);
        Ok(is_same.then_some(this).ok_or(FRAME_DIFFERS))
    }

    /// Gives the entries to `handler`, or to nobody.
    ///
    /// # Safety
    ///
    /// The ops of [`Self::start`] are registered, and stay so until there is no handler. That stays
    /// valid until callbacks have been waited for after the next call.
    pub(super) unsafe fn set_hook(&self, handler: Option<&H>) {
        let hook = handler.map_or(ptr::null_mut::<c_void>(), super::hook_of);
        let (fast_index, fast_hook) = handler.map_or((FAST_HOOK, hook), fast_hook_of);
        let unused_index = FAST_HOOK + DELEGATE_HOOK - fast_index;
        // SAFETY: The indexes are in bounds, the claim makes them ours, and each gets its own type.
        unsafe {
            bindings::rftrace_set_hook(HOOK as u32, hook);
            bindings::rftrace_set_hook(fast_index as u32, fast_hook);
            bindings::rftrace_set_hook(unused_index as u32, ptr::null_mut());
        }
        let var = handler.map_or(u64::MAX, H::var_outside_roots);
        let SharedSites(claim) = self.0.handler();
        claim
            .state()
            .var_outside_roots
            .store(var, Ordering::Release);
    }

    pub(super) fn set_sites(&mut self, sites: Sites<'_>) -> Result {
        self.0.set_sites(sites)
    }

    pub(super) fn set_filter(&mut self, filter: SiteFilter, sites: impl Iterator<Item = u64>) {
        site_filters::pass_only(filter, sites);
    }
}

impl<H: Handler> ftrace::Handler for SharedSites<H> {
    #[inline(always)]
    fn call(&self, call: Call<'_>) {
        let registers = call.registers.as_raw();
        // SAFETY: ftrace calls ops that were allocated through its list, whose recursion lock turns
        // preemption off. It has saved the registers of this call, whose function has not begun.
        unsafe {
            let place = bindings::rftrace_return_address_place(registers).cast();
            enter::<H, true>(PreemptDisabled::assume(), call.site, place, registers);
        }
    }
}

/// Which hook takes `handler`'s fast entries, and what it holds.
pub(super) fn fast_hook_of<H: Handler>(handler: &H) -> (usize, *mut c_void) {
    match handler.delegate() {
        Some(delegate) => (DELEGATE_HOOK, super::hook_of(delegate)),
        None => (FAST_HOOK, super::hook_of(handler)),
    }
}

/// The handler that has the trampoline, if there is one.
#[inline(always)]
fn handler<H: Handler>(_: PreemptDisabled<'_>) -> Option<&H> {
    // SAFETY: Only one type can be linked, so a hook is an `H`. Whoever takes it away waits for the
    // token's RCU section.
    unsafe { arch::this_cpu_hook::<HOOK>().cast::<H>().as_ref() }
}

/// Does for one call what fgraph's entry does, under any settings.
///
/// # Safety
///
/// The call's function has not begun. `place` holds its return address, and `registers` are its own
/// or null.
#[inline(never)]
unsafe fn enter<H: Handler, const IS_SHARED: bool>(
    cpu: PreemptDisabled<'_>,
    site: u64,
    place: *mut u64,
    registers: *mut ftrace_regs,
) {
    let Some(handler) = handler::<H>(cpu) else {
        return;
    };
    // SAFETY: The trampoline has a hook.
    let Some(stack) = (unsafe { ReturnStack::for_call(cpu, place) }) else {
        return;
    };
    // SAFETY: The function reads the task and the preemption count.
    if stack.may_be_recursing() && unsafe { bindings::rftrace_holds_recursion_lock_twice() } {
        return;
    }
    let offer = |below| {
        let (var, entry) = (
            TaskVar(stack.task_var(), PhantomData),
            EntryState(registers, PhantomData),
        );
        handler
            .entry(cpu, var, entry, GraphFrame { site, below })
            .get()
    };
    if IS_SHARED && stack.join(site, place, || offer(stack.depth())) {
        return;
    }
    let Some(length) = stack.length_with_room() else {
        // SAFETY: Preemption is off, and a hook shows that fgraph's data was found.
        unsafe {
            // fgraph has counted a call that its other users want too.
            if !(IS_SHARED && bindings::rftrace_fgraph_has_site(site as c_ulong)) {
                bindings::rftrace_add_overruns(1);
            }
        }
        return;
    };
    // SAFETY: There is room, and the call is about to begin.
    unsafe {
        if !offer(stack.push(length, site, place)) {
            stack.pop();
        }
    }
}

/// # Safety
///
/// The graph trampoline is the caller. `place` holds the call's return address, and `registers` are
/// its `ftrace_regs`.
#[doc(hidden)]
#[inline(always)]
pub unsafe fn on_entry<H: Handler>(place: *mut u64, registers: *mut ()) {
    // SAFETY: The trampoline runs before the function.
    PreemptDisabled::run(|cpu| unsafe {
        enter::<H, false>(cpu, site_below(place), place, registers.cast())
    });
}

/// # Safety
///
/// The graph trampoline is the caller, with preemption off. `place` holds the call's return address.
#[doc(hidden)]
#[inline(always)]
pub unsafe fn on_fast_entry<H: Handler, const HAS_ROOTS: bool>(place: *mut u64) {
    // SAFETY: Preemption is off, and the trampoline runs before the function. The hooks are from
    // `fast_hook_of` for the one type that is linked, and last to the end of this RCU section.
    unsafe {
        if let Some(handler) = arch::this_cpu_hook::<FAST_HOOK>().cast::<H>().as_ref() {
            return handler.push_and_enter::<HAS_ROOTS>(NewCall::new(place));
        }
        let delegate = arch::this_cpu_hook::<DELEGATE_HOOK>().cast::<H::Delegate>();
        if let Some(delegate) = delegate.as_ref() {
            delegate.push_and_enter::<HAS_ROOTS>(NewCall::new(place));
        }
    }
}

/// # Safety
///
/// As for [`on_fast_entry`].
#[doc(hidden)]
#[inline(always)]
pub unsafe fn on_muting_entry<H: Handler>(place: *mut u64) {
    // SAFETY: Preemption is off, and the trampoline runs before the function.
    unsafe {
        if let Some(handler) = handler::<H>(PreemptDisabled::assume()) {
            handler.muting_entry(NewCall::new(place));
        }
    }
}

/// A call that has no frame yet.
///
/// # Invariants
///
/// Preemption is off for `'a`, in which the trampoline has had a hook. The call's function does not
/// begin before that ends, and `place` is the trampoline's argument.
pub struct NewCall<'a, H> {
    place: *mut u64,
    _callback: PhantomData<(PreemptDisabled<'a>, H)>,
}

impl<'a, H: Handler> NewCall<'a, H> {
    /// # Safety
    ///
    /// The invariant holds.
    #[inline(always)]
    unsafe fn new(place: *mut u64) -> Self {
        Self {
            place,
            _callback: PhantomData,
        }
    }

    /// Pushes its frame, and takes that back unless `offer` hooks the call. In an unusual state,
    /// [`Handler::entry`] is asked instead, or nobody. Neither gets registers.
    #[inline(always)]
    pub fn push(
        self,
        offer: impl FnOnce(PreemptDisabled<'a>, TaskVar<'a>, EntryState<'a>, GraphFrame) -> Hooked,
    ) {
        let place = self.place;
        // SAFETY: The invariant is all that these ask of the call and the CPU. A frame is pushed only
        // if there is room, and popped only by the callback that has pushed it.
        unsafe {
            let cpu = PreemptDisabled::assume();
            let Some(stack) = ReturnStack::for_call(cpu, place) else {
                return;
            };
            let (site, length) = (site_below(place), stack.length_with_room());
            let Some(length) = length.filter(|_| !stack.may_be_recursing()) else {
                return enter::<H, false>(cpu, site, place, ptr::null_mut());
            };
            let below = stack.push(length, site, place);
            let (var, entry) = (
                TaskVar(stack.task_var(), PhantomData),
                EntryState(ptr::null_mut(), PhantomData),
            );
            if !offer(cpu, var, entry, GraphFrame { site, below }).get() {
                pop_refused(cpu);
            }
        }
    }
}

/// It takes no argument, so that the fast path keeps none in a register.
///
/// # Safety
///
/// The caller has pushed the top frame, whose call has not begun.
#[cold]
#[inline(never)]
unsafe fn pop_refused(cpu: PreemptDisabled<'_>) {
    // SAFETY: The caller has pushed that frame in this callback.
    unsafe { ReturnStack::after_push(cpu).pop() };
}
