// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Stacks`] follows a thread from one of the program's stacks to another.
//!
//! | Stack | Its frames | When the thread leaves it |
//! |---|---|---|
//! | The signal stack | go on top of the interrupted ones, and are compared only with each other | they are unwound |
//! | A coroutine's | have a shadow stack and a task of their own | they are kept in `coroutines` |

use crate::{
    arch::{cpu, frame::is_on},
    shadow_stack::{ShadowFrame, ShadowStack},
    shared::{session, signal_stack},
    sys::signal::SignalsBlocked,
    tracker::{
        coroutines::{self, Coroutines, Runner},
        inference::{Arrival, OwnStack, Owner, MARGIN},
        open_calls::{self, write_inherited, OpenCalls},
    },
};
use core::{
    mem::{self, offset_of},
    ops::Range,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};
use rftrace_format::record::Task;

// Values of `fast_path_epoch` that no process has.
const NO_FAST_PATH: u64 = u64::MAX;
/// Another thread has taken over the coroutine that this one was last seen in.
const DISPLACED: u64 = u64::MAX - 1;

/// The coroutine that a thread is running, and the thread's own state meanwhile.
struct RunningCoroutine {
    /// The highest position on its stack.
    end: usize,
    serial: u32,
    thread_calls: ShadowStack,
    thread_task: Task,
}

#[repr(C)]
pub struct Stacks {
    /// The fast path runs only if this equals the process's epoch, so one test also detects a fork.
    fast_path_epoch: AtomicU64,
    /// A call at or below this position may be on another stack.
    floor: usize,
    /// Of the process that the ring belongs to.
    pub epoch: u64,
    own: Range<usize>,
    /// The signal stack if calls on it may be open, or else empty.
    pub signal: Range<usize>,
    coroutine: Option<RunningCoroutine>,
    /// When the thread left its own stack, and the position that it jumped from, if that was seen.
    left_at: u64,
    jumped_from: usize,
    /// Whether a stack has been inferred within the thread's own.
    has_local_arrays: bool,
    /// Whether a local array has been left with open calls, while no call of the thread was above it.
    has_unguarded_arrays: bool,
}

impl Stacks {
    // For `hooks.S`.
    pub const FAST_PATH_EPOCH: usize = offset_of!(Self, fast_path_epoch);
    pub const FLOOR: usize = offset_of!(Self, floor);

    pub fn new(epoch: u64, own: Range<usize>) -> Self {
        Self {
            fast_path_epoch: AtomicU64::new(NO_FAST_PATH),
            floor: own.start,
            epoch,
            own,
            signal: 0..0,
            coroutine: None,
            left_at: 0,
            jumped_from: 0,
            has_local_arrays: false,
            has_unguarded_arrays: false,
        }
    }

    pub fn allow_fast_path(&self, is_allowed: bool) {
        let epoch = if is_allowed && self.signal.is_empty() {
            self.epoch
        } else {
            NO_FAST_PATH
        };
        if self.fast_path_epoch.load(Relaxed) != DISPLACED {
            self.fast_path_epoch.store(epoch, Relaxed);
        }
    }

    /// Begins a forked child's trace with the calls that it inherits.
    pub fn start_child(&mut self, calls: &mut OpenCalls, ticks: u64) {
        let writer = &mut calls.writer;
        (self.epoch, self.left_at) = (session::epoch(calls.session), ticks);
        if let Some(running) = &mut self.coroutine {
            running.thread_task = writer.task();
            running.serial = calls.session.next_serial();
            write_inherited(writer, &running.thread_calls, ticks);
            writer.set_task(coroutines::task(running.serial));
        }
        write_inherited(writer, &calls.stack, ticks);
    }

    /// This takes a system call, so it is put off until the positions make no sense otherwise.
    pub fn detect_signal_stack(&mut self, position: usize) {
        if self.signal.is_empty() {
            let stack = signal_stack::get();
            if is_on(&stack, position) {
                self.signal = stack;
            }
        }
    }

    /// Makes `calls` those of the stack that the thread has arrived on, or `is_jumping` to.
    #[inline]
    pub fn follow(
        &mut self,
        calls: &mut OpenCalls,
        arrival: Arrival,
        is_jumping: bool,
        ticks: u64,
    ) {
        // A jump downward comes from another stack, which may lie within an outer call's frame.
        let (here, position) = (cpu::stack_pointer(), arrival.position);
        if is_jumping && here > position {
            self.detect_signal_stack(here);
        }
        if !self.signal.is_empty() && !is_on(&self.signal, position) {
            let left = mem::replace(&mut self.signal, 0..0);
            let is_outside = |frame: &ShadowFrame| !is_on(&left, frame.position());
            let outside = calls.frames().iter().rposition(is_outside);
            calls.unwind_to(outside.map_or(0, |index| index + 1), ticks);
        }
        let has_stayed = match &self.coroutine {
            Some(running) => {
                is_on(&(self.floor..running.end), position)
                    && self.fast_path_epoch.load(Relaxed) != DISPLACED
            }
            None if !is_on(&self.own, position) || (is_jumping && coroutines::exist()) => false,
            None if arrival.starts_stack() => false,
            None => match calls.frames().last() {
                None => !self.has_unguarded_arrays,
                Some(top) if position <= top.ceiling || position == top.position() => true,
                Some(_) => !(self.has_local_arrays || arrival.is_in_local_array(calls.frames())),
            },
        };
        if !has_stayed {
            self.detect_signal_stack(position);
            if self.signal.is_empty() {
                if self.coroutine.is_none() {
                    (self.left_at, self.jumped_from) = (ticks, if is_jumping { here } else { 0 });
                }
                coroutines::with(|table, blocked| {
                    self.switch(calls, table, arrival, ticks, blocked)
                });
            }
        }
    }

    #[cold]
    fn switch(
        &mut self,
        calls: &mut OpenCalls,
        table: &mut Coroutines,
        arrival: Arrival,
        ticks: u64,
        blocked: &SignalsBlocked,
    ) {
        let position = arrival.position;
        self.leave_coroutine(calls, table, ticks, blocked);
        take_over(table, position, blocked);
        let own = OwnStack {
            bounds: &self.own,
            frames: calls.frames(),
            jumped_from: self.jumped_from,
        };
        let index = match arrival.owner(&own, table) {
            Owner::Coroutine(index) => Some(index),
            Owner::Thread => None,
            // SAFETY: only a call has an unknown owner, and the thread has been running there.
            Owner::Unknown if unsafe { signal_stack::search(position, 2 * MARGIN) } => {
                self.detect_signal_stack(position);
                None
            }
            Owner::Unknown if is_on(&self.own, position) && arrival.is_in_handler() => None,
            Owner::Unknown => {
                self.has_local_arrays |= is_on(&self.own, position);
                table.insert(calls.session, position - 1..arrival.frame_end, true)
            }
        };
        if index
            .and_then(|index| self.enter_coroutine(calls, table, index, position, ticks))
            .is_none()
        {
            // A stack can outgrow the limit that it had.
            let is_below = |top: &ShadowFrame| {
                position <= self.own.start && top.position() - position < (1 << 20)
            };
            if self.signal.is_empty() && calls.frames().last().is_some_and(is_below) {
                self.own.start = position.saturating_sub(MARGIN);
            }
            self.floor = self.own.start;
            calls.write_suspension(self.left_at, ticks);
        }
    }

    /// Goes back to the thread's own calls. Says whether it was in a coroutine.
    pub fn leave(&mut self, calls: &mut OpenCalls, ticks: u64) -> bool {
        let is_in_one = self.coroutine.is_some();
        if is_in_one {
            coroutines::with(|table, blocked| self.leave_coroutine(calls, table, ticks, blocked));
        }
        is_in_one
    }

    fn as_runner(&self, calls: &OpenCalls) -> Runner {
        Runner {
            shadow_stack: &calls.stack,
            fast_path_epoch: &self.fast_path_epoch,
        }
    }

    fn leave_coroutine(
        &mut self,
        calls: &mut OpenCalls,
        table: &mut Coroutines,
        ticks: u64,
        blocked: &SignalsBlocked,
    ) {
        let Some(running) = self.coroutine.take() else {
            return;
        };
        let frames = mem::replace(&mut calls.stack, running.thread_calls);
        calls.writer.set_task(running.thread_task);
        self.fast_path_epoch.store(NO_FAST_PATH, Relaxed);
        let runner = Some(self.as_runner(calls));
        if let Some(coroutine) = table.at(running.end).filter(|it| it.runner == runner) {
            (coroutine.serial, coroutine.epoch) = (running.serial, self.epoch);
            (coroutine.runner, coroutine.left_at) = (None, ticks);
            let is_local = coroutine.is_inferred_within(&self.own);
            if let Some(top) = frames.innermost().filter(|_| is_local) {
                let Range { start, end } = coroutine.stack;
                let array = start.min(top.ceiling).saturating_sub(MARGIN)..end;
                self.has_unguarded_arrays |= !calls.stack.guard_array(array, blocked);
            }
            coroutine.shadow_stack = (!frames.frames().is_empty()).then_some(frames);
        }
    }

    fn enter_coroutine(
        &mut self,
        calls: &mut OpenCalls,
        table: &mut Coroutines,
        index: usize,
        position: usize,
        ticks: u64,
    ) -> Option<()> {
        let below = index.checked_sub(1).and_then(|it| table.all.get(it));
        let below = below.map_or(0, |it| it.stack.end);
        let coroutine = table.all.get_mut(index).filter(|it| it.runner.is_none())?;
        let frames = coroutine.shadow_stack.take();
        let frames = frames.or_else(|| open_calls::new_stack(calls.session))?;
        let stack = &mut coroutine.stack;
        *stack = stack.start.min(position - 1)..stack.end.max(position);
        let margin = if coroutine.is_inferred { MARGIN } else { 0 };
        let own_end = Some(self.own.end)
            .filter(|&end| end <= stack.start)
            .unwrap_or(0);
        self.floor = stack.start.saturating_sub(margin).max(below).max(own_end);
        let is_inherited = mem::replace(&mut coroutine.epoch, self.epoch) != self.epoch;
        if is_inherited {
            coroutine.serial = calls.session.next_serial();
        }
        coroutine.runner = Some(self.as_runner(calls));
        self.coroutine = Some(RunningCoroutine {
            end: coroutine.stack.end,
            serial: coroutine.serial,
            thread_calls: mem::replace(&mut calls.stack, frames),
            thread_task: calls.writer.task(),
        });
        calls.writer.set_task(coroutines::task(coroutine.serial));
        if is_inherited {
            write_inherited(&mut calls.writer, &calls.stack, ticks);
        } else {
            calls.write_suspension(coroutine.left_at, ticks);
        }
        Some(())
    }
}

/// Fetches the calls of the coroutine at `position` from a thread that has left it unseen.
fn take_over(table: &mut Coroutines, position: usize, blocked: &SignalsBlocked) {
    let index = table.at_or_above(position);
    let is_near = |stack: &Range<usize>, is_inferred| {
        stack.start < position + MARGIN * usize::from(is_inferred)
    };
    let Some(coroutine) = table
        .all
        .get_mut(index)
        .filter(|it| is_near(&it.stack, it.is_inferred))
    else {
        return;
    };
    if let Some(runner) = coroutine.runner.take() {
        // SAFETY: by the runner's invariants both are valid. Its shadow stack grows, is replaced and is
        // dropped only under the process lock.
        unsafe {
            (*runner.fast_path_epoch).store(DISPLACED, Relaxed);
            coroutine.shadow_stack = ShadowStack::copy_of(runner.shadow_stack, blocked);
        }
        coroutine.left_at = u64::MAX;
    }
}
