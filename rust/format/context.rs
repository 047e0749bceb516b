// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`Context`] is the state of interrupts and preemption at an event: ftrace's flags column.

/// The state of interrupts and preemption, as records store it.
///
/// The fields lie where x86 kernels keep them, so that a callback packs them in few instructions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Context {
    /// The preemption count. Bits 32 to 62 must be zero.
    pub count: u64,
    /// The state that the preemption count lacks.
    pub flags: u32,
}

impl Context {
    /// In `count`: how many times preemption was disabled.
    pub const PREEMPT_DEPTH: u64 = 0xff;
    /// In `count`: a softirq was being served.
    pub const SOFTIRQ: u64 = 1 << 8;
    /// In `count`: how many times bottom halves were disabled.
    pub const BH_DEPTH: u64 = 0xfe << 8;
    /// In `count`: how many hardware interrupts were being served.
    pub const HARDIRQ_DEPTH: u64 = 0xf << 24;
    /// In `count`: how many NMIs were being served.
    pub const NMI_DEPTH: u64 = 0xf << 28;
    /// In `count`: enabling preemption would not have rescheduled.
    pub const NO_PREEMPT_RESCHED: u64 = 1 << 63;

    /// In `flags`: how many times migration was disabled, modulo 16.
    pub const MIGRATION_DEPTH: u32 = 0xf;
    /// In `flags`: the task had been asked to reschedule.
    pub const NEED_RESCHED: u32 = 1 << 4;
    /// In `flags`: the task had been asked to reschedule lazily.
    pub const NEED_RESCHED_LAZY: u32 = 1 << 5;
    /// In `flags`: interrupts were enabled.
    pub const IRQS_ON: u32 = 1 << 6;

    /// The five characters of the flags column.
    pub fn column(self) -> [u8; 5] {
        let has = |mask: u64| self.count & mask != 0;
        let is = |mask: u32| self.flags & mask != 0;
        let blocked = match (!is(Self::IRQS_ON), has(Self::BH_DEPTH)) {
            (true, true) => b'D',
            (true, false) => b'd',
            (false, true) => b'b',
            (false, false) => b'.',
        };
        let resched = match (
            is(Self::NEED_RESCHED),
            is(Self::NEED_RESCHED_LAZY),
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
            digit((self.count & Self::PREEMPT_DEPTH) as u8),
            digit((self.flags & Self::MIGRATION_DEPTH) as u8),
        ]
    }
}
