// SPDX-License-Identifier: MIT OR Apache-2.0

//! Stands in for the library functions that the trace must know of, and for those that would show
//! the stubs to the program.
//!
//! Most need the dynamic loader to find the real one. They are called `rftrace_preload_NAME` here,
//! and get their names when the preloaded library is linked.

use crate::{
    contexts,
    edges::Edge,
    frames::Slot,
    hooks, loader, process, sys,
    thread::{self, Aside},
    tracker::Step,
};
use core::{
    arch::{asm, global_asm},
    ffi::{c_char, c_int, c_void, CStr},
    mem, ptr,
    sync::atomic::{AtomicPtr, Ordering::*},
};

const RTLD_NEXT: *mut c_void = -1_isize as *mut c_void;

extern "C" {
    fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
    fn __errno_location() -> *mut c_int;
}

/// The definition that comes after the runtime's.
pub struct Real {
    name: &'static CStr,
    address: AtomicPtr<c_void>,
}

impl Real {
    pub const fn new(name: &'static CStr) -> Self {
        let address = AtomicPtr::new(ptr::null_mut());
        Self { name, address }
    }

    fn get(&self) -> *mut c_void {
        if self.address.load(Relaxed).is_null() {
            // SAFETY: the name ends in a zero.
            let address = unsafe { dlsym(RTLD_NEXT, self.name.as_ptr()) };
            self.address.store(address, Relaxed);
        }
        self.address.load(Relaxed)
    }

    /// Also looks in a library that the program lacks, or that another has loaded for itself alone.
    pub fn get_or_load(&self, library: &CStr) -> Option<*mut c_void> {
        const RTLD_LAZY: c_int = 1;
        type Dlopen = unsafe extern "C" fn(*const c_char, c_int) -> *mut c_void;
        // A reference to `dlopen` would make the linker warn about each static program.
        if self.get().is_null() && !DLOPEN.get().is_null() {
            // SAFETY: that is its type, both names end in a zero, and the handle is checked.
            unsafe {
                let dlopen = mem::transmute::<*mut c_void, Dlopen>(DLOPEN.get());
                let library = dlopen(library.as_ptr(), RTLD_LAZY);
                if !library.is_null() {
                    (self.address).store(dlsym(library, self.name.as_ptr()), Relaxed);
                }
            }
        }
        Some(self.address.load(Relaxed)).filter(|address| !address.is_null())
    }
}

/// Defines functions that show an observer their first two arguments and their return address's
/// slot, and then jump to the real one. They leave no frame, since a saved context may be resumed
/// more than once, and the loader asks who its caller is.
macro_rules! observed {
    ($($name:literal $c_name:literal $real:ident $observer:ident;)*) => {
        $(
            static $real: Real = Real::new($c_name);
            global_asm!(
                concat!(".pushsection .text.rftrace_preload_", $name, ", \"ax\", @progbits"),
                concat!(".globl rftrace_preload_", $name),
                concat!(".type rftrace_preload_", $name, ", @function"),
                concat!("rftrace_preload_", $name, ":"),
                ".cfi_startproc",
                "endbr64",
                ".irp register, rdi, rsi, rdx, rcx, r8, r9, rax",
                "push \\register",
                ".cfi_adjust_cfa_offset 8",
                ".endr",
                "lea rdx, [rsp + 56]",
                "call {observer}",
                "lea rdi, [rip + {real}]",
                "call {resolve}",
                "mov r11, rax",
                ".irp register, rax, r9, r8, rcx, rdx, rsi, rdi",
                "pop \\register",
                ".cfi_adjust_cfa_offset -8",
                ".endr",
                "jmp r11",
                ".cfi_endproc",
                ".popsection",
                observer = sym $observer,
                real = sym $real,
                resolve = sym resolve,
            );
        )*

        /// The preloaded library's initialiser. `dlsym` must not wait for a signal handler.
        #[no_mangle]
        extern "C" fn rftrace_preload_init() {
            $($real.get();)*
            DLCLOSE.get();
        }
    };
}

observed! {
    "longjmp" c"longjmp" LONGJMP jumping;
    "_longjmp" c"_longjmp" BARE_LONGJMP jumping;
    "siglongjmp" c"siglongjmp" SIGLONGJMP jumping;
    "__longjmp_chk" c"__longjmp_chk" CHECKED_LONGJMP jumping;
    "makecontext" c"makecontext" MAKECONTEXT making_context;
    "setcontext" c"setcontext" SETCONTEXT setting_context;
    "swapcontext" c"swapcontext" SWAPCONTEXT swapping_context;
    "dlopen" c"dlopen" DLOPEN calling_loader;
    "dlmopen" c"dlmopen" DLMOPEN calling_loader;
    "dlsym" c"dlsym" DLSYM calling_loader;
    "dlvsym" c"dlvsym" DLVSYM calling_loader;
}

extern "C" fn resolve(real: &Real) -> *mut c_void {
    real.get()
}

/// Takes the start of a `jmp_buf`, in which glibc scrambles the stack pointer.
extern "C" fn jumping(buffer: &[usize; 8]) {
    let guard: usize;
    // SAFETY: the thread's control block has the pointer guard there.
    unsafe { asm!("mov {}, qword ptr fs:[0x30]", out(reg) guard, options(nostack, readonly)) };
    if let Some(thread) = thread::existing() {
        thread.record(Step::Jump, buffer[6].rotate_right(17) ^ guard);
    }
}

/// The start of a `ucontext_t`.
#[repr(C)]
struct UserContext {
    _flags_and_link: [usize; 2],
    stack_start: usize,
    _stack_flags: usize,
    stack_bytes: usize,
    _registers: [usize; 15],
    stack_pointer: usize,
    instruction: usize,
}

extern "C" fn making_context(context: &UserContext) {
    let stack = context.stack_start..context.stack_start.saturating_add(context.stack_bytes);
    if let Some(session) = process::session().filter(|_| !thread::is_off()) {
        contexts::with(|all| all.add(stack, session.next_serial(), process::epoch(session)));
    }
}

extern "C" fn setting_context(target: &UserContext) {
    if contexts::EXIST.load(Relaxed) && thread::existing().is_none() {
        thread::start();
    }
    if let Some(thread) = thread::existing() {
        // A function that saved the context by a tail call has yet to return.
        let pending = Edge::of_stub(target.instruction).map_or(0, |_| size_of::<usize>());
        thread.record(Step::Jump, target.stack_pointer - pending);
    }
}

extern "C" fn swapping_context(_saved: usize, target: &UserContext) {
    if let Some(thread) = thread::existing() {
        thread.suspend_holder();
    }
    setting_context(target);
}

/// The return address decides the search path and what `RTLD_NEXT` means. After a tail call it is a
/// stub.
extern "C" fn calling_loader(_: usize, _: usize, slot: Slot) {
    if DLSYM.address.load(Acquire).is_null() {
        let own = loader::own_library();
        // The names in the statics may not be relocated yet.
        let find = |real: &Real, name| {
            let address = own.and_then(|own| own.next_definition(name));
            (real.address).store(address.unwrap_or(ptr::null_mut()), Release);
        };
        find(&DLOPEN, c"dlopen");
        find(&DLMOPEN, c"dlmopen");
        find(&DLVSYM, c"dlvsym");
        find(&DLSYM, c"dlsym");
    }
    hooks::return_early(slot);
}

static DLCLOSE: Real = Real::new(c"dlclose");

/// # Safety
///
/// As for `dlclose`.
#[no_mangle]
unsafe extern "C" fn rftrace_preload_dlclose(handle: *mut c_void) -> c_int {
    type Dlclose = unsafe extern "C" fn(*mut c_void) -> c_int;
    // SAFETY: the C library has the function, with this type.
    let result = unsafe { mem::transmute::<*mut c_void, Dlclose>(DLCLOSE.get())(handle) };
    if process::session().is_some() && !thread::is_off() {
        process::exclusive(|tables| tables.objects.prune(|code| tables.edges.forget(code)));
    }
    result
}

/// What is put back after a `vfork`. It travels in two registers.
#[repr(C)]
struct Loan {
    own: Aside,
    mask: u64,
}

extern "C" fn before_vfork() -> Loan {
    // The parent's handlers must wait until it has its state back. Other signals can still kill it.
    let mask = sys::block_signals(!0);
    sys::block_signals(mask | sys::handled_signals());
    let own = thread::lend();
    Loan { own, mask }
}

extern "C" fn after_vfork(result: c_int, loan: Loan) -> c_int {
    if result != 0 {
        thread::take_back(loan.own);
    }
    sys::block_signals(loan.mask);
    with_errno(result)
}

/// Turns a system call's result into the C function's.
pub fn with_errno(result: c_int) -> c_int {
    if result < 0 {
        // SAFETY: the C library returns this thread's `errno`.
        unsafe { *__errno_location() = -result };
    }
    result.max(-1)
}

// These need no loader, so the static library has them too.
global_asm!(
    ".pushsection .text.rftrace_stand_ins, \"ax\", @progbits",
    ".weak backtrace, sigaltstack, vfork",
    ".type sigaltstack, @function",
    ".type backtrace, @function",
    ".type vfork, @function",
    "backtrace:",
    ".cfi_startproc",
    "endbr64",
    "jmp {backtrace}",
    ".cfi_endproc",
    "sigaltstack:",
    ".cfi_startproc",
    "endbr64",
    "jmp {sigaltstack}",
    ".cfi_endproc",
    "vfork:",
    ".cfi_startproc",
    "endbr64",
    "push rax",
    ".cfi_adjust_cfa_offset 8",
    "call {before}",
    "mov rsi, rax",
    "pop rax",
    ".cfi_adjust_cfa_offset -8",
    // The child overwrites the stack, so what the parent needs stays in registers.
    "pop rdi",
    ".cfi_adjust_cfa_offset -8",
    ".cfi_register rip, rdi",
    "mov eax, 58",
    "syscall",
    "push rdi",
    ".cfi_adjust_cfa_offset 8",
    ".cfi_offset rip, -8",
    "mov edi, eax",
    "jmp {after}",
    ".cfi_endproc",
    ".popsection",
    backtrace = sym crate::backtrace::backtrace,
    sigaltstack = sym crate::alternate::sigaltstack,
    before = sym before_vfork,
    after = sym after_vfork,
);
