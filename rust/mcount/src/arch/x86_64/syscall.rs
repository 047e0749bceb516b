// SPDX-License-Identifier: MIT OR Apache-2.0

//! The kernel's ABI: the system calls' numbers and registers, and `struct stat`.

use core::{
    arch::asm,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

pub const READ: usize = 0;
pub const CLOSE: usize = 3;
pub const MMAP: usize = 9;
pub const MPROTECT: usize = 10;
pub const MUNMAP: usize = 11;
pub const RT_SIGACTION: usize = 13;
pub const RT_SIGPROCMASK: usize = 14;
pub const PREAD: usize = 17;
pub const MREMAP: usize = 25;
pub const MSYNC: usize = 26;
pub const MADVISE: usize = 28;
pub const NANOSLEEP: usize = 35;
pub const GETPID: usize = 39;
pub const SOCKET: usize = 41;
pub const CONNECT: usize = 42;
pub const RECVMSG: usize = 47;
pub const EXECVE: usize = 59;
pub const KILL: usize = 62;
pub const GETUID: usize = 102;
pub const GETGID: usize = 104;
pub const GETPPID: usize = 110;
pub const SIGALTSTACK: usize = 131;
pub const MLOCKALL: usize = 151;
pub const MUNLOCKALL: usize = 152;
pub const PRCTL: usize = 157;
pub const GETTID: usize = 186;
pub const FGETXATTR: usize = 193;
pub const FUTEX: usize = 202;
pub const OPENAT: usize = 257;
pub const NEWFSTATAT: usize = 262;
pub const READLINKAT: usize = 267;
pub const FACCESSAT: usize = 269;
pub const PRLIMIT: usize = 302;
pub const PROCESS_VM_READV: usize = 310;
pub const SECCOMP: usize = 317;
pub const EXECVEAT: usize = 322;
pub const MLOCK2: usize = 325;

/// How a seccomp filter knows this ABI.
pub const AUDIT_ARCH: u32 = 0xc000_003e;

/// Set once the process has forbidden itself some of the runtime's system calls.
pub static IS_SANDBOXED: AtomicBool = AtomicBool::new(false);

pub const PAGE_BYTES: usize = 4096;

#[derive(Default)]
#[repr(C)]
pub struct Stat {
    _device: u64,
    pub inode: u64,
    _links: u64,
    pub mode: u32,
    pub user: u32,
    pub group: u32,
    _padding_to_access_time: [u32; 13],
    modified_seconds: u64,
    modified_nanoseconds: u64,
    _rest: [u64; 5],
}

impl Stat {
    pub fn modified_ns(&self) -> u64 {
        let whole = self.modified_seconds.wrapping_mul(1_000_000_000);
        whole.wrapping_add(self.modified_nanoseconds)
    }
}

/// Makes a system call for the runtime, and returns its result unless that is an error. In a sandbox
/// it fails untried.
///
/// # Safety
///
/// The call must be sound with these arguments, and zeros for the rest.
#[inline(always)]
pub unsafe fn call<const N: usize>(number: usize, arguments: [usize; N]) -> Option<usize> {
    if IS_SANDBOXED.load(Relaxed) {
        return None;
    }
    // SAFETY: both functions have the same precondition.
    usize::try_from(unsafe { call_raw(number, arguments) }).ok()
}

/// Like [`call`], but in a sandbox too, and returns an error's number, negated.
///
/// # Safety
///
/// As for [`call`].
#[inline(always)]
pub unsafe fn call_raw<const N: usize>(number: usize, arguments: [usize; N]) -> isize {
    let argument = |index: usize| arguments.get(index).copied().unwrap_or(0);
    let result: isize;
    // SAFETY: the call is sound by the precondition, and changes only the registers named.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") argument(0), in("rsi") argument(1), in("rdx") argument(2),
            in("r10") argument(3), in("r8") argument(4), in("r9") argument(5),
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}

/// A pointer as an argument.
pub fn address<T: ?Sized>(pointer: *const T) -> usize {
    pointer.cast::<u8>() as usize
}
