// SPDX-License-Identifier: GPL-2.0-only

//! What fgraph tells a callback of its call and its task.

use super::{proof, Slot};
use crate::{
    arch,
    bindings::{self, ftrace_graph_ret, ftrace_regs},
    context::PreemptDisabled,
    hooks::ftrace::Registers,
};
use core::{
    marker::PhantomData,
    sync::atomic::{AtomicU64, Ordering},
};
use kernel::ffi::c_int;
use rftrace_core::probe::unreturned;
use rftrace_format::record::ReturnAddress;

/// The word that fgraph keeps for one registration in a task: its *task variable*. It starts with
/// whatever an earlier user left there.
///
/// # Invariants
///
/// The pointer is to an aligned word in the return stack of a task that is alive for `'a`. Only the
/// CPU that the task runs on, or is about to, stores to it; or one that keeps it off all CPUs.
#[derive(Clone, Copy)]
pub struct TaskVar<'a>(
    pub(super) *mut u64,
    pub(super) PhantomData<PreemptDisabled<'a>>,
);

impl<'a> TaskVar<'a> {
    /// The word itself.
    #[inline(always)]
    pub fn as_atomic(self) -> &'a AtomicU64 {
        // SAFETY: By the invariant it is valid and aligned.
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
        // SAFETY: By the invariant the pointer is valid, and only this CPU stores through it.
        unsafe { arch::local_add::<AMOUNT>(self.0) };
    }
}

/// A call on the task's return stack.
#[derive(Clone, Copy)]
pub struct GraphFrame {
    /// The function's fentry site.
    pub site: u64,
    /// How many frames lie below it, those of other fgraph users included.
    pub below: u32,
}

/// Where the call of the running task's top frame returns to. In a graph callback that is the
/// callback's own call.
#[inline(always)]
fn top_return_address() -> ReturnAddress {
    // SAFETY: Only the states of running callbacks come here, so the calls are bound and the task has
    // a return stack. Neither is traceable.
    ReturnAddress(unsafe { bindings::rftrace_top_return_address() } as u64)
}

const WORD_BYTES: c_int = 8;

/// The frame that an entry callback is about.
///
/// # Invariants
///
/// An entry callback is running, and these are its registers, or null if it was passed none.
#[derive(Clone, Copy)]
pub struct EntryState<'a>(
    pub(super) *mut ftrace_regs,
    pub(super) PhantomData<PreemptDisabled<'a>>,
);

impl<'a> EntryState<'a> {
    /// The registers of the first six arguments, unless they cannot be found.
    #[inline(always)]
    pub fn arguments(self) -> Option<[u64; 6]> {
        self.registers().map(Registers::arguments)
    }

    /// The call's registers, unless they cannot be found.
    #[inline(always)]
    pub fn registers(self) -> Option<Registers<'a>> {
        let registers = if bindings::RFTRACE_GRAPH_PASSES_REGISTERS || !self.0.is_null() {
            self.0
        } else {
            // SAFETY: By the invariant an entry callback is running, so the call is bound. It is not
            // traceable.
            unsafe { bindings::rftrace_find_entry_registers() }
        };
        // SAFETY: ftrace has saved them for this callback.
        (!registers.is_null()).then(|| unsafe { Registers::new(registers) })
    }

    /// Where the call returns to.
    #[inline(always)]
    pub fn return_address(self) -> ReturnAddress {
        top_return_address()
    }

    /// Keeps up to three words with the frame, which are stored in order. Returns `false` if the
    /// return stack has no room for them.
    #[inline(always)]
    pub fn store_data<const N: usize>(self, slot: Slot, words: [u64; N]) -> bool {
        const { assert!(0 < N && N <= 3) };
        let bytes = WORD_BYTES.wrapping_mul(N as c_int);
        // SAFETY: The call is bound and not traceable, and an entry callback may make it.
        let place = unsafe { bindings::rftrace_fgraph_reserve_data(slot.index(), bytes) };
        let place = place.cast::<u64>();
        if place.is_null() {
            return false;
        }
        for (index, word) in words.into_iter().enumerate() {
            // SAFETY: The place is aligned, and has room for all the words.
            unsafe { AtomicU64::from_ptr(place.add(index)) }.store(word, Ordering::Release);
        }
        true
    }
}

/// The frame that a return callback is about.
///
/// # Invariants
///
/// It holds a running return callback's registers if only those have the value, or else its event.
#[derive(Clone, Copy)]
pub struct ReturnState<'a>(*const u8, PhantomData<PreemptDisabled<'a>>);

impl ReturnState<'_> {
    /// # Safety
    ///
    /// These are the arguments of a return callback, which runs for as long as the result is used.
    #[inline(always)]
    pub(super) unsafe fn new(event: *mut ftrace_graph_ret, registers: *mut ftrace_regs) -> Self {
        if bindings::RFTRACE_VALUE_IS_IN_EVENT || !proof::IS_VALUE_PASSED {
            Self(event.cast(), PhantomData)
        } else {
            Self(registers.cast(), PhantomData)
        }
    }

    /// The words that were kept with the frame, by whoever had our index then.
    /// A third word is zeroed, so that a search of the return stack no longer finds the call.
    #[inline(always)]
    pub fn retrieve_data(&self, slot: Slot) -> Option<(u64, Option<u64>)> {
        let mut bytes = 0;
        // SAFETY: The call is bound and not traceable, and a return callback may make it. It returns
        // null, or `bytes` aligned bytes, which are at least one word.
        unsafe {
            let index = slot.index();
            let place = bindings::rftrace_fgraph_retrieve_data(index, &mut bytes).cast::<u64>();
            let first = *place.as_ref()?;
            if bytes > 2 * WORD_BYTES {
                unreturned::erase_label(AtomicU64::from_ptr(place.add(2)));
            }
            Some((first, (bytes > WORD_BYTES).then(|| place.add(1).read())))
        }
    }

    /// Where the call returns to.
    #[inline(always)]
    pub fn return_address(self) -> ReturnAddress {
        top_return_address()
    }

    /// The register in which functions return their results, if this kernel shows it.
    #[inline(always)]
    pub fn value(&self) -> Option<u64> {
        if proof::IS_VALUE_PASSED {
            let place = self.0.wrapping_add(bindings::RFTRACE_VALUE_OFFSET);
            // SAFETY: By the invariant the kernel has put it there, in a struct that may be packed.
            return Some(unsafe { place.cast::<u64>().read_unaligned() });
        }
        // The word lies outside the event, so its pointer is made from the address.
        let event = (self.0 as usize & !(align_of::<u64>() - 1)) as *const u64;
        let place = event.wrapping_add(proof::value_word()?);
        // SAFETY: The test calls have shown that `return_to_handler` saves the register that far above
        // the event, on this stack, whatever its alignment. Frames of assembly have no redzones.
        Some(unsafe { place.read_volatile() })
    }
}
