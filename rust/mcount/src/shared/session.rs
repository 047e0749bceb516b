// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finds and maps the [`Session`], the memory that the recorder shares with all traced processes.

use crate::{
    shared::lock::{self, Exclusive, WIPE_ON_FORK},
    sys::{
        file::{Access, File},
        memory::{self, Advice, Region},
        task,
    },
};
use core::{
    ffi::{c_char, CStr},
    mem, ptr,
    sync::atomic::{AtomicPtr, AtomicU64, Ordering::*},
};
use rftrace_format::page::PAGE_BYTES;
use rftrace_session::{LossReason, Session, MAGIC, RINGS_OFFSET, VARIABLE};

extern "C" {
    fn secure_getenv(name: *const c_char) -> *const c_char;
}

/// A reference that is set once.
#[repr(transparent)]
pub struct OnceRef<T>(AtomicPtr<T>);

impl<T: Sync> OnceRef<T> {
    const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    fn set(&self, value: &'static T) {
        self.0.store(ptr::from_ref(value).cast_mut(), Release);
    }

    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: the pointer is null, or from a static reference.
        unsafe { self.0.load(Acquire).as_ref() }
    }
}

pub static SESSION: OnceRef<Session> = OnceRef::new();
/// Where calls are counted as lost, in a process that had no room to map the whole session.
pub static LOST_CALLS: OnceRef<AtomicU64> = OnceRef::new();

/// Finds the recorder, if the program was started by one.
pub fn attach(_: &Exclusive<'_>) -> Option<&'static Session> {
    if SESSION.get().is_some() || LOST_CALLS.get().is_some() {
        return SESSION.get();
    }
    // SAFETY: the name ends in a zero, and so does the value, if there is one.
    let path = unsafe { CStr::from_ptr(secure_getenv(VARIABLE.as_ptr()).as_ref()?) };
    let file = File::open(path, Access::ReadWrite)?;
    if file.size()? < RINGS_OFFSET {
        return None;
    }
    let Some(region) = Region::shared(&file, RINGS_OFFSET) else {
        attach_counter(&file);
        return None;
    };
    // SAFETY: the region has a session's size and alignment, and any bytes make one. The reference
    // outlives this function only if the region is never unmapped.
    let session = unsafe { &*region.start().cast::<Session>() };
    if session.magic.load(Acquire) != MAGIC {
        return None;
    }
    lock::arm_wipe_on_fork()?;
    region.advise(Advice::DontDump);
    mem::forget(region);
    SESSION.set(session);
    Some(session)
}

/// Maps only the session's first page, for [`LOST_CALLS`].
fn attach_counter(file: &File) -> Option<()> {
    const WORDS: usize = memory::PAGE_BYTES / 8;
    const COUNTER: usize = mem::offset_of!(Session, lost_calls) / 8 + LossReason::Memory as usize;
    let region = Region::shared(file, memory::PAGE_BYTES)?;
    // SAFETY: the region is a page, and any bytes make these. The reference outlives this function
    // only if the region is never unmapped.
    let words = unsafe { &*region.start().cast::<[AtomicU64; WORDS]>() };
    let counter = words.get(COUNTER)?;
    (words[0].load(Acquire) == MAGIC).then(|| {
        mem::forget(region);
        LOST_CALLS.set(counter);
    })
}

/// Maps the pages of a ring. There are a power of two of them.
pub fn map_ring(index: usize) -> Option<Region> {
    const _: () = assert!(RINGS_OFFSET % memory::PAGE_BYTES == 0);
    const _: () = assert!(PAGE_BYTES % memory::PAGE_BYTES == 0);
    let session = SESSION.get()?;
    let pages = Some(session.ring_pages.load(Relaxed)).filter(|it| it.is_power_of_two())?;
    let bytes = pages as usize * PAGE_BYTES;
    // SAFETY: `attach` has mapped the session as shared, and both terms are multiples of a page.
    unsafe { Region::later_part(session, RINGS_OFFSET + index * bytes, bytes) }
}

/// The process's serial number, which a fork changes.
pub fn epoch(session: &Session) -> u64 {
    let epoch = &WIPE_ON_FORK.epoch;
    if epoch.load(Relaxed) == 0 {
        let _ = epoch.compare_exchange(0, session.next_serial().into(), Relaxed, Relaxed);
    }
    epoch.load(Relaxed)
}

pub fn wake_recorder(session: &Session) {
    session.wakeups.fetch_add(1, Release);
    task::futex_wake(&session.wakeups);
}
