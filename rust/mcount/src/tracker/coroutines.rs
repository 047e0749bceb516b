// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Coroutine`]: a stack besides the threads' own. Each is a task of its own in the trace, whichever
//! thread runs it.

use crate::{
    arch::frame::is_on,
    shadow_stack::ShadowStack,
    shared::{
        lock::{exclusive, Locked},
        session,
    },
    sys::{signal::SignalsBlocked, vector::Vector},
};
use core::{
    mem,
    ops::Range,
    sync::atomic::{compiler_fence, AtomicBool, AtomicU64, Ordering::*},
};
use rftrace_format::record::Task;
use rftrace_session::{Session, FIRST_COROUTINE};

static EXIST: AtomicBool = AtomicBool::new(false);
static TABLE: Locked<Coroutines> = Locked::new(Coroutines {
    all: Vector::new(),
    is_in_use: AtomicBool::new(false),
});

pub struct Coroutine {
    /// What `makecontext` was given; or if it `is_inferred`, the positions that have been seen.
    pub stack: Range<usize>,
    pub is_inferred: bool,
    pub serial: u32,
    /// Of the process in which it got `serial`.
    pub epoch: u64,
    /// Its open calls, unless it has none or a thread has them.
    pub shadow_stack: Option<ShadowStack>,
    /// The thread that has them. It may have left unseen.
    pub runner: Option<Runner>,
    pub left_at: u64,
}

impl Coroutine {
    /// Whether it has been found on a local array of the thread whose stack has these `bounds`.
    pub fn is_inferred_within(&self, bounds: &Range<usize>) -> bool {
        self.is_inferred && is_on(bounds, self.stack.end)
    }
}

/// What another thread needs to take a coroutine over.
///
/// # Invariants
///
/// Both point into a thread's state, which takes this out of the table before it is freed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Runner {
    pub shadow_stack: *const ShadowStack,
    pub fast_path_epoch: *const AtomicU64,
}

// SAFETY: other threads follow the pointers only under the process lock.
unsafe impl Send for Runner {}

/// The task that stands for a coroutine in the trace.
pub fn task(serial: u32) -> Task {
    Task {
        pid: FIRST_COROUTINE.wrapping_add(serial),
        migrations: Task::first_migration_count(serial.into()),
        name: [u64::from_le_bytes(*b"context\0"), 0],
    }
}

/// Whether the program has made any.
pub fn exist() -> bool {
    EXIST.load(Relaxed)
}

/// Adds a coroutine on a stack that is given to `makecontext`.
pub fn add(session: &Session, stack: Range<usize>) {
    with(|table, _| table.insert(session, stack, false));
}

/// Runs `work` under the process lock. A change takes many stores, so a child that another thread
/// forks meanwhile forgets all coroutines.
pub fn with<T>(work: impl FnOnce(&mut Coroutines, &SignalsBlocked) -> T) -> T {
    exclusive(|lock| {
        let blocked = lock.signals_blocked();
        let table = TABLE.get(lock);
        if table.is_in_use.swap(true, Relaxed) {
            mem::forget(mem::replace(&mut table.all, Vector::new()));
        }
        compiler_fence(SeqCst);
        let result = work(table, blocked);
        table.is_in_use.store(false, Release);
        result
    })
}

pub struct Coroutines {
    /// In order of address. None overlaps another.
    pub all: Vector<Coroutine>,
    is_in_use: AtomicBool,
}

impl Coroutines {
    /// The index of the first whose stack has `position` or lies above it.
    pub fn at_or_above(&self, position: usize) -> usize {
        self.all.partition_point(|it| it.stack.end < position)
    }

    /// The one whose stack has `position`.
    pub fn at(&mut self, position: usize) -> Option<&mut Coroutine> {
        let index = self.at_or_above(position);
        self.all
            .get_mut(index)
            .filter(|it| is_on(&it.stack, position))
    }

    /// Adds a coroutine in place of those that had its memory, and gives its index.
    pub fn insert(
        &mut self,
        session: &Session,
        stack: Range<usize>,
        is_inferred: bool,
    ) -> Option<usize> {
        let index = Some(self.at_or_above(stack.start + 1)).filter(|_| !stack.is_empty())?;
        while self
            .all
            .get(index)
            .is_some_and(|it| it.stack.start < stack.end)
        {
            self.all.remove(index);
        }
        let coroutine = Coroutine {
            stack,
            is_inferred,
            serial: session.next_serial(),
            epoch: session::epoch(session),
            shadow_stack: None,
            runner: None,
            left_at: 0,
        };
        self.all.insert(index, coroutine)?;
        EXIST.store(true, Relaxed);
        Some(index)
    }
}
