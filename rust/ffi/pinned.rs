// SPDX-License-Identifier: GPL-2.0-only

//! What a callback can learn of its CPU and task without calling anything.
//!
//! The kernel crate's own accessors go through C helpers, which are traceable.

use crate::bindings::{self, task_struct};
use core::{arch::asm, marker::PhantomData, mem::offset_of};

const RESCHED_BIT: u32 = bindings::RFTRACE_PREEMPT_RESCHED_BIT;
const COUNT_IS_64_BITS: bool = RESCHED_BIT == 63;
const INTERRUPT_FLAG: u64 = 1 << 9;

kernel::static_assert!(COUNT_IS_64_BITS || RESCHED_BIT == 31);
kernel::static_assert!(bindings::RFTRACE_PREEMPT_MASK == 0xff);
kernel::static_assert!(bindings::RFTRACE_SOFTIRQ_MASK == 0xff00);
kernel::static_assert!(offset_of!(task_struct, comm) % 8 == 0);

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

/// Proof that the code is a tracing callback, and stays on its CPU. It may be in an NMI or hold the
/// scheduler's locks, so it must not sleep, lock, allocate, panic or call traceable code.
///
/// # Invariants
///
/// Preemption is off for `'a`, which makes `'a` an RCU read-side section.
#[derive(Clone, Copy)]
pub struct Pinned<'a>(PhantomData<&'a *mut ()>);

impl<'a> Pinned<'a> {
    /// # Safety
    ///
    /// Preemption is off for `'a`.
    #[inline(always)]
    pub(crate) unsafe fn assume() -> Self {
        Self(PhantomData)
    }

    /// Runs `work` with preemption off, as between the kernel's `preempt_*_notrace` pair.
    #[inline(always)]
    pub(crate) fn run(work: impl FnOnce(Pinned<'_>)) {
        // SAFETY: The count is this CPU's and is lowered again below. Its low half alone changes.
        unsafe { on_preempt_count!("inc dword", "", options(nostack)) };
        // INVARIANT: The count is raised until `work`, which cannot keep the token, has returned.
        work(Pinned(PhantomData));

        let must_yield: u8;
        // SAFETY: This undoes the increment. The whole count is zero only if preemption is now on
        // and has been asked for.
        unsafe {
            if COUNT_IS_64_BITS {
                on_preempt_count!("dec qword", "; setz {zero}", zero = out(reg_byte) must_yield, options(nostack));
            } else {
                on_preempt_count!("dec dword", "; setz {zero}", zero = out(reg_byte) must_yield, options(nostack));
            }
        }
        if must_yield != 0 {
            yield_cpu();
        }
    }

    /// The task that is running, or that an interrupt has stopped.
    #[inline(always)]
    pub fn task(self) -> Task<'a> {
        // INVARIANT: A task outlives its own code.
        Task(current(), PhantomData)
    }
}

#[cold]
#[inline(always)]
fn yield_cpu() {
    // SAFETY: Preemption is on. The function returns at once if interrupts are off, and keeps
    // preemption off while it runs traceable code, so it does not recur.
    unsafe { bindings::rftrace_preempt_schedule() }
}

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

/// The current task.
///
/// # Invariants
///
/// The pointer is to a live `task_struct`.
#[derive(Clone, Copy)]
pub struct Task<'a>(*mut task_struct, PhantomData<Pinned<'a>>);

/// `READ_ONCE` of a field of the task.
macro_rules! field {
    ($task:ident.$($field:ident).+) => {
        // SAFETY: The task is live, and the field is an aligned integer or pointer.
        unsafe { (&raw const (*$task.0).$($field).+).read_volatile() }
    };
}

impl Task<'_> {
    /// Its thread id, in the initial namespace.
    #[inline(always)]
    pub fn pid(self) -> u32 {
        field!(self.pid) as u32
    }

    /// How often it has moved to another CPU.
    #[inline(always)]
    pub fn migrations(self) -> u32 {
        field!(self.se.nr_migrations) as u32
    }

    /// How many times it has disabled migration.
    #[inline(always)]
    pub fn migration_disabled(self) -> u8 {
        field!(self.migration_disabled) as u8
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

    #[inline(always)]
    pub(crate) fn return_stack(self) -> *mut u8 {
        field!(self.ret_stack).cast()
    }

    /// Its name, as it lies in memory. Another thread may be halfway through changing it.
    #[inline(always)]
    pub fn name(self) -> [u64; 2] {
        // SAFETY: The task is live. `comm` is 16 bytes, and aligned as asserted above.
        unsafe {
            let name = (&raw const (*self.0).comm).cast::<u64>();
            [name.read_volatile(), name.add(1).read_volatile()]
        }
    }
}

/// The state of interrupts and preemption at one moment.
#[derive(Clone, Copy)]
pub struct CpuState {
    count: u64,
    flags: u64,
}

impl CpuState {
    #[inline(always)]
    pub(crate) fn read() -> Self {
        let (count, flags): (u64, u64);
        // SAFETY: The loads are of this CPU's count, at its width, and the stack is left as found.
        unsafe {
            if COUNT_IS_64_BITS {
                on_preempt_count!("mov {count}, qword", "", count = out(reg) count, options(nostack, preserves_flags));
            } else {
                on_preempt_count!("mov {count:e}, dword", "", count = out(reg) count, options(nostack, preserves_flags));
            }
            asm!("pushfq; pop {flags}", flags = out(reg) flags, options(preserves_flags));
        }
        Self { count, flags }
    }

    #[inline(always)]
    fn depth(self, mask: u32) -> u32 {
        (self.count as u32 & mask) >> mask.trailing_zeros()
    }

    /// How many times preemption was disabled.
    #[inline(always)]
    pub fn preempt_depth(self) -> u32 {
        self.depth(bindings::RFTRACE_PREEMPT_MASK)
    }

    /// Twice the number of times that bottom halves were disabled, plus one inside a softirq.
    #[inline(always)]
    pub fn softirq_count(self) -> u32 {
        self.depth(bindings::RFTRACE_SOFTIRQ_MASK)
    }

    /// How many hardware interrupts were being served.
    #[inline(always)]
    pub fn hardirq_depth(self) -> u32 {
        self.depth(bindings::RFTRACE_HARDIRQ_MASK)
    }

    /// How many NMIs were being served.
    #[inline(always)]
    pub fn nmi_depth(self) -> u32 {
        self.depth(bindings::RFTRACE_NMI_MASK)
    }

    /// Whether the count carried a request to reschedule.
    #[inline(always)]
    pub fn preempt_resched(self) -> bool {
        (self.count >> RESCHED_BIT) & 1 == 0
    }

    /// Whether interrupts were enabled.
    #[inline(always)]
    pub fn irqs_enabled(self) -> bool {
        self.flags & INTERRUPT_FLAG != 0
    }
}
