// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A task under `capture`, whose calls return values.

use crate::sim::{self, Growing, Machine, Size, ROOMY};
use rftrace_core::probe::{call_graph::MIN_TREE_WORDS, capture::Capture};
use rftrace_format::sched::Interrupt;
use std::ops::{Deref, DerefMut};

pub const EINVAL: u64 = -22_i64 as u64;
pub const ENOENT: u64 = -2_i64 as u64;
pub const DEVICE: Interrupt = Interrupt::Device(24);

/// Functions with a meaning: a root wherever it is called, and one that returns nothing.
pub const ROOT: u32 = 100;
pub const VOID: u32 = 101;

pub const PLENTY: u32 = 1 << 21;

pub fn machine(chunks: usize) -> Machine {
    Machine::new(Size {
        cpus: 1,
        chunks,
        tree_words: MIN_TREE_WORDS,
        ..ROOMY
    })
}

pub struct Task<'a>(sim::Task<'a, Capture<'a, Growing>>);

impl<'a> Deref for Task<'a> {
    type Target = sim::Task<'a, Capture<'a, Growing>>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Task<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl<'a> Task<'a> {
    pub fn new(machine: &'a Machine, cell_limit: u32) -> Self {
        let mut task = machine.capture_task();
        (task.root, task.cell_limit) = (Some(ROOT), cell_limit);
        Self(task)
    }

    /// `body` gives the result. Each call takes a nanosecond more, so that no two have one start.
    pub fn call(&self, function: u32, body: impl FnOnce() -> u64) -> u64 {
        self.0.call(function, || {
            self.run(1);
            self.return_value.set(body());
        });
        self.return_value.get()
    }

    pub fn leaves(&self, count: usize) -> u64 {
        (0..count).for_each(|_| _ = self.call(9, || 0));
        0
    }

    pub fn sleep(&self, blocked: u64, runnable: u64) -> u64 {
        self.0.sleep(blocked, runnable, 0);
        0
    }

    /// Ends a sleep that has begun.
    pub fn come_back(&self, blocked: u64, runnable: u64) {
        self.run(blocked);
        self.wake();
        self.run(runnable);
        self.switch_in(0);
    }

    /// The handler takes so long before its traced call, which makes so many more.
    pub fn interrupt(&self, nanoseconds: u64, calls: usize) -> u64 {
        self.0.interrupt(DEVICE, || {
            self.run(nanoseconds);
            self.call(8, || self.leaves(calls));
        });
        0
    }

    pub fn store_open(&self, round: u64) {
        assert!(self.probe().visit(&self.word, false, |stack, time, sleep| {
            self.consumer.store_open(&self.0, stack, round, time, sleep);
        }));
    }

    pub fn play(&self, action: &Action) {
        match action {
            Action::Run(time) => self.run(*time),
            Action::Sleep(blocked, runnable) => _ = self.sleep(*blocked, *runnable),
            Action::Interrupt(time, calls) => _ = self.interrupt(*time, *calls),
            Action::Leaves(count) => _ = self.leaves(*count),
            Action::Call(function, value, inside) => {
                self.call(*function, || {
                    inside.iter().for_each(|action| self.play(action));
                    *value
                });
            }
        }
    }

    pub fn trees(&self) -> Vec<Vec<u64>> {
        self.trees.take()
    }
}

#[derive(Clone, Debug)]
pub enum Action {
    Run(u64),
    Sleep(u64, u64),
    Interrupt(u64, usize),
    Leaves(usize),
    Call(u32, u64, Vec<Action>),
}
