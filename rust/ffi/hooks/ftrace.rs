// SPDX-License-Identifier: GPL-2.0-only

//! A callback on the fentry sites.
//!
//! C header: `include/linux/ftrace.h`.

use crate::{arch, bindings, symbols::Kallsyms};
use core::{marker::PhantomData, mem::ManuallyDrop};
use kernel::{error::to_result, ffi::c_ulong, prelude::*, types::Opaque};

/// Which functions call back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sites<'a> {
    /// All, also those of modules that are loaded later.
    All,
    /// Those with these fentry sites. There must be some: to ftrace, none means all.
    Only(&'a [u64]),
}

impl Sites<'_> {
    /// Makes these the sites of `ops`, or changes nothing.
    ///
    /// # Safety
    ///
    /// `ops` is valid, and stays at its address until `ftrace_free_filter`.
    pub(crate) unsafe fn apply(self, ops: *mut bindings::ftrace_ops) -> Result {
        let (remove, reset) = (0, 1);
        to_result(match self {
            // SAFETY: `ops` is valid and stays in place, and a reset needs no pattern.
            Self::All => unsafe {
                bindings::ftrace_set_filter(ops, core::ptr::null_mut(), 0, reset)
            },
            Self::Only([]) => return Err(EINVAL),
            Self::Only(sites) => {
                let (list, count) = (sites.as_ptr().cast_mut().cast(), sites.len().try_into()?);
                // SAFETY: `ops` is valid and stays in place. The list is that long, and is only read.
                unsafe { bindings::ftrace_set_filter_ips(ops, list, count, remove, reset) }
            }
        })
    }
}

/// Frees the filter of an `ops` that has been unregistered. Returns `false`, and frees nothing, if
/// ftrace could not let go of it.
///
/// # Safety
///
/// `ops` is valid, and the caller does not use it again.
pub(crate) unsafe fn release(ops: *mut bindings::ftrace_ops) -> bool {
    // SAFETY: `ops` is valid, and the field is an aligned integer.
    let flags = unsafe { (&raw const (*ops).flags).read_volatile() };
    let is_released = flags & bindings::RFTRACE_OPS_ENABLED as c_ulong == 0;
    if is_released {
        // SAFETY: `ops` is valid, is not registered, and is not used again.
        unsafe { bindings::ftrace_free_filter(ops) };
    }
    is_released
}

/// The registers at a function's entry.
///
/// # Invariants
///
/// The pointer is to what ftrace has saved for an entry callback, which runs for all of `'a`.
#[derive(Clone, Copy)]
pub struct Registers<'a>(*mut bindings::ftrace_regs, PhantomData<&'a ()>);

impl Registers<'_> {
    /// # Safety
    ///
    /// The invariant holds.
    #[inline(always)]
    pub(crate) unsafe fn new(registers: *mut bindings::ftrace_regs) -> Self {
        Self(registers, PhantomData)
    }

    #[inline(always)]
    pub(crate) fn as_raw(self) -> *mut bindings::ftrace_regs {
        self.0
    }

    /// Those of the first six arguments.
    #[inline(always)]
    pub fn arguments(self) -> [u64; 6] {
        let mut arguments = [0; 6];
        // SAFETY: ftrace saves these registers for every callback, and there is room for all six.
        unsafe { bindings::rftrace_arguments(self.0, arguments.as_mut_ptr()) };
        arguments
    }
}

/// A call of a traced function.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    /// Its fentry site.
    pub site: u64,
    /// Its return address, as it was before any return hook replaced it. It is zero if that is
    /// lost, or lies too far from the kernel for a record to hold.
    pub caller: u64,
    /// What it was called with.
    pub registers: Registers<'a>,
}

/// Is called for each call of a traced function.
pub trait Handler: Send + Sync + 'static {
    /// Preemption may be on, and otherwise the rules of
    /// [`PreemptDisabled`](crate::context::PreemptDisabled) hold. There is no recursion guard: a
    /// traceable function called from here would call back for ever.
    fn call(&self, call: Call<'_>);
}

#[repr(C)]
struct OpsWithHandler<H> {
    ops: Opaque<bindings::ftrace_ops>,
    /// fgraph's and kretprobes'.
    trampolines: [c_ulong; 2],
    text_base: c_ulong,
    handler: H,
}

impl<H: Handler> OpsWithHandler<H> {
    #[inline(always)]
    fn is_unusable(&self, caller: c_ulong) -> bool {
        arch::is_unusable_caller(caller, self.trampolines, self.text_base)
    }

    #[inline(always)]
    fn call(&self, site: c_ulong, caller: c_ulong, registers: Registers<'_>) {
        self.handler.call(Call {
            site: site as u64,
            caller: caller as u64,
            registers,
        });
    }
}

/// An `ftrace_ops`. Dropping it waits for the callbacks that are running.
///
/// # Invariants
///
/// The ops are registered if `is_registered`.
pub struct Registration<H: Handler> {
    registered: ManuallyDrop<KBox<OpsWithHandler<H>>>,
    is_registered: bool,
}

// SAFETY: ftrace uses the ops under its own locks, from any task, and `H` is `Send`.
unsafe impl<H: Handler> Send for Registration<H> {}

impl<H: Handler> Registration<H> {
    /// Patches `sites` to call `handler`.
    pub fn new(symbols: &Kallsyms, handler: H, sites: Sites<'_>) -> Result<Self> {
        Self::idle(symbols, handler)?.start(sites)
    }

    /// Like [`Self::new`], but has ftrace save all registers if it can, as it does for a kprobe.
    pub(crate) fn saving_all_registers(
        symbols: &Kallsyms,
        handler: H,
        sites: Sites<'_>,
    ) -> Result<Self> {
        let this = Self::idle(symbols, handler)?;
        // SAFETY: The ops are valid, and ftrace does not know them yet.
        unsafe { (*this.ops()).flags = bindings::RFTRACE_OPS_SAVE_REGS as c_ulong };
        this.start(sites)
    }

    /// One that is not registered yet.
    pub(super) fn idle(symbols: &Kallsyms, handler: H) -> Result<Self> {
        // No flags: those for recursion and RCU put a helper and an indirect call before ours.
        let ops = Opaque::new(bindings::ftrace_ops {
            func: Some(callback::<H>),
            ..Default::default()
        });
        let registered = OpsWithHandler {
            ops,
            trampolines: [symbols.return_to_handler, symbols.kretprobe_trampoline],
            text_base: symbols.text_base() as c_ulong,
            handler,
        };
        Ok(Self {
            registered: ManuallyDrop::new(KBox::new(registered, GFP_KERNEL)?),
            is_registered: false,
        })
    }

    /// # Safety
    ///
    /// It is idle, and its handler has the claim on the trampoline at `address`.
    pub(super) unsafe fn set_trampoline(&mut self, address: c_ulong) {
        // SAFETY: The ops are valid, and ftrace does not know them yet.
        unsafe { (*self.ops()).trampoline = address };
    }

    /// Patches `sites` for an idle one.
    pub(super) fn start(mut self, sites: Sites<'_>) -> Result<Self> {
        self.set_sites(sites)?;
        // SAFETY: The ops are on the heap until `drop` unregisters them, inside the `OpsWithHandler<H>` that
        // `callback::<H>` expects.
        to_result(unsafe { bindings::register_ftrace_function(self.ops()) })?;
        self.is_registered = true;
        Ok(self)
    }

    pub(super) fn handler(&self) -> &H {
        &self.registered.handler
    }

    /// Changes the sites while it runs, or changes nothing.
    pub fn set_sites(&mut self, sites: Sites<'_>) -> Result {
        // SAFETY: The ops stay on the heap until `drop` has freed their filter.
        unsafe { sites.apply(self.ops()) }
    }

    pub(super) fn ops(&self) -> *mut bindings::ftrace_ops {
        (&raw const **self.registered).cast_mut().cast()
    }
}

impl<H: Handler> Drop for Registration<H> {
    fn drop(&mut self) {
        // SAFETY: The ops are registered. On success the function has waited for all callbacks.
        if self.is_registered && unsafe { bindings::unregister_ftrace_function(self.ops()) } != 0 {
            pr_err!(
                "ftrace has shut itself down and still calls rftrace, which must stay loaded\n"
            );
            return crate::modules::hold_self_forever();
        }
        // SAFETY: Neither the ops nor the box are used again.
        unsafe {
            if release(self.ops()) {
                ManuallyDrop::drop(&mut self.registered);
            }
        }
    }
}

/// # Safety
///
/// Called for a site, with its registers and the `ops` that start an `OpsWithHandler<H>`.
#[inline(never)]
pub(super) unsafe extern "C" fn callback<H: Handler>(
    site: c_ulong,
    caller: c_ulong,
    ops: *mut bindings::ftrace_ops,
    registers: *mut bindings::ftrace_regs,
) {
    // SAFETY: Unregistering waits for this call, and the handler is freed after that.
    let registered = unsafe { &*ops.cast::<OpsWithHandler<H>>() };
    if registered.is_unusable(caller) {
        // SAFETY: The arguments are ftrace's.
        return unsafe { recover_caller::<H>(site, caller, ops, registers) };
    }
    // SAFETY: The registers are this call's.
    registered.call(site, caller, unsafe { Registers::new(registers) });
}

/// Goes on with the return address that a graph tracer or a kretprobe has replaced, or else with none.
///
/// # Safety
///
/// As for [`callback`].
#[cold]
#[inline(never)]
unsafe fn recover_caller<H: Handler>(
    site: c_ulong,
    caller: c_ulong,
    ops: *mut bindings::ftrace_ops,
    registers: *mut bindings::ftrace_regs,
) {
    // SAFETY: Unregistering waits for this call, and the handler is freed after that.
    let registered = unsafe { &*ops.cast::<OpsWithHandler<H>>() };
    // SAFETY: The registration was made from `Kallsyms`, so the call is bound. It reads one of the
    // registers and this task's lists of return addresses, in code that is not traceable.
    let caller =
        unsafe { bindings::rftrace_true_caller(caller, registers, registered.trampolines[1]) };
    let caller = if registered.is_unusable(caller) {
        0
    } else {
        caller
    };
    // SAFETY: The registers are this call's.
    registered.call(site, caller, unsafe { Registers::new(registers) });
}
