// SPDX-License-Identifier: GPL-2.0-only

//! Two values for each CPU. Callbacks reach the live one in two instructions, and one store makes
//! the other one live on all CPUs at once.

use crate::{
    arch, bindings,
    context::PreemptDisabled,
    cpu::{self, CpusReadGuard},
    rcu::{self, Rcu},
};
use core::{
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
struct PerCpu<T: 'static>(*mut c_void, PhantomData<Rcu<T>>);

// SAFETY: It stands for `Arc<T>`s, and the allocation can be used and freed on any CPU.
unsafe impl<T: Send + Sync> Send for PerCpu<T> {}
// SAFETY: As above, and an `Rcu` can be shared.
unsafe impl<T: Send + Sync> Sync for PerCpu<T> {}

impl<T> PerCpu<T> {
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

impl<T> Drop for PerCpu<T> {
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
    first: PerCpu<T>,
    second: PerCpu<T>,
}

impl<T> PerCpuPair<T> {
    /// Where assembly finds the per-CPU address of the pointer to the live value.
    pub const LIVE_OFFSET: usize = core::mem::offset_of!(Self, live);

    /// Gives each possible CPU the values that `make` returns for it.
    pub fn new(mut make: impl FnMut(u32) -> Result<[Arc<T>; 2]>) -> Result<Self> {
        let (first, second) = (PerCpu::new()?, PerCpu::new()?);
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
    pub fn get<'a>(&'a self, _: PreemptDisabled<'a>) -> &'a T {
        // SAFETY: `live` is the per-CPU address of an `Rcu`, which is a pointer. By the invariant that is
        // not null, and `replace` keeps its value alive until the token's RCU section has ended.
        unsafe { &*arch::this_cpu_read(self.live.load(Ordering::Relaxed)).cast() }
    }

    /// The values of all CPUs, live and idle.
    pub fn all<'a>(&'a self, preempt_disabled: PreemptDisabled<'a>) -> impl Iterator<Item = &'a T> {
        let both = cpu::possible().flat_map(|cpu| [self.first.of(cpu), self.second.of(cpu)]);
        both.filter_map(move |value| value?.get(preempt_disabled))
    }

    /// A reference to each CPU's live value.
    pub fn share_live<'a>(
        &'a self,
        preempt_disabled: PreemptDisabled<'a>,
    ) -> impl Iterator<Item = Arc<T>> + 'a {
        let live = self.table(self.live_side());
        cpu::possible().filter_map(move |cpu| live.of(cpu)?.share(preempt_disabled))
    }

    /// Which side is live.
    #[inline(always)]
    pub fn live_side(&self) -> Side {
        if self.live.load(Ordering::Acquire) == self.first.0 {
            Side::First
        } else {
            Side::Second
        }
    }

    /// Has `prepare` see each idle value, and then makes them the live ones. Two flips at once
    /// would cancel out, so the caller holds a lock.
    #[inline(always)]
    pub fn flip(&self, preempt_disabled: PreemptDisabled<'_>, prepare: impl Fn(&T)) {
        let idle = self.table(self.live_side().other());
        cpu::possible()
            .filter_map(|cpu| idle.of(cpu)?.get(preempt_disabled))
            .for_each(prepare);
        self.live.store(idle.0, Ordering::Release);
    }

    /// Replaces some values, and waits until no callback uses an old one. On failure nothing has
    /// changed.
    pub fn replace(&self, new: &[(Side, u32, Arc<T>)], cpus_lock: &CpusReadGuard<'_>) -> Result {
        let mut old = KVec::with_capacity(new.len(), GFP_KERNEL)?;
        new.iter().try_for_each(|_| old.push(None, GFP_KERNEL))?;
        for ((side, cpu, value), old) in new.iter().zip(old.iter_mut()) {
            let place = self.table(*side).of(*cpu);
            // SAFETY: `old` is dropped after the wait.
            *old = place.and_then(|place| unsafe { place.swap(Some(value.clone())) });
        }
        rcu::wait_for_callbacks(cpus_lock);
        Ok(())
    }

    #[inline(always)]
    fn table(&self, side: Side) -> &PerCpu<T> {
        match side {
            Side::First => &self.first,
            Side::Second => &self.second,
        }
    }
}
