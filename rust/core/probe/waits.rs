// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`WaitTable`] keeps the cause of a wait from when the scheduler probe learns it until the task
//! runs again, and can put it into its tree.
//!
//! | Part | Has | Written by |
//! |---|---|---|
//! | Mailboxes | A task's latest waker | The waker, on its own CPU |
//! | Buckets | The lock that a task contends for, and its holder | The task, or a visitor while the task is locked off its CPU |
//! | CPUs | The interrupts whose handlers are running | That CPU |
//!
//! Tasks share the first two by pid. One whose mailbox another has taken, or whose bucket is full,
//! has a wait without a cause, and never one with another's.

use crate::util::local::{self, fence, overlay, Local64, LocalOps, Overlay, StableSlice};
use core::sync::atomic::Ordering;
use rftrace_format::{
    sched::Interrupt,
    tree::{Cell, CELL_WORDS},
    wait::WAKER_WORDS,
};

const MAILBOXES: usize = 2048;
const BUCKETS: usize = 256;
/// A bucket's pids fill a cache line.
const WAYS: usize = 8;

const FIRST_BUCKET: usize = MAILBOXES * Mailbox::WORDS;
const FIRST_CPU: usize = FIRST_BUCKET + BUCKETS * Bucket::WORDS;

/// In a mailbox's stamp: the lowest bit of the count, which is odd during a write.
const BUSY: u64 = 1 << 32;
const IS_RUNNING: u64 = 1 << 32;

overlay! {
    struct Mailbox {
        /// A sequence count, above the pid of the task that was woken.
        stamp: Local64,
        waker: [Local64; WAKER_WORDS],
        _padding: [Local64; 3],
    }

    struct Bucket {
        /// Whose each contention is, or zero.
        pids: [Local64; WAYS],
        contentions: [Local64; WAYS * Contention::WORDS],
    }

    /// A task's wait for a lock.
    pub struct Contention {
        lock: Local64,
        /// A holder's cell, or zeros.
        holder: [Local64; CELL_WORDS],
    }

    /// Each is [`IS_RUNNING`] with the bits of a source, or zero.
    struct Handlers {
        softirq: Local64,
        hardirq: Local64,
        _padding: [Local64; 6],
    }
}

impl Contention {
    /// The word that [`WaitTable::begin_contention`] was given.
    #[inline(always)]
    pub fn lock(&self) -> u64 {
        self.lock.local_read()
    }

    /// The holder's cell, as it was last set.
    #[inline(always)]
    pub fn holder(&self) -> Option<Cell> {
        let cell = Cell(read(&self.holder));
        (cell.0[0] != 0).then_some(cell)
    }

    /// Notes who holds the lock now.
    #[inline(always)]
    pub fn set_holder(&self, holder: Option<Cell>) {
        write(&self.holder, &holder.map_or([0; CELL_WORDS], |cell| cell.0));
    }
}

/// The causes of the waits in progress.
pub struct WaitTable<W>(W);

impl<W: StableSlice> WaitTable<W> {
    /// How many words it takes for so many CPUs.
    pub fn words_for(cpus: u32) -> usize {
        FIRST_CPU.saturating_add((cpus as usize).saturating_mul(Handlers::WORDS))
    }

    /// `words` are zeros, as many as [`Self::words_for`] says.
    pub fn new(words: W) -> Self {
        Self(words)
    }

    /// Leaves the words of its waker for the task `pid`.
    #[inline(never)]
    pub fn post_waker(&self, pid: u32, waker: &[u64; WAKER_WORDS]) {
        let Some(mailbox) = self.mailbox(pid) else {
            return;
        };
        let old = mailbox.stamp.get();
        if old & BUSY == 0 && mailbox.stamp.cmpxchg(old, old | BUSY) {
            // Pairs with the fence in `waker`.
            fence(Ordering::Release);
            write(&mailbox.waker, waker);
            let count = (old >> 32).wrapping_add(2) << 32;
            mailbox.stamp.set(count | u64::from(pid));
        }
    }

    /// What was last left for the task.
    #[inline(always)]
    pub fn waker(&self, pid: u32) -> Option<[u64; WAKER_WORDS]> {
        let mailbox = self.mailbox(pid)?;
        let (stamp, waker) = (mailbox.stamp.get(), read(&mailbox.waker));
        fence(Ordering::Acquire);
        let is_whole = stamp & BUSY == 0 && mailbox.stamp.local_read() == stamp;
        (is_whole && stamp as u32 == pid && pid != 0).then_some(waker)
    }

    /// Notes that the task contends for `lock`, in place of any other.
    #[inline(never)]
    pub fn begin_contention(&self, pid: u32, lock: u64) -> Option<&Contention> {
        let claim = |owner: &Local64| owner.get() == 0 && owner.cmpxchg(0, pid.into());
        let contention = match self.contention(pid) {
            Some(own) if own.lock() == lock => return Some(own),
            Some(own) => own,
            None => self.find(pid, claim)?.1,
        };
        contention.lock.local_set(lock);
        contention.set_holder(None);
        Some(contention)
    }

    /// Forgets the task's contention, if it `is_over`, given its lock.
    #[inline(always)]
    pub fn end_contention(&self, pid: u32, is_over: impl FnOnce(u64) -> bool) {
        if let Some((owner, contention)) = self.find(pid, |owner| owner.get() == pid.into()) {
            if is_over(contention.lock()) {
                owner.set(0);
            }
        }
    }

    /// The task's contention, if it is in one.
    #[inline(always)]
    pub fn contention(&self, pid: u32) -> Option<&Contention> {
        Some(self.find(pid, |owner| owner.get() == pid.into())?.1)
    }

    /// Notes that the running `cpu` begins or ends the handler of an interrupt.
    #[inline(always)]
    pub fn note_handler(&self, cpu: u16, source: Interrupt, is_running: bool) {
        if let Some(word) = self.handler_word(cpu, matches!(source, Interrupt::Softirq(_))) {
            let running = IS_RUNNING | u64::from(source.bits());
            word.local_set(if is_running { running } else { 0 });
        }
    }

    /// The source of the soft or the hard interrupt that the running `cpu` is handling.
    #[inline(always)]
    pub fn handler(&self, cpu: u16, is_soft: bool) -> Option<Interrupt> {
        let word = self.handler_word(cpu, is_soft)?.local_read();
        (word != 0).then(|| Interrupt::from_bits(word as u32))
    }

    #[inline(always)]
    fn handler_word(&self, cpu: u16, is_soft: bool) -> Option<&Local64> {
        let Handlers {
            softirq, hardirq, ..
        } = nth(self.0.get(FIRST_CPU..)?, cpu.into())?;
        Some(if is_soft { softirq } else { hardirq })
    }

    #[inline(always)]
    fn mailbox(&self, pid: u32) -> Option<&Mailbox> {
        nth(&self.0, pid as usize % MAILBOXES)
    }

    /// The first place in the task's bucket whose pid `is_wanted`. Idle tasks have none.
    #[inline(always)]
    fn find(
        &self,
        pid: u32,
        is_wanted: impl Fn(&Local64) -> bool,
    ) -> Option<(&Local64, &Contention)> {
        let buckets = self.0.get(FIRST_BUCKET..).filter(|_| pid != 0)?;
        let bucket: &Bucket = nth(buckets, pid as usize % BUCKETS)?;
        let way = (0..WAYS).find(|&way| bucket.pids.get(way).is_some_and(&is_wanted))?;
        Some((bucket.pids.get(way)?, nth(&bucket.contentions, way)?))
    }
}

#[inline(always)]
fn nth<T: Overlay>(words: &[Local64], index: usize) -> Option<&T> {
    local::try_cast(words.get(index.wrapping_mul(T::WORDS)..)?)
}

#[inline(always)]
fn read<const N: usize>(words: &[Local64; N]) -> [u64; N] {
    core::array::from_fn(|index| words.get(index).map_or(0, Local64::local_read))
}

#[inline(always)]
fn write<const N: usize>(words: &[Local64; N], values: &[u64; N]) {
    for (word, &value) in words.iter().zip(values) {
        word.local_set(value);
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    type Table = WaitTable<Vec<Local64>>;

    fn table() -> Table {
        Table::new((0..Table::words_for(2)).map(|_| Local64::new(0)).collect())
    }

    #[test]
    fn a_task_never_gets_the_waker_of_another() {
        let (table, other) = (table(), 7 + MAILBOXES as u32);
        table.post_waker(7, &[1; WAKER_WORDS]);
        assert_eq!(table.waker(7), Some([1; WAKER_WORDS]));
        assert_eq!([table.waker(other), table.waker(0)], [None; 2]);
        table.post_waker(other, &[2; WAKER_WORDS]);
        assert_eq!(table.waker(7), None);
        assert_eq!(table.waker(other), Some([2; WAKER_WORDS]));
    }

    #[test]
    fn a_full_bucket_turns_a_task_away_until_a_contention_ends() {
        let (table, pid) = (table(), |way: usize| (3 + way * BUCKETS) as u32);
        for way in 0..WAYS {
            let contention = table.begin_contention(pid(way), way as u64).unwrap();
            contention.set_holder(Some(Cell([3; 4])));
        }
        assert!(table.begin_contention(pid(WAYS), 99).is_none());
        table.end_contention(pid(2), |lock| lock == 5);
        assert_eq!(table.contention(pid(2)).map(Contention::lock), Some(2));
        table.end_contention(pid(2), |lock| lock == 2);
        assert!(table.contention(pid(2)).is_none());
        let reused = table.begin_contention(pid(WAYS), 99).unwrap();
        assert_eq!((reused.lock(), reused.holder()), (99, None));
    }

    #[test]
    fn a_hard_interrupt_leaves_the_soft_one_under_it_alone() {
        let (table, soft, hard) = (table(), Interrupt::Softirq(0), Interrupt::Device(0));
        table.note_handler(1, soft, true);
        table.note_handler(1, hard, true);
        assert_eq!(
            [0, 1].map(|cpu| table.handler(cpu, false)),
            [None, Some(hard)]
        );
        table.note_handler(1, hard, false);
        assert_eq!(
            [false, true].map(|it| table.handler(1, it)),
            [None, Some(soft)]
        );
    }
}
