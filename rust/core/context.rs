// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a CPU was in the middle of when it called a function: ftrace's flags column.

/// The state of interrupts and preemption, as a `function` record stores it.
///
/// The fields lie where x86 kernels keep them, so that a callback packs them in few instructions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Context {
    /// A combination of the masks below.
    pub bits: u32,
    /// How many times migration was disabled.
    pub migration_disabled: u8,
}

impl Context {
    /// How many times preemption was disabled.
    pub const PREEMPT_DEPTH: u32 = 0xff;
    /// A softirq was being served.
    pub const SOFTIRQ: u32 = 1 << 8;
    /// How many times bottom halves were disabled.
    pub const BH_DEPTH: u32 = 0xfe << 8;
    /// Interrupts were enabled.
    pub const IRQS_ON: u32 = 1 << 16;
    /// The task had been asked to reschedule.
    pub const NEED_RESCHED: u32 = 1 << 17;
    /// The task had been asked to reschedule at its next convenience.
    pub const NEED_RESCHED_LAZY: u32 = 1 << 18;
    /// The preemption count did not carry a request to reschedule.
    pub const NO_PREEMPT_RESCHED: u32 = 1 << 19;
    /// How many hardware interrupts were being served.
    pub const HARDIRQ_DEPTH: u32 = 0xf << 24;
    /// How many NMIs were being served.
    pub const NMI_DEPTH: u32 = 0xf << 28;

    /// The five characters of the flags column.
    pub fn flags(self) -> [u8; 5] {
        let has = |mask: u32| self.bits & mask != 0;
        let blocked = match (!has(Self::IRQS_ON), has(Self::BH_DEPTH)) {
            (true, true) => b'D',
            (true, false) => b'd',
            (false, true) => b'b',
            (false, false) => b'.',
        };
        let resched = match (
            has(Self::NEED_RESCHED),
            has(Self::NEED_RESCHED_LAZY),
            !has(Self::NO_PREEMPT_RESCHED),
        ) {
            (true, true, true) => b'B',
            (true, true, false) => b'b',
            (true, false, true) => b'N',
            (true, false, false) => b'n',
            (false, true, true) => b'L',
            (false, true, false) => b'l',
            (false, false, true) => b'p',
            (false, false, false) => b'.',
        };
        let serving = match (
            has(Self::NMI_DEPTH),
            has(Self::HARDIRQ_DEPTH),
            has(Self::SOFTIRQ),
        ) {
            (true, true, _) => b'Z',
            (true, false, _) => b'z',
            (false, true, true) => b'H',
            (false, true, false) => b'h',
            (false, false, true) => b's',
            (false, false, false) => b'.',
        };
        let digit = |depth: u8| *b".123456789abcde".get(usize::from(depth)).unwrap_or(&b'f');
        [
            blocked,
            resched,
            serving,
            digit((self.bits & Self::PREEMPT_DEPTH) as u8),
            digit(self.migration_disabled),
        ]
    }
}
