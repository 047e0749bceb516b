// SPDX-License-Identifier: GPL-2.0-only

//! [`Registration`]: the `function` tracer's `ftrace_ops`, with the trampoline if that can be had.

use super::{site_below, Claim, Kind, Linked, Obstacle};
use crate::{
    bindings::ftrace_ops,
    hooks::ftrace::{self, Call, Handler, Sites},
    symbols::Kallsyms,
};
use core::{
    ptr,
    sync::atomic::{AtomicPtr, Ordering},
};
use kernel::{ffi::c_ulong, prelude::*, sync::Arc};

/// The ops of the registration that has claimed the trampoline.
static OPS: AtomicPtr<ftrace_ops> = AtomicPtr::new(ptr::null_mut());

/// What would keep a new registration from using the trampoline.
pub fn obstacle() -> Option<Obstacle> {
    Kind::Function.obstacle()
}

/// The claim lies with the handler, which is kept for as long as ftrace may call anything.
struct Claimed<H: Linked> {
    handler: H,
    claim: Result<Claim<H>, Obstacle>,
}

impl<H: Handler + Linked> Handler for Claimed<H> {
    #[inline(always)]
    fn call(&self, call: Call<'_>) {
        self.handler.call(call);
    }
}

/// An `ftrace_ops`. Dropping it waits for the callbacks that are running.
pub struct Registration<H: Handler + Linked>(ftrace::Registration<Claimed<H>>);

impl<H: Handler + Linked> Registration<H> {
    /// Patches `sites` to call `handler`. The trampoline records most calls into `recorder` itself,
    /// just as the handler must.
    pub fn new(
        symbols: &Kallsyms,
        recorder: &Arc<H::Recorder>,
        handler: H,
        sites: Sites<'_>,
    ) -> Result<Self> {
        const { assert!(matches!(H::KIND, Kind::Function)) };
        let claim = Claim::new(recorder);
        let address = claim.as_ref().map(Claim::address).ok();
        let mut registration = ftrace::Registration::idle(symbols, Claimed { handler, claim })?;
        if let Some(address) = address {
            OPS.store(registration.ops(), Ordering::Release);
            // SAFETY: The handler has the claim, and `OPS` is what `on_entry` expects.
            unsafe { registration.set_trampoline(address) };
        }
        registration.start(sites).map(Self)
    }

    /// Changes the sites while it runs, or changes nothing.
    pub fn set_sites(&mut self, sites: Sites<'_>) -> Result {
        self.0.set_sites(sites)
    }

    /// Why it does not use the trampoline, unless it does.
    pub fn obstacle(&self) -> Option<Obstacle> {
        self.0.handler().claim.as_ref().err().copied()
    }
}

/// Hands the handler a call that the assembly does not record.
///
/// # Safety
///
/// The function trampoline is the caller. `place` holds the call's return address, and `registers`
/// are its `ftrace_regs`.
#[doc(hidden)]
#[inline(always)]
pub unsafe fn on_entry<H: Handler + Linked>(place: *mut u64, registers: *mut ()) {
    // SAFETY: A site calls the trampoline only for the ops in `OPS`, whose handler has the one type
    // that is linked to it. Unregistering those waits for this call.
    unsafe {
        let ops = OPS.load(Ordering::Acquire);
        ftrace::callback::<Claimed<H>>(
            site_below(place) as c_ulong,
            place.read() as c_ulong,
            ops,
            registers.cast(),
        );
    }
}
