// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the threads of a process share: the session, and the tables behind [`exclusive`].

use crate::{
    contexts::Contexts,
    edges::Allocator,
    objects::Objects,
    sys::{self, Advice, File, Region},
    thread,
};
use core::{
    arch::{asm, x86_64::__cpuid},
    cell::UnsafeCell,
    ffi::{c_char, CStr},
    mem, ptr,
    sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering::*},
};
use rftrace_session::{Session, Shortage, MAGIC, RINGS_OFFSET, VARIABLE};

extern "C" {
    fn secure_getenv(name: *const c_char) -> *const c_char;
}

/// A page that the kernel zeroes in a child, however that was forked.
#[repr(C, align(4096))]
pub struct Unforked {
    /// The process's serial number, or 0 if it has none yet.
    pub epoch: AtomicU64,
    is_locked: AtomicBool,
}

pub static UNFORKED: Unforked = Unforked {
    epoch: AtomicU64::new(0),
    is_locked: AtomicBool::new(false),
};

pub static SESSION: AtomicPtr<Session> = AtomicPtr::new(ptr::null_mut());
/// Where calls are counted if there was no room to map the whole session.
static UNTRACED_CALLS: AtomicPtr<AtomicU64> = AtomicPtr::new(ptr::null_mut());

/// What only one thread may use at a time. Another thread may fork meanwhile, so each change
/// becomes visible by its last store, or else goes through `contexts::with`.
pub struct Tables {
    pub objects: Objects,
    pub edges: Allocator,
    pub contexts: Contexts,
}

/// Room for the x87, SSE, AVX and AVX-512 registers, which a signal stack might not have.
#[repr(C, align(64))]
struct Registers([u8; 4096]);

struct Locked<T>(UnsafeCell<T>);

// SAFETY: only `exclusive` reaches inside, with the lock held.
unsafe impl<T> Sync for Locked<T> {}

static REGISTERS: Locked<Registers> = Locked(UnsafeCell::new(Registers([0; 4096])));
static TABLES: Locked<Tables> = Locked(UnsafeCell::new(Tables {
    objects: Objects::new(),
    edges: Allocator::new(),
    contexts: Contexts::new(),
}));

/// Runs rare work alone, with signals blocked, tracing off and all vector registers saved.
/// `work` may use the C library's string functions, and must not come here again.
pub fn exclusive<T>(work: impl FnOnce(&mut Tables) -> T) -> T {
    let began = sys::ticks();
    let mask = sys::block_signals(!0);
    let current = thread::turn_off();
    // Even without a recorder, a child must not inherit the lock held.
    wipe_on_fork();
    while UNFORKED.is_locked.swap(true, Acquire) {
        sys::sleep(20);
    }
    let has_xsave = has_xsave();
    // SAFETY: the lock is held.
    let result = unsafe {
        move_registers(has_xsave, true);
        let result = apart(work, &mut *TABLES.0.get());
        move_registers(has_xsave, false);
        result
    };
    UNFORKED.is_locked.store(false, Release);
    current.restore();
    thread::note_own_work(began);
    sys::block_signals(mask);
    result
}

/// Fails if the kernel will not zero [`UNFORKED`] in a child.
fn wipe_on_fork() -> Option<()> {
    static IS_ADVISED: AtomicBool = AtomicBool::new(false);
    if !IS_ADVISED.load(Acquire) {
        let page = ptr::from_ref(&UNFORKED).cast();
        // SAFETY: the static fills its page, and zeros are a valid state of it.
        unsafe { sys::advise(page, sys::PAGE_BYTES, Advice::WipeOnFork) }?;
        IS_ADVISED.store(true, Release);
    }
    Some(())
}

/// Keeps the compiler from moving any of `work` past the restoring of the registers.
#[inline(never)]
fn apart<T>(work: impl FnOnce(&mut Tables) -> T, tables: &mut Tables) -> T {
    work(tables)
}

fn has_xsave() -> bool {
    const OSXSAVE: u64 = 1 << 27;
    // The instruction traps under a hypervisor.
    static FEATURES: AtomicU64 = AtomicU64::new(0);
    if FEATURES.load(Relaxed) == 0 {
        #[allow(unused_unsafe)]
        // SAFETY: every x86-64 CPU has the instruction.
        let features = unsafe { __cpuid(1) }.ecx;
        FEATURES.store(u64::from(features) | 1, Relaxed);
    }
    FEATURES.load(Relaxed) & OSXSAVE != 0
}

/// Without `xsave` there are no upper halves, and the hooks have saved the lower ones.
///
/// # Safety
///
/// The lock must be held, and a restore must follow a save.
#[inline(always)]
unsafe fn move_registers(has_xsave: bool, is_saving: bool) {
    const X87_SSE_AVX_AVX512: u32 = 0xe7;
    let (area, mask) = (REGISTERS.0.get(), X87_SSE_AVX_AVX512);
    // SAFETY: the area is aligned, its header is zero or from `xsave`, and these parts end at byte
    // 2688. The compiler is told that registers change.
    unsafe {
        match (has_xsave, is_saving) {
            (false, _) => {}
            (true, true) => asm!("xsave64 [{}]", in(reg) area, in("eax") mask, in("edx") 0),
            (true, false) => {
                asm!("xrstor64 [{}]", in(reg) area, in("eax") mask, in("edx") 0, clobber_abi("C"));
            }
        }
    }
}

pub fn session() -> Option<&'static Session> {
    // SAFETY: the pointer is null or to a mapping that stays.
    unsafe { SESSION.load(Acquire).as_ref() }
}

/// Finds the recorder, if the program was started by one.
pub fn attach(_: &mut Tables) -> Option<&'static Session> {
    if session().is_some() || untraced_calls().is_some() {
        return session();
    }
    // SAFETY: the name ends in a zero, and so does the value, if there is one.
    let path = unsafe { CStr::from_ptr(secure_getenv(VARIABLE.as_ptr()).as_ref()?) };
    let file = File::open(path, true)?;
    if file.size()? < RINGS_OFFSET {
        return None;
    }
    let Some(region) = Region::shared(&file, RINGS_OFFSET) else {
        attach_counter(&file);
        return None;
    };
    let session = region.start().cast::<Session>();
    // SAFETY: the region has a session's size and alignment, and any bytes make one.
    if unsafe { &*session }.magic.load(Acquire) != MAGIC {
        return None;
    }
    wipe_on_fork()?;
    region.advise(Advice::LeaveOutOfCoreDumps);
    mem::forget(region);
    SESSION.store(session, Release);
    self::session()
}

fn attach_counter(file: &File) -> Option<()> {
    const WORDS: usize = sys::PAGE_BYTES / 8;
    let region = Region::shared(file, sys::PAGE_BYTES)?;
    // SAFETY: the region is a page, and any bytes make these.
    let words = unsafe { &*region.start().cast::<[AtomicU64; WORDS]>() };
    let counter = words.get(mem::offset_of!(Session, skipped) / 8 + Shortage::Memory as usize)?;
    (words[0].load(Acquire) == MAGIC).then(|| {
        UNTRACED_CALLS.store(ptr::from_ref(counter).cast_mut(), Release);
        mem::forget(region);
    })
}

/// The counter of a process that has a recorder but no [`session`].
pub fn untraced_calls() -> Option<&'static AtomicU64> {
    // SAFETY: the pointer is null or into a mapping that stays.
    unsafe { UNTRACED_CALLS.load(Acquire).as_ref() }
}

/// The process's serial number, which a fork changes.
pub fn epoch(session: &Session) -> u64 {
    let epoch = &UNFORKED.epoch;
    if epoch.load(Relaxed) == 0 {
        let _ = epoch.compare_exchange(0, session.next_serial().into(), Relaxed, Relaxed);
    }
    epoch.load(Relaxed)
}

pub fn ring_bell(session: &Session) {
    session.bell.fetch_add(1, Release);
    sys::wake(&session.bell);
}
