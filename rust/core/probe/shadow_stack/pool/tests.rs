// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The pool, with an interrupt at every step.

use super::*;
use crate::{
    probe::sim::{assert_is_whole, Growing, Size, ROOMY},
    util::local::stepping::interrupt_at,
};
use std::cell::RefCell;

#[derive(Clone, Copy, Debug)]
enum Action {
    Take,
    /// Gives back the chunk that has been held for longest.
    Give,
    Grow,
}
use Action::*;

/// A task or an interrupt, and the chunks that it holds.
struct User<'a> {
    pool: &'a Pool<Growing>,
    cpu: u16,
    held: RefCell<Vec<u32>>,
}

impl<'a> User<'a> {
    fn new(pool: &'a Pool<Growing>, cpu: u16) -> Self {
        let held = RefCell::default();
        Self { pool, cpu, held }
    }

    /// It overwrites the words that a free chunk uses, with what looks like a link.
    fn perform(&self, actions: &[Action]) {
        for action in actions {
            match action {
                Take => {
                    let (handle, [next, length, ..]) = self.pool.take(self.cpu).unwrap();
                    next.set(handle.into());
                    length.set(1000);
                    self.held.borrow_mut().push(handle);
                }
                Give => self.pool.give(self.cpu, self.held.borrow_mut().remove(0)),
                Grow => self.pool.grow(|words| words.extend(2 * CHUNK_WORDS)),
            }
        }
    }
}

/// The second leaves the same chunk at the head of a list, with another one behind it.
const INTERRUPTS: [&[Action]; 4] = [
    &[Take],
    &[Take, Take, Give],
    &[Take, Take, Give, Give],
    &[Give],
];

#[test]
fn an_interrupt_or_another_cpu_at_any_step_loses_and_doubles_no_chunk() {
    // A CPU keeps three of the twelve chunks, so these begin with each length of its own list.
    for cached in 0..=3 {
        for (actions, cpu) in INTERRUPTS.into_iter().flat_map(|it| [(it, 0), (it, 1)]) {
            for step in 0.. {
                let size = Size {
                    chunks: 12,
                    later_chunks: 2,
                    ..ROOMY
                };
                let pool = size.pool();
                let (task, interrupt) = (User::new(&pool, 0), User::new(&pool, cpu));
                interrupt.perform(&[Take]);
                task.perform(&[vec![Take; cached + 1], vec![Give; cached]].concat());
                let has_interrupted = interrupt_at(
                    step,
                    || interrupt.perform(actions),
                    || task.perform(&[Take, Take, Give, Give, Give, Grow]),
                );

                let spare = pool.spare();
                let shared = Vec::from_iter((0..spare).map(|_| pool.take_shared().unwrap().0));
                assert!(pool.take_shared().is_none(), "spare() is too low");
                let held = [shared, task.held.take(), interrupt.held.take()].concat();
                assert_is_whole(&pool, size.cpus, &held);
                if !has_interrupted {
                    assert!(step > 30);
                    break;
                }
            }
        }
    }
}
