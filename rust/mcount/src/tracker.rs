// SPDX-License-Identifier: MIT OR Apache-2.0

//! Keeps one thread's trace balanced, whichever way the program leaves its calls.
//!
//! Stacks grow downward, so an open call at or below the place of a new one has been left. That
//! holds only within one stack: a handler's alternate stack and each context are told apart.

use crate::{
    alternate,
    contexts::{self, Contexts},
    edges::Edge,
    frames::is_on,
    process, replacement,
    shadow::{Frame, Shadow},
    sys,
    writer::Writer,
};
use core::{mem, ops::Range, ptr, sync::atomic::Ordering::Relaxed};
use rftrace_format::record::{self, Call, FunctionId, Outcome, Task, TIME_SPAN};
use rftrace_session::{Session, Shortage, Verdict, FIRST_CONTEXT, ID_STEP, OWN_WORK};

/// This many tail calls in a row nest. Each further one takes the place of the last.
const MAX_TAIL_CALLS: usize = 16;
/// A `gate` that matches no epoch.
const SHUT: u64 = u64::MAX;
const CONTEXT_NAME: [u64; 2] = [u64::from_le_bytes(*b"context\0"), 0];

/// What the program did, at some position on its stack.
#[derive(Clone, Copy)]
pub enum Step {
    /// It called a function whose return address is there.
    Call(&'static Edge),
    /// It jumped to one.
    TailCall(&'static Edge),
    /// It is in a call that began before the recording did, whose return address is there.
    Inherit(&'static Edge),
    /// The frame there goes on in other code, after a loop has gone round so many times.
    Replace(u64),
    /// A function returned through a stub.
    Return,
    /// With `-finstrument-functions`: a function began, in a frame that reaches up to this.
    Begin(&'static Edge, usize),
    /// The function at this address ended.
    End(usize),
    /// Likewise, and it had given up its frame already.
    TailEnd(usize),
    /// The unwinder passed a stub.
    Unwind,
    /// It is about to go on there, by `longjmp` or a change of context.
    Jump,
    /// The thread or the process is ending.
    Finish,
}

/// The context that a thread is running, and what it has put aside for that.
struct Visit {
    stack: Range<usize>,
    serial: u32,
    own_shadow: Shadow,
    own_task: Task,
}

#[repr(C)]
pub struct Tracker {
    /// The process's epoch while the assembly may deal with plain calls and returns.
    pub gate: u64,
    pub writer: Writer,
    pub shadow: Shadow,
    session: &'static Session,
    epoch: u64,
    /// The alternate stack, if calls on it may be open.
    alternate: Range<usize>,
    visit: Option<Visit>,
    /// Where the thread last jumped from, on its own stack.
    left_at: usize,
    named_at: u64,
}

impl Tracker {
    pub fn new(session: &'static Session) -> Option<Self> {
        Some(Self {
            gate: SHUT,
            shadow: new_shadow(session)?,
            writer: Writer::new(session)?,
            session,
            epoch: process::epoch(session),
            alternate: 0..0,
            visit: None,
            left_at: 0,
            named_at: 0,
        })
    }

    pub fn is_forked(&self) -> bool {
        self.epoch != process::epoch(self.session)
    }

    /// Gives a forked child a ring of its own, which starts with the calls that it inherits.
    #[cold]
    pub fn start_child(&mut self, ticks: u64) -> Option<()> {
        process::exclusive(|_| {
            self.writer = Writer::new(self.session)?;
            self.epoch = process::epoch(self.session);
            if let Some(visit) = &mut self.visit {
                visit.own_task = self.writer.task();
                visit.serial = self.session.next_serial();
                write_open_calls(&mut self.writer, &visit.own_shadow, ticks);
                self.writer.set_task(context_task(visit.serial));
            }
            write_open_calls(&mut self.writer, &self.shadow, ticks);
            Some(())
        })
    }

    /// Makes the trace and the shadow stack agree, after a signal handler has jumped out of a hook.
    #[cold]
    pub fn recover(&mut self) {
        const TAG: u64 = 3;
        const EXIT_BIT: u64 = 1;
        const UNSTAMPED: u64 = u64::MAX / TIME_SPAN;
        let [first, second] = self.writer.unfinished();
        let [unwound, _] = unwound_return(0);
        let call = match first & UNSTAMPED {
            header if header == unwound => second,
            word => word,
        };
        let innermost = self.shadow.innermost();
        let is_open = innermost.is_some_and(|frame| frame.exit == call | EXIT_BIT);
        let is_applied = call & TAG != 0 && is_open == (call & EXIT_BIT == 0);
        self.writer.recover(is_applied);
        self.shadow.recount();
    }

    /// Records a step, and says whether it is a call that is now open.
    #[inline]
    pub fn apply(&mut self, step: Step, position: usize, ticks: u64) -> bool {
        if !matches!(step, Step::Unwind | Step::Finish) {
            self.arrive(position, ticks, matches!(step, Step::Jump));
        }
        let mut is_open = false;
        match step {
            Step::Call(edge) => {
                self.unwind_while(position, ticks, |frame| frame.position <= position);
                is_open = self.open(edge, position, ticks, record::entry);
            }
            Step::TailCall(edge) => {
                self.unwind_while(position, ticks, |frame| frame.position < position);
                let frames = self.shadow.frames().iter().rev();
                if frames
                    .take_while(|frame| frame.position == position)
                    .count()
                    > MAX_TAIL_CALLS
                {
                    self.close(ticks, false);
                }
                is_open = self.open(edge, position, ticks, record::entry);
            }
            Step::Inherit(edge) => is_open = self.open(edge, position, ticks, record::open),
            Step::Replace(count) => replacement::write_marker(&mut self.writer, count, ticks),
            Step::Return => self.returned(position, ticks),
            Step::Begin(edge, top) => self.begin(edge, position..top, ticks),
            Step::End(function) => self.end(function, position, false, ticks),
            Step::TailEnd(function) => self.end(function, position, true, ticks),
            Step::Unwind => self.unwind_stub(ticks),
            Step::Jump => self.unwind_while(position, ticks, |frame| frame.position < position),
            Step::Finish => self.finish(ticks),
        }
        let is_plain =
            self.alternate.is_empty() && self.visit.is_none() && !self.shadow.has_silent_frames();
        self.gate = if is_plain { self.epoch } else { SHUT };
        is_open
    }

    /// Records the time since `began` as a call, so that the kernel's work in it is not blamed on
    /// the program.
    #[cold]
    pub fn mark_own_work(&mut self, began: u64, ended: u64) {
        let call = self.next_call(FunctionId::new(OWN_WORK * ID_STEP));
        self.writer.write(began, &record::entry(call), true, || ());
        self.writer.write(ended, &record::exit(call), true, || ());
    }

    fn next_call(&self, function: FunctionId) -> Call {
        let depth = self.shadow.depth() as u32;
        Call { function, depth }
    }

    #[inline]
    fn open<const N: usize>(
        &mut self,
        edge: &'static Edge,
        position: usize,
        ticks: u64,
        encode: fn(Call) -> [u64; N],
    ) -> bool {
        let is_traced = !self.shadow.is_at_max_depth()
            && match edge.verdict() {
                Verdict::Ignored => false,
                Verdict::Root => true,
                Verdict::Traced => {
                    self.shadow.depth() > 0 || self.session.has_roots.load(Relaxed) == 0
                }
            };
        // A function that reports its own end needs a frame even so, to match that with.
        if !is_traced && !edge.is_explicit {
            return false;
        }
        if self.shadow.is_full() && process::exclusive(|_| self.shadow.grow()).is_none() {
            self.session.skip(Shortage::Memory);
            return false;
        }
        let call = self.next_call(edge.function());
        let [exit] = if is_traced { record::exit(call) } else { [0] };
        let mut push = || {
            self.shadow.push(Frame {
                position,
                exit,
                edge,
            });
        };
        match is_traced {
            // Only an entry is one word, and an event.
            true => self.writer.write(ticks, &encode(call), N == 1, push),
            false => push(),
        }
        is_traced
    }

    #[inline]
    fn close(&mut self, ticks: u64, is_unwound: bool) {
        if self.shadow.depth() == 1 && ticks.wrapping_sub(self.named_at) >= TIME_SPAN {
            self.rename(ticks);
        }
        let exit = self.shadow.innermost().map_or(0, |frame| frame.exit);
        let mut pop = || self.shadow.pop();
        match (exit, is_unwound) {
            (0, _) => pop(),
            (_, false) => self.writer.write(ticks, &[exit], true, pop),
            (_, true) => self.writer.write(ticks, &unwound_return(exit), true, pop),
        }
    }

    /// Threads are mostly named after they have started.
    #[cold]
    fn rename(&mut self, ticks: u64) {
        self.named_at = ticks;
        if self.visit.is_none() {
            let (task, name) = (self.writer.task(), sys::thread_name());
            self.writer.set_task(Task { name, ..task });
        }
    }

    /// Leaves `length` frames.
    fn unwind_to(&mut self, length: usize, ticks: u64) {
        while self.shadow.frames().len() > length {
            self.close(ticks, true);
        }
    }

    /// Closes the innermost calls for as long as they are on the stack of `position`, and `is_left`.
    #[inline]
    fn unwind_while(&mut self, position: usize, ticks: u64, is_left: impl Fn(&Frame) -> bool) {
        if !self.shadow.frames().last().is_some_and(&is_left) {
            return;
        }
        self.notice_alternate(position);
        while self.shadow.frames().last().is_some_and(|frame| {
            is_left(frame) && (self.alternate.is_empty() || is_on(&self.alternate, frame.position))
        }) {
            self.close(ticks, true);
        }
    }

    fn returned(&mut self, position: usize, ticks: u64) {
        let is_here = |frame: &Frame| frame.position == position && !frame.edge.is_explicit;
        if let Some(index) = self.shadow.frames().iter().rposition(is_here) {
            self.unwind_to(index + 1, ticks);
            while self.shadow.frames().last().is_some_and(is_here) {
                self.close(ticks, false);
            }
        }
    }

    fn unwind_stub(&mut self, ticks: u64) {
        let frames = self.shadow.frames();
        if let Some(hooked) = frames.iter().rfind(|frame| !frame.edge.is_explicit) {
            let is_outside = |frame: &Frame| frame.position != hooked.position;
            let outer = frames.iter().rev().skip_while(|frame| is_outside(frame));
            self.unwind_to(outer.skip_while(|frame| !is_outside(frame)).count(), ticks);
        }
    }

    fn begin(&mut self, edge: &'static Edge, extent: Range<usize>, ticks: u64) {
        let is_within = |frame: &Frame| frame.position <= extent.end;
        // Functions that are inlined into one another share a frame and a return address.
        let is_host = |frame: &Frame| frame.edge.is_explicit && frame.edge.caller == edge.caller;
        let is_left = |frame: &Frame| match frame.edge.is_explicit {
            true => is_within(frame) && !is_host(frame),
            false => frame.position < extent.start,
        };
        self.unwind_while(extent.start, ticks, is_left);
        // But one piece of code cannot be running twice in the same frame.
        let frames = self.shadow.frames().iter().enumerate().rev();
        let earlier = frames
            .take_while(|(_, frame)| is_within(frame) && is_host(frame))
            .filter(|(_, frame)| ptr::eq(frame.edge, edge));
        if let Some((index, _)) = earlier.last() {
            self.unwind_to(index, ticks);
        }
        self.open(edge, extent.start, ticks, record::entry);
    }

    fn end(&mut self, function: usize, position: usize, is_tail: bool, ticks: u64) {
        let frames = self.shadow.frames().iter().enumerate().rev();
        let is_call = |(_, frame): &(_, &Frame)| frame.edge.callee == function;
        let is_below = |(_, frame): &(_, &Frame)| frame.position < position;
        // Deeper calls of the same function may have been left without a word.
        let own = match is_tail {
            true => frames.clone().take_while(is_below).filter(is_call).last(),
            false => frames.clone().skip_while(is_below).find(is_call),
        };
        if let Some((index, _)) = own.or_else(|| frames.clone().find(is_call)) {
            self.unwind_to(index + 1, ticks);
            self.close(ticks, false);
        }
    }

    fn finish(&mut self, ticks: u64) {
        self.unwind_to(0, ticks);
        if self.visit.is_some() {
            contexts::with(|contexts| self.leave_context(contexts));
            self.unwind_to(0, ticks);
        }
    }

    fn notice_alternate(&mut self, position: usize) {
        if self.alternate.is_empty() {
            let alternate = alternate::stack();
            if is_on(&alternate, position) {
                self.alternate = alternate;
            }
        }
    }

    /// Turns to the stack that `position` is on.
    #[inline]
    fn arrive(&mut self, position: usize, ticks: u64, has_jumped: bool) {
        // A jump downward comes from another stack, which may lie within an outer call's frame.
        let here = &raw const position as usize;
        if has_jumped && here > position {
            self.notice_alternate(here);
        }
        if !self.alternate.is_empty() && !is_on(&self.alternate, position) {
            let alternate = mem::replace(&mut self.alternate, 0..0);
            let is_outside = |frame: &Frame| !is_on(&alternate, frame.position);
            let outside = self.shadow.frames().iter().rposition(is_outside);
            self.unwind_to(outside.map_or(0, |index| index + 1), ticks);
        }
        let may_have_moved = match &self.visit {
            Some(visit) => !is_on(&visit.stack, position),
            None => has_jumped && contexts::EXIST.load(Relaxed),
        };
        if may_have_moved {
            self.notice_alternate(position);
            if self.alternate.is_empty() {
                if self.visit.is_none() {
                    self.left_at = here;
                }
                contexts::with(|contexts| {
                    self.leave_context(contexts);
                    self.enter_context(contexts, position, ticks);
                });
            }
        }
    }

    fn leave_context(&mut self, contexts: &mut Contexts) {
        if let Some(visit) = self.visit.take() {
            let shadow = mem::replace(&mut self.shadow, visit.own_shadow);
            self.writer.set_task(visit.own_task);
            let context = contexts.at(visit.stack.end);
            if let Some(context) = context.filter(|context| context.stack == visit.stack) {
                (context.serial, context.epoch) = (visit.serial, self.epoch);
                context.shadow = (!shadow.frames().is_empty()).then_some(shadow);
            }
        }
    }

    /// Whether the thread's own calls have grown into `stack`, which was a local array then.
    fn has_reused(&self, stack: &Range<usize>) -> bool {
        let frames = self.shadow.frames();
        let next = frames.get(frames.partition_point(|frame| frame.position >= stack.end));
        !frames.is_empty() && is_on(stack, next.map_or(self.left_at, |frame| frame.position))
    }

    fn enter_context(
        &mut self,
        contexts: &mut Contexts,
        position: usize,
        ticks: u64,
    ) -> Option<()> {
        let context = contexts
            .at(position)
            .filter(|it| !self.has_reused(&it.stack))?;
        let shadow = context.shadow.take().or_else(|| new_shadow(self.session))?;
        let is_inherited = mem::replace(&mut context.epoch, self.epoch) != self.epoch;
        if is_inherited {
            context.serial = self.session.next_serial();
        }
        self.visit = Some(Visit {
            stack: context.stack.clone(),
            serial: context.serial,
            own_shadow: mem::replace(&mut self.shadow, shadow),
            own_task: self.writer.task(),
        });
        self.writer.set_task(context_task(context.serial));
        if is_inherited {
            write_open_calls(&mut self.writer, &self.shadow, ticks);
        }
        Some(())
    }
}

fn new_shadow(session: &Session) -> Option<Shadow> {
    Shadow::new(session.max_depth.load(Relaxed) as usize)
}

fn context_task(serial: u32) -> Task {
    Task {
        pid: FIRST_CONTEXT.wrapping_add(serial),
        migrations: Task::origin(serial.into()),
        name: CONTEXT_NAME,
    }
}

fn unwound_return(exit: u64) -> [u64; 2] {
    let outcome = Outcome {
        is_unwound: true,
        ..Outcome::default()
    };
    let call = Call {
        function: FunctionId::new(0),
        depth: 0,
    };
    let mut words = [0; 5];
    record::returned(call, outcome, &mut words);
    [words[0], exit]
}

fn write_open_calls(writer: &mut Writer, shadow: &Shadow, ticks: u64) {
    let traced = shadow.frames().iter().filter(|frame| frame.exit != 0);
    for (frame, depth) in traced.zip(0..) {
        let function = frame.edge.function();
        writer.write(ticks, &record::open(Call { function, depth }), false, || ());
    }
}
