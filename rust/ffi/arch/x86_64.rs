// SPDX-License-Identifier: GPL-2.0-only

//! x86-64: per-CPU data lies at offsets from the `gs` base, and the cycle counter is the TSC.
//!
//! C headers: `arch/x86/include/asm/{current,percpu,preempt,tsc}.h`.

mod layout;

use crate::{
    bindings::{self, task_struct},
    context::TaskWithStack,
    symbols::{Kallsyms, Lookup},
};
use core::arch::asm;
use kernel::{
    ffi::{c_ulong, c_void},
    prelude::*,
};
use rftrace_format::address::TextBase;

/// The length of the `call` that is an fentry site.
pub const SITE_BYTES: u64 = 5;

/// Whether sites can call trampolines of our own.
pub(crate) const HAS_TRAMPOLINES: bool = true;

/// Whether NMIs have a tracepoint of their own.
pub(crate) const HAS_NMI_TRACEPOINT: bool = true;

/// Whether a task's registers still show an interrupted system call when a signal is delivered.
pub const SIGNALS_SEE_SYSCALL: bool = true;

/// The length of an `endbr64`, which a kprobe on a function steps over.
pub(crate) const LANDING_PAD_BYTES: c_ulong = 4;

const RESCHED_BIT: u32 = bindings::RFTRACE_PREEMPT_RESCHED_BIT;
const COUNT_IS_64_BITS: bool = RESCHED_BIT == 63;
const INTERRUPT_FLAG: u64 = 1 << 9;

kernel::static_assert!(COUNT_IS_64_BITS || RESCHED_BIT == 31);

/// The start of the 2 GiB that hold the kernel and all modules.
pub(crate) fn text_base(_: Lookup) -> Result<u64> {
    Ok(TextBase::X86_64.0)
}

/// Whether a return address that an fentry site has found is one of the `trampolines` of fgraph and
/// kretprobes, or lies outside the 2 GiB from [`text_base`]. Here it can only be fgraph's.
#[inline(always)]
pub(crate) fn is_unusable_caller(caller: c_ulong, trampolines: [c_ulong; 2], _: c_ulong) -> bool {
    caller == trampolines[0]
}

/// There is one way to read the TSC.
pub(crate) fn choose_tsc(_: Lookup) {}

/// Prepares for [`syscall_entry_without_frame`], as the module loads.
pub(crate) fn find_syscall_entries(_: Lookup) {
    // SAFETY: `Lookup` shows that the call which it makes is bound. Nothing reads its table yet.
    unsafe { bindings::rftrace_find_syscall_entries() }
}

/// The entry function of the task's system call, if that returns to `address` and has tail-called
/// the function with the fentry `site`, directly or not.
#[inline(always)]
pub fn syscall_entry_without_frame(
    symbols: &Kallsyms,
    task: TaskWithStack<'_>,
    address: u64,
    site: u64,
) -> Option<u64> {
    let text = symbols.kernel_text();
    if !text.contains(&address) || !text.contains(&address.wrapping_sub(SITE_BYTES)) {
        return None;
    }
    let (address, site) = (address as c_ulong, site as c_ulong);
    // SAFETY: The function reads the length of a `call` before `address`, which is the kernel's
    // code, and the top of the task's stack, which is there by the type's invariant.
    let entry =
        unsafe { bindings::rftrace_syscall_entry_without_frame(task.0.as_raw(), address, site) };
    (entry != 0).then_some(entry as u64)
}

/// The TSC's rate, or zero if the kernel does not know it.
pub(crate) fn tsc_khz(_: &Kallsyms) -> u32 {
    // SAFETY: The variable is an aligned integer that lives as long as the kernel.
    unsafe { (&raw const bindings::tsc_khz).read_volatile() }
}

/// Whether the kernel has found the TSC to drift, stop or differ between CPUs.
#[inline(always)]
pub(crate) fn tsc_is_unstable() -> bool {
    // SAFETY: The function reads one variable, and can be called from any context.
    unsafe { bindings::check_tsc_unstable() != 0 }
}

/// Whether the scheduler's clock agrees between CPUs.
pub(crate) fn sched_clock_is_stable(_: &Kallsyms) -> bool {
    // SAFETY: `Kallsyms` shows that the call is bound, and the function only tests a static key.
    unsafe { bindings::rftrace_sched_clock_stable() }
}

/// Reads this CPU's cycle counter.
#[inline(always)]
pub fn tsc() -> u64 {
    let (low, high): (u32, u32);
    // SAFETY: `rdtsc` only writes these two registers. It is not marked `nomem`, so that the
    // compiler keeps it in order with the loads around it.
    unsafe { asm!("rdtsc", out("eax") low, out("edx") high, options(nostack, preserves_flags)) };
    (u64::from(high) << 32) | u64::from(low)
}

/// [`tsc`] for a caller that uses all 64 bits, which it saves an instruction.
#[inline(always)]
pub fn tsc_in_one_register() -> u64 {
    let ticks;
    // SAFETY: The instructions write only these two registers and the flags.
    unsafe {
        asm!("rdtsc; shl rdx, 32; or rax, rdx", out("rax") ticks, out("rdx") _, options(nostack))
    };
    ticks
}

/// The running task.
#[inline(always)]
pub(crate) fn current() -> *mut task_struct {
    let task;
    // SAFETY: The load is of this CPU's `current` pointer. Whichever CPU runs this code, that is the
    // same task, so the result depends on no memory that can change.
    unsafe {
        asm!(
            "mov {task}, gs:[rip + {symbol} + {offset}]",
            task = out(reg) task,
            symbol = sym bindings::rftrace_current_symbol,
            offset = const bindings::RFTRACE_CURRENT_OFFSET,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    task
}

/// `this_cpu_read` of a pointer.
///
/// # Safety
///
/// `variable` is the per-CPU address of a pointer, and preemption is off.
#[inline(always)]
pub(crate) unsafe fn this_cpu_read(variable: *const c_void) -> *const c_void {
    let value;
    // SAFETY: A per-CPU address is an offset from the `gs` base, and a pointer lies there.
    unsafe {
        asm!(
            "mov {value}, gs:[{variable}]",
            value = lateout(reg) value,
            variable = in(reg) variable,
            options(readonly, nostack, preserves_flags),
        );
    }
    value
}

/// This CPU's `rftrace_hooks[slot]`. Like any load, it acquires.
///
/// # Safety
///
/// `slot` is below `RFTRACE_HOOKS`, and preemption is off.
#[inline(always)]
pub(crate) unsafe fn this_cpu_hook_at(slot: usize) -> *const c_void {
    let hooks = (&raw const bindings::rftrace_hooks_symbol).cast::<*const c_void>();
    // SAFETY: The symbol is a per-CPU array of that many pointers, and preemption is off.
    unsafe { this_cpu_read(hooks.wrapping_add(slot).cast()) }
}

/// [`this_cpu_hook_at`] for a constant, in one instruction.
///
/// # Safety
///
/// Preemption is off.
#[inline(always)]
pub(crate) unsafe fn this_cpu_hook<const SLOT: usize>() -> *const c_void {
    const { assert!(SLOT < bindings::RFTRACE_HOOKS as usize) };
    let hook;
    // SAFETY: The symbol is a per-CPU array of pointers, and the index is in bounds.
    unsafe {
        asm!(
            "mov {hook}, gs:[rip + {symbol} + 8 * {slot}]",
            hook = out(reg) hook,
            symbol = sym bindings::rftrace_hooks_symbol,
            slot = const SLOT,
            options(readonly, nostack, preserves_flags),
        );
    }
    hook
}

/// Adds to a word in one instruction, which no interrupt can divide.
///
/// # Safety
///
/// `word` is valid and aligned, and no other CPU stores to it meanwhile.
#[inline(always)]
pub(crate) unsafe fn local_add<const AMOUNT: i32>(word: *mut u64) {
    // SAFETY: The instruction touches only `word`, which is valid, and the flags.
    unsafe { asm!("add qword ptr [{}], {}", in(reg) word, const AMOUNT, options(nostack)) };
}

/// `base.wrapping_byte_add(offset)`, as one pointer. The compiler would otherwise keep both parts
/// for a load, and add them besides for [`local_add`].
#[inline(always)]
pub(crate) fn byte_add<T>(base: *mut T, offset: usize) -> *mut T {
    let mut sum = base.wrapping_byte_add(offset);
    // SAFETY: There is no instruction.
    unsafe { asm!("/* {} */", inout(reg) sum, options(pure, readonly, nostack, preserves_flags)) };
    sum
}

/// Runs one instruction on this CPU's preemption count.
macro_rules! on_preempt_count {
    ($before:literal, $after:literal, $($operands:tt)*) => {
        asm!(
            concat!($before, " ptr gs:[rip + {symbol} + {offset}]", $after),
            symbol = sym bindings::rftrace_preempt_symbol,
            offset = const bindings::RFTRACE_PREEMPT_OFFSET,
            $($operands)*
        )
    };
}

/// `preempt_disable_notrace`.
#[inline(always)]
pub(crate) fn preempt_disable() {
    // SAFETY: The count is this CPU's. Its low half alone changes.
    unsafe { on_preempt_count!("inc dword", "", options(nostack)) };
}

/// [`preempt_disable`], which returns the [`preempt_count`] from before.
#[inline(always)]
pub(super) fn read_and_raise_preempt_count() -> u64 {
    let count = preempt_count();
    preempt_disable();
    count
}

/// `preempt_enable_notrace`.
///
/// # Safety
///
/// It undoes a [`preempt_disable`] of this task's.
#[inline(always)]
pub(crate) unsafe fn preempt_enable() {
    macro_rules! lower_and_yield {
        ($decrement:literal) => {
            on_preempt_count!(
                $decrement, "; .if {preempts}; jnz 2f; call {schedule}; 2: .endif",
                preempts = const bindings::RFTRACE_IS_PREEMPTIBLE as u8,
                schedule = sym bindings::rftrace_preempt_schedule_thunk,
            )
        };
    }
    // SAFETY: This undoes the increment. The whole count is zero only if preemption is now on
    // and has been asked for. The thunk keeps all registers. Its function returns at once if
    // interrupts are off, and keeps preemption off while it runs traceable code, so it does not recur.
    unsafe {
        if COUNT_IS_64_BITS {
            lower_and_yield!("dec qword");
        } else {
            lower_and_yield!("dec dword");
        }
    }
}

/// How many times a CPU that is offline has disabled preemption.
///
/// # Safety
///
/// `cpu` is possible.
pub(crate) unsafe fn preempt_depth_of_offline(cpu: u32) -> u8 {
    let variable =
        (&raw mut bindings::rftrace_preempt_symbol).wrapping_add(bindings::RFTRACE_PREEMPT_OFFSET);
    // SAFETY: A possible CPU has a copy of the count, whose first byte is the depth.
    unsafe {
        bindings::rftrace_per_cpu_ptr(variable.cast(), cpu)
            .cast::<u8>()
            .read_volatile()
    }
}

/// Whether `pushf` misses the interrupt flag, because a hypervisor keeps it.
pub fn has_virtual_irq_flag() -> bool {
    // SAFETY: The function only tests a feature of the CPU.
    unsafe { bindings::rftrace_has_virtual_irq_flag() }
}

/// This CPU's preemption count, as the kernel lays it out.
#[inline(always)]
pub(super) fn preempt_count() -> u64 {
    let count: u64;
    // SAFETY: The load is of this CPU's count, at its width.
    unsafe {
        if COUNT_IS_64_BITS {
            on_preempt_count!("mov {count}, qword", "", count = out(reg) count, options(nostack, preserves_flags));
        } else {
            on_preempt_count!("mov {count:e}, dword", "", count = out(reg) count, options(nostack, preserves_flags));
        }
    }
    count
}

/// The flags register, as the kernel sees it.
#[inline(always)]
pub(super) fn irq_flags() -> u64 {
    if !bindings::RFTRACE_MAY_HAVE_VIRTUAL_IRQ_FLAG {
        return native_irq_flags();
    }
    // SAFETY: The function only reads the flags, in any context.
    unsafe { bindings::rftrace_save_flags() as u64 }
}

/// The same without a call. Its interrupt flag is wrong if [`has_virtual_irq_flag`].
#[inline(always)]
pub(super) fn native_irq_flags() -> u64 {
    let flags;
    // SAFETY: The stack is left as found.
    unsafe { asm!("pushfq; pop {}", out(reg) flags, options(preserves_flags)) };
    flags
}

/// Reads a result of [`irq_flags`].
#[inline(always)]
pub(super) fn irqs_are_enabled(flags: u64) -> bool {
    flags & INTERRUPT_FLAG != 0
}
