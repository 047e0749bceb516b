// SPDX-License-Identifier: GPL-2.0-only

//! Two values for each CPU. Callbacks reach the live one in two instructions, and one store makes
//! the other one live on all CPUs at once.

use crate::{
    bindings,
    cpu::{self, Settled},
    pinned::Pinned,
    rcu::{self, Rcu},
};
use core::{
    arch::asm,
    marker::PhantomData,
    sync::atomic::{AtomicPtr, Ordering},
};
use kernel::{ffi::c_void, prelude::*, sync::Arc};

/// One of the two.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    /// Live at first.
    First,
    /// Idle at first.
    Second,
}

impl Side {
    /// Both.
    pub const BOTH: [Self; 2] = [Self::First, Self::Second];

    /// The one that this is not.
    #[inline(always)]
    pub fn other(self) -> Self {
        match self {
            Self::First => Self::Second,
            Self::Second => Self::First,
        }
    }
}

/// # Invariants
///
/// The pointer is a per-CPU allocation of one `Rcu<T>`.
struct Table<T: 'static>(*mut c_void, PhantomData<Rcu<T>>);

// SAFETY: It stands for `Arc<T>`s, and the allocation can be used and freed on any CPU.
unsafe impl<T: Send + Sync> Send for Table<T> {}
// SAFETY: As above, and an `Rcu` can be shared.
unsafe impl<T: Send + Sync> Sync for Table<T> {}

impl<T> Table<T> {
    fn new() -> Result<Self> {
        // SAFETY: The function has no preconditions but that it may sleep.
        let pointer = unsafe { bindings::rftrace_alloc_percpu_pointer() };
        // INVARIANT: The memory is zeroed, which is an empty `Rcu`.
        (!pointer.is_null())
            .then(|| Self(pointer, PhantomData))
            .ok_or(ENOMEM)
    }

    #[inline(always)]
    fn of(&self, cpu: u32) -> Option<&Rcu<T>> {
        cpu::is_possible(cpu).then(|| {
            // SAFETY: A possible CPU has a copy, which lives as long as `self`.
            unsafe { &*bindings::rftrace_per_cpu_ptr(self.0, cpu).cast() }
        })
    }
}

impl<T> Drop for Table<T> {
    fn drop(&mut self) {
        // SAFETY: Callbacks borrow the table, so none has a value now. The allocation is ours, and
        // is not used again.
        unsafe {
            cpu::possible().for_each(|cpu| drop(self.of(cpu).and_then(|value| value.swap(None))));
            bindings::rftrace_free_percpu_pointer(self.0);
        }
    }
}

/// The values.
///
/// # Invariants
///
/// Every possible CPU has a value in both tables, and `live` is the pointer of one of them.
pub struct PerCpuPair<T: 'static> {
    live: AtomicPtr<c_void>,
    first: Table<T>,
    second: Table<T>,
}

impl<T> PerCpuPair<T> {
    /// Gives each possible CPU the values that `make` returns for it.
    pub fn new(mut make: impl FnMut(u32) -> Result<[Arc<T>; 2]>) -> Result<Self> {
        let (first, second) = (Table::new()?, Table::new()?);
        for cpu in cpu::possible() {
            for (table, value) in [&first, &second].into_iter().zip(make(cpu)?) {
                // SAFETY: There is no old value.
                unsafe { table.of(cpu).ok_or(ENODEV)?.swap(Some(value)) };
            }
        }
        let live = AtomicPtr::new(first.0);
        Ok(Self {
            live,
            first,
            second,
        })
    }

    /// This CPU's live value.
    #[inline(always)]
    pub fn get<'a>(&'a self, _: Pinned<'a>) -> &'a T {
        let value: *const T;
        // SAFETY: A per-CPU pointer is an offset from the `gs` base, and an `Rcu` is a pointer. By
        // the invariant it is not null, and `replace` keeps its value alive until `Pinned`'s RCU
        // section has ended.
        unsafe {
            asm!(
                "mov {value}, gs:[{table}]",
                value = lateout(reg) value,
                table = in(reg) self.live.load(Ordering::Relaxed),
                options(readonly, nostack, preserves_flags),
            );
            &*value
        }
    }

    /// Which side is live.
    #[inline(always)]
    pub fn live_side(&self) -> Side {
        match self.live.load(Ordering::Acquire) == self.first.0 {
            true => Side::First,
            false => Side::Second,
        }
    }

    /// Has `prepare` see each idle value, and then makes them the live ones. Callers take turns.
    #[inline(always)]
    pub fn flip(&self, pinned: Pinned<'_>, prepare: impl Fn(&T)) {
        let idle = self.table(self.live_side().other());
        cpu::possible()
            .filter_map(|cpu| idle.of(cpu)?.get(pinned))
            .for_each(prepare);
        self.live.store(idle.0, Ordering::Release);
    }

    /// Replaces some values, and waits until no callback uses an old one. On failure nothing has
    /// changed.
    pub fn replace(&self, new: &[(Side, u32, Arc<T>)], settled: &Settled<'_>) -> Result {
        let mut old = KVec::with_capacity(new.len(), GFP_KERNEL)?;
        new.iter().try_for_each(|_| old.push(None, GFP_KERNEL))?;
        for ((side, cpu, value), old) in new.iter().zip(old.iter_mut()) {
            let place = self.table(*side).of(*cpu);
            // SAFETY: `old` is dropped after the wait.
            *old = place.and_then(|place| unsafe { place.swap(Some(value.clone())) });
        }
        rcu::wait_for_callbacks(settled);
        Ok(())
    }

    #[inline(always)]
    fn table(&self, side: Side) -> &Table<T> {
        match side {
            Side::First => &self.first,
            Side::Second => &self.second,
        }
    }
}
