// SPDX-License-Identifier: GPL-2.0-only

//! x86-64: per-CPU data lies at offsets from the `gs` base, and the cycle counter is the TSC.
//!
//! C headers: `arch/x86/include/asm/{current,percpu,preempt,tsc}.h`.

use crate::bindings::{self, task_struct};
use core::arch::asm;
use kernel::ffi::{c_ulong, c_void};

/// The length of an `endbr64`, which a kprobe on a function steps over.
pub(crate) const LANDING_PAD_BYTES: c_ulong = 4;

const RESCHED_BIT: u32 = bindings::RFTRACE_PREEMPT_RESCHED_BIT;
const COUNT_IS_64_BITS: bool = RESCHED_BIT == 63;
const INTERRUPT_FLAG: u64 = 1 << 9;

kernel::static_assert!(COUNT_IS_64_BITS || RESCHED_BIT == 31);
kernel::static_assert!(bindings::RFTRACE_PREEMPT_MASK == 0xff);
kernel::static_assert!(bindings::RFTRACE_SOFTIRQ_MASK == 0xff00);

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
/// `variable` is the per-CPU address of a pointer.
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

/// [`this_cpu_read`] of `rftrace_hooks[SLOT]`, in one instruction.
#[inline(always)]
pub(crate) fn this_cpu_hook<const SLOT: usize>() -> *const c_void {
    const { assert!(SLOT < bindings::RFTRACE_SLOTS as usize) };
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

/// Runs `work` as between `preempt_disable_notrace` and `preempt_enable_notrace`.
#[inline(always)]
pub(crate) fn without_preemption(work: impl FnOnce()) {
    // SAFETY: The count is this CPU's and is lowered again below. Its low half alone changes.
    unsafe { on_preempt_count!("inc dword", "", options(nostack)) };
    work();

    macro_rules! lower_and_yield {
        ($decrement:literal) => {
            on_preempt_count!(
                $decrement, "; jnz 2f; call {schedule}; 2:",
                schedule = sym bindings::rftrace_preempt_schedule,
                clobber_abi("C"),
            )
        };
    }
    // SAFETY: This undoes the increment. The whole count is zero only if preemption is now on
    // and has been asked for. The function then returns at once if interrupts are off, and
    // keeps preemption off while it runs traceable code, so it does not recur.
    unsafe {
        if COUNT_IS_64_BITS {
            lower_and_yield!("dec qword");
        } else {
            lower_and_yield!("dec dword");
        }
    }
}

/// How many times another CPU has disabled preemption.
///
/// # Safety
///
/// `cpu` is possible.
pub(crate) unsafe fn preempt_depth_of(cpu: u32) -> u8 {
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

/// The softirq bits that the preemption count lacks under `PREEMPT_RT`.
#[inline(always)]
fn task_softirq_count() -> u64 {
    const OFFSET: usize = bindings::RFTRACE_TASK_SOFTIRQ_OFFSET;
    if OFFSET == 0 {
        return 0;
    }
    // SAFETY: The running task is live, and has an aligned `int` there that only it changes.
    let count = unsafe { current().byte_add(OFFSET).cast::<u32>().read_volatile() };
    (count & bindings::RFTRACE_SOFTIRQ_MASK).into()
}

#[inline(always)]
fn raw_count() -> u64 {
    let count: u64;
    // SAFETY: The load is of this CPU's count, at its width.
    unsafe {
        if COUNT_IS_64_BITS {
            on_preempt_count!("mov {count}, qword", "", count = out(reg) count, options(nostack, preserves_flags));
        } else {
            on_preempt_count!("mov {count:e}, dword", "", count = out(reg) count, options(nostack, preserves_flags));
        }
    }
    count | task_softirq_count()
}

/// The state of interrupts and preemption at one moment.
#[derive(Clone, Copy)]
pub struct CpuState {
    count: u64,
    flags: u64,
}

impl CpuState {
    /// The state now.
    #[inline(always)]
    pub(crate) fn read() -> Self {
        if !bindings::RFTRACE_MAY_HAVE_VIRTUAL_IRQ_FLAG {
            return Self::read_native();
        }
        // SAFETY: The function only reads the flags, in any context.
        let flags = unsafe { bindings::rftrace_save_flags() } as u64;
        Self {
            count: raw_count(),
            flags,
        }
    }

    /// The same without a call. Its interrupt flag is wrong if [`has_virtual_irq_flag`].
    #[inline(always)]
    pub(crate) fn read_native() -> Self {
        let count = raw_count();
        let flags;
        // SAFETY: The stack is left as found.
        unsafe { asm!("pushfq; pop {}", out(reg) flags, options(preserves_flags)) };
        Self { count, flags }
    }

    /// The state now, less the `levels` of disabled preemption that the way to a callback has added.
    #[inline(always)]
    pub fn read_without(levels: u32) -> Self {
        let Self { count, flags } = Self::read();
        let added = (count & u64::from(bindings::RFTRACE_PREEMPT_MASK)).min(levels.into());
        Self {
            count: count.wrapping_sub(added),
            flags,
        }
    }

    /// [`Self::count`] alone.
    #[inline(always)]
    pub fn count_now() -> u64 {
        let (count, flags) = (raw_count(), 0);
        Self { count, flags }.count()
    }

    /// The preemption count, laid out as recent kernels do it:
    ///
    /// ```text
    ///       63       62  32 31  28 27      24 23     16 15      8 7       0
    /// | no resched |   0   | NMI  | hardirq  | ignore  | softirq | preempt |
    /// ```
    #[inline(always)]
    pub fn count(self) -> u64 {
        const HARDIRQ: u32 = bindings::RFTRACE_HARDIRQ_MASK;
        const NMI: u32 = bindings::RFTRACE_NMI_MASK;
        if COUNT_IS_64_BITS && HARDIRQ == 0xf << 24 && NMI == 0xf << 28 {
            return self.count;
        }
        let field = |mask: u32| (self.count & u64::from(mask)) >> mask.trailing_zeros();
        ((self.count >> RESCHED_BIT) << 63)
            | (field(NMI) << 28)
            | (field(HARDIRQ) << 24)
            | field(bindings::RFTRACE_SOFTIRQ_MASK | bindings::RFTRACE_PREEMPT_MASK)
    }

    /// Whether interrupts were enabled.
    #[inline(always)]
    pub fn irqs_enabled(self) -> bool {
        self.flags & INTERRUPT_FLAG != 0
    }
}
