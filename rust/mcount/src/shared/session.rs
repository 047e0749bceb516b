// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finds and maps the [`Session`], the memory that the recorder shares with all traced processes.

use crate::{
    shared::lock::{self, Exclusive, WIPE_ON_FORK},
    sys::{
        environment::{self, Environment},
        file::{self, Access, File, WORKING_DIRECTORY},
        memory::{self, Advice, Region},
        socket, task,
    },
};
use core::{
    ffi::CStr,
    mem::offset_of,
    ptr,
    sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, Ordering::*},
};
use rftrace_session::{
    environment::{Locator, VARIABLE},
    executable::Executable,
    LossReason, NoticeKind, Session, MAGIC, SITES_OFFSET,
};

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
/// The inode of the session's file.
pub static INODE: AtomicU64 = AtomicU64::new(0);
/// Where calls are counted as lost, in a process that had no room to map the whole session.
pub static LOST_CALLS: OnceRef<AtomicU64> = OnceRef::new();
/// The calls that `hooks.S` has turned away before the runtime could start.
pub static EARLY_CALLS: AtomicU64 = AtomicU64::new(0);
/// A copy of the variable's value, which the program may overwrite.
static LOCATOR: OnceRef<[u8; memory::PAGE_BYTES]> = OnceRef::new();

/// Finds the recorder, if the program was started by one. The first call must come before `main`.
pub fn attach(_: &Exclusive<'_>) -> Option<&'static Session> {
    static HAS_TRIED: AtomicBool = AtomicBool::new(false);
    if HAS_TRIED.swap(true, Relaxed) || environment::is_secure() {
        return SESSION.get();
    }
    // SAFETY: the runtime's constructor makes the first call, if no hook has.
    save_locator(unsafe { Environment::initial() }.get(VARIABLE)?)?;
    let file = open(locator()?)?;
    let Some(region) = Region::shared(&file, SITES_OFFSET) else {
        attach_counter(&file);
        return None;
    };
    lock::arm_wipe_on_fork()?;
    // SAFETY: the region has a session's size and alignment, any bytes make one, and it is never
    // unmapped.
    let session = unsafe {
        memory::advise(region.start(), region.bytes(), Advice::DontDump);
        &*region.leak().cast::<Session>()
    };
    INODE.store(file.stat().inode, Relaxed);
    SESSION.set(session);
    session.lose_calls(LossReason::TooEarly, EARLY_CALLS.load(Relaxed));
    post(
        session,
        NoticeKind::Attached,
        task::name().map(u64::to_ne_bytes).as_flattened(),
    );
    Some(session)
}

fn save_locator(value: &CStr) -> Option<()> {
    let (mut region, value) = (
        Region::private(memory::PAGE_BYTES)?,
        value.to_bytes_with_nul(),
    );
    for (byte, &from) in region
        .as_mut_slice()
        .get_mut(..value.len())?
        .iter_mut()
        .zip(value)
    {
        *byte = from;
    }
    // SAFETY: the region is a page, and is never unmapped or written again.
    LOCATOR.set(unsafe { &*region.leak().cast() });
    Some(())
}

/// The value of [`VARIABLE`] that the process started with.
pub fn variable() -> Option<&'static CStr> {
    CStr::from_bytes_until_nul(LOCATOR.get()?).ok()
}

pub fn locator() -> Option<Locator<'static>> {
    Locator::parse(variable()?)
}

/// The session's file. In another user's or another namespace's `/proc`, its path leads nowhere.
pub fn open(locator: Locator<'_>) -> Option<File> {
    let is_session = |file: &File| {
        let word = |offset: usize| {
            let mut bytes = [0; 8];
            file.read_at(offset as u64, &mut bytes)
                .map(|_| u64::from_ne_bytes(bytes))
        };
        word(0) == Some(MAGIC) && word(offset_of!(Session, key)) == locator.key()
    };
    let by_path = file::with_zero(locator.path, |path| {
        File::open_regular(WORKING_DIRECTORY, path, Access::ReadWrite)
    });
    (by_path.filter(is_session)).or_else(|| socket::receive_file(locator.socket).filter(is_session))
}

/// Maps only the session's first page, for [`LOST_CALLS`].
fn attach_counter(file: &File) -> Option<()> {
    const WORDS: usize = memory::PAGE_BYTES / 8;
    const COUNTER: usize = offset_of!(Session, lost_calls) / 8 + LossReason::Memory as usize;
    let region = Region::shared(file, memory::PAGE_BYTES)?;
    // SAFETY: the region is a page, any bytes make these, and it is never unmapped.
    let words = unsafe { &*region.leak().cast::<[AtomicU64; WORDS]>() };
    LOST_CALLS.set(words.get(COUNTER)?);
    Some(())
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

/// Wakes the recorder, and waits until it has changed `word` from `asked`, or has gone.
pub fn await_answer(session: &Session, word: &AtomicU32, asked: u32) {
    wake_recorder(session);
    while word.load(Acquire) == asked && session.has_recorder() {
        task::futex_wait(word, asked);
    }
}

/// Leaves a notice. It waits only if the recorder has let them all fill up.
pub fn post(session: &Session, kind: NoticeKind, text: &[u8]) {
    while !session.notices.iter().any(|it| it.try_post(kind, text)) && session.has_recorder() {
        wake_recorder(session);
        task::sleep(1000);
    }
}
