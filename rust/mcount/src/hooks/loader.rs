// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the runtime does as the program calls the dynamic loader.
//!
//! A library that is loaded with `RTLD_DEEPBIND`, or into a new namespace, looks for the hooks in the
//! C library first. So that library's symbols are made to name the runtime's. A new namespace has a C
//! library of its own, so there the slots are rebound, when the program first asks for a symbol.

use crate::{
    arch::{frame::ReturnSlot, probes},
    edges,
    hooks::slow_path,
    shared::{lock::exclusive, session},
    sys::{
        dl::{self, NextSymbol},
        link_map::{self, Library},
        patch::Patcher,
    },
    thread::lifecycle::session_unless_off,
};
use core::{
    ffi::{c_int, c_void},
    mem, ptr,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};
use rftrace_session::{NoticeKind, Session};

pub static DLCLOSE: NextSymbol = NextSymbol::new(c"dlclose");
static HAS_NAMESPACES: AtomicBool = AtomicBool::new(false);

/// The loader takes the search path, and the meaning of `RTLD_NEXT`, from its return address. After
/// a tail call that is a stub, so the real one is put back.
///
/// # Safety
///
/// `slot` must be the trampoline's.
unsafe fn show_caller(slot: ReturnSlot) {
    dl::resolve_loader_functions();
    // SAFETY: the trampoline is the function that has entered the runtime.
    unsafe { slow_path::return_early(slot) };
}

/// # Safety
///
/// `slot` must be the trampoline's.
pub unsafe extern "C" fn before_dlopen(_path: usize, flags: c_int, slot: ReturnSlot) {
    const RTLD_DEEPBIND: c_int = 8;
    // SAFETY: both functions have the same precondition.
    unsafe { show_caller(slot) };
    if flags & RTLD_DEEPBIND != 0 {
        redefine_hooks();
    }
}

/// # Safety
///
/// `slot` must be the trampoline's.
pub unsafe extern "C" fn before_dlmopen(_namespace: usize, _path: usize, slot: ReturnSlot) {
    // SAFETY: both functions have the same precondition.
    unsafe { show_caller(slot) };
    HAS_NAMESPACES.store(true, Relaxed);
    redefine_hooks();
}

/// # Safety
///
/// `slot` must be the trampoline's, and `handle` as `dlsym` asks.
pub unsafe extern "C" fn before_dlsym(handle: *const Library, _name: usize, slot: ReturnSlot) {
    // SAFETY: both functions ask the same of the slot.
    unsafe { show_caller(slot) };
    // `RTLD_DEFAULT` and `RTLD_NEXT` are 0 and -1.
    if HAS_NAMESPACES.load(Relaxed) && handle as isize > 0 {
        // SAFETY: any other handle is the entry of a loaded library.
        session_unless_off().inspect(|session| unsafe { rebind_namespace(session, &*handle) });
    }
}

fn redefine_hooks() -> Option<()> {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    let session = session_unless_off().filter(|_| !IS_DONE.load(Relaxed))?;
    let library = link_map::c_library()?;
    exclusive(|_| {
        let mut patcher = Patcher::default();
        // SAFETY: the runtime's hooks stand in for the C library's.
        let mut redefine = |(name, hook)| unsafe { library.redefine(name, hook, &mut patcher) };
        if probes::hooks()
            .into_iter()
            .try_for_each(&mut redefine)
            .is_none()
        {
            session::post(session, NoticeKind::Unpatchable, library.path().to_bytes());
        }
    });
    IS_DONE.store(true, Relaxed);
    Some(())
}

/// # Safety
///
/// No library of that one's namespace may be unloaded meanwhile.
unsafe fn rebind_namespace(session: &Session, member: &Library) {
    // SAFETY: those libraries stay, and so do the ones before the runtime.
    let (first, base) = unsafe { (member.first(), link_map::own_library().map(|it| it.first())) };
    if base.is_none_or(|base| ptr::eq(base, first)) {
        return;
    }
    // SAFETY: as above.
    for library in unsafe { first.and_later() } {
        let hook_of = |name| probes::hooks().into_iter().find(|it| it.0 == name);
        let slots = library
            .slots()
            .filter_map(|(slot, name)| Some((slot, hook_of(name)?.1)));
        // SAFETY: the slot is in the library's global offset table.
        let target = |slot: usize| unsafe { (slot as *const usize).read() };
        let mut slots = slots
            .filter(|&(slot, hook)| target(slot) != hook)
            .peekable();
        if slots.peek().is_none() {
            continue;
        }
        let rebound = exclusive(|_| {
            let mut patcher = Patcher::default();
            // SAFETY: the runtime's hooks stand in for the C library's.
            slots.try_for_each(|(slot, hook)| unsafe { patcher.write(slot, hook) })
        });
        let notice = match rebound {
            None => Some(NoticeKind::Unpatchable),
            Some(()) => library
                .has_constructors()
                .then_some(NoticeKind::ConstructorsMissed),
        };
        notice.inspect(|&kind| session::post(session, kind, library.path().to_bytes()));
    }
}

/// # Safety
///
/// As for `dlclose`.
#[no_mangle]
unsafe extern "C" fn rftrace_preload_dlclose(handle: *mut c_void) -> c_int {
    type Dlclose = unsafe extern "C" fn(*mut c_void) -> c_int;
    // SAFETY: the C library has the function, with this type and this precondition.
    let result = unsafe { mem::transmute::<*mut c_void, Dlclose>(DLCLOSE.get())(handle) };
    if session_unless_off().is_some() {
        edges::forget_unloaded();
    }
    result
}
