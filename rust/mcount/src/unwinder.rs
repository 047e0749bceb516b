// SPDX-License-Identifier: MIT OR Apache-2.0

//! The compiler's unwinder, which walks a stack by `.eh_frame` and so needs no frame pointers.

use crate::{edges::Edge, interpose::Real};
use core::{
    arch::{asm, global_asm},
    ffi::{c_int, c_void},
    mem,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

pub type Visitor = unsafe extern "C" fn(context: *mut c_void, argument: *mut c_void) -> c_int;
type Getter = unsafe extern "C" fn(context: *mut c_void) -> usize;

#[repr(C)]
pub struct Unwinder {
    backtrace: unsafe extern "C" fn(Visitor, *mut c_void) -> c_int,
    instruction: Getter,
    stack_pointer: Getter,
    function: Getter,
    set_register: unsafe extern "C" fn(context: *mut c_void, register: c_int, value: usize),
    set_instruction: unsafe extern "C" fn(context: *mut c_void, address: usize),
    resume: usize,
}

static RESUME: AtomicUsize = AtomicUsize::new(0);

// A landing pad that resumes the exception in rax, as if from a call that returns to rdx.
global_asm!(
    ".pushsection .text.rftrace_resume, \"ax\", @progbits",
    ".globl rftrace_resume",
    ".hidden rftrace_resume",
    "rftrace_resume:",
    ".cfi_startproc",
    ".cfi_def_cfa_offset 0",
    ".cfi_register rip, rdx",
    "endbr64",
    "push rdx",
    ".cfi_def_cfa_offset 8",
    "mov rdi, rax",
    "jmp qword ptr [rip + {resume}]",
    ".cfi_endproc",
    ".popsection",
    resume = sym RESUME,
);

extern "C" {
    fn rftrace_resume();
}

/// The address of a function, or null if nothing else has made the linker include it.
macro_rules! weak {
    ($name:literal) => {{
        let address: *mut c_void;
        // SAFETY: this reads an entry of the global offset table.
        unsafe {
            asm!(
                concat!(".weak ", $name),
                concat!("mov {}, qword ptr [rip + ", $name, "@GOTPCREL]"),
                out(reg) address,
                options(nostack, readonly),
            );
        }
        address
    }};
}

impl Unwinder {
    /// The program's own, which is the only one that a static program can have, or else the next.
    pub fn find() -> Option<Self> {
        let own = [
            weak!("_Unwind_Backtrace"),
            weak!("_Unwind_GetIP"),
            weak!("_Unwind_GetCFA"),
            weak!("_Unwind_GetRegionStart"),
            weak!("_Unwind_SetGR"),
            weak!("_Unwind_SetIP"),
            weak!("_Unwind_Resume"),
        ];
        Self::of(own).or_else(Self::next)
    }

    /// The one behind the runtime's stand-in. Only the first call may use the loader.
    pub fn next() -> Option<Self> {
        static FUNCTIONS: [Real; 7] = [
            Real::new(c"_Unwind_Backtrace"),
            Real::new(c"_Unwind_GetIP"),
            Real::new(c"_Unwind_GetCFA"),
            Real::new(c"_Unwind_GetRegionStart"),
            Real::new(c"_Unwind_SetGR"),
            Real::new(c"_Unwind_SetIP"),
            Real::new(c"_Unwind_Resume"),
        ];
        let [a, b, c, d, e, f, g] = FUNCTIONS
            .each_ref()
            .map(|it| it.get_or_load(c"libgcc_s.so.1"));
        Self::of([a?, b?, c?, d?, e?, f?, g?])
    }

    fn of(addresses: [*mut c_void; 7]) -> Option<Self> {
        let is_whole = addresses.iter().all(|address| !address.is_null());
        // SAFETY: both callers list the functions in the fields' order, and these are their types.
        is_whole.then(|| unsafe { mem::transmute::<[*mut c_void; 7], Self>(addresses) })
    }

    /// Makes a stub's frame land in code that puts the real return address back, and unwinds on.
    ///
    /// # Safety
    ///
    /// The arguments must be those of a running personality routine, in the cleanup phase.
    pub unsafe fn remove_stub(&self, exception: usize, context: *mut c_void) -> Option<()> {
        const RAX: c_int = 0;
        const RDX: c_int = 1;
        RESUME.store(self.resume, Relaxed);
        // SAFETY: the context is valid, and the ABI gives a landing pad these two registers.
        unsafe {
            let edge = Edge::of_stub((self.instruction)(context))?;
            (self.set_register)(context, RAX, exception);
            (self.set_register)(context, RDX, edge.caller);
            (self.set_instruction)(context, rftrace_resume as *const () as usize);
        }
        Some(())
    }

    /// Shows `visit` each frame from the caller's outward, for as long as it returns 0.
    #[inline(always)]
    pub fn walk<F: FnMut(Frame<'_>) -> c_int>(&self, visit: F) -> c_int {
        unsafe extern "C" fn adapt<F: FnMut(Frame<'_>) -> c_int>(
            context: *mut c_void,
            walk: *mut c_void,
        ) -> c_int {
            // SAFETY: the unwinder passes on what `walk` gave it.
            let (unwinder, visit) = unsafe { &mut *walk.cast::<(&Unwinder, F)>() };
            visit(Frame { unwinder, context })
        }

        let mut walk = (self, visit);
        // SAFETY: the argument has the type that `adapt` expects, and outlives the call.
        unsafe { (self.backtrace)(adapt::<F>, (&raw mut walk).cast()) }
    }
}

/// The frame that a walk has reached.
pub struct Frame<'a> {
    unwinder: &'a Unwinder,
    pub context: *mut c_void,
}

impl Frame<'_> {
    fn get(&self, getter: Getter) -> usize {
        // SAFETY: the context is valid during the visit, which the frame cannot outlive.
        unsafe { getter(self.context) }
    }

    /// Where it will go on.
    pub fn instruction(&self) -> usize {
        self.get(self.unwinder.instruction)
    }

    /// Its stack pointer then: just above the return address of the call that it has made.
    pub fn stack_pointer(&self) -> usize {
        self.get(self.unwinder.stack_pointer)
    }

    /// Where its code starts.
    pub fn function(&self) -> usize {
        self.get(self.unwinder.function)
    }
}
