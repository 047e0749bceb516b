// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`OpenCalls`]: keeps a shadow stack and the trace in step. Each push or pop of a traced frame
//! writes one record.

use crate::{
    edges::Edge,
    shadow_stack::{ShadowFrame, ShadowStack},
    shared::lock::{exclusive, Exclusive},
    sys::task,
    writer::Writer,
};
use core::sync::atomic::Ordering::Relaxed;
use rftrace_format::record::{self, Call, FunctionId, Outcome, Task, TIME_SPAN};
use rftrace_session::{LossReason, Session, Verdict, FIRST_COROUTINE, ID_STEP, RUNTIME_SITE};

/// When a call began.
#[derive(Clone, Copy)]
pub enum Start {
    Now,
    BeforeRecording,
}

/// How a call ended.
#[derive(Clone, Copy)]
pub enum End {
    Returned,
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
    pub fn new(session: &'static Session, lock: &Exclusive<'_>) -> Option<Self> {
        Some(Self {
            stack: new_stack(session)?,
            writer: Writer::new(session, lock)?,
            session,
            named_at: 0,
        })
    }

    /// The outermost first.
    pub fn frames(&self) -> &[ShadowFrame] {
        self.stack.frames()
    }

    fn next_call(&self, function: FunctionId) -> Call {
        let depth = self.stack.depth() as u32;
        Call { function, depth }
    }

    /// Says whether the call is traced.
    #[inline]
    pub fn open(&mut self, edge: &'static Edge, position: usize, ticks: u64, start: Start) -> bool {
        let is_traced = !self.stack.is_at_max_depth()
            && match edge.verdict() {
                Verdict::Ignored => false,
                Verdict::Root => true,
                Verdict::Traced => {
                    self.stack.depth() > 0 || self.session.has_roots.load(Relaxed) == 0
                }
            };
        // A function with an exit hook needs a frame even so, to match that hook's call with.
        if !is_traced && !edge.has_exit_hook {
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
        let mut push = || {
            self.stack.push(ShadowFrame {
                position,
                exit,
                edge,
            });
        };
        match start {
            _ if !is_traced => push(),
            Start::Now => self.writer.write_event(ticks, &record::entry(call), push),
            Start::BeforeRecording => self.writer.write_open_call(ticks, call, push),
        }
        is_traced
    }

    /// Closes the innermost call.
    #[inline]
    pub fn close(&mut self, ticks: u64, end: End) {
        if self.stack.depth() == 1 && ticks.wrapping_sub(self.named_at) >= TIME_SPAN {
            self.refresh_name(ticks);
        }
        let exit = self.stack.innermost().map_or(0, |frame| frame.exit);
        let mut pop = || self.stack.pop();
        match end {
            _ if exit == 0 => pop(),
            End::Returned => self.writer.write_event(ticks, &[exit], pop),
            End::Unwound => (self.writer).write_event(ticks, &[unwound_header(), exit], pop),
        }
    }

    /// Threads are mostly named after they have started.
    #[cold]
    fn refresh_name(&mut self, ticks: u64) {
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

    /// Closes the calls that return through the slot at `position`. Tail calls share one.
    pub fn return_through(&mut self, position: usize, ticks: u64) {
        let is_here = |frame: &ShadowFrame| frame.position == position && !frame.edge.has_exit_hook;
        if let Some(index) = self.frames().iter().rposition(is_here) {
            self.unwind_to(index + 1, ticks);
            while self.frames().last().is_some_and(is_here) {
                self.close(ticks, End::Returned);
            }
        }
    }

    /// Unwinds the calls that would have returned through the innermost stub, and all inside them.
    pub fn unwind_stub(&mut self, ticks: u64) {
        let frames = self.frames();
        if let Some(hooked) = frames.iter().rfind(|frame| !frame.edge.has_exit_hook) {
            let shares_slot = |frame: &&ShadowFrame| frame.position == hooked.position;
            let from_slot = frames.iter().rev().skip_while(|it| !shares_slot(it));
            self.unwind_to(from_slot.skip_while(shares_slot).count(), ticks);
        }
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
        let is_below = |(_, frame): &(_, &ShadowFrame)| frame.position < position;
        // Deeper calls of the same function may have been left without their exit hooks.
        let own = if is_tail_call {
            frames.clone().take_while(is_below).filter(is_call).last()
        } else {
            frames.clone().skip_while(is_below).find(is_call)
        };
        if let Some((index, _)) = own.or_else(|| frames.clone().find(is_call)) {
            self.unwind_to(index + 1, ticks);
            self.close(ticks, End::Returned);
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
        let [first, second] = self.writer.unfinished();
        let call = match first & WITHOUT_TIME {
            header if header == unwound_header() => second,
            word => word,
        };
        let is_entry = call & EXIT_BIT == 0;
        let innermost = self.stack.innermost();
        let is_on_top = innermost.is_some_and(|frame| frame.exit == call | EXIT_BIT);
        if call & TAG == 0 || is_on_top != is_entry {
            self.writer.discard_unfinished();
        }
        self.writer.next_page();
        self.stack.recount();
    }

    /// Under a kernel trace, records the runtime's slow work as a call, so that its system calls are
    /// not blamed on the program.
    #[cold]
    pub fn write_runtime_work(&mut self, began: u64, ended: u64) {
        if self.session.traces_kernel.load(Relaxed) != 0 {
            let call = self.next_call(FunctionId::new(RUNTIME_SITE * ID_STEP));
            self.writer.write_event(began, &record::entry(call), || ());
            self.writer.write_event(ended, &record::exit(call), || ());
        }
    }

    #[cold]
    pub fn write_replacement(&mut self, iterations: u64, ticks: u64) {
        self.writer.write_marker(
            ticks,
            format_args!("on-stack replacement at iteration {iterations}"),
        );
    }
}

pub fn new_stack(session: &Session) -> Option<ShadowStack> {
    ShadowStack::new(session.max_depth.load(Relaxed) as usize)
}

/// Starts a forked task's trace with the calls that it has inherited.
pub fn write_inherited(writer: &mut Writer, stack: &ShadowStack, ticks: u64) {
    let traced = stack.frames().iter().filter(|frame| frame.is_traced());
    for (frame, depth) in traced.zip(0..) {
        let function = frame.edge.function();
        writer.write_open_call(ticks, Call { function, depth }, || ());
    }
}

/// The word that goes before an exit record to say that the call was unwound.
fn unwound_header() -> u64 {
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
    words[0]
}
