// SPDX-License-Identifier: GPL-2.0-only

//! arm64: the running task is in `sp_el0` and holds the preemption count, and per-CPU data lies at
//! offsets from a thread id register.
//!
//! C headers: `arch/arm64/include/asm/{alternative-macros,current,irqflags,percpu,preempt}.h`.

/// The text of `$default`, which the module loader replaces with `$replacement` if all CPUs have the
/// feature in the operand `cap`. Both are `$bytes` long, and neither has a branch or an address.
macro_rules! alternative {
    ($default:literal, $replacement:literal, $bytes:literal) => {
        concat!(
            "661:\n",
            $default,
            "\n.pushsection .altinstructions, \"a\"\n",
            ".word 661b - ., 662f - .\n.hword {cap}\n",
            concat!(".byte ", $bytes, ", ", $bytes, "\n.popsection\n"),
            ".pushsection .rodata.alternatives, \"a\"\n.balign 4\n662:\n",
            $replacement,
            "\n.popsection",
        )
    };
}

mod counter;

pub use counter::{tsc, tsc as tsc_in_one_register};

pub(crate) use counter::{choose_tsc, sched_clock_is_stable, tsc_is_unstable, tsc_khz};

use crate::{
    bindings::{self, task_struct},
    context::TaskWithStack,
    symbols::{Kallsyms, Lookup},
};
use core::{
    arch::asm,
    sync::atomic::{compiler_fence, AtomicPtr, AtomicU64, Ordering},
};
use kernel::{
    ffi::{c_ulong, c_void},
    prelude::*,
};
use rftrace_core::util::local::LocalOps;

/// The length of the `bl` that is an fentry site.
pub const SITE_BYTES: u64 = 4;

/// Whether sites can call trampolines of our own. ftrace silently replaces one that lies beyond
/// the reach of a branch.
pub(crate) const HAS_TRAMPOLINES: bool = false;

/// Whether NMIs have a tracepoint of their own. Here they pass those of other interrupts.
pub(crate) const HAS_NMI_TRACEPOINT: bool = false;

/// Whether a task's registers still show an interrupted system call when a signal is delivered. Here
/// they have been set up for its restart by then.
pub const SIGNALS_SEE_SYSCALL: bool = false;

/// The length of a `bti`, which a kprobe on a function may step over.
pub(crate) const LANDING_PAD_BYTES: c_ulong = 4;

kernel::static_assert!(bindings::RFTRACE_PREEMPT_RESCHED_BIT == 32);
kernel::static_assert!(bindings::RFTRACE_PREEMPT_OFFSET % 8 == 0);

/// The start of the 2 GiB that hold the kernel and all modules, which each boot chooses anew.
pub(crate) fn text_base(lookup: Lookup) -> Result<u64> {
    let variable = lookup.find(c"module_plt_base")? as *const u64;
    // SAFETY: It is an aligned `u64` of the kernel's, which is read-only since the boot.
    Ok(unsafe { variable.read() })
}

/// The kernel is built without tail calls, so there is nothing to prepare.
pub(crate) fn find_syscall_entries(_: Lookup) {}

/// Without tail calls, the entry function of a system call always has a frame.
#[inline(always)]
pub fn syscall_entry_without_frame(
    _: &Kallsyms,
    _: TaskWithStack<'_>,
    _: u64,
    _: u64,
) -> Option<u64> {
    None
}

/// Whether a return address that an fentry site has found is one of the `trampolines` of fgraph and
/// kretprobes, or lies outside the 2 GiB from [`text_base`], as BPF programs do.
#[inline(always)]
pub(crate) fn is_unusable_caller(
    caller: c_ulong,
    trampolines: [c_ulong; 2],
    text_base: c_ulong,
) -> bool {
    let offset: c_ulong;
    // SAFETY: The instructions only compute. The compiler would take three more for the same.
    unsafe {
        asm!(
            "sub {offset}, {caller}, {base}",
            "cmp {caller}, {first}",
            "ccmp {caller}, {second}, #4, ne",
            "csinv {offset}, {offset}, xzr, ne",
            offset = out(reg) offset,
            caller = in(reg) caller,
            base = in(reg) text_base,
            first = in(reg) trampolines[0],
            second = in(reg) trampolines[1],
            options(pure, nomem, nostack),
        );
    }
    offset >> 31 != 0
}

/// The running task.
#[inline(always)]
pub(crate) fn current() -> *mut task_struct {
    let task;
    // SAFETY: The instruction reads a register, which has the same value whenever this task runs.
    unsafe {
        asm!("mrs {}, sp_el0", out(reg) task, options(pure, nomem, nostack, preserves_flags))
    };
    task
}

/// What this CPU adds to a per-CPU address.
#[inline(always)]
fn this_cpu_offset() -> usize {
    let offset;
    // SAFETY: The instruction reads the register of the exception level that the kernel runs at.
    // `readonly` keeps the compiler from moving it past a change of the preemption count.
    unsafe {
        asm!(
            alternative!("mrs {offset}, tpidr_el1", "mrs {offset}, tpidr_el2", 4),
            offset = out(reg) offset,
            cap = const bindings::RFTRACE_CAP_VHE,
            options(pure, readonly, nostack, preserves_flags),
        );
    }
    offset
}

/// `this_cpu_read` of a pointer. As after `rcu_dereference`, loads through the result come later.
///
/// # Safety
///
/// `variable` is the per-CPU address of a pointer, and preemption is off.
#[inline(always)]
pub(crate) unsafe fn this_cpu_read(variable: *const c_void) -> *const c_void {
    let value;
    // SAFETY: The sum is the address of this CPU's copy of the pointer.
    unsafe {
        asm!(
            "ldr {value}, [{variable}, {offset}]",
            value = lateout(reg) value,
            variable = in(reg) variable,
            offset = in(reg) this_cpu_offset(),
            options(readonly, nostack, preserves_flags),
        );
    }
    value
}

/// This CPU's `rftrace_hooks[slot]`. The load acquires, and pairs with `rftrace_set_hook`.
///
/// # Safety
///
/// `slot` is below `RFTRACE_HOOKS`, and preemption is off.
#[inline(always)]
pub(crate) unsafe fn this_cpu_hook_at(slot: usize) -> *const c_void {
    let hooks = (&raw const bindings::rftrace_hooks_symbol).cast::<*mut c_void>();
    let hook = (hooks.wrapping_add(slot) as usize).wrapping_add(this_cpu_offset());
    // SAFETY: The symbol is a per-CPU array of that many pointers, which are only written whole.
    unsafe { AtomicPtr::from_ptr(hook as *mut *mut c_void) }.load(Ordering::Acquire)
}

/// [`this_cpu_hook_at`] for a constant.
///
/// # Safety
///
/// Preemption is off.
#[inline(always)]
pub(crate) unsafe fn this_cpu_hook<const SLOT: usize>() -> *const c_void {
    const { assert!(SLOT < bindings::RFTRACE_HOOKS as usize) };
    // SAFETY: The slot is in bounds, and preemption is off.
    unsafe { this_cpu_hook_at(SLOT) }
}

/// `base.wrapping_byte_add(offset)`.
#[inline(always)]
pub(crate) fn byte_add<T>(base: *mut T, offset: usize) -> *mut T {
    base.wrapping_byte_add(offset)
}

/// Adds to a word, atomically against interrupts.
///
/// # Safety
///
/// `word` is valid and aligned, and no other CPU stores to it meanwhile.
#[inline(always)]
pub(crate) unsafe fn local_add<const AMOUNT: i32>(word: *mut u64) {
    // SAFETY: The pointer is valid and aligned.
    unsafe { AtomicU64::from_ptr(word) }.local_add(i64::from(AMOUNT) as u64);
}

/// A task's preemption count. The upper half is zero if the task is to reschedule.
#[inline(always)]
fn preempt_count_of(task: *mut task_struct) -> *mut u64 {
    task.wrapping_byte_add(bindings::RFTRACE_PREEMPT_OFFSET)
        .cast()
}

/// The running task's preemption count, as the kernel lays it out.
#[inline(always)]
pub(super) fn preempt_count() -> u64 {
    // SAFETY: The running task is live, and the count is aligned.
    unsafe { preempt_count_of(current()).read_volatile() }
}

/// Changes the lower half of the running task's count, which every interrupt and context switch
/// leaves as it was. Returns the whole count from before.
#[inline(always)]
fn add_to_preempt_count(amount: i32) -> u64 {
    let count = preempt_count();
    let lower_half = preempt_count_of(current()).cast::<u32>();
    // SAFETY: The running task is live, and only it changes its count.
    unsafe { lower_half.write_volatile((count as u32).wrapping_add_signed(amount)) };
    count
}

/// `preempt_disable_notrace`.
#[inline(always)]
pub(crate) fn preempt_disable() {
    read_and_raise_preempt_count();
}

/// [`preempt_disable`], which returns the [`preempt_count`] from before.
#[inline(always)]
pub(super) fn read_and_raise_preempt_count() -> u64 {
    let count = add_to_preempt_count(1);
    compiler_fence(Ordering::SeqCst);
    count
}

/// `preempt_enable_notrace`.
///
/// # Safety
///
/// It undoes a [`preempt_disable`] of this task's.
#[inline(always)]
pub(crate) unsafe fn preempt_enable() {
    compiler_fence(Ordering::SeqCst);
    add_to_preempt_count(-1);
    // This is read after the store, since an interrupt before that could only ask for a reschedule.
    if bindings::RFTRACE_IS_PREEMPTIBLE && preempt_count() == 0 {
        // SAFETY: Preemption is on and has been asked for. The function returns at once if
        // interrupts are off, and keeps preemption off while it runs traceable code.
        unsafe { bindings::rftrace_preempt_schedule() };
    }
}

/// How many times a CPU that is offline, and so in its idle task, has disabled preemption.
///
/// # Safety
///
/// `cpu` is possible.
pub(crate) unsafe fn preempt_depth_of_offline(cpu: u32) -> u8 {
    // SAFETY: A possible CPU has an idle task for good.
    let task = unsafe { bindings::rftrace_idle_task(cpu) };
    if task.is_null() {
        return 0;
    }
    // SAFETY: The task is live, and the first byte of its count is the depth.
    unsafe { preempt_count_of(task).cast::<u8>().read_volatile() }
}

/// Whether [`native_irq_flags`] misses that interrupts are off. It never does here.
pub fn has_virtual_irq_flag() -> bool {
    false
}

/// 1 if interrupts are on. With pseudo-NMIs the kernel masks them by priority, and not in `DAIF`.
#[inline(always)]
pub(super) fn irq_flags() -> u64 {
    let flags;
    // SAFETY: The instructions only read a register, which exists if the loader has chosen it.
    unsafe {
        asm!(
            alternative!(
                "mrs {flags}, daif; tst {flags}, {daif_off}",
                "mrs {flags}, icc_pmr_el1; cmp {flags}, {pmr_on}",
                8
            ),
            "cset {flags}, eq",
            flags = out(reg) flags,
            daif_off = const bindings::RFTRACE_DAIF_IRQS_OFF,
            pmr_on = const bindings::RFTRACE_PMR_IRQS_ON,
            cap = const bindings::RFTRACE_CAP_PRIORITY_MASKING,
            options(nostack),
        );
    }
    flags
}

pub(super) use irq_flags as native_irq_flags;

/// Reads a result of [`irq_flags`].
#[inline(always)]
pub(super) fn irqs_are_enabled(flags: u64) -> bool {
    flags & 1 != 0
}
