// SPDX-License-Identifier: GPL-2.0-only

//! What a callback can learn of its CPU and task without calling anything.

use crate::{
    arch::{self, current, CpuState},
    bindings::{self, task_struct},
};
use core::{marker::PhantomData, mem::offset_of};
use rftrace_format::sched::RunState;

kernel::static_assert!(offset_of!(task_struct, comm) % 8 == 0);
kernel::static_assert!(offset_of!(task_struct, tgid) == offset_of!(task_struct, pid) + 4);

/// Proof that the code stays on its CPU. In a callback it may also be in an NMI or hold the
/// scheduler's locks, so it must not sleep, lock, allocate, panic or call traceable code.
///
/// # Invariants
///
/// Preemption is off for `'a`, which makes `'a` an RCU read-side section.
#[derive(Clone, Copy)]
pub struct PreemptDisabled<'a>(PhantomData<&'a *mut ()>);

impl<'a> PreemptDisabled<'a> {
    /// # Safety
    ///
    /// Preemption is off for `'a`.
    #[inline(always)]
    pub(crate) unsafe fn assume() -> Self {
        Self(PhantomData)
    }

    /// Runs `work` with preemption off, as between the kernel's `preempt_*_notrace` pair.
    #[inline(always)]
    pub fn run(work: impl FnOnce(PreemptDisabled<'_>)) {
        work(PreemptGuard::disable().cpu());
    }

    /// Like [`Self::run`], and tells `work` the CPU's state from before.
    #[inline(always)]
    pub fn run_with_state(work: impl FnOnce(PreemptDisabled<'_>, CpuState)) {
        let state = CpuState::read();
        Self::run(|cpu| work(cpu, state));
    }

    /// The task that is running, or that an interrupt has stopped.
    #[inline(always)]
    pub fn task(self) -> Task<'a> {
        // INVARIANT: A task outlives its own code.
        Task(current(), PhantomData)
    }
}

/// Keeps preemption off until it is dropped. A fast path can hand it to a slow path in a tail call,
/// and so needs no stack frame.
pub struct PreemptGuard(PhantomData<*mut ()>);

impl PreemptGuard {
    #[inline(always)]
    fn disable() -> Self {
        arch::preempt_disable();
        Self(PhantomData)
    }

    /// Turns preemption off, and also returns the CPU's state from before. That is wrong if
    /// [`arch::has_virtual_irq_flag`].
    #[inline(always)]
    pub fn with_native_state() -> (Self, CpuState) {
        let state = CpuState::read_native_and_disable_preemption();
        (Self(PhantomData), state)
    }

    /// The proof that preemption is off.
    #[inline(always)]
    pub fn cpu(&self) -> PreemptDisabled<'_> {
        // INVARIANT: The token borrows the guard.
        PreemptDisabled(PhantomData)
    }
}

impl Drop for PreemptGuard {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: Making the guard disabled preemption, and it cannot leave its task.
        unsafe { arch::preempt_enable() };
    }
}

/// The running task's thread id. It needs no [`PreemptDisabled`].
#[inline(always)]
pub fn current_pid() -> u32 {
    // INVARIANT: A task outlives its own code.
    Task(current(), PhantomData).ids() as u32
}

/// A task.
///
/// # Invariants
///
/// The pointer is to a live `task_struct`.
#[derive(Clone, Copy)]
pub struct Task<'a>(*mut task_struct, PhantomData<PreemptDisabled<'a>>);

/// A task whose stack can be read.
///
/// # Invariants
///
/// It is the running task, or one that cannot exit.
#[derive(Clone, Copy)]
#[cfg_attr(target_arch = "aarch64", allow(dead_code))]
pub struct TaskWithStack<'a>(pub(crate) Task<'a>);

impl<'a> From<PreemptDisabled<'a>> for TaskWithStack<'a> {
    #[inline(always)]
    fn from(cpu: PreemptDisabled<'a>) -> Self {
        // INVARIANT: It is the running task.
        Self(cpu.task())
    }
}

/// `READ_ONCE` of a field of the task.
macro_rules! field {
    ($task:ident.$($field:ident).+) => {
        // SAFETY: The task is live, and the field is an aligned integer or pointer.
        unsafe { (&raw const (*$task.0).$($field).+).read_volatile() }
    };
}

impl Task<'_> {
    /// Spreads ids far apart, so that no count of migrations makes two hashes equal.
    pub(crate) const HASH_FACTOR: u64 = 0x7f4a_7c15;

    /// A number that changes with its ids, its name and each migration.
    #[inline(always)]
    pub fn hash(self) -> u64 {
        let ids = self.ids().wrapping_mul(Self::HASH_FACTOR);
        ids.wrapping_add(self.migrations())
            .wrapping_add(self.name::<0>())
            ^ self.name::<1>()
    }

    /// # Safety
    ///
    /// The task stays live for as long as the result is used.
    #[inline(always)]
    pub(crate) unsafe fn from_raw(task: *mut task_struct) -> Self {
        Self(task, PhantomData)
    }

    /// Differs from that of every other task that is alive.
    #[inline(always)]
    pub fn identity(self) -> u64 {
        self.0 as u64
    }

    /// Its process id, in the initial namespace.
    #[inline(always)]
    pub fn tgid(self) -> u32 {
        field!(self.tgid) as u32
    }

    /// Its thread id, in the initial namespace.
    #[inline(always)]
    pub fn pid(self) -> u32 {
        field!(self.pid) as u32
    }

    /// [`Self::pid`], with [`Self::tgid`] in the upper half.
    #[inline(always)]
    pub fn ids(self) -> u64 {
        // SAFETY: The task is live, and the two are adjacent, as asserted above. Only its own
        // `execve` changes them while it runs.
        unsafe {
            self.0
                .byte_add(offset_of!(task_struct, pid))
                .cast::<u64>()
                .read_unaligned()
        }
    }

    #[inline(always)]
    pub(crate) fn as_raw(self) -> *mut task_struct {
        self.0
    }

    #[inline(always)]
    pub(crate) fn is_on_cpu(self) -> bool {
        field!(self.on_cpu) != 0
    }

    /// The CPU that it is assigned to.
    #[inline(always)]
    pub(crate) fn cpu(self) -> u32 {
        field!(self.thread_info.cpu)
    }

    #[inline(always)]
    pub(crate) fn priority(self) -> i32 {
        field!(self.prio)
    }

    /// The kernel's `task_state_index`, for when the task's `__state` is `state`.
    #[inline(always)]
    pub(crate) fn state_index(self, state: u32) -> u8 {
        // SAFETY: The task is live.
        unsafe { bindings::rftrace_task_state_index(self.0, state) as u8 }
    }

    /// How often it has moved to another CPU.
    #[inline(always)]
    pub fn migrations(self) -> u64 {
        field!(self.se.nr_migrations)
    }

    /// How many times it has disabled migration.
    #[inline(always)]
    pub fn migration_disabled(self) -> u32 {
        field!(self.migration_disabled).into()
    }

    /// Whether it has been asked to reschedule: now, and at its convenience.
    #[inline(always)]
    pub fn need_resched(self) -> (bool, bool) {
        let flags = field!(self.thread_info.flags) as u32;
        let has = |flag: u32| flags & flag != 0;
        (
            has(bindings::RFTRACE_TIF_NEED_RESCHED),
            has(bindings::RFTRACE_TIF_NEED_RESCHED_LAZY),
        )
    }

    /// How many of its calls fgraph has passed over because its return stack was full.
    #[inline(always)]
    pub fn return_stack_overruns(self) -> u32 {
        field!(self.trace_overrun.counter) as u32
    }

    /// How many frames its return stack has.
    #[inline(always)]
    pub fn frames(self) -> u32 {
        field!(self.curr_ret_depth).wrapping_add(1) as u32
    }

    #[inline(always)]
    pub(crate) fn return_stack(self) -> *mut u8 {
        field!(self.ret_stack).cast()
    }

    /// How many words of its return stack are in use.
    #[inline(always)]
    pub(crate) fn return_stack_length(self) -> usize {
        usize::try_from(field!(self.curr_ret_stack)).unwrap_or(0)
    }

    /// One half of its name, as it lies in memory. Another thread may be changing it.
    #[inline(always)]
    pub fn name<const HALF: usize>(self) -> u64 {
        const { assert!(HALF < 2) };
        // SAFETY: The task is live. `comm` is 16 bytes, and aligned as asserted above.
        unsafe {
            (&raw const (*self.0).comm)
                .cast::<u64>()
                .add(HALF)
                .read_volatile()
        }
    }
}

/// What the `__state` of a task that is off its CPU means.
#[inline(always)]
pub(crate) fn run_state(state: u32) -> RunState {
    match state {
        0 => RunState::Runnable,
        _ if state & bindings::RFTRACE_TASK_DEAD != 0 => RunState::Dead,
        _ if state & bindings::RFTRACE_TASK_SLEEPING != 0 => RunState::Sleeping,
        _ if state & bindings::RFTRACE_TASK_UNINTERRUPTIBLE != 0 => RunState::Uninterruptible,
        _ => RunState::Stopped,
    }
}
