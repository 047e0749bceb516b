// SPDX-License-Identifier: GPL-2.0-only

//! What fgraph tells a callback of its call and its task.

use super::INDEX;
use crate::{
    bindings::{self, ftrace_graph_ret, ftrace_regs},
    ftrace::Registers,
    pinned::Pinned,
};
use core::{
    arch::asm,
    marker::PhantomData,
    ptr,
    sync::atomic::{AtomicU64, Ordering},
};
use kernel::ffi::c_int;

/// The word that fgraph keeps for us in a task. It starts with whatever an earlier user
/// left there.
///
/// # Invariants
///
/// The pointer is to an aligned word in the return stack of a task that is alive for `'a`. Only the
/// CPU that the task runs on, or is about to, uses it.
#[derive(Clone, Copy)]
pub struct TaskWord<'a>(pub(super) *mut u64, pub(super) PhantomData<Pinned<'a>>);

impl<'a> TaskWord<'a> {
    /// The word itself.
    #[inline(always)]
    pub fn as_atomic(self) -> &'a AtomicU64 {
        // SAFETY: By the invariant it is valid, and no other CPU touches it.
        unsafe { AtomicU64::from_ptr(self.0) }
    }

    /// Its value.
    #[inline(always)]
    pub fn get(self) -> u64 {
        // SAFETY: The pointer is valid by the invariant.
        unsafe { self.0.read_volatile() }
    }

    /// Adds a constant, atomically against interrupts.
    #[inline(always)]
    pub fn add<const AMOUNT: i32>(self) {
        // SAFETY: The pointer is valid by the invariant.
        unsafe { asm!("add qword ptr [{}], {}", in(reg) self.0, const AMOUNT, options(nostack)) };
    }
}

/// A call on the task's return stack.
#[derive(Clone, Copy)]
pub struct Frame {
    /// The function's fentry site.
    pub site: u64,
    /// How many frames lie below it, those of other fgraph users included.
    pub below: u32,
}

/// Whether [`Leaving::value`] works on this kernel.
pub const HAS_RETURN_VALUES: bool = bindings::RFTRACE_HAS_RETURN_VALUES;

/// Whether [`Entering::arguments`] does.
pub const HAS_ARGUMENTS: bool = bindings::RFTRACE_HAS_GRAPH_ARGUMENTS;

const NOTE_BYTES: c_int = 8;

/// Whether [`Handler::exit`] may also hear of frames that only other users asked for. Some kernels
/// mark every frame as wanted by the user with the first index.
#[inline(always)]
pub fn hears_foreign_exits() -> bool {
    INDEX.load(Ordering::Relaxed) == 0
}

/// The frame that an entry callback is about.
///
/// # Invariants
///
/// It holds the registers of an entry callback that is running, if this kernel passes any.
#[derive(Clone, Copy)]
pub struct Entering<'a>(
    pub(super) *mut ftrace_regs,
    pub(super) PhantomData<Pinned<'a>>,
);

impl Entering<'_> {
    /// The registers of the first six arguments.
    #[inline(always)]
    pub fn arguments(self) -> Option<[u64; 6]> {
        // SAFETY: The invariant is that of `Registers`.
        (HAS_ARGUMENTS && !self.0.is_null()).then(|| unsafe { Registers::new(self.0) }.arguments())
    }

    /// Keeps a word with the frame. Returns `false` if the return stack has no room for it.
    #[inline(always)]
    pub fn note(self, note: u64) -> bool {
        // SAFETY: The call is bound and not traceable, and this is where it may be made. It returns
        // null or that many aligned bytes.
        unsafe {
            let place =
                bindings::rftrace_fgraph_reserve_data(INDEX.load(Ordering::Relaxed), NOTE_BYTES);
            place
                .cast::<u64>()
                .as_mut()
                .map(|place| *place = note)
                .is_some()
        }
    }
}

/// The frame that a return callback is about.
///
/// # Invariants
///
/// It holds that argument of a running return callback in which this kernel passes the value.
#[derive(Clone, Copy)]
pub struct Leaving<'a>(*const u8, PhantomData<Pinned<'a>>);

impl Leaving<'_> {
    /// # Safety
    ///
    /// These are the arguments of a return callback, which runs for as long as the result is used.
    #[inline(always)]
    pub(super) unsafe fn new(event: *mut ftrace_graph_ret, registers: *mut ftrace_regs) -> Self {
        match bindings::RFTRACE_VALUE_IS_IN_EVENT {
            true => Self(event.cast(), PhantomData),
            false => Self(registers.cast(), PhantomData),
        }
    }

    /// The word that was kept with the frame, by whoever had our index then.
    #[inline(always)]
    pub fn note(&self) -> Option<u64> {
        // SAFETY: The call is bound and not traceable, and this is where it may be made. It returns
        // null or at least one word.
        unsafe {
            let place = bindings::rftrace_fgraph_retrieve_data(
                INDEX.load(Ordering::Relaxed),
                ptr::null_mut(),
            );
            place.cast::<u64>().as_ref().copied()
        }
    }

    /// The register in which functions return their results.
    #[inline(always)]
    pub fn value(&self) -> Option<u64> {
        let place = self.0.wrapping_add(bindings::RFTRACE_VALUE_OFFSET);
        // SAFETY: By the invariant the kernel has put it there, in a struct that may be packed.
        HAS_RETURN_VALUES.then(|| unsafe { place.cast::<u64>().read_unaligned() })
    }
}
