// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Unwinder`]: libgcc's, which walks a stack by `.eh_frame` and so needs no frame pointers.

use crate::{
    arch::{cpu::weak_symbol, stubs},
    sys::{dl::NextSymbol, link_map, peek},
};
use core::{
    ffi::{c_int, c_void},
    mem,
    sync::atomic::Ordering::Relaxed,
};

// Values of `_Unwind_Reason_Code`.
pub const NO_REASON: c_int = 0;
pub const FATAL_PHASE1_ERROR: c_int = 3;
pub const NORMAL_STOP: c_int = 4;
pub const INSTALL_CONTEXT: c_int = 7;
pub const CONTINUE_UNWIND: c_int = 8;

pub type Visitor = unsafe extern "C" fn(context: *mut c_void, argument: *mut c_void) -> c_int;
type Getter = unsafe extern "C" fn(context: *mut c_void) -> usize;

#[repr(C)]
pub struct Unwinder {
    backtrace: unsafe extern "C" fn(Visitor, *mut c_void) -> c_int,
    get_ip: Getter,
    get_cfa: Getter,
    get_region_start: Getter,
    set_gr: unsafe extern "C" fn(context: *mut c_void, register: c_int, value: usize),
    set_ip: unsafe extern "C" fn(context: *mut c_void, address: usize),
    resume: usize,
}

impl Unwinder {
    /// The program's own, which is the only one that a static program can have, or else the next.
    pub fn find() -> Option<Self> {
        let own = [
            weak_symbol!("_Unwind_Backtrace"),
            weak_symbol!("_Unwind_GetIP"),
            weak_symbol!("_Unwind_GetCFA"),
            weak_symbol!("_Unwind_GetRegionStart"),
            weak_symbol!("_Unwind_SetGR"),
            weak_symbol!("_Unwind_SetIP"),
            weak_symbol!("_Unwind_Resume"),
        ];
        // SAFETY: the names are in the fields' order.
        unsafe { Self::from_addresses(own) }.or_else(Self::next)
    }

    /// The one behind the runtime's `_Unwind_Backtrace`. The first call uses the loader.
    pub fn next() -> Option<Self> {
        static FUNCTIONS: [NextSymbol; 7] = [
            NextSymbol::new(c"_Unwind_Backtrace"),
            NextSymbol::new(c"_Unwind_GetIP"),
            NextSymbol::new(c"_Unwind_GetCFA"),
            NextSymbol::new(c"_Unwind_GetRegionStart"),
            NextSymbol::new(c"_Unwind_SetGR"),
            NextSymbol::new(c"_Unwind_SetIP"),
            NextSymbol::new(c"_Unwind_Resume"),
        ];
        let [a, b, c, d, e, f, g] = FUNCTIONS
            .each_ref()
            .map(|it| it.get_or_load(c"libgcc_s.so.1"));
        // SAFETY: the names are in the fields' order.
        unsafe { Self::from_addresses([a?, b?, c?, d?, e?, f?, g?]) }
    }

    /// # Safety
    ///
    /// Each address must be null, or that of the function which the field in its place is named for.
    unsafe fn from_addresses(addresses: [*mut c_void; 7]) -> Option<Self> {
        let is_whole = addresses.iter().all(|address| !address.is_null());
        // SAFETY: none is null, and the fields have those functions' types.
        is_whole.then(|| unsafe { mem::transmute::<[*mut c_void; 7], Self>(addresses) })
    }

    /// Shows `visit` each frame from the caller's outward, for as long as it returns [`NO_REASON`].
    #[inline(always)]
    pub fn walk<F: FnMut(UnwindContext<'_>) -> c_int>(&self, visit: F) -> c_int {
        unsafe extern "C" fn adapt<F: FnMut(UnwindContext<'_>) -> c_int>(
            context: *mut c_void,
            walk: *mut c_void,
        ) -> c_int {
            // SAFETY: the unwinder passes on what `walk` gave it, with a context that is valid
            // until this returns.
            unsafe {
                let (unwinder, visit) = &mut *walk.cast::<(&Unwinder, F)>();
                visit(UnwindContext::new(unwinder, context))
            }
        }

        let mut walk = (self, visit);
        // SAFETY: the argument has the type that `adapt` expects, and outlives the call.
        unsafe { (self.backtrace)(adapt::<F>, (&raw mut walk).cast()) }
    }
}

/// What would be a frame's instruction if `context` were libgcc's. That begins with the address at
/// which each register is saved.
///
/// # Safety
///
/// `context` must be a valid context of some unwinder.
pub unsafe fn instruction_in_libgcc(context: *mut c_void) -> Option<usize> {
    // SAFETY: every unwinder's context has more words than there are registers. Any but an address on
    // the live stack is passed over.
    unsafe {
        let place = context
            .cast::<usize>()
            .add(stubs::INSTRUCTION_REGISTER)
            .read();
        let is_on_stack = place.wrapping_sub(context as usize) < 1 << 32;
        is_on_stack.then(|| peek::value(place))?
    }
}

/// The stack pointer of a frame, if the unwinder that has reached it is in a shared library. A process
/// can have several, which do not understand each other's contexts.
///
/// # Safety
///
/// `context` must be valid, and from the unwinder that has code at `caller`.
pub unsafe fn stack_pointer_of(context: *mut c_void, caller: usize) -> Option<usize> {
    // SAFETY: a running library stays loaded, and its function of that name has this type.
    unsafe {
        let get_cfa = link_map::library_at(caller)?.definition(c"_Unwind_GetCFA")?;
        Some(mem::transmute::<*mut c_void, Getter>(get_cfa)(context))
    }
}

/// The frame that the unwinder has reached.
///
/// # Invariants
///
/// `raw` is a valid `_Unwind_Context` of `unwinder`.
pub struct UnwindContext<'a> {
    unwinder: &'a Unwinder,
    raw: *mut c_void,
}

impl<'a> UnwindContext<'a> {
    /// # Safety
    ///
    /// The invariants must hold for as long as the result is used.
    pub unsafe fn new(unwinder: &'a Unwinder, raw: *mut c_void) -> Self {
        Self { unwinder, raw }
    }

    pub fn as_raw(&self) -> *mut c_void {
        self.raw
    }

    /// Where the frame will go on.
    pub fn instruction(&self) -> usize {
        // SAFETY: by the invariants, the context is valid.
        unsafe { (self.unwinder.get_ip)(self.raw) }
    }

    /// The frame's stack pointer, as it will be when it goes on.
    pub fn stack_pointer(&self) -> usize {
        // SAFETY: by the invariants, the context is valid.
        unsafe { (self.unwinder.get_cfa)(self.raw) }
    }

    /// Where the frame's function starts.
    pub fn function(&self) -> usize {
        // SAFETY: by the invariants, the context is valid.
        unsafe { (self.unwinder.get_region_start)(self.raw) }
    }

    /// Makes a stub's frame land in code that puts `caller` in the stub's place, and unwinds on.
    ///
    /// # Safety
    ///
    /// This and `exception` must be a personality routine's arguments, in the cleanup phase.
    /// `caller` must be the address that the stub leads to.
    pub unsafe fn resume_from(&self, caller: usize, exception: usize) {
        let Self { unwinder, raw } = *self;
        stubs::UNWIND_RESUME.store(unwinder.resume, Relaxed);
        // SAFETY: in that phase, a personality routine may set a landing pad and its two registers.
        unsafe {
            (unwinder.set_gr)(raw, stubs::EXCEPTION_REGISTER, exception);
            (unwinder.set_gr)(raw, stubs::CALLER_REGISTER, caller);
            (unwinder.set_ip)(raw, stubs::rftrace_resume as *const () as usize);
        }
    }
}
