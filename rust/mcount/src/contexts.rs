// SPDX-License-Identifier: MIT OR Apache-2.0

//! The stacks that were given to `makecontext`. Each is a task of its own in the trace.

use crate::{frames::is_on, process, shadow::Shadow};
use core::{
    mem::MaybeUninit,
    ops::Range,
    sync::atomic::{compiler_fence, AtomicBool, Ordering::*},
};

const MAX_CONTEXTS: usize = 1 << 16;

/// Whether the program has made any.
pub static EXIST: AtomicBool = AtomicBool::new(false);

pub struct Context {
    pub stack: Range<usize>,
    pub serial: u32,
    /// Of the process in which it got `serial`.
    pub epoch: u64,
    /// Its open calls, unless it has none or a thread is running it.
    pub shadow: Option<Shadow>,
}

/// # Invariants
///
/// Unless a fork has left `is_in_use` set, the first `count` are initialised. They are in order of
/// address and do not overlap.
pub struct Contexts {
    all: MaybeUninit<[Context; MAX_CONTEXTS]>,
    count: usize,
    is_in_use: AtomicBool,
}

/// Runs `work` within `process::exclusive`. A change takes many stores, so a child that another
/// thread forks meanwhile forgets all contexts.
pub fn with<T>(work: impl FnOnce(&mut Contexts) -> T) -> T {
    process::exclusive(|tables| {
        let contexts = &mut tables.contexts;
        if contexts.is_in_use.swap(true, Relaxed) {
            contexts.count = 0;
        }
        compiler_fence(SeqCst);
        let result = work(contexts);
        contexts.is_in_use.store(false, Release);
        result
    })
}

impl Contexts {
    pub const fn new() -> Self {
        Self {
            all: MaybeUninit::zeroed(),
            count: 0,
            is_in_use: AtomicBool::new(false),
        }
    }

    fn known(&mut self) -> &mut [Context] {
        // SAFETY: by the invariants.
        unsafe { core::slice::from_raw_parts_mut(self.all.as_mut_ptr().cast(), self.count) }
    }

    pub fn at(&mut self, position: usize) -> Option<&mut Context> {
        let known = self.known();
        let index = known.partition_point(|context| context.stack.end < position);
        let context = known.get_mut(index)?;
        is_on(&context.stack, position).then_some(context)
    }

    /// Adds a context in place of those that had its memory.
    pub fn add(&mut self, stack: Range<usize>, serial: u32, epoch: u64) {
        let known = self.known();
        let first = known.partition_point(|context| context.stack.end <= stack.start);
        let after = known.partition_point(|context| context.stack.start < stack.end);
        let count = known.len();
        if stack.is_empty() || count - (after - first) == MAX_CONTEXTS {
            return;
        }
        for replaced in known.iter_mut().take(after).skip(first) {
            replaced.shadow = None;
        }
        let all = self.all.as_mut_ptr().cast::<Context>();
        let context = Context {
            stack,
            serial,
            epoch,
            shadow: None,
        };
        // SAFETY: there is room, as was checked, and the contexts that are overwritten own nothing.
        unsafe {
            all.add(after).copy_to(all.add(first + 1), count - after);
            all.add(first).write(context);
        }
        self.count = first + 1 + count - after;
        EXIST.store(true, Relaxed);
    }
}
