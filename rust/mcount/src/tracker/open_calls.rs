// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`OpenCalls`]: keeps a shadow stack and the trace in step. Each push or pop of a traced frame
//! writes one record.

use crate::{
    arch::cpu,
    edges::{Edge, Quirks},
    shadow_stack::{ShadowFrame, ShadowStack},
    shared::{lock::exclusive, tls},
    sys::task,
    tracker::event::HookEvent,
    values::Values,
    writer::Writer,
};
use core::sync::atomic::Ordering::Relaxed;
use rftrace_format::{
    account::Sleep,
    clock::Timebase,
    record::{self, Call, Cause, FunctionId, Outcome, Task, TIME_SPAN},
};
use rftrace_session::{LossReason, Session, Verdict, FIRST_COROUTINE, ID_STEP, RUNTIME_SITE};

/// When a call began.
#[derive(Clone, Copy)]
pub enum Start<'a> {
    /// With the words of its arguments, if those are recorded.
    Now(&'a [u64]),
    BeforeRecording,
}

/// How a call ended.
#[derive(Clone, Copy)]
pub enum End<'a> {
    /// With the [`ResultRegisters`](crate::values::ResultRegisters), if results are recorded.
    Returned(&'a [u64]),
    Unwound,
}

#[repr(C)]
pub struct OpenCalls {
    pub writer: Writer,
    pub stack: ShadowStack,
    pub session: &'static Session,
    /// When the thread's name was last read.
    named_at: u64,
}

impl OpenCalls {
    pub fn new(session: &'static Session, stack: ShadowStack, writer: Writer) -> Self {
        Self {
            writer,
            stack,
            session,
            named_at: 0,
        }
    }

    /// The outermost first.
    pub fn frames(&self) -> &[ShadowFrame] {
        self.stack.frames()
    }

    fn next_call(&self, function: FunctionId) -> Call {
        let depth = self.stack.depth() as u32;
        Call { function, depth }
    }

    #[inline]
    fn would_trace(&self, edge: &Edge) -> bool {
        !self.stack.is_at_max_depth()
            && match edge.verdict() {
                Verdict::Ignored => false,
                Verdict::Root => true,
                Verdict::Traced => {
                    self.stack.depth() > 0 || self.session.has_roots.load(Relaxed) == 0
                }
            }
    }

    /// Whether `event` leaves a record, if it comes in its turn.
    #[inline]
    pub fn would_record(&self, event: HookEvent) -> bool {
        match (event, event.edge()) {
            (_, Some(edge)) => self.would_trace(edge),
            (HookEvent::FuncExit { .. }, _) => {
                self.frames().last().is_some_and(ShadowFrame::is_traced)
            }
            _ => true,
        }
    }

    /// Says whether the call is traced.
    #[inline]
    pub fn open(
        &mut self,
        edge: &'static Edge,
        position: usize,
        ticks: u64,
        start: Start<'_>,
    ) -> bool {
        let is_traced = self.would_trace(edge);
        // A function with an exit hook needs a frame even so, to match that hook's call with.
        // So does one that walks frames, to tell when it has ended.
        if !is_traced && !edge.has_exit_hook() && !edge.quirks.has(Quirks::WALKS_FRAMES) {
            return false;
        }
        if self.stack.is_full()
            && exclusive(|lock| self.stack.grow(lock.signals_blocked())).is_none()
        {
            self.session.lose_call(LossReason::Memory);
            return false;
        }
        let call = self.next_call(edge.function());
        let [exit] = if is_traced { record::exit(call) } else { [0] };
        let frame = ShadowFrame::new(edge, position, exit);
        let mut push = || self.stack.push(frame);
        match start {
            _ if !is_traced => push(),
            Start::Now(arguments) => {
                self.writer.write_values(ticks, call, arguments);
                self.writer.write_event(ticks, &record::entry(call), push);
            }
            Start::BeforeRecording => self.writer.write_other(ticks, &record::open(call), push),
        }
        is_traced
    }

    /// Closes the innermost call.
    #[inline]
    pub fn close(&mut self, ticks: u64, end: End<'_>) {
        let Some(frame) = self.stack.innermost() else {
            return;
        };
        if self.stack.depth() == 1 && ticks.wrapping_sub(self.named_at) >= TIME_SPAN {
            self.refresh_name(ticks);
        }
        let exit = frame.exit_record();
        let mut pop = || self.stack.pop();
        match end {
            _ if exit == 0 => pop(),
            _ if frame.is_unhooked() => self.close_missed(Call::decode(exit)),
            End::Returned([]) => self.writer.write_event(ticks, &[exit], pop),
            End::Returned(registers) => self.close_with_result(ticks, frame, registers),
            End::Unwound => {
                let outcome = Outcome {
                    is_unwound: true,
                    ..Outcome::default()
                };
                self.writer
                    .write_event(ticks, &[return_header(outcome), exit], pop);
            }
        }
    }

    #[cold]
    fn close_missed(&mut self, call: Call) {
        self.session.lose_call(if cpu::has_hardware_shadow_stack() {
            LossReason::HardwareShadowStack
        } else {
            LossReason::ReturnAddressRead
        });
        let last_seen = self.writer.last_time();
        self.writer
            .write_other(last_seen, &record::missed_return(call), || self.stack.pop());
    }

    #[inline(never)]
    fn close_with_result(&mut self, ticks: u64, frame: ShadowFrame, registers: &[u64]) {
        let (exit, mut values) = (frame.exit_record(), Values::new());
        let step = frame.edge.plan(self.session).and_then(|plan| plan.result());
        let value = step.and_then(|step| values.add_result(step, registers));
        if !values.words().is_empty() {
            tls::note_runtime_work(ticks);
        }
        self.writer
            .write_values(ticks, Call::decode(exit), values.words());
        let (header, pop) = (
            return_header(Outcome {
                value,
                ..Outcome::default()
            }),
            || self.stack.pop(),
        );
        match value {
            Some(value) => self.writer.write_event(ticks, &[header, exit, value], pop),
            None => self.writer.write_event(ticks, &[exit], pop),
        }
    }

    /// Threads are mostly named after they have started.
    #[cold]
    pub fn refresh_name(&mut self, ticks: u64) {
        self.named_at = ticks;
        let current = self.writer.task();
        if current.pid < FIRST_COROUTINE {
            let name = task::name();
            self.writer.set_task(Task { name, ..current });
        }
    }

    /// Closes calls as unwound, until `length` are left.
    pub fn unwind_to(&mut self, length: usize, ticks: u64) {
        while self.frames().len() > length {
            self.close(ticks, End::Unwound);
        }
    }

    /// Closes the calls that return through the slot at `position`. Tail calls share one. Says whether
    /// there were any.
    pub fn return_through(&mut self, position: usize, ticks: u64, registers: &[u64]) -> bool {
        let is_here = |frame: &ShadowFrame| frame.position() == position && frame.is_hooked();
        let innermost = self.frames().iter().rposition(is_here);
        if let Some(index) = innermost {
            self.unwind_to(index + 1, ticks);
            while self.frames().last().is_some_and(is_here) {
                self.close(ticks, End::Returned(registers));
            }
        }
        innermost.is_some()
    }

    /// Unwinds the calls that would have returned through the innermost stub, and all inside them.
    /// Returns the frame that had that stub.
    pub fn unwind_stub(&mut self, ticks: u64) -> Option<ShadowFrame> {
        let frames = self.frames();
        let hooked = *frames.iter().rfind(|frame| frame.is_hooked())?;
        let shares_slot = |frame: &&ShadowFrame| frame.position() == hooked.position();
        let from_slot = frames.iter().rev().skip_while(|it| !shares_slot(it));
        self.unwind_to(from_slot.skip_while(shares_slot).count(), ticks);
        Some(hooked)
    }

    /// Closes the call of `function` that has called its exit hook, with its stack at `position`.
    pub fn exit_function(
        &mut self,
        function: usize,
        position: usize,
        is_tail_call: bool,
        ticks: u64,
    ) {
        let frames = self.frames().iter().enumerate().rev();
        let is_call = |(_, frame): &(_, &ShadowFrame)| frame.edge.callee == function;
        let is_below = |(_, frame): &(_, &ShadowFrame)| frame.position() < position;
        // Deeper calls of the same function may have been left without their exit hooks.
        let own = if is_tail_call {
            frames.clone().take_while(is_below).filter(is_call).last()
        } else {
            frames.clone().skip_while(is_below).find(is_call)
        };
        if let Some((index, _)) = own.or_else(|| frames.clone().find(is_call)) {
            self.unwind_to(index + 1, ticks);
            self.close(ticks, End::Returned(&[]));
        }
    }

    /// Makes the trace and the shadow stack agree, after a signal handler has jumped out of a hook.
    /// The unfinished record stays only if its push or pop was done.
    #[cold]
    pub fn recover(&mut self) {
        // An entry's tag is 2, and an exit's 3.
        const TAG: u64 = 3;
        const EXIT_BIT: u64 = 1;
        const WITHOUT_TIME: u64 = u64::MAX / TIME_SPAN;
        // A long record has its call in its second word.
        let call = match self.writer.unfinished() {
            [first, second] if first & TAG == 0 => second,
            [first, _] => first & WITHOUT_TIME,
        };
        let is_entry = call & EXIT_BIT == 0;
        let innermost = self.stack.innermost();
        let is_on_top = innermost.is_some_and(|frame| frame.exit_record() == call | EXIT_BIT);
        if call & TAG == 0 || is_on_top != is_entry {
            self.writer.discard_unfinished();
        }
        self.writer.next_page(0);
        self.stack.recount();
    }

    /// Records the runtime's slow work, for readers to take out. Under a kernel trace it is a call,
    /// so that its system calls are not blamed on the program.
    #[cold]
    pub fn write_runtime_work(&mut self, began: u64, ended: u64) {
        let began = began.max(self.writer.last_time());
        if ended <= began {
            return;
        }
        if self.session.traces_kernel.load(Relaxed) != 0 {
            let call = self.next_call(FunctionId::new(RUNTIME_SITE * ID_STEP));
            self.writer.write_event(began, &record::entry(call), || ());
            self.writer.write_event(ended, &record::exit(call), || ());
        } else if self.stack.depth() > 0 {
            let duration = nanoseconds(self.session, ended - began);
            self.writer
                .write_other(ended, &record::overhead(duration, Cause::SlowPath), || ());
        }
    }

    /// Records that the task's stack has been suspended since `left_at`.
    pub fn write_suspension(&mut self, left_at: u64, ticks: u64) {
        let blocked = nanoseconds(self.session, ticks.saturating_sub(left_at));
        if blocked > 0 && self.stack.depth() > 0 {
            self.writer.write_other(
                ticks,
                &record::sleep(Sleep {
                    blocked,
                    runnable: 0,
                }),
                || (),
            );
        }
    }

    /// Records that the returns of the open calls will be missing.
    #[cold]
    pub fn write_sandbox(&mut self, ticks: u64) {
        self.writer.next_page(self.stack.depth() as u64);
        self.writer.write_marker(
            ticks,
            format_args!("tracing ends: the process enters a sandbox"),
        );
    }

    #[cold]
    pub fn write_replacement(&mut self, iterations: u64, ticks: u64) {
        self.writer.write_marker(
            ticks,
            format_args!("on-stack replacement at iteration {iterations}"),
        );
    }
}

pub fn nanoseconds(session: &Session, ticks: u64) -> u64 {
    let scale = session.tick_scale.load(Relaxed);
    Timebase { scale, offset: 0 }.of_ticks(ticks)
}

pub fn new_stack(session: &Session) -> Option<ShadowStack> {
    ShadowStack::new(session.max_depth.load(Relaxed) as usize)
}

/// Starts a forked task's trace with the calls that it has inherited.
pub fn write_inherited(writer: &mut Writer, stack: &ShadowStack, ticks: u64) {
    let traced = stack.frames().iter().filter(|frame| frame.is_traced());
    for (frame, depth) in traced.zip(0..) {
        let function = frame.edge.function();
        writer.write_other(ticks, &record::open(Call { function, depth }), || ());
    }
}

/// The word that goes before an exit record with this outcome.
fn return_header(outcome: Outcome) -> u64 {
    let call = Call {
        function: FunctionId::new(0),
        depth: 0,
    };
    let mut words = [0; 5];
    record::returned(call, outcome, &mut words);
    words[0]
}
