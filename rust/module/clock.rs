// SPDX-License-Identifier: GPL-2.0-only

//! [`Timekeeper`] keeps every instance's `local` clock on the scale of ftrace's: once a second, and
//! across a suspend.
//!
//! `discipline` is taken before the CPU hotplug lock.

use crate::recorder::Recorder;
use core::sync::atomic::{AtomicBool, Ordering};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use rftrace_core::probe::{
    clock::{ClockState, Clocks, Discipline, LocalClock, Reading, SharedTimebase, PERIOD_MS},
    flags::TraceFlags,
};
use rftrace_ffi::{
    clock::{self, KernelClocks},
    context::PreemptDisabled,
    cpu,
    hooks::fgraph::Slot,
    rcu::{self, Rcu},
    suspend,
    symbols::Kallsyms,
    worker::Job,
};
use rftrace_format::clock::Timebase;

/// A recorder's clock.
pub(crate) type Clock<'a> = LocalClock<'a, KernelClocks>;

#[pin_data]
pub(crate) struct Timekeeper {
    symbols: Kallsyms,
    global_to_local: u64,
    /// It changes under `discipline`, or at a resume, when all who take that are frozen.
    timebase: SharedTimebase,
    has_resumed: AtomicBool,
    /// Replaced under `discipline`.
    recorders: [Rcu<Recorder>; Slot::COUNT],
    /// `None` once the kernel distrusts its own clock or the TSC, which is for good.
    #[pin]
    discipline: Mutex<Option<Discipline>>,
}

impl Timekeeper {
    pub(crate) fn new(symbols: Kallsyms) -> Result<Arc<Self>> {
        let khz = clock::stable_tsc_khz(&symbols);
        let discipline = khz.map(|khz| Discipline::new(khz, Reading::take(KernelClocks)));
        let timebase = discipline.as_ref().map(Discipline::estimate);
        let this = pin_init!(Self {
            global_to_local: global_to_local(&symbols),
            symbols: symbols,
            timebase: SharedTimebase::new(timebase.unwrap_or_default()),
            has_resumed: AtomicBool::new(false),
            recorders: Default::default(),
            discipline <- new_mutex!(discipline),
        });
        Arc::pin_init(this, GFP_KERNEL)
    }

    /// A clock that is right now, and whether it can use the TSC.
    pub(crate) fn new_clock(&self) -> (ClockState, bool) {
        let discipline = self.discipline.lock();
        let state = ClockState::new(self.timebase.get(), self.global_to_local);
        (state, discipline.is_some())
    }

    /// Keeps the clock of a `recorder` that has no callbacks yet right, until [`Self::detach`].
    pub(crate) fn attach(&self, recorder: &Arc<Recorder>) {
        let discipline = self.discipline.lock();
        recorder.clock().resume(self.timebase.get());
        recorder.flags.set(TraceFlags::NO_TSC, discipline.is_none());
        self.recorders[recorder.slot.number()].replace(Some(recorder));
    }

    pub(crate) fn detach(&self, slot: Slot) {
        let _discipline = self.discipline.lock();
        self.recorders[slot.number()].replace(None);
    }

    fn recorders<'a>(&'a self, cpu: PreemptDisabled<'a>) -> impl Iterator<Item = &'a Recorder> {
        self.recorders.iter().filter_map(move |it| it.get(cpu))
    }

    fn for_each_clock(&self, work: impl Fn(Clock<'_>)) {
        PreemptDisabled::run(|cpu| self.recorders(cpu).for_each(|it| work(it.clock())));
    }

    /// Starts a change of timebase if one is due, and returns whether it has.
    fn begin_change(&self, cpu: PreemptDisabled<'_>, old: Timebase, new: Timebase) -> bool {
        // A callback has seen the TSC run backwards, but the kernel still trusts it.
        let has_left_tsc = |recorder: &Recorder| recorder.flags.has(TraceFlags::NO_TSC);
        if new == old && !self.recorders(cpu).any(has_left_tsc) {
            return false;
        }
        self.timebase.set(new);
        for recorder in self.recorders(cpu) {
            recorder.clock().begin_change(new);
            recorder.force_sync(cpu);
        }
        true
    }
}

impl Job for Timekeeper {
    const NAME: &'static str = "rftrace_clock";

    fn work(&self) -> u32 {
        let mut guard = self.discipline.lock();
        let Some((discipline, khz)) = (*guard).as_mut().zip(clock::stable_tsc_khz(&self.symbols))
        else {
            *guard = None;
            self.for_each_clock(|clock| clock.mark_tsc_unstable());
            return u32::MAX;
        };
        let mut is_changing = false;
        // A new timebase is ahead of the old one only for a while, so nothing may come in between.
        PreemptDisabled::run(|cpu| {
            let (old, now) = (self.timebase.get(), Reading::take(KernelClocks));
            if self.has_resumed.swap(false, Ordering::Relaxed) {
                discipline.restart(now);
            }
            is_changing = self.begin_change(cpu, old, discipline.adjust(old, khz, now));
        });
        if is_changing {
            cpu::with_read_lock(rcu::wait_for_callbacks);
            self.for_each_clock(|clock| clock.finish_change());
            cpu::with_read_lock(rcu::wait_for_callbacks);
        }
        PERIOD_MS
    }
}

impl suspend::Handler for Timekeeper {
    fn suspend(&self, cpu: PreemptDisabled<'_>) {
        for recorder in self.recorders(cpu) {
            recorder.clock().suspend();
            recorder.force_sync(cpu);
        }
    }

    fn resume(&self, cpu: PreemptDisabled<'_>) {
        let shown = self.recorders(cpu).map(|it| it.clock().now()).max();
        let timebase =
            Reading::take(KernelClocks).timebase(self.timebase.get().scale, shown.unwrap_or(0));
        self.timebase.set(timebase);
        self.has_resumed.store(true, Ordering::Relaxed);
        self.recorders(cpu)
            .for_each(|it| it.clock().resume(timebase));
    }
}

/// How far ftrace's default clock is ahead of its `global` one. It is that one if the scheduler's
/// clock was unstable at boot.
fn global_to_local(symbols: &Kallsyms) -> u64 {
    if !clock::sched_clock_is_stable(symbols) {
        return 0;
    }
    let difference = |_| {
        let global = KernelClocks.global();
        KernelClocks.local().wrapping_sub(global) as i64
    };
    // An interrupt between the two readings makes it larger.
    (0..8).map(difference).min().unwrap_or(0) as u64
}
