// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Backlog`]: the events of a signal handler that has interrupted a hook.

use crate::{
    sys::{signal::SignalsBlocked, vector::Vector},
    tracker::HookEvent,
    values::Values,
};
use core::{
    cell::UnsafeCell,
    mem::offset_of,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

/// A handler that never returns must not take all memory.
const MAX_ENTRIES: usize = 1 << 20;

enum Entry {
    /// A word of the next event's values.
    Value(u64),
    Event {
        event: HookEvent,
        position: usize,
        ticks: u64,
    },
}

/// It is its thread's own, and changes only while no handler can run.
#[repr(C)]
pub struct Backlog {
    length: AtomicUsize,
    entries: UnsafeCell<Vector<Entry>>,
}

impl Backlog {
    /// For `hooks.S`.
    pub const LENGTH: usize = offset_of!(Self, length);

    pub fn new() -> Self {
        Self {
            length: AtomicUsize::new(0),
            entries: UnsafeCell::new(Vector::new()),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.length.load(Relaxed) == 0
    }

    /// Fails if there is no room.
    pub fn add(
        &self,
        event: HookEvent,
        position: usize,
        ticks: u64,
        values: &[u64],
        _: &SignalsBlocked,
    ) -> Option<()> {
        // SAFETY: no handler runs, and `drain` makes no call that could come here.
        let entries = unsafe { &mut *self.entries.get() };
        let entries = Some(entries).filter(|it| it.len() < MAX_ENTRIES)?;
        let values = values.iter().map(|&word| Entry::Value(word));
        values
            .chain([Entry::Event {
                event,
                position,
                ticks,
            }])
            .try_for_each(|it| entries.push(it))?;
        self.length.store(entries.len(), Relaxed);
        Some(())
    }

    /// Gives `apply` each event with its position, its time and its values.
    pub fn drain(&self, _: &SignalsBlocked, mut apply: impl FnMut(HookEvent, usize, u64, &[u64])) {
        // SAFETY: no handler runs, and `apply` calls no hook.
        let (entries, mut values) = (unsafe { &mut *self.entries.get() }, Values::new());
        for entry in entries.iter() {
            match *entry {
                Entry::Value(word) => values.push(word),
                Entry::Event {
                    event,
                    position,
                    ticks,
                } => {
                    apply(event, position, ticks, values.words());
                    values.clear();
                }
            }
        }
        entries.clear();
        self.length.store(0, Relaxed);
    }
}
