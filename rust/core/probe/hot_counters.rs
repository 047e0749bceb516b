// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`HotCounters`] has each CPU's counts of calls and their time, for finding hot functions.
//!
//! ```text
//! | header | an `OpenCall` for each depth | a hash table of `Function`s |
//! ```
//!
//! The open calls belong to the CPU, not to a task, which makes them cheap. So a call is timed only
//! from its task's latest switch on, and what came before is judged at that switch.
//!
//! Times include the cost of tracing. Beside them stands the number of traced calls inside, by which
//! a reader takes that out.

use crate::{
    probe::shadow_stack::{elapsed, Level},
    util::local::{self, add_to_field, fence, overlay, Local64, LocalOps, Overlay},
};
use core::{mem::offset_of, ops::Deref, sync::atomic::Ordering};
use rftrace_format::{
    cost::{Cost, FRACTION_BITS},
    record::{Call, FunctionId, DEPTHS, FUNCTION_MASK},
};

/// A call is slow above this many nanoseconds, without the cost of its traced children.
pub const SLOW_NS: u64 = 50_000;

/// How many words each CPU takes: whole pages, so that they can lie on its NUMA node.
pub const WORDS_PER_CPU: usize = PerCpu::WORDS.next_multiple_of(512);

/// The model checker needs a short table.
const TABLE_BITS: u32 = if cfg!(loom) { 1 } else { 14 };
const MAX_PROBES: usize = 32;
/// The parts of a tag, around the bits of its [`FunctionId`].
const LEVEL_MASK: u64 = 3;
const BEGINS_INTERRUPT: u64 = 1 << 31;
const PID_SHIFT: u32 = 32;
const _: () = assert!(FUNCTION_MASK as u64 & (LEVEL_MASK | BEGINS_INTERRUPT) == 0);
/// In `slow_calls`, which cannot count that far.
const HAS_SLEPT: u64 = 1 << 63;

overlay! {
    struct PerCpu {
        /// The time of all outermost calls in interrupts so far.
        interrupt_time: Local64,
        /// The calls that have ended, but for those inside an interrupt's outermost.
        calls_ended: Local64,
        /// Nonzero once a function has found no room.
        is_full: Local64,
        last_switch: Start,
        /// The two parts of a [`Cost`].
        cost_inside: Local64,
        cost_outside: Local64,
        _rest_of_cache_line: Local64,
        open_calls: [OpenCall; DEPTHS],
        functions: [Function; 1 << TABLE_BITS],
    }

    /// Where a [`Span`] begins.
    struct Start {
        /// By the CPU's clock minus `interrupt_time`.
        time: Local64,
        calls_ended: Local64,
    }

    struct OpenCall {
        /// The pid, the function, the [`Level`], and whether the call is the outermost of an
        /// interrupt; zero after a switch.
        tag: Local64,
        start: Start,
    }

    /// A [`Usage`], under the function's [`key`].
    struct Function {
        key: Local64,
        calls: Local64,
        time: Local64,
        nested_calls: Local64,
        /// With [`HAS_SLEPT`].
        slow_calls: Local64,
    }
}

/// A stretch of one call.
#[derive(Clone, Copy, Default)]
struct Span {
    time: u64,
    nested_calls: u64,
}

impl Function {
    #[inline(always)]
    fn add(&self, call: Span) {
        add_to_field::<{ offset_of!(Self, time) }, _>(self, call.time);
        add_to_field::<{ offset_of!(Self, nested_calls) }, _>(self, call.nested_calls);
        self.calls.local_inc();
    }

    #[inline(always)]
    fn note_slow_call(&self, sleeps: bool) {
        if sleeps {
            self.slow_calls.local_set(HAS_SLEPT);
        } else {
            self.slow_calls.local_inc();
        }
        // Whoever counts a later call also finds this one; pairs with the loads in `usage`.
        fence(Ordering::Release);
    }

    fn usage(&self) -> Usage {
        let (calls, slow_calls) = (self.calls.get(), self.slow_calls.get());
        Usage {
            calls,
            time: self.time.get(),
            nested_calls: self.nested_calls.get(),
            slow_calls: slow_calls & !HAS_SLEPT,
            has_slept: slow_calls & HAS_SLEPT != 0,
        }
    }
}

/// What has been seen of a function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The number of calls.
    pub calls: u64,
    /// The nanoseconds of those that were not slow, without those of interrupts.
    pub time: u64,
    /// The traced calls in that time.
    pub nested_calls: u64,
    /// How often it took more than [`SLOW_NS`].
    pub slow_calls: u64,
    /// Whether a call has slept. The slow ones are then not all counted.
    pub has_slept: bool,
}

impl Usage {
    /// Adds another CPU's.
    pub fn add(&mut self, other: &Self) {
        *self = self.combined(other, u64::wrapping_add);
    }

    /// What has come since an `earlier` reading.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        self.combined(earlier, u64::wrapping_sub)
    }

    fn combined(&self, other: &Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            calls: combine(self.calls, other.calls),
            time: combine(self.time, other.time),
            nested_calls: combine(self.nested_calls, other.nested_calls),
            slow_calls: combine(self.slow_calls, other.slow_calls),
            has_slept: self.has_slept || other.has_slept,
        }
    }
}

/// All CPUs' counters.
pub struct HotCounters<W>(W);

impl<W: Deref<Target = [Local64]>> HotCounters<W> {
    /// `words` are zeros, [`WORDS_PER_CPU`] for each CPU number.
    pub fn new(words: W) -> Self {
        Self(words)
    }

    /// The counters of one CPU. Only that CPU may change them.
    #[inline(always)]
    pub fn of(&self, cpu: u16) -> Option<Counters<'_>> {
        let start = usize::from(cpu).wrapping_mul(WORDS_PER_CPU);
        local::try_cast(self.0.get(start..start.wrapping_add(WORDS_PER_CPU))?).map(Counters)
    }

    /// The counters of every CPU.
    pub fn all(&self) -> impl Iterator<Item = Counters<'_>> {
        (0..=u16::MAX).map_while(|cpu| self.of(cpu))
    }

    /// Learns what a traced call costs: as much as `call` in all, and between the counters' own two
    /// readings of the clock as much as an `empty` function took in a calibration's counters.
    pub fn calibrate(&self, calibration: &Self, empty: FunctionId, call: Cost) {
        let mut usage = Usage::default();
        for function in calibration.all().filter_map(|cpu| cpu.counted(empty)) {
            usage.add(&function.usage());
        }
        let inside = (usage.time << FRACTION_BITS).checked_div(usage.calls);
        let inside = inside.unwrap_or(0).min(call.whole());
        for cpu in self.all() {
            cpu.0.cost_inside.set(inside);
            cpu.0.cost_outside.set(call.whole().wrapping_sub(inside));
        }
    }

    /// What [`Self::calibrate`] has learnt, or else zero.
    pub fn call_cost(&self) -> Cost {
        self.of(0).map(Counters::call_cost).unwrap_or_default()
    }
}

/// One CPU's counters.
#[derive(Clone, Copy)]
pub struct Counters<'a>(&'a PerCpu);

impl<'a> Counters<'a> {
    /// Counts a call without timing it.
    #[inline(always)]
    pub fn count(self, function: FunctionId) {
        if let Some(function) = self.function(function) {
            function.calls.local_add(1);
        }
    }

    /// Notes that a call of the task `pid` begins.
    #[inline(always)]
    pub fn begin(self, call: Call, pid: u32, level: Level, clock: impl FnOnce() -> u64) {
        if let Some(open) = self.open_call(call.depth) {
            let mut tag = tag(call, pid) | level as u64;
            let has_same_owner = |it: &OpenCall| {
                (it.tag.local_read() ^ tag) & ((u64::MAX << PID_SHIFT) | LEVEL_MASK) == 0
            };
            let caller = || self.open_call(call.depth.wrapping_sub(1));
            if level != Level::Task && !caller().is_some_and(has_same_owner) {
                tag |= BEGINS_INTERRUPT;
            }
            open.tag.local_set(tag);
            self.start(&open.start, clock);
        }
    }

    /// Notes that a task leaves the CPU with so many `frames`. Unless it `sleeps`, it is preempted.
    #[inline(always)]
    pub fn switch(self, pid: u32, frames: u32, sleeps: bool, now: u64) {
        for open in self.0.open_calls.iter().take(frames as usize) {
            let tag = open.tag.local_read();
            let is_own = tag >> PID_SHIFT == u64::from(pid) && tag != 0;
            if is_own && (sleeps || self.is_slow(self.span(&open.start, now))) {
                if let Some(function) = self.function(FunctionId::new(tag as u32)) {
                    function.note_slow_call(sleeps);
                }
            }
            open.tag.local_set(0);
        }
        self.start(&self.0.last_switch, || now);
    }

    /// Counts a call that ends.
    #[inline(always)]
    pub fn end(self, call: Call, pid: u32, now: u64) {
        let span = self.close(call, pid, now);
        self.0.calls_ended.local_inc();
        if let Some(function) = self.function(call.function) {
            if self.is_slow(span) {
                function.note_slow_call(false);
                function.calls.local_inc();
            } else {
                function.add(span);
            }
        }
    }

    /// The same for an ordinary call: it is short, has stayed on its CPU, ends no interrupt, and its
    /// function is in the first place to look. For any other it changes nothing, and returns `false`.
    #[inline(always)]
    pub fn try_end(self, call: Call, pid: u32, clock: impl FnOnce() -> u64) -> bool {
        let is_this = |it: &&OpenCall| it.tag.local_read() & !LEVEL_MASK == tag(call, pid);
        let Some(open) = self.open_call(call.depth).filter(is_this) else {
            return false;
        };
        let Some(function) = self.in_first_place(call.function) else {
            return false;
        };
        // Reading the clock last saves registers.
        let span = self.signed_span(&open.start, clock());
        if span.time > SLOW_NS {
            return false;
        }
        self.0.calls_ended.local_inc();
        function.add(span);
        true
    }

    /// Whether a slow call of `function` could have gone unnoticed for lack of room.
    pub fn may_have_missed(self, function: FunctionId) -> bool {
        self.0.is_full.get() != 0 && self.counted(function).is_none()
    }

    /// Calls `visit` for each function that has been counted. Any CPU can do this.
    pub fn try_for_each<E>(
        self,
        mut visit: impl FnMut(FunctionId, Usage) -> Result<(), E>,
    ) -> Result<(), E> {
        for function in self.0.functions.iter().filter(|it| it.key.get() != 0) {
            visit(FunctionId::new(function.key.get() as u32), function.usage())?;
        }
        Ok(())
    }

    #[inline(always)]
    fn call_cost(self) -> Cost {
        Cost {
            inside: self.0.cost_inside.local_read() as u32,
            outside: self.0.cost_outside.local_read() as u32,
        }
    }

    #[inline(always)]
    fn is_slow(self, span: Span) -> bool {
        let children = || span.nested_calls.wrapping_mul(self.call_cost().whole()) >> FRACTION_BITS;
        span.time > SLOW_NS && span.time.saturating_sub(children()) > SLOW_NS
    }

    #[inline(always)]
    fn start(self, start: &Start, clock: impl FnOnce() -> u64) {
        start.calls_ended.local_set(self.0.calls_ended.local_read());
        // In this order an interrupt in between cannot make the span look longer.
        let interrupt_time = self.0.interrupt_time.local_read();
        start.time.local_set(clock().wrapping_sub(interrupt_time));
    }

    /// Its time has wrapped if an interrupt has come since `now`.
    #[inline(always)]
    fn signed_span(self, start: &Start, now: u64) -> Span {
        let now = now.wrapping_sub(self.0.interrupt_time.local_read());
        Span {
            time: now.wrapping_sub(start.time.local_read()),
            nested_calls: (self.0.calls_ended.local_read())
                .wrapping_sub(start.calls_ended.local_read()),
        }
    }

    #[inline(always)]
    fn span(self, start: &Start, now: u64) -> Span {
        let span = self.signed_span(start, now);
        Span {
            time: elapsed(0, span.time),
            nested_calls: elapsed(0, span.nested_calls),
        }
    }

    /// The span of a call that ends `now`. That of an interrupt's outermost call leaves all others.
    #[inline(always)]
    fn close(self, call: Call, pid: u32, now: u64) -> Span {
        let Some(open) = self.open_call(call.depth) else {
            return Span::default();
        };
        let found = open.tag.local_read();
        if found & !(LEVEL_MASK | BEGINS_INTERRUPT) != tag(call, pid) {
            return self.span(&self.0.last_switch, now);
        }
        let span = self.span(&open.start, now);
        if found & BEGINS_INTERRUPT != 0 {
            self.0.interrupt_time.local_add(span.time);
            self.0.calls_ended.local_sub(span.nested_calls);
        }
        span
    }

    /// The function's counters, if it has any. Any CPU can look.
    fn counted(self, function: FunctionId) -> Option<&'a Function> {
        let mut probed = (0..MAX_PROBES).filter_map(|probe| self.probed(function, probe));
        probed.find(|it| it.key.get() == key(function))
    }

    #[inline(always)]
    fn open_call(self, depth: u32) -> Option<&'a OpenCall> {
        self.0.open_calls.get(depth as usize)
    }

    /// The function's counters, which are claimed if there is room.
    #[inline(always)]
    fn function(self, function: FunctionId) -> Option<&'a Function> {
        self.in_first_place(function)
            .or_else(|| self.search(function))
    }

    #[inline(always)]
    fn in_first_place(self, function: FunctionId) -> Option<&'a Function> {
        self.probed(function, 0)
            .filter(|it| it.key.local_read() == key(function))
    }

    #[inline(never)]
    fn search(self, function: FunctionId) -> Option<&'a Function> {
        for probe in 0..MAX_PROBES {
            let found = self.probed(function, probe)?;
            if found.key.local_read() == 0 {
                found.key.local_cmpxchg(0, key(function));
            }
            if found.key.local_read() == key(function) {
                return Some(found);
            }
        }
        self.0.is_full.local_set(1);
        None
    }

    #[inline(always)]
    fn probed(self, function: FunctionId, probe: usize) -> Option<&'a Function> {
        let hash = (key(function) as u32).wrapping_mul(0x9e37_79b1) >> (32 - TABLE_BITS);
        let index = (hash as usize).wrapping_add(probe) % (1 << TABLE_BITS);
        self.0.functions.get(index)
    }
}

/// Never zero.
#[inline(always)]
fn key(function: FunctionId) -> u64 {
    u64::from(function.bits()) | 1
}

#[inline(always)]
fn tag(call: Call, pid: u32) -> u64 {
    (u64::from(pid) << PID_SHIFT) | u64::from(call.function.bits())
}
