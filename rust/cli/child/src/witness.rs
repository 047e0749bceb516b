// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Witness`]: a process that tells whether a signal was sent to the whole process group.
//!
//! A signal does not say so itself. But the command is in the group, and has then had it already. The
//! witness is in the group too, and blocks all signals. The kernel goes through a group from its
//! newest member on, so a signal to all is pending there before it arrives here.

#![allow(unsafe_code)]

use crate::inherited;
use std::{
    ffi::c_int,
    io, mem,
    os::{fd::AsRawFd, unix::net::UnixStream},
    ptr,
    sync::atomic::{AtomicI32, Ordering::Relaxed},
    time::Duration,
};

static PID: AtomicI32 = AtomicI32::new(0);
static SOCKET: AtomicI32 = AtomicI32::new(-1);

/// It ends when this is dropped, or with this process.
pub(crate) struct Witness {
    _socket: UnixStream,
}

impl Witness {
    /// The caller has blocked all signals.
    pub(crate) fn start() -> io::Result<Self> {
        let (own, theirs) = UnixStream::pair()?;
        // Somebody may have stopped it.
        own.set_read_timeout(Some(Duration::from_secs(1)))?;
        // SAFETY: this is a fork, whose child makes only system calls. It signals no end, so that
        // waiting for the command's processes does not wait for it.
        match unsafe { libc::syscall(libc::SYS_clone, 0, 0, 0, 0, 0) } {
            // SAFETY: this is that child.
            0 => unsafe { serve(theirs.as_raw_fd(), own.as_raw_fd()) },
            -1 => return Err(io::Error::last_os_error()),
            pid => PID.store(pid as i32, Relaxed),
        }
        SOCKET.store(own.as_raw_fd(), Relaxed);
        Ok(Self { _socket: own })
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        SOCKET.store(-1, Relaxed);
        let pid = PID.swap(0, Relaxed);
        // SAFETY: the process is an unreaped child, so the id is still its own.
        unsafe {
            libc::kill(pid, libc::SIGKILL);
            libc::waitpid(pid, ptr::null_mut(), libc::__WCLONE);
        }
    }
}

pub(crate) fn is(pid: i32) -> bool {
    pid == PID.load(Relaxed)
}

/// Whether the witness has had `signal` too. A signal handler may call it.
pub(crate) fn has_had(signal: c_int) -> bool {
    let (socket, mut message) = (SOCKET.load(Relaxed), [signal as u8, 0]);
    // SAFETY: the buffer has the length stated.
    unsafe {
        libc::send(socket, message.as_ptr().cast(), 2, libc::MSG_NOSIGNAL);
        // An answer that has come too late may precede this one.
        while libc::recv(socket, message.as_mut_ptr().cast(), 2, libc::MSG_WAITALL) == 2 {
            if message[0] == signal as u8 {
                return message[1] != 0;
            }
        }
    }
    false
}

/// # Safety
///
/// The process must be a new fork that nothing else runs in.
unsafe fn serve(socket: c_int, other_end: c_int) -> ! {
    let mut message = [0_u8; 2];
    // SAFETY: nothing else uses the descriptors or the command line. The buffers have the lengths stated.
    unsafe {
        // `pkill rftrace` must not take it for the tracer.
        inherited::erase_command_line();
        libc::prctl(libc::PR_SET_NAME, c"signal-witness".as_ptr());
        libc::close(other_end);
        libc::dup2(socket, 0);
        libc::syscall(libc::SYS_close_range, 1, u32::MAX, 0);
        while libc::recv(0, message.as_mut_ptr().cast(), 2, libc::MSG_WAITALL) == 2 {
            let (mut asked, no_wait) = mem::zeroed();
            libc::sigaddset(&mut asked, message[0].into());
            message[1] = u8::from(libc::sigtimedwait(&asked, ptr::null_mut(), &no_wait) > 0);
            libc::send(0, message.as_ptr().cast(), 2, libc::MSG_NOSIGNAL);
        }
        libc::_exit(0)
    }
}
