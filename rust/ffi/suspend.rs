// SPDX-License-Identifier: GPL-2.0-only

//! [`Notifier`]: calls just before the machine stops for a suspend to RAM, a hibernation or a Xen
//! migration, and just after. Suspend to idle stops no clock, and makes none.
//!
//! C header: `include/linux/syscore_ops.h`.

use crate::{bindings, context::PreemptDisabled};
use kernel::{error::to_result, ffi::c_void, prelude::*, sync::Arc};

/// Both calls come on the only CPU that is online, with interrupts off and tasks frozen.
pub trait Handler: Send + Sync + 'static {
    /// The kernel's clocks still run.
    fn suspend(&self, cpu: PreemptDisabled<'_>);
    /// They run again. It also follows a `suspend` after which the machine has not slept.
    fn resume(&self, cpu: PreemptDisabled<'_>);
}

/// The registration. There can be one at a time.
///
/// # Invariants
///
/// The shim calls `notify::<H>` with the address of `_handler`.
pub struct Notifier<H: Handler> {
    _handler: Arc<H>,
}

impl<H: Handler> Notifier<H> {
    /// Registers `handler`, or fails with `EBUSY`.
    pub fn register(handler: Arc<H>) -> Result<Self> {
        let data = (&raw const *handler).cast_mut().cast();
        // SAFETY: `notify::<H>` takes an `H`, which is kept until `drop` has unregistered it.
        to_result(unsafe { bindings::rftrace_syscore_register(Some(notify::<H>), data) })?;
        Ok(Self { _handler: handler })
    }
}

impl<H: Handler> Drop for Notifier<H> {
    fn drop(&mut self) {
        // SAFETY: By the invariant it is registered. No call is running, since no task does during one.
        unsafe { bindings::rftrace_syscore_unregister() };
    }
}

/// # Safety
///
/// Interrupts are off, and `handler` is a live `H`.
unsafe extern "C" fn notify<H: Handler>(handler: *mut c_void, is_resuming: bool) {
    // SAFETY: With interrupts off nothing preempts this, and the handler is valid.
    let (cpu, handler) = unsafe { (PreemptDisabled::assume(), &*handler.cast::<H>()) };
    if is_resuming {
        handler.resume(cpu);
    } else {
        handler.suspend(cpu);
    }
}
