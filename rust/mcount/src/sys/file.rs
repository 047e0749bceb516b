// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`File`]: an open descriptor.

use crate::arch::syscall::{
    address, call, Stat, CLOSE, FACCESSAT, FGETXATTR, GETGID, GETUID, NEWFSTATAT, OPENAT, PREAD,
    READ, READLINKAT,
};
use core::ffi::CStr;
use rftrace_session::executable::Executable;

/// `AT_FDCWD`.
pub const WORKING_DIRECTORY: usize = -100_isize as usize;

/// All zeros if the file cannot be reached.
pub fn stat(path: &CStr) -> Stat {
    stat_at(WORKING_DIRECTORY, path)
}

/// An empty path stands for `directory` itself.
fn stat_at(directory: usize, path: &CStr) -> Stat {
    const AT_EMPTY_PATH: usize = 0x1000;
    let mut stat = Stat::default();
    // SAFETY: the path ends in a zero, and the kernel writes a `struct stat`.
    unsafe {
        call(
            NEWFSTATAT,
            [
                directory,
                address(path),
                address(&raw mut stat),
                AT_EMPTY_PATH,
            ],
        )
    };
    stat
}

/// Puts as much of a link's target in `buffer` as fits, and says how many bytes that is.
pub fn read_link(path: &CStr, buffer: &mut [u8]) -> Option<usize> {
    let arguments = [
        WORKING_DIRECTORY,
        address(path),
        address(buffer.as_mut_ptr()),
        buffer.len(),
    ];
    // SAFETY: the path ends in a zero, and the kernel writes no more than the buffer's length.
    unsafe { call(READLINKAT, arguments) }
}

/// Runs `work` on `path` with a zero after it.
pub fn with_zero<T>(path: &[u8], work: impl FnOnce(&CStr) -> Option<T>) -> Option<T> {
    let mut buffer = [0; 1024];
    for (byte, &from) in buffer.get_mut(..path.len())?.iter_mut().zip(path) {
        *byte = from;
    }
    work(CStr::from_bytes_until_nul(&buffer).ok()?)
}

#[derive(Clone, Copy)]
pub enum Permission {
    Execute = 1,
    Read = 4,
}

pub fn permits(directory: usize, path: &CStr, permission: Permission) -> bool {
    // SAFETY: the path ends in a zero.
    unsafe { call(FACCESSAT, [directory, address(path), permission as usize]) }.is_some()
}

#[derive(Clone, Copy)]
pub enum Access {
    Read = 0,
    ReadWrite = 2,
    /// Only to ask about the file.
    Path = 0o10000000,
}

pub struct File(usize);

impl File {
    pub fn open(path: &CStr, access: Access) -> Option<Self> {
        Self::open_at(WORKING_DIRECTORY, path, access)
    }

    /// Opens only a regular file, since opening others can block or have effects.
    pub fn open_regular(directory: usize, path: &CStr, access: Access) -> Option<Self> {
        const KIND_MASK: u32 = 0o170000;
        const REGULAR: u32 = 0o100000;
        let is_regular = stat_at(directory, path).mode & KIND_MASK == REGULAR;
        is_regular.then(|| Self::open_at(directory, path, access))?
    }

    /// Opens a program, which need not be readable.
    pub fn open_program(directory: usize, path: &CStr) -> Option<Self> {
        let open = |access| Self::open_regular(directory, path, access);
        open(Access::Read).or_else(|| open(Access::Path))
    }

    fn open_at(directory: usize, path: &CStr, access: Access) -> Option<Self> {
        const O_CLOEXEC: usize = 0o2000000;
        // SAFETY: the path ends in a zero.
        unsafe {
            call(
                OPENAT,
                [directory, address(path), O_CLOEXEC | access as usize],
            )
        }
        .map(Self)
    }

    /// # Safety
    ///
    /// The descriptor must be open, and nobody else's.
    pub unsafe fn from_descriptor(descriptor: usize) -> Self {
        Self(descriptor)
    }

    pub fn descriptor(&self) -> usize {
        self.0
    }

    pub fn stat(&self) -> Stat {
        stat_at(self.0, c"")
    }

    pub fn read(&self, buffer: &mut [u8]) -> Option<usize> {
        // SAFETY: the kernel writes no more than the buffer's length.
        unsafe { call(READ, [self.0, address(buffer.as_mut_ptr()), buffer.len()]) }
    }
}

/// The process's real user and group.
fn real_ids() -> [u32; 2] {
    // SAFETY: the calls take nothing.
    [GETUID, GETGID].map(|number| unsafe { call(number, []) }.unwrap_or(0) as u32)
}

impl Executable for File {
    fn open(path: &CStr) -> Option<Self> {
        Self::open_program(WORKING_DIRECTORY, path)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Option<usize> {
        // SAFETY: the kernel writes no more than the buffer's length.
        unsafe {
            call(
                PREAD,
                [
                    self.0,
                    address(buffer.as_mut_ptr()),
                    buffer.len(),
                    offset as usize,
                ],
            )
        }
    }

    fn ownership(&self) -> Option<(u32, bool, bool)> {
        let (stat, [user, group]) = (self.stat(), real_ids());
        Some((stat.mode, stat.user != user, stat.group != group))
    }

    fn gains_capabilities(&self) -> bool {
        // SAFETY: the name ends in a zero, and without a buffer the kernel writes nothing.
        let size = unsafe { call(FGETXATTR, [self.0, address(c"security.capability")]) };
        size.is_some() && real_ids()[0] != 0
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this value's own.
        unsafe { call(CLOSE, [self.0]) };
    }
}
