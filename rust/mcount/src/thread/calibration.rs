// SPDX-License-Identifier: MIT OR Apache-2.0

//! Measures what a call costs on each [`CallPath`], once in a run. Empty functions go through the real
//! hooks, with a thread state that writes to a scratch page.

use crate::{
    arch::{
        cpu,
        frame::EntryHook,
        probes::{self, Probe},
    },
    edges::{Edge, EntryKind},
    shadow_stack::ShadowStack,
    shared::tls::{self, SavedTls, Untraced},
    sys::signal::SignalsBlocked,
    thread::{costs::Costs, Thread},
    tracker::{nanoseconds, HookEvent, OpenCalls, Tracker},
    writer::Writer,
};
use core::{hint::black_box, iter, sync::atomic::Ordering::*};
use rftrace_format::{
    cost::Cost,
    record::{self, TIME_SHIFT, TIME_SPAN},
};
use rftrace_session::{CallPath, Session};

/// As many as fit in a page.
const CALLS: u64 = 128;
const ROUNDS: usize = 7;

#[cold]
pub fn calibrate(session: &'static Session, blocked: &SignalsBlocked) {
    // The probes' returns could not be caught.
    if session.is_calibrated.load(Acquire) != 0 || cpu::has_hardware_shadow_stack() {
        return;
    }
    let saved = SavedTls::replace(Untraced::Off);
    let untraced = [(); ROUNDS]
        .map(|()| time(probes::plain, CALLS))
        .into_iter()
        .min()
        .unwrap_or(0);
    let is_whole = iter::zip(CallPath::ALL, &session.costs).all(|(path, [inside, outside])| {
        let cost = measure(session, path, untraced, blocked);
        // SAFETY: `measure` has returned, and with it every hook that had the state.
        unsafe { Thread::destroy(Untraced::Off) };
        cost.inspect(|cost| {
            inside.store(cost.inside, Relaxed);
            outside.store(cost.outside, Relaxed);
        })
        .is_some()
    });
    session.is_calibrated.fetch_or(is_whole.into(), Release);
    saved.restore();
}

/// Leaves a scratch state in the thread-local word.
fn measure(
    session: &'static Session,
    path: CallPath,
    untraced: u64,
    _: &SignalsBlocked,
) -> Option<Cost> {
    let (probe, max_depth): (Probe, _) = match path {
        CallPath::Fast | CallPath::Slow => (probes::traced, 2),
        CallPath::Ignored => (probes::ignored, 2),
        CallPath::TooDeep => (probes::traced, 1),
        CallPath::Instrumented => (probes::instrumented, 2),
        CallPath::InstrumentedIgnored => (probes::instrumented, 1),
    };
    let calls = OpenCalls::new(session, ShadowStack::new(max_depth)?, Writer::scratch()?);
    let tracker = Tracker::new(calls, 0..usize::MAX, path == CallPath::Slow);
    // SAFETY: the state is new, and the caller destroys it.
    unsafe { tls::set_traced(Thread::create(tracker, Costs::default())?) };
    let thread = Thread::current()?;
    // An outermost call never takes the fast path.
    let outer = Edge::get(
        session,
        probes::traced as Probe as usize,
        0,
        EntryKind::Call(EntryHook::Fentry),
    )?;
    // SAFETY: the thread is running there.
    unsafe { thread.record(HookEvent::Call(outer), cpu::stack_pointer()) };
    // SAFETY: no hook runs during either use, and no handler can.
    let writer = || unsafe { &mut (*thread.tracker.get()).calls.writer };
    let mut rounds = [(); ROUNDS].map(|()| {
        writer().next_page(0);
        time(probe, 1);
        let earlier = writer().records().len();
        let elapsed = time(probe, CALLS);
        (
            elapsed,
            time_inside(writer().records().get(earlier..).unwrap_or_default()),
        )
    });
    rounds.sort_unstable();
    let (elapsed, inside) = rounds[ROUNDS / 2];
    let [added, inside] =
        [elapsed.saturating_sub(untraced), inside].map(|it| nanoseconds(session, it));
    Cost::of(CALLS, added, inside)
}

/// The ticks that so many calls take.
#[inline(never)]
fn time(probe: Probe, calls: u64) -> u64 {
    let began = cpu::ticks();
    // SAFETY: a probe only calls hooks.
    (0..black_box(calls)).for_each(|_| unsafe { black_box(probe)() });
    cpu::ticks().wrapping_sub(began)
}

/// The ticks from each entry in `records` to its exit.
fn time_inside(mut records: &[u64]) -> u64 {
    let mut stamps = iter::from_fn(|| {
        let &first = records.first()?;
        records = records.get(record::length(first).max(1)..)?;
        Some(first)
    })
    .filter(|&first| record::is_entry_or_exit(first))
    .map(|first| first >> TIME_SHIFT);
    let durations = iter::from_fn(|| stamps.next().zip(stamps.next()));
    durations
        .map(|(entry, exit)| exit.wrapping_sub(entry) % TIME_SPAN)
        .sum()
}
