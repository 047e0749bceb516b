// SPDX-License-Identifier: MIT OR Apache-2.0

//! The thread-local word that every hook starts from: an [`Untraced`], or the address of the
//! thread's state.
//!
//! A child of `clone` with `CLONE_VM` has its parent's thread-local storage. The word is then
//! [`SHARED`], which sends each hook to the slow path, and a task finds its own word by its id.

use crate::{
    arch::{
        cpu::{self, thread_local},
        syscall::IS_SANDBOXED,
    },
    sys::{
        memory::{Region, PAGE_BYTES},
        signal::SignalsBlocked,
        task,
    },
};
use core::{
    iter,
    marker::PhantomData,
    sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::*},
};

pub const SHARED: usize = 5;

/// Why a thread has no state.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Untraced {
    /// It has made no call yet.
    New = 0,
    /// There is no recorder, or the runtime itself is running.
    Off = 1,
    /// It could get no ring. Its calls are counted as lost.
    NoRing = 2,
    /// It has run its last destructor. Its calls are counted as lost.
    Exited = 3,
    /// Its process is in a sandbox. Its calls are counted as lost.
    Sandboxed = 4,
    /// The recording has yet to start. `hooks.S` takes any higher value for an address.
    Dormant = 6,
}

/// The start of a thread's state, and all that this layer knows of it.
#[derive(Default)]
#[repr(C)]
pub struct ThreadHeader {
    /// When the runtime began some slow work that is yet to be recorded, or 0; and when that ended.
    pub runtime_work: [AtomicU64; 2],
    /// The ticks that a task which shares its storage has spent finding its word, and not recorded.
    pub search_ticks: AtomicU64,
}

/// The word of a task that shares another's thread-local storage. None is ever freed.
pub struct Sharer {
    /// 0 while it is free.
    tid: AtomicU32,
    word: AtomicUsize,
    next: AtomicUsize,
}

impl Sharer {
    const RESERVED: u32 = u32::MAX;

    /// For a child that the thread is about to make.
    pub fn reserve(_: &SignalsBlocked) -> Option<&'static Self> {
        let take = |sharer: &&Self| {
            let tid = sharer.tid.load(Relaxed);
            (tid == 0 || (tid != Self::RESERVED && !task::exists(tid)))
                && (sharer
                    .tid
                    .compare_exchange(tid, Self::RESERVED, Acquire, Relaxed))
                .is_ok()
        };
        let sharer = sharers().find(take).or_else(Self::add)?;
        sharer.word.store(Untraced::New as usize, Relaxed);
        // SAFETY: until the word is `SHARED`, this thread alone has the storage, and no handler runs.
        unsafe {
            let local = thread_local();
            if (*local).state != SHARED {
                (*local).owner_state = (*local).state;
                (*local).state = SHARED;
            }
        }
        Some(sharer)
    }

    fn add() -> Option<&'static Self> {
        // SAFETY: zeros make a sharer, and the page is never unmapped.
        let sharer = unsafe { &*Region::private(PAGE_BYTES)?.leak().cast::<Self>() };
        sharer.tid.store(Self::RESERVED, Relaxed);
        let link = |first| {
            sharer.next.store(first, Relaxed);
            Some(sharer as *const Self as usize)
        };
        first_sharer().fetch_update(Release, Acquire, link).ok()?;
        Some(sharer)
    }

    /// Makes this the calling task's word.
    pub fn adopt(&self) {
        let tid = task::tid();
        sharers()
            .filter(|it| it.tid.load(Relaxed) == tid)
            .for_each(Self::free);
        self.tid.store(tid, Relaxed);
    }

    /// Its task must call no hook any more.
    pub fn free(&self) {
        self.tid.store(0, Release);
    }
}

fn first_sharer() -> &'static AtomicUsize {
    // SAFETY: the word is only used so, and outlives the tasks that have the storage.
    unsafe { AtomicUsize::from_ptr(&raw mut (*thread_local()).sharers) }
}

fn sharers() -> impl Iterator<Item = &'static Sharer> {
    // SAFETY: each link is 0, or the address of a sharer.
    let follow = |link: &AtomicUsize| unsafe { (link.load(Acquire) as *const Sharer).as_ref() };
    iter::successors(follow(first_sharer()), move |sharer| follow(&sharer.next))
}

#[inline(always)]
fn word() -> *mut usize {
    #[cold]
    fn shared_word() -> *mut usize {
        if IS_SANDBOXED.load(Relaxed) {
            // Neither the id nor the clock may be read, so the tasks cannot be told apart.
            static SANDBOXED: AtomicUsize = AtomicUsize::new(0);
            SANDBOXED.store(Untraced::Sandboxed as usize, Relaxed);
            return SANDBOXED.as_ptr();
        }
        let (began, tid) = (cpu::ticks(), task::tid());
        // SAFETY: the word is this task's own, and an address in it is from `set_traced`.
        unsafe {
            let word = match sharers().find(|it| tid != 0 && it.tid.load(Relaxed) == tid) {
                Some(sharer) => sharer.word.as_ptr(),
                None => &raw mut (*thread_local()).owner_state,
            };
            if *word > Untraced::Dormant as usize {
                let header = &*(*word as *const ThreadHeader);
                header
                    .search_ticks
                    .fetch_add(cpu::ticks().wrapping_sub(began), Relaxed);
            }
            word
        }
    }
    // SAFETY: the storage is valid, and the word no longer changes once other tasks have it.
    unsafe {
        let state = &raw mut (*thread_local()).state;
        if state.read_volatile() == SHARED {
            shared_word()
        } else {
            state
        }
    }
}

#[inline(always)]
fn read() -> usize {
    // SAFETY: the word is this task's own.
    unsafe { word().read_volatile() }
}

/// # Safety
///
/// `value` must be an [`Untraced`], or an address as [`set_traced`] asks.
unsafe fn write(value: usize) {
    // SAFETY: the word is this task's own.
    unsafe { word().write_volatile(value) };
}

#[inline(always)]
pub fn is(state: Untraced) -> bool {
    read() == state as usize
}

pub fn set(state: Untraced) {
    // SAFETY: the value is an `Untraced`.
    unsafe { write(state as usize) };
}

/// The calling thread's state, or why it has none.
#[inline(always)]
pub fn get() -> Result<*const ThreadHeader, Untraced> {
    match read() {
        0 => Err(Untraced::New),
        1 => Err(Untraced::Off),
        2 => Err(Untraced::NoRing),
        3 => Err(Untraced::Exited),
        4 => Err(Untraced::Sandboxed),
        6 => Err(Untraced::Dormant),
        address => Ok(address as *const ThreadHeader),
    }
}

/// # Safety
///
/// `header` must point to a `Thread` that no other thread uses. That must stay valid for as long as
/// the word or a [`SavedTls`] holds it.
pub unsafe fn set_traced(header: *const ThreadHeader) {
    // SAFETY: both functions ask the same of an address.
    unsafe { write(header as usize) };
}

/// Notes that the runtime has been at work from `began`, unless it has been for longer, until now.
pub fn note_runtime_work(began: u64) {
    if let Ok(header) = get() {
        // SAFETY: the address is from `set_traced`, and is valid while the word holds it.
        let [start, end] = unsafe { &(*header).runtime_work };
        end.store(cpu::ticks(), Relaxed);
        if !(1..began).contains(&start.load(Relaxed)) {
            start.store(began, Relaxed);
        }
    }
}

/// What the word held. It cannot leave its thread.
#[must_use]
#[repr(transparent)]
pub struct SavedTls(usize, PhantomData<*const ()>);

impl SavedTls {
    /// Saves the word, and sets it to `state`.
    pub fn replace(state: Untraced) -> Self {
        let saved = Self(read(), PhantomData);
        set(state);
        saved
    }

    pub fn restore(self) {
        // SAFETY: this thread's word held the value, and an address stays valid while it is saved.
        unsafe { write(self.0) };
    }
}
