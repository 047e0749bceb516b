// SPDX-License-Identifier: GPL-2.0-only

//! [`ErrorProbe`] records the errors that programs get, under `options/record-errors`.
//!
//! A system call's function does not tell them all: a signal turns its result into `EINTR` or a
//! restart, a refused or unknown call runs no function, and io_uring has its own way back.

use crate::recorder::Recorder;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use kernel::{prelude::*, sync::Arc};
use rftrace_ffi::{
    context::PreemptDisabled,
    hooks::tracepoints::errors::{Handler, SyscallState},
    memory::VmallocBuf,
};
use rftrace_format::{
    errno::Errno,
    record::{ErrorRecord, Request},
};

const SLOTS: usize = 1 << 14;
const NO_SYSCALL: i32 = -1;

pub(crate) struct ErrorProbe {
    recorder: Arc<Recorder>,
    /// The pids of tasks that have a seccomp filter and are between two system calls. One that is
    /// here when a call ends has not begun it, so the filter has refused it. A task that loses its
    /// slot to another has its error recorded without that cause.
    between_calls: VmallocBuf,
}

impl ErrorProbe {
    pub(crate) fn new(recorder: Arc<Recorder>) -> Result<Arc<Self>> {
        let probe = Self {
            recorder,
            between_calls: VmallocBuf::zeroed(SLOTS)?,
        };
        Ok(Arc::new(probe, GFP_KERNEL)?)
    }

    /// Notes where a task with a seccomp filter is. Returns whether it was between calls.
    #[inline(always)]
    fn note(&self, cpu: PreemptDisabled<'_>, state: SyscallState<'_>, is_between: bool) -> bool {
        let pid = cpu.task().pid();
        let Some(slot) = self.slot(pid).filter(|_| state.has_seccomp_filter()) else {
            return false;
        };
        let was_between = slot.load(Relaxed) == u64::from(pid);
        if was_between != is_between {
            slot.store(if is_between { pid.into() } else { 0 }, Relaxed);
        }
        was_between
    }

    /// Neighbouring pids get different cache lines.
    #[inline(always)]
    fn slot(&self, pid: u32) -> Option<&AtomicU64> {
        let index = (pid as usize).wrapping_mul(9) % SLOTS;
        self.between_calls.get(index)
    }

    #[inline(always)]
    fn record(&self, cpu: PreemptDisabled<'_>, request: Request, errno: Errno) {
        self.recorder
            .record_error(cpu, ErrorRecord { request, errno });
    }
}

impl Handler for ErrorProbe {
    #[inline(always)]
    fn syscall_begins(&self, cpu: PreemptDisabled<'_>, state: SyscallState<'_>) {
        self.note(cpu, state, false);
        // At its end, this number cannot be told from a `sigreturn`. Debuggers skip calls with it.
        let call = state.syscall();
        if call.number == NO_SYSCALL && !state.is_ptraced() {
            self.record(cpu, Request::Syscall(call), Errno::ENOSYS);
        }
    }

    #[inline(always)]
    fn syscall_ends(&self, cpu: PreemptDisabled<'_>, state: SyscallState<'_>) {
        let is_refused = self.note(cpu, state, true);
        let Some(errno) = state.errno() else {
            return;
        };
        let call = state.syscall();
        // Without a signal, a restart code does reach the program.
        if call.number == NO_SYSCALL || (errno.is_restart() && state.has_signal_work()) {
            return;
        }
        if is_refused {
            self.record(cpu, Request::Refused(call), errno);
        } else {
            self.record(cpu, Request::Syscall(call), errno);
        }
    }

    #[inline(always)]
    fn signal_is_handled(
        &self,
        cpu: PreemptDisabled<'_>,
        state: SyscallState<'_>,
        has_sa_restart: bool,
    ) {
        let call = state.syscall();
        let is_cut_short = |errno: Errno| errno.becomes_eintr(has_sa_restart);
        if call.number != NO_SYSCALL && state.errno().is_some_and(is_cut_short) {
            self.record(cpu, Request::Syscall(call), Errno::EINTR);
        }
    }

    #[inline(always)]
    fn io_uring_fails(&self, cpu: PreemptDisabled<'_>, opcode: Option<u8>, errno: Errno) {
        self.record(cpu, Request::IoUring(opcode), errno);
    }
}
