// SPDX-License-Identifier: MIT OR Apache-2.0

//! Ends the tracing of a process that is about to forbid itself what the runtime needs. Its later
//! calls are only counted, which takes neither a system call nor the clock.

use crate::{
    arch::{cpu, syscall::*},
    hooks::slow_path,
    shared::lock::exclusive,
    sys::{peek, seccomp},
    thread::lifecycle,
    tracker::HookEvent,
};
use core::sync::atomic::Ordering::Relaxed;
use rftrace_session::Session;

/// What the runtime calls while it traces, and before an `execve`.
const NEEDED: [usize; 25] = [
    READ,
    CLOSE,
    MMAP,
    MPROTECT,
    MUNMAP,
    RT_SIGACTION,
    RT_SIGPROCMASK,
    PREAD,
    MREMAP,
    MSYNC,
    MADVISE,
    NANOSLEEP,
    GETPID,
    GETUID,
    GETGID,
    SIGALTSTACK,
    PRCTL,
    GETTID,
    FGETXATTR,
    FUTEX,
    OPENAT,
    NEWFSTATAT,
    READLINKAT,
    FACCESSAT,
    PRLIMIT,
];

/// # Safety
///
/// The program must be about to make the call `prctl` or `seccomp` with these arguments.
pub unsafe fn before_call(number: usize, [first, second, third, ..]: [usize; 5]) {
    const PR_SET_SECCOMP: u32 = 22;
    const PR_SET_TSC: u32 = 26;
    let Some(session) = lifecycle::session_unless_off() else {
        return;
    };
    let ends_tracing = match (number, first as u32, second as u32) {
        // The strict mode, and a clock that faults.
        (PRCTL, PR_SET_SECCOMP, 1) | (SECCOMP, 0, 0) | (PRCTL, PR_SET_TSC, 2) => true,
        // SAFETY: the program keeps its filter mapped for the call.
        (PRCTL, PR_SET_SECCOMP, 2) | (SECCOMP, 1, _) => unsafe { forbids_tracing(session, third) },
        _ => false,
    };
    if ends_tracing {
        // SAFETY: the thread is running there.
        unsafe { slow_path::record(HookEvent::Sandbox, cpu::stack_pointer()) };
        // Other threads finish the slow work that they are in.
        exclusive(|_| ());
        IS_SANDBOXED.store(true, Relaxed);
    }
}

/// A filter that the kernel could not read forbids nothing. Libraries probe for features with those.
///
/// # Safety
///
/// The `struct sock_fprog` at `filter`, and its instructions, must not be unmapped meanwhile.
unsafe fn forbids_tracing(session: &Session, filter: usize) -> bool {
    // SAFETY: any bytes make these.
    let Some([length, first]) = (unsafe { peek::value::<[usize; 2]>(filter) }) else {
        return false;
    };
    // SAFETY: as above.
    let fetch = |index: usize| unsafe {
        peek::value(first.wrapping_add(8 * index)).filter(|_| index < length as u16 as usize)
    };
    let for_strings = (session.records_values.load(Relaxed) != 0).then_some(PROCESS_VM_READV);
    fetch(0).is_some()
        && !NEEDED
            .into_iter()
            .chain(for_strings)
            .all(|number| seccomp::allows(&fetch, number))
}
