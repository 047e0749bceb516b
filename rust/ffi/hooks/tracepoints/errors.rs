// SPDX-License-Identifier: GPL-2.0-only

//! The tracepoints at which results go back to a program.
//!
//! C headers: `include/trace/events/{io_uring,signal,syscalls}.h`.

use super::{if_present, with, Probes};
use crate::{bindings, context::PreemptDisabled};
use kernel::{
    ffi::{c_int, c_long, c_void},
    prelude::*,
    sync::Arc,
};
use rftrace_format::{
    errno::{Errno, Returns},
    record::Syscall,
};

/// Is told of the running task's requests, under the same rules as a tracing callback.
pub trait Handler: Send + Sync + 'static {
    /// A system call has passed ptrace and seccomp, and is about to run.
    fn syscall_begins(&self, cpu: PreemptDisabled<'_>, state: SyscallState<'_>);
    /// A system call has ended, or was kept from running. Signals are still to be delivered.
    fn syscall_ends(&self, cpu: PreemptDisabled<'_>, state: SyscallState<'_>);
    /// A signal's handler is about to run.
    fn signal_is_handled(
        &self,
        cpu: PreemptDisabled<'_>,
        state: SyscallState<'_>,
        has_sa_restart: bool,
    );
    /// An io_uring operation has completed with an error.
    fn io_uring_fails(&self, cpu: PreemptDisabled<'_>, opcode: Option<u8>, errno: Errno);
}

/// A view of the running task's user registers.
///
/// # Invariants
///
/// The task is on its way from or to user space, so it has such registers.
#[derive(Clone, Copy)]
pub struct SyscallState<'a>(core::marker::PhantomData<PreemptDisabled<'a>>);

impl SyscallState<'_> {
    /// The system call. Its number is -1 after an interrupt, an exception or `sigreturn`.
    #[inline(always)]
    pub fn syscall(self) -> Syscall {
        Syscall {
            // SAFETY: By the invariant the task has user registers.
            number: unsafe { bindings::rftrace_syscall_number() },
            // SAFETY: The function only reads a flag of the running task.
            is_32_bit: unsafe { bindings::rftrace_syscall_is_32_bit() },
        }
    }

    /// The error in the result register.
    #[inline(always)]
    pub fn errno(self) -> Option<Errno> {
        // SAFETY: By the invariant the task has user registers.
        let error = unsafe { bindings::rftrace_syscall_error() };
        Errno::returned(error as u64, Returns::Long)
    }

    /// Whether a seccomp filter judges the task's system calls.
    #[inline(always)]
    pub fn has_seccomp_filter(self) -> bool {
        // SAFETY: The function only reads a field of the running task.
        unsafe { bindings::rftrace_has_seccomp_filter() }
    }

    /// Whether a debugger can change the task's system calls.
    #[inline(always)]
    pub fn is_ptraced(self) -> bool {
        // SAFETY: The function only reads a field of the running task.
        unsafe { bindings::rftrace_is_ptraced() }
    }

    /// Whether the kernel will look for signals, and restart the call, before it returns.
    #[inline(always)]
    pub fn has_signal_work(self) -> bool {
        // SAFETY: The function only reads the flags of the running task.
        unsafe { bindings::rftrace_has_signal_work() }
    }
}

impl<H: Handler> Probes<H> {
    /// For system calls, signals and io_uring, as far as this kernel has their tracepoints.
    pub fn on_results(handler: Arc<H>) -> Result<Self> {
        let mut this = Self::new(handler);
        // The probe on entries comes first and goes last, so that no exit seems to lack its entry.
        let probes = [
            ("sys_enter", on_sys_enter::<H> as *mut c_void),
            ("sys_exit", on_sys_exit::<H> as *mut c_void),
            ("signal_deliver", on_signal::<H> as *mut c_void),
            ("io_uring_complete", on_completion::<H> as *mut c_void),
            ("io_uring_cqe_overflow", on_overflow::<H> as *mut c_void),
        ];
        for (name, function) in probes {
            // SAFETY: Each function takes an `H`, and then its tracepoint's first arguments. The
            // calling convention lets it ignore the others, which differ between kernels.
            if_present(unsafe { this.add(name, "", function) })?;
        }
        Ok(this)
    }
}

/// # Safety
///
/// `data` is a live `H`, and the running task is on its way from or to user space.
#[inline(always)]
unsafe fn with_state<H>(
    data: *mut c_void,
    work: impl FnOnce(&H, PreemptDisabled<'_>, SyscallState<'_>),
) {
    // INVARIANT: The second precondition is the type's invariant.
    let state = SyscallState(core::marker::PhantomData);
    // SAFETY: `data` is a live `H`.
    unsafe { with(data, |handler, cpu| work(handler, cpu, state)) }
}

/// # Safety
///
/// The caller is the tracepoint `sys_enter`, and `data` is a live `H`.
unsafe extern "C" fn on_sys_enter<H: Handler>(data: *mut c_void, _: *mut c_void, _: c_long) {
    // SAFETY: `data` is a live `H`, and the tracepoint is on the way from user space.
    unsafe { with_state(data, H::syscall_begins) }
}

/// # Safety
///
/// The caller is the tracepoint `sys_exit`, and `data` is a live `H`.
unsafe extern "C" fn on_sys_exit<H: Handler>(data: *mut c_void, _: *mut c_void, _: c_long) {
    // SAFETY: `data` is a live `H`, and the tracepoint is on the way to user space.
    unsafe { with_state(data, H::syscall_ends) }
}

/// # Safety
///
/// The caller is the tracepoint `signal_deliver`, and `data` is a live `H`.
unsafe extern "C" fn on_signal<H: Handler>(
    data: *mut c_void,
    _: c_int,
    _: *mut c_void,
    action: *mut c_void,
) {
    let mut has_sa_restart = false;
    // SAFETY: The tracepoint's last argument is a `k_sigaction`, whose lock it holds.
    if unsafe { bindings::rftrace_signal_is_handled(action, &raw mut has_sa_restart) } {
        // SAFETY: `data` is a live `H`. Only user processes have handlers, and their threads
        // take signals on the way to user space.
        unsafe {
            with_state(data, |handler: &H, cpu, state| {
                handler.signal_is_handled(cpu, state, has_sa_restart)
            })
        }
    }
}

/// # Safety
///
/// The caller is the tracepoint `io_uring_complete`, and `data` is a live `H`.
unsafe extern "C" fn on_completion<H: Handler>(
    data: *mut c_void,
    _: *mut c_void,
    request: *mut c_void,
) {
    // Without a request it is a message, or one of a multishot operation's successes.
    if request.is_null() {
        return;
    }
    let mut opcode = 0;
    // SAFETY: What is not null is an `io_kiocb`, which stays live during the call.
    let result = unsafe { bindings::rftrace_io_uring_result(request, &raw mut opcode) };
    // SAFETY: `data` is a live `H`.
    unsafe { complete::<H>(data, Some(opcode), result) }
}

/// # Safety
///
/// The caller is the tracepoint `io_uring_cqe_overflow`, and `data` is a live `H`.
unsafe extern "C" fn on_overflow<H: Handler>(
    data: *mut c_void,
    _: *mut c_void,
    _: u64,
    result: i32,
) {
    // SAFETY: `data` is a live `H`.
    unsafe { complete::<H>(data, None, result) }
}

/// # Safety
///
/// `data` is a live `H`.
#[inline(always)]
unsafe fn complete<H: Handler>(data: *mut c_void, opcode: Option<u8>, result: i32) {
    if let Some(errno) = Errno::returned(result as u64, Returns::Int) {
        let work =
            |handler: &H, cpu: PreemptDisabled<'_>| handler.io_uring_fails(cpu, opcode, errno);
        // SAFETY: `data` is a live `H`.
        unsafe { with(data, work) }
    }
}
