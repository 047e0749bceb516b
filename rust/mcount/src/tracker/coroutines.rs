// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Coroutine`]: a stack that was given to `makecontext`. Each is a task of its own in the trace,
//! whichever thread runs it.

use crate::{
    arch::frame::is_on,
    shadow_stack::ShadowStack,
    shared::{
        lock::{exclusive, Locked},
        session,
    },
};
use core::{
    mem::MaybeUninit,
    ops::Range,
    sync::atomic::{compiler_fence, AtomicBool, Ordering::*},
};
use rftrace_format::record::Task;
use rftrace_session::{Session, FIRST_COROUTINE};

const MAX_COROUTINES: usize = 1 << 16;

static EXIST: AtomicBool = AtomicBool::new(false);
static TABLE: Locked<Coroutines> = Locked::new(Coroutines {
    all: MaybeUninit::zeroed(),
    count: 0,
    is_in_use: AtomicBool::new(false),
});

pub struct Coroutine {
    stack: Range<usize>,
    pub serial: u32,
    /// Of the process in which it got `serial`.
    pub epoch: u64,
    /// Its open calls, unless it has none or a thread is running it.
    pub shadow_stack: Option<ShadowStack>,
}

impl Coroutine {
    pub fn stack(&self) -> &Range<usize> {
        &self.stack
    }
}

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

/// Adds a coroutine, in place of those that had its memory.
pub fn add(session: &Session, stack: Range<usize>) {
    with(|table| {
        table.insert(Coroutine {
            stack,
            serial: session.next_serial(),
            epoch: session::epoch(session),
            shadow_stack: None,
        });
    });
}

/// Runs `work` under the process lock. A change takes many stores, so a child that another thread
/// forks meanwhile forgets all coroutines.
pub fn with<T>(work: impl FnOnce(&mut Coroutines) -> T) -> T {
    exclusive(|lock| {
        let table = TABLE.get(lock);
        if table.is_in_use.swap(true, Relaxed) {
            table.count = 0;
        }
        compiler_fence(SeqCst);
        let result = work(table);
        table.is_in_use.store(false, Release);
        result
    })
}

/// # Invariants
///
/// Unless a fork has left `is_in_use` set, the first `count` are initialised. They are in order of
/// address and do not overlap.
pub struct Coroutines {
    all: MaybeUninit<[Coroutine; MAX_COROUTINES]>,
    count: usize,
    is_in_use: AtomicBool,
}

impl Coroutines {
    fn as_slice(&mut self) -> &mut [Coroutine] {
        // SAFETY: those are initialised, since `with` has emptied a table that a fork left in use.
        unsafe { core::slice::from_raw_parts_mut(self.all.as_mut_ptr().cast(), self.count) }
    }

    /// The one whose stack has `position`.
    pub fn at(&mut self, position: usize) -> Option<&mut Coroutine> {
        let known = self.as_slice();
        let index = known.partition_point(|it| it.stack.end < position);
        known.get_mut(index).filter(|it| is_on(&it.stack, position))
    }

    fn insert(&mut self, new: Coroutine) {
        let known = self.as_slice();
        let first = known.partition_point(|it| it.stack.end <= new.stack.start);
        let after = known.partition_point(|it| it.stack.start < new.stack.end);
        let count = known.len();
        if new.stack.is_empty() || count - (after - first) == MAX_COROUTINES {
            return;
        }
        for replaced in known.iter_mut().take(after).skip(first) {
            replaced.shadow_stack = None;
        }
        let all = self.all.as_mut_ptr().cast::<Coroutine>();
        // SAFETY: there is room, as was checked, and those that are overwritten own nothing.
        unsafe {
            all.add(after).copy_to(all.add(first + 1), count - after);
            all.add(first).write(new);
        }
        self.count = first + 1 + count - after;
        EXIST.store(true, Relaxed);
    }
}
