// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Following each task's open calls while they run, for the tracers that write no event per call.
//!
//! A [`Strand`] is the open calls of one task, or of one interrupt. It lives in a chunk of a
//! [`Pool`] from its outermost call's entry to its return, and the task's word names it. An
//! interrupt starts a strand of its own, and puts the word back when that ends. So no two writers
//! ever share a strand, and only the time that is excluded from one needs an atomic instruction.

mod pool;
mod quick;
mod roles;
mod strand;

pub use pool::{Pool, CHUNK_WORDS};
pub use roles::{Scene, Sink};
pub use strand::{Frame, Strand};

pub(crate) use strand::Field;

use crate::{
    context::Context,
    depth::Generation,
    overhead::FRACTION_BITS,
    record::{Call, FunctionId},
    word::{Access, Steady, Word},
};

const INTERRUPTS: u64 = Context::SOFTIRQ | Context::HARDIRQ_DEPTH | Context::NMI_DEPTH;
const ONE_HARDIRQ: u64 = 1 << Context::HARDIRQ_DEPTH.trailing_zeros();

/// CPUs' counters may differ by this many nanoseconds before one is taken to have been reset.
const PLAUSIBLE_SKEW: i64 = 1_000_000;

/// What a strand is running in.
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
}

impl Level {
    /// All of them.
    pub const ALL: [Self; 4] = [Self::Task, Self::Softirq, Self::Hardirq, Self::Nmi];

    /// That of a preemption count, as in [`Context::count`].
    #[inline(always)]
    pub fn of(count: u64) -> Self {
        let interrupts = count & INTERRUPTS;
        match interrupts {
            0 => Self::Task,
            Context::SOFTIRQ => Self::Softirq,
            _ if interrupts & Context::NMI_DEPTH == 0 => Self::Hardirq,
            _ => Self::Nmi,
        }
    }
}

/// A call that is beginning.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    /// The function, and how many frames the task's return stack has below it, for all its users.
    pub call: Call,
    /// The function is where interrupts begin, before the count shows them.
    pub opens_interrupt: bool,
}

/// Where a call would stand, for the filters to judge.
#[derive(Clone, Copy, Debug)]
pub enum Place {
    /// Inside so many calls of its own strand.
    Inside(u32),
    /// At the start of a strand.
    Outermost {
        /// Of which kind.
        level: Level,
        /// It interrupts another strand.
        interrupts: bool,
    },
}

/// What the filters say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// Leave it alone.
    Refused,
    /// Leave out what it calls too.
    Muted,
    /// Follow it.
    Followed,
    /// Follow it, as a root. An outermost call that is followed is one.
    Root,
}

/// The strands of all tasks. Its methods run on one CPU at a time for each task, with preemption off.
pub struct Follower<W> {
    pool: Pool<W>,
    generation: Generation,
}

impl<W: Steady> Follower<W> {
    /// No task's word has `generation` yet.
    pub fn new(pool: Pool<W>, generation: Generation) -> Self {
        Self { pool, generation }
    }

    /// Where the strands live.
    #[inline(always)]
    pub fn pool(&self) -> &Pool<W> {
        &self.pool
    }

    /// Hears of an entry by the task that owns `word`. Returns whether it wants the return.
    #[inline(always)]
    pub fn enter<C: Scene>(
        &self,
        (scene, sink): (&C, &impl Sink<C>),
        word: &Word,
        arrival: Arrival,
        admit: impl Fn(Place) -> Admission,
    ) -> bool {
        let mut outer = self.idle_or_busy(word);
        if outer.is_some_and(|strand| strand.has_outlived(arrival.call.depth)) {
            self.close_down_to((scene, sink), word, arrival.call.depth, None);
            outer = self.idle_or_busy(word);
        }
        let mut interrupts = scene.count() & INTERRUPTS;
        match outer {
            Some(strand) if strand.is_busy() => {
                // Only an interrupt gets here, even if the count does not show it.
                if interrupts == 0 {
                    interrupts = ONE_HARDIRQ;
                }
            }
            Some(strand) if strand.top().is_some_and(Frame::is_muted) => return false,
            Some(strand)
                if interrupts & !strand.get(Field::Interrupts) == 0 && !arrival.opens_interrupt =>
            {
                let admission = admit(Place::Inside(strand.depth()));
                if admission == Admission::Refused {
                    return false;
                }
                strand.set(Field::Busy, 1);
                let time = strand.time(scene, scene.cost_outside());
                let is_followed = Self::push((scene, sink), strand, arrival.call, admission, time);
                strand.set(Field::Busy, 0);
                return is_followed;
            }
            _ => {}
        }
        if arrival.opens_interrupt {
            interrupts |= ONE_HARDIRQ;
        }
        let level = Level::of(interrupts);
        let admission = admit(Place::Outermost {
            level,
            interrupts: outer.is_some(),
        });
        admission != Admission::Refused
            && self.begin(
                (scene, sink),
                word,
                (arrival.call, &[]),
                interrupts,
                admission,
            )
    }

    /// Whether the task that owns `word` may be inside calls that began before the trace.
    #[inline(always)]
    pub fn is_stranger(&self, word: &Word) -> bool {
        self.generation.unmark(word.get_own()) > u32::MAX.into()
    }

    /// Notes whether a task is a stranger, unless it has a strand.
    #[inline(always)]
    pub fn set_stranger(&self, word: &Word, is_stranger: bool) {
        if self.idle_or_busy(word).is_none() {
            word.set(if is_stranger {
                0
            } else {
                self.generation.plain(u32::MAX)
            });
        }
    }

    /// Hears of a stranger's outermost call, inside the `earlier` ones.
    #[inline(always)]
    pub fn enter_inside<C: Scene>(
        &self,
        (scene, sink): (&C, &impl Sink<C>),
        word: &Word,
        (call, earlier): (Call, &[FunctionId]),
        admission: Admission,
    ) -> bool {
        let admission = match admission {
            Admission::Followed => Admission::Root,
            other => other,
        };
        admission != Admission::Refused
            && self.begin((scene, sink), word, (call, earlier), 0, admission)
    }

    /// Hears of a return, which may also be one that it did not ask for.
    #[inline(always)]
    pub fn leave<C: Scene>(&self, (scene, sink): (&C, &impl Sink<C>), word: &Word, call: Call) {
        let Some(strand) = self.idle(word) else {
            return;
        };
        match strand.top().filter(|top| top.is(call)) {
            Some(top) => self.pop((scene, sink), word, strand, top, true),
            None => self.close_down_to((scene, sink), word, call.depth, Some(call)),
        }
    }

    /// Hears that a CPU passes from one task to another, given their words.
    #[inline(always)]
    pub fn switch<C: Scene, K: Sink<C>>(
        &self,
        (scene, sink): (&C, &K),
        (from, is_dead): (Option<&Word>, bool),
        to: Option<&Word>,
        counts_sleep: bool,
    ) {
        // A dead task still makes calls on its way off the CPU, so its strand ends one switch later.
        let dead = from.filter(|_| is_dead).map_or(0, Word::get_own);
        let mut buried = self.strand(self.pool.bury(scene.cpu(), dead));
        for _ in Level::ALL {
            if let Some(strand) = buried {
                buried = self.strand(strand.get(Field::Outer));
                self.release((scene, sink), strand);
            }
        }
        if let Some(strand) = from.and_then(|word| self.idle(word)) {
            sink.pause(scene, strand, strand.time(scene, 0), is_dead);
        }
        if let Some(strand) = to.and_then(|word| self.idle(word)) {
            let left = strand.get(Field::Latest);
            let mut time = strand.time(scene, 0);
            let slept = strand.get(Field::Latest).saturating_sub(left);
            if !counts_sleep {
                strand.exclude(slept << FRACTION_BITS);
                time = time.wrapping_sub(slept);
            }
            sink.resume(scene, strand, time, slept);
        }
    }

    #[inline(always)]
    fn strand(&self, word: u64) -> Option<Strand<'_>> {
        let handle = self.generation.unmark(word);
        Some(Strand::new(handle as u32, self.pool.chunk(handle)?))
    }

    #[inline(always)]
    fn idle_or_busy(&self, word: &Word) -> Option<Strand<'_>> {
        self.strand(word.get_own())
    }

    /// The task's strand, unless this callback has interrupted one that is changing it.
    #[inline(always)]
    fn idle(&self, word: &Word) -> Option<Strand<'_>> {
        self.idle_or_busy(word).filter(|strand| !strand.is_busy())
    }

    #[inline(always)]
    fn begin<C: Scene, K: Sink<C>>(
        &self,
        (scene, sink): (&C, &K),
        word: &Word,
        (call, earlier): (Call, &[FunctionId]),
        interrupts: u64,
        admission: Admission,
    ) -> bool {
        let level = Level::of(interrupts);
        let Some((handle, chunk)) = self.pool.take(scene.cpu()) else {
            if admission != Admission::Muted {
                sink.miss(scene, level);
            }
            return false;
        };
        let (strand, outer) = (Strand::new(handle, chunk), word.get_own());
        strand.open(outer, interrupts, scene.overruns());
        word.set(self.generation.plain(handle));
        let time = scene.now();
        strand.set(Field::Latest, time);
        strand.set(Field::Began, time);
        sink.begin(scene, strand, level, time);
        for &function in earlier {
            if let Some(frame) = strand.next_frame() {
                sink.inherit(scene, strand, function);
                frame.fill(Call { function, depth: 0 }, Admission::Followed, (0, 0));
                strand.add(Field::Depth, 1);
                strand.add(Field::Base, 1);
            }
        }
        if !Self::push((scene, sink), strand, call, admission, time) {
            word.set(outer);
            self.release((scene, sink), strand);
            return false;
        }
        strand.set(Field::Busy, 0);
        true
    }

    #[inline(always)]
    fn push<C: Scene>(
        (scene, sink): (&C, &impl Sink<C>),
        strand: Strand<'_>,
        call: Call,
        admission: Admission,
        time: u64,
    ) -> bool {
        let Some(frame) = strand.next_frame() else {
            sink.skip(scene, strand, 1);
            return false;
        };
        let held = match admission {
            Admission::Muted => Some((0, 0)),
            _ => sink.enter(
                scene,
                strand,
                call.function,
                admission == Admission::Root,
                time,
            ),
        };
        if let Some(held) = held {
            frame.fill(call, admission, held);
            strand.expect((admission != Admission::Muted).then_some(call));
            strand.set(Field::Depth, u64::from(strand.depth()).wrapping_add(1));
        }
        held.is_some()
    }

    #[inline(always)]
    fn pop<C: Scene, K: Sink<C>>(
        &self,
        (scene, sink): (&C, &K),
        word: &Word,
        strand: Strand<'_>,
        top: Frame<'_>,
        returned: bool,
    ) {
        strand.set(Field::Busy, 1);
        let time = strand.time(scene, scene.cost_inside());
        if scene.overruns() != strand.get(Field::Overruns) as u32 {
            self.report_overruns((scene, sink), strand, top);
        }
        if !top.is_muted() {
            sink.leave(scene, strand, top, time, returned);
        }
        let depth = strand.depth().wrapping_sub(1);
        strand.set(Field::Depth, depth.into());
        if depth > strand.base() {
            strand.expect(Some(top.call()));
            return strand.set(Field::Busy, 0);
        }
        let outer = strand.get(Field::Outer);
        word.set(outer);
        if let Some(outer) = self.strand(outer).filter(|_| K::EXCLUDES_INTERRUPTS) {
            let taken = strand
                .get(Field::Latest)
                .wrapping_sub(strand.get(Field::Began));
            outer.exclude((taken << FRACTION_BITS).wrapping_add(scene.cost_outside().into()));
        }
        self.release((scene, sink), strand);
    }

    #[inline(always)]
    fn release<C: Scene>(&self, (scene, sink): (&C, &impl Sink<C>), strand: Strand<'_>) {
        sink.end(scene, strand);
        self.pool.give(scene.cpu(), strand.handle());
    }

    #[cold]
    #[inline(never)]
    fn report_overruns<C: Scene>(
        &self,
        (scene, sink): (&C, &impl Sink<C>),
        strand: Strand<'_>,
        top: Frame<'_>,
    ) {
        let calls = scene
            .overruns()
            .wrapping_sub(strand.get(Field::Overruns) as u32);
        if !top.is_muted() {
            sink.skip(scene, strand, calls.into());
        }
        // The strands that this one has interrupted must not report them again.
        let mut reported = Some(strand);
        for _ in Level::ALL {
            if let Some(strand) = reported {
                strand.add(Field::Overruns, calls.into());
                reported = self.strand(strand.get(Field::Outer));
            }
        }
    }

    /// Closes the frames that have `below` or more under them. fgraph can drop a frame without
    /// telling, as while another of its users registers.
    #[cold]
    #[inline(never)]
    fn close_down_to<C: Scene>(
        &self,
        (scene, sink): (&C, &impl Sink<C>),
        word: &Word,
        below: u32,
        returning: Option<Call>,
    ) {
        while let Some(strand) = self.idle(word) {
            let Some(top) = strand.top().filter(|top| top.call().depth >= below) else {
                return;
            };
            self.pop(
                (scene, sink),
                word,
                strand,
                top,
                returning == Some(top.call()),
            );
        }
    }
}
