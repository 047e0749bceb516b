// SPDX-License-Identifier: MIT OR Apache-2.0

//! The system calls that the runtime must know of, or make otherwise.
//!
//! The C library's wrappers of these are patched to jump here. A symbol would not do: `execvp`,
//! `posix_spawn` and `system` reach `execve` without one, and other preloaded libraries, such as a
//! sanitizer, must stay in front.

use crate::{
    arch::{
        cpu::{self, weak_symbol},
        entry::{define_syscall, define_weak},
        syscall::{call_raw, EXECVE, EXECVEAT, GETPPID, MLOCKALL, PRCTL, SECCOMP, SIGALTSTACK},
        thunks,
    },
    hooks::{exec, locking, sandbox, slow_path},
    shared::{lock::Exclusive, session::SESSION, signal_stack},
    sys::{
        environment,
        link_map::{self, Library},
        patch::Patcher,
        task::{self, with_errno},
    },
    tracker::HookEvent,
};
use core::{
    ffi::{c_int, c_void, CStr},
    ptr,
    sync::atomic::{AtomicPtr, Ordering::Relaxed},
};

/// Set only in the preloaded runtime.
static C_LIBRARY: AtomicPtr<Library> = AtomicPtr::new(ptr::null_mut());

pub fn find_c_library() {
    if let Some(library) = link_map::c_library() {
        C_LIBRARY.store(ptr::from_ref(library).cast_mut(), Relaxed);
    }
}

define_syscall!(
    [
        EXECVE,
        EXECVEAT,
        GETPPID,
        MLOCKALL,
        PRCTL,
        SECCOMP,
        SIGALTSTACK
    ],
    dispatch,
    with_errno
);

extern "C" {
    fn rftrace_syscall();
}

/// Does as the C library's wrapper of a call with this number.
///
/// # Safety
///
/// The program must be making the call, with these arguments.
unsafe extern "C" fn dispatch(number: usize, &arguments: &[usize; 5]) -> isize {
    const PR_SET_NAME: c_int = 15;
    let [first, second, ..] = arguments;
    // SAFETY: the call is the program's, which is running here.
    let result = unsafe {
        match number {
            EXECVE | EXECVEAT => exec::execute(number, arguments),
            MLOCKALL => locking::lock_all(first as c_int),
            SIGALTSTACK => signal_stack::set(first, second),
            GETPPID => hide_adoption(call_raw(GETPPID, [])),
            _ => {
                sandbox::before_call(number, arguments);
                let result = call_raw(number, arguments);
                if (number, first as c_int, result) == (PRCTL, PR_SET_NAME, 0) {
                    slow_path::record(HookEvent::Rename, cpu::stack_pointer());
                }
                result
            }
        }
    };
    with_errno(result)
}

/// The recorder adopts orphans so as to wait for them. A daemon may be watching for `init` to.
fn hide_adoption(parent: isize) -> isize {
    let is_adopted = SESSION.get().is_some_and(|session| {
        let first = session.first_pid.load(Relaxed);
        parent == session.recorder_pid.load(Relaxed) as isize && ![0, task::pid()].contains(&first)
    });
    if is_adopted {
        1
    } else {
        parent
    }
}

/// Stands in for a wrapper that hands its arguments to the kernel as they are.
///
/// # Safety
///
/// As for that system call.
unsafe extern "C" fn wrapper<const NUMBER: usize>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
) -> isize {
    // SAFETY: both functions have the same precondition.
    unsafe { dispatch(NUMBER, &[a, b, c, d, e]) }
}

/// # Safety
///
/// As for `fexecve`.
unsafe extern "C" fn fexecve(file: c_int, arguments: usize, variables: usize) -> isize {
    const AT_EMPTY_PATH: usize = 0x1000;
    const EINVAL: isize = 22;
    if file < 0 || arguments == 0 || variables == 0 {
        return with_errno(-EINVAL);
    }
    // SAFETY: that is the call which the C library would make.
    unsafe {
        dispatch(
            EXECVEAT,
            &[
                file as usize,
                c"".as_ptr() as usize,
                arguments,
                variables,
                AT_EMPTY_PATH,
            ],
        )
    }
}

/// A symbol serves for this one, and works even where code cannot be patched.
///
/// # Safety
///
/// As for `sigaltstack`.
unsafe extern "C" fn sigaltstack(new: usize, old: usize) -> isize {
    // SAFETY: both functions have the same precondition.
    unsafe { dispatch(SIGALTSTACK, &[new, old, 0, 0, 0]) }
}

define_weak!("sigaltstack", sigaltstack);

/// Patches the wrappers that the process has. Fails if `execve` is not followed from now on.
pub fn patch_wrappers(_: &Exclusive<'_>) -> Option<()> {
    // SAFETY: the pointer is null, or to a library that is never unloaded.
    let library = unsafe { C_LIBRARY.load(Relaxed).as_ref() };
    (library.is_some() || environment::is_static()).then_some(())?;
    // Each with its address in a static program.
    let wrappers: [(&CStr, *mut c_void, *const ()); 7] = [
        (c"execve", weak_symbol!("__execve"), wrapper::<EXECVE> as _),
        (
            c"execveat",
            weak_symbol!("execveat"),
            wrapper::<EXECVEAT> as _,
        ),
        (c"fexecve", weak_symbol!("fexecve"), fexecve as _),
        (c"getppid", weak_symbol!("getppid"), wrapper::<GETPPID> as _),
        (
            c"mlockall",
            weak_symbol!("mlockall"),
            wrapper::<MLOCKALL> as _,
        ),
        (c"prctl", weak_symbol!("prctl"), wrapper::<PRCTL> as _),
        (c"syscall", weak_symbol!("syscall"), rftrace_syscall as _),
    ];
    let mut patcher = Patcher::default();
    let [execve, ..] = wrappers.map(|(name, linked, replacement)| {
        let function = library.map_or(Some(linked), |library| library.definition(name));
        let Some(function) = function.filter(|it| !it.is_null()) else {
            return Some(());
        };
        // SAFETY: the wrapper is code, and its replacement does the same. Constructors run before
        // other threads would be in it.
        unsafe {
            let (address, jump) = thunks::detour(function as usize, replacement as usize)?;
            patcher.write(address, jump)
        }
    });
    execve
}
