// SPDX-License-Identifier: MIT OR Apache-2.0

//! The kernel's ABI: the system calls' numbers and registers, and `struct stat`.

use core::arch::asm;

pub const READ: usize = 0;
pub const OPEN: usize = 2;
pub const CLOSE: usize = 3;
pub const STAT: usize = 4;
pub const LSEEK: usize = 8;
pub const MMAP: usize = 9;
pub const MPROTECT: usize = 10;
pub const MUNMAP: usize = 11;
pub const RT_SIGACTION: usize = 13;
pub const RT_SIGPROCMASK: usize = 14;
pub const MREMAP: usize = 25;
pub const MSYNC: usize = 26;
pub const MADVISE: usize = 28;
pub const NANOSLEEP: usize = 35;
pub const GETPID: usize = 39;
pub const SIGALTSTACK: usize = 131;
pub const PRCTL: usize = 157;
pub const GETTID: usize = 186;
pub const FUTEX: usize = 202;

pub const PAGE_BYTES: usize = 4096;

#[derive(Default)]
#[repr(C)]
pub struct Stat {
    _device: u64,
    pub inode: u64,
    _links_to_access_time: [u64; 9],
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

/// Makes a system call, and returns its result unless that is an error.
///
/// # Safety
///
/// The call must be sound with these arguments, and zeros for the rest.
#[inline(always)]
pub unsafe fn call<const N: usize>(number: usize, arguments: [usize; N]) -> Option<usize> {
    // SAFETY: both functions have the same precondition.
    usize::try_from(unsafe { call_raw(number, arguments) }).ok()
}

/// Like [`call`], but returns an error's number, negated.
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
