// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`Level`] is the execution context of a shadow stack.

use rftrace_format::context::Context;

/// The bits of the preemption count that show interrupts.
pub(super) const IRQ_MASK: u64 = Context::SOFTIRQ | Context::HARDIRQ_DEPTH | Context::NMI_DEPTH;
pub(super) const HARDIRQ_OFFSET: u64 = 1 << Context::HARDIRQ_DEPTH.trailing_zeros();
/// A stack's `irq_bits` in a preemption. It lies outside [`IRQ_MASK`].
pub(super) const IN_PREEMPTION: u64 = 1;

/// What a call runs in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// No interrupt.
    Task,
    /// A software interrupt.
    Softirq,
    /// A hardware interrupt.
    Hardirq,
    /// A non-maskable interrupt.
    Nmi,
    /// The scheduler, which is preempting the task. No preemption count shows that.
    Preemption,
}

impl Level {
    /// Every level. A task has at most so many stacks at once.
    pub const ALL: [Self; 5] = [
        Self::Task,
        Self::Softirq,
        Self::Hardirq,
        Self::Nmi,
        Self::Preemption,
    ];

    /// The level of a preemption count, as in [`Context::count`].
    #[inline(always)]
    pub fn of(preempt_count: u64) -> Self {
        match preempt_count & IRQ_MASK {
            0 => Self::Task,
            Context::SOFTIRQ => Self::Softirq,
            bits if bits & Context::NMI_DEPTH == 0 => Self::Hardirq,
            _ => Self::Nmi,
        }
    }

    /// The level of a stack's `irq_bits`.
    #[inline(always)]
    pub(super) fn of_stack(irq_bits: u64) -> Self {
        match irq_bits {
            IN_PREEMPTION => Self::Preemption,
            _ => Self::of(irq_bits),
        }
    }
}
