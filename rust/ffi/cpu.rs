// SPDX-License-Identifier: GPL-2.0-only

//! Which CPUs there are, and CPU hotplug.
//!
//! C headers: `include/linux/cpumask.h`, `include/linux/cpuhotplug.h`.

use crate::{bindings, context::PreemptDisabled};
use core::marker::PhantomData;
use kernel::{
    error::to_result,
    ffi::{c_int, c_uint, c_void},
    prelude::*,
    sync::Arc,
    types::Opaque,
};

/// One more than the greatest number that a CPU can have.
#[inline]
pub fn id_limit() -> u32 {
    // SAFETY: The function only reads a variable.
    unsafe { bindings::rftrace_cpu_id_limit() }
}

#[inline]
pub(crate) fn is_possible(cpu: u32) -> bool {
    // SAFETY: The function takes any number.
    unsafe { bindings::rftrace_cpu_possible(cpu) }
}

/// The CPUs that this boot can ever have, in rising order.
#[inline]
pub fn possible() -> impl Iterator<Item = u32> {
    (0..id_limit()).filter(|&cpu| is_possible(cpu))
}

/// Whether a CPU is running.
pub fn is_online(cpu: u32) -> bool {
    // SAFETY: The function takes any number.
    unsafe { bindings::rftrace_cpu_online(cpu) }
}

/// The CPUs that are running, in rising order.
pub fn online() -> impl Iterator<Item = u32> {
    possible().filter(|&cpu| is_online(cpu))
}

/// How many CPUs are running.
pub fn online_count() -> u32 {
    // SAFETY: The function only reads a variable.
    unsafe { bindings::rftrace_online_cpu_count() }
}

/// Runs `work` on a CPU, in an interrupt unless that is the caller's, and waits for it. Nothing runs
/// if the CPU is offline. The caller must be able to sleep.
pub fn interrupt<F: FnMut(PreemptDisabled<'_>) + Send>(cpu: u32, mut work: F) {
    /// # Safety
    ///
    /// Interrupts are off, and `work` is an unshared `F`.
    unsafe extern "C" fn call<F: FnMut(PreemptDisabled<'_>)>(work: *mut c_void) {
        // SAFETY: With interrupts off nothing preempts this, and `work` is valid and unshared.
        let (cpu, work) = unsafe { (PreemptDisabled::assume(), &mut *work.cast::<F>()) };
        work(cpu);
    }

    // The last parameter is an `int` on 6.12, and a `bool` later.
    #[allow(clippy::useless_conversion)]
    let wait = true.into();
    let work = (&raw mut work).cast::<c_void>();
    // SAFETY: The function checks the CPU's number, and runs `call` with interrupts off. It waits
    // for that, so `work` outlives it, and `F` may be used on another CPU.
    unsafe { bindings::smp_call_function_single(cpu as c_int, Some(call::<F>), work, wait) };
}

/// Proof that the caller holds the CPU hotplug lock, so that no CPU is coming or going.
pub struct CpusReadGuard<'a>(PhantomData<&'a *mut ()>);

/// Runs `work` under `cpus_read_lock`. The caller does not nest it, and holds no lock that a
/// [`Prepare`] takes.
pub fn with_read_lock<R>(work: impl FnOnce(&CpusReadGuard<'_>) -> R) -> R {
    // SAFETY: The lock is released below, by the same task.
    unsafe { bindings::rftrace_cpus_read_lock() };
    let result = work(&CpusReadGuard(PhantomData));
    // SAFETY: This task took the lock above.
    unsafe { bindings::rftrace_cpus_read_unlock() };
    result
}

/// Prepares for CPUs.
pub trait Prepare: Send + Sync + 'static {
    /// Called for each CPU that is online, and from then on before one starts. It may sleep.
    fn prepare(&self, cpu: u32, cpus_lock: &CpusReadGuard<'_>);
}

#[repr(C)]
struct Node<H: 'static> {
    node: Opaque<bindings::hlist_node>,
    handler: Arc<H>,
}

/// A hotplug callback. Dropping it waits for a call in progress.
///
/// # Invariants
///
/// `registered.node` is registered with `state`.
pub struct Hotplug<H: Prepare> {
    registered: KBox<Node<H>>,
    state: c_int,
}

// SAFETY: The kernel uses the node under its own lock, and any task can remove it.
unsafe impl<H: Prepare> Send for Hotplug<H> {}
// SAFETY: A shared reference offers nothing.
unsafe impl<H: Prepare> Sync for Hotplug<H> {}

impl<H: Prepare> Hotplug<H> {
    /// Registers `handler`.
    pub fn register(handler: Arc<H>) -> Result<Self> {
        let node = Opaque::new(Default::default());
        let registered = KBox::new(Node { node, handler }, GFP_KERNEL)?;
        let node = (&raw const *registered).cast_mut().cast();
        // SAFETY: The node is on the heap until `drop` removes it, inside the `Node<H>` that
        // `prepare::<H>` expects.
        let state = unsafe { bindings::rftrace_cpuhp_add(Some(prepare::<H>), node) };
        to_result(state)?;
        Ok(Self { registered, state })
    }
}

impl<H: Prepare> Drop for Hotplug<H> {
    fn drop(&mut self) {
        // SAFETY: By the invariant the node is registered with this state.
        unsafe { bindings::rftrace_cpuhp_remove(self.state, self.registered.node.get()) };
    }
}

/// # Safety
///
/// `node` starts a live `Node<H>`, and the caller holds the hotplug lock.
unsafe extern "C" fn prepare<H: Prepare>(cpu: c_uint, node: *mut bindings::hlist_node) -> c_int {
    // SAFETY: By the precondition the node is the first field of a live `Node<H>`.
    let registered = unsafe { &*node.cast::<Node<H>>() };
    registered.handler.prepare(cpu, &CpusReadGuard(PhantomData));
    0
}
