// SPDX-License-Identifier: MIT OR Apache-2.0

//! The process lock, which is the runtime's only lock. [`exclusive`] takes it for rare, slow work,
//! and [`Locked`] data needs it.

use crate::{
    arch::cpu::{self, VectorRegisters},
    shared::tls::{self, SavedTls, Untraced},
    sys::{
        memory::{self, Advice},
        signal::{with_signals_blocked, SignalsBlocked},
        task,
    },
};
use core::{
    cell::UnsafeCell,
    ptr,
    sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::*},
};

const FREE: u32 = 0;
const HELD: u32 = 1;
const CONTENDED: u32 = 2;

/// A page that the kernel zeroes in a child, however that was forked.
#[repr(C, align(4096))]
pub struct WipeOnFork {
    /// The process's serial number, or 0 if it has none yet. `hooks.S` reads it at offset 0.
    pub epoch: AtomicU64,
    /// [`FREE`], [`HELD`] or [`CONTENDED`]; a futex.
    lock: AtomicU32,
}

pub static WIPE_ON_FORK: WipeOnFork = WipeOnFork {
    epoch: AtomicU64::new(0),
    lock: AtomicU32::new(FREE),
};

const _: () = assert!(size_of::<WipeOnFork>() == memory::PAGE_BYTES);

/// Asks the kernel to zero [`WIPE_ON_FORK`] in a child. Fails if it will not.
pub fn arm_wipe_on_fork() -> Option<()> {
    static IS_ARMED: AtomicBool = AtomicBool::new(false);
    if !IS_ARMED.load(Acquire) {
        let page = ptr::from_ref(&WIPE_ON_FORK).cast();
        // SAFETY: the static fills its page, and zeros are a valid state of it.
        unsafe { memory::advise(page, memory::PAGE_BYTES, Advice::WipeOnFork) }?;
        IS_ARMED.store(true, Release);
    }
    Some(())
}

/// Proves that the thread holds the process lock, and that it may call the C library.
pub struct Exclusive<'a>(&'a SignalsBlocked);

impl<'a> Exclusive<'a> {
    pub fn signals_blocked(&self) -> &'a SignalsBlocked {
        self.0
    }
}

/// Data that the process lock protects. Another thread may fork while it is being changed, and the
/// child then finds the lock free. So a change must take effect with its last store.
pub struct Locked<T>(UnsafeCell<T>);

// SAFETY: only the thread that holds the process lock reaches inside.
unsafe impl<T: Send> Sync for Locked<T> {}

impl<T> Locked<T> {
    pub const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    pub fn get<'a>(&'a self, _: &'a mut Exclusive<'_>) -> &'a mut T {
        // SAFETY: there is one `Exclusive` at a time, and the result keeps it borrowed.
        unsafe { &mut *self.0.get() }
    }
}

/// Runs `work` under the process lock, with signals blocked, tracing off and all vector registers
/// saved. The lock is not recursive.
pub fn exclusive<T>(work: impl FnOnce(&mut Exclusive<'_>) -> T) -> T {
    // A signal stack might have no room for these.
    static REGISTERS: Locked<VectorRegisters> = Locked::new(VectorRegisters::new());
    let began = cpu::ticks();
    let result = with_signals_blocked(|blocked| {
        let saved = SavedTls::replace(Untraced::Off);
        // Even without a recorder, a child must not inherit the lock held.
        arm_wipe_on_fork();
        let lock = &WIPE_ON_FORK.lock;
        if lock.compare_exchange(FREE, HELD, Acquire, Relaxed).is_err() {
            while lock.swap(CONTENDED, Acquire) != FREE {
                task::futex_wait(lock, CONTENDED);
            }
        }
        // SAFETY: this thread holds the process lock, and `work` cannot name the static.
        let registers = unsafe { &mut *REGISTERS.0.get() };
        let result = registers.preserve(|| work(&mut Exclusive(blocked)));
        if lock.swap(FREE, Release) == CONTENDED {
            task::futex_wake(lock);
        }
        saved.restore();
        result
    });
    tls::note_runtime_work(began);
    result
}
