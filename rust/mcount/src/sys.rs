// SPDX-License-Identifier: MIT OR Apache-2.0

//! System calls, made directly: they leave `errno` and the vector registers alone, and are not
//! cancellation points.

use core::{arch::asm, ffi::CStr, ops::Range, ptr, sync::atomic::AtomicU32};

const READ: usize = 0;
const OPEN: usize = 2;
const CLOSE: usize = 3;
const STAT: usize = 4;
const LSEEK: usize = 8;
const MMAP: usize = 9;
const MPROTECT: usize = 10;
const MUNMAP: usize = 11;
const RT_SIGACTION: usize = 13;
const RT_SIGPROCMASK: usize = 14;
const MREMAP: usize = 25;
const MSYNC: usize = 26;
const MADVISE: usize = 28;
const NANOSLEEP: usize = 35;
const GETPID: usize = 39;
const SIGALTSTACK: usize = 131;
const PRCTL: usize = 157;
const GETTID: usize = 186;
const FUTEX: usize = 202;

const PROT_READ_WRITE: usize = 3;
const PROT_READ_EXECUTE: usize = 5;
const MREMAP_MAYMOVE: usize = 1;

pub const PAGE_BYTES: usize = 4096;

/// # Safety
///
/// The call must be sound with these arguments, and zeros for the rest.
#[inline(always)]
unsafe fn call<const N: usize>(number: usize, arguments: [usize; N]) -> Option<usize> {
    // SAFETY: as the caller promises.
    usize::try_from(unsafe { raw_call(number, arguments) }).ok()
}

/// # Safety
///
/// As for [`call`].
#[inline(always)]
unsafe fn raw_call<const N: usize>(number: usize, arguments: [usize; N]) -> isize {
    let argument = |index: usize| arguments.get(index).copied().unwrap_or(0);
    let result: isize;
    // SAFETY: the caller vouches for the call, which changes only the registers named.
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

fn address<T: ?Sized>(pointer: *const T) -> usize {
    pointer.cast::<u8>() as usize
}

#[inline(always)]
pub fn ticks() -> u64 {
    // SAFETY: every x86-64 CPU has the instruction.
    unsafe { core::arch::x86_64::_rdtsc() }
}

/// Whether the CPU checks this thread's returns against a stack of its own.
pub fn has_shadow_stack() -> bool {
    let mut pointer = 0_usize;
    // SAFETY: the instruction only reads a register, and does nothing without a shadow stack.
    unsafe { asm!("rdsspq {}", inout(reg) pointer, options(nomem, nostack)) };
    pointer != 0
}

pub fn pid() -> u32 {
    // SAFETY: the call takes nothing.
    unsafe { call(GETPID, []) }.unwrap_or(0) as u32
}

pub fn tid() -> u32 {
    // SAFETY: the call takes nothing.
    unsafe { call(GETTID, []) }.unwrap_or(0) as u32
}

pub fn thread_name() -> [u64; 2] {
    const PR_GET_NAME: usize = 16;
    let mut name = [0; 2];
    // SAFETY: the kernel writes 16 bytes.
    unsafe { call(PRCTL, [PR_GET_NAME, address(&raw mut name)]) };
    name
}

/// Returns 0, or an error number negated.
///
/// # Safety
///
/// As for the C function.
pub unsafe fn sigaltstack(new: usize, old: usize) -> i32 {
    // SAFETY: as the caller promises.
    unsafe { raw_call(SIGALTSTACK, [new, old]) as i32 }
}

/// The thread's armed stack for signal handlers, or an empty range, and whether a signal disarms it.
pub fn alternate_stack() -> (Range<usize>, bool) {
    const SS_AUTODISARM: usize = 1 << 31;
    let mut stack = [0_usize; 3];
    // SAFETY: the kernel writes a `stack_t`, which is three words.
    unsafe { call(SIGALTSTACK, [0, address(&raw mut stack)]) };
    let [start, flags, size] = stack;
    (
        start..start.saturating_add(size),
        flags & SS_AUTODISARM != 0,
    )
}

/// Sets the thread's mask of blocked signals, and returns the old one.
pub fn block_signals(mask: u64) -> u64 {
    const SIG_SETMASK: usize = 2;
    let mut old = 0;
    let arguments = [SIG_SETMASK, address(&mask), address(&raw mut old), 8];
    // SAFETY: both sets have the 8 bytes stated.
    unsafe { call(RT_SIGPROCMASK, arguments) };
    old
}

/// The mask of the signals that have a handler.
pub fn handled_signals() -> u64 {
    const SIG_IGN: usize = 1;
    (0..64).fold(0, |mask, bit| {
        let mut action = [0_usize; 4];
        // SAFETY: the kernel writes its `struct sigaction`, which is four words.
        unsafe { call(RT_SIGACTION, [bit + 1, 0, address(&raw mut action), 8]) };
        mask | (u64::from(action[0] > SIG_IGN) << bit)
    })
}

pub fn sleep(microseconds: u64) {
    let time = [0, microseconds * 1000];
    // SAFETY: the kernel reads a `timespec`, which is two words.
    unsafe { call(NANOSLEEP, [address(&time)]) };
}

/// Sleeps while `word` holds `value`, until a wake-up, a signal or a tenth of a second.
pub fn wait(word: &AtomicU32, value: u32) {
    const FUTEX_WAIT: usize = 0;
    let limit = [0_u64, 100_000_000];
    let arguments = [address(word), FUTEX_WAIT, value as usize, address(&limit)];
    // SAFETY: the kernel reads the word and a `timespec`.
    unsafe { call(FUTEX, arguments) };
}

pub fn wake(word: &AtomicU32) {
    const FUTEX_WAKE: usize = 1;
    // SAFETY: the kernel only looks up the address.
    unsafe { call(FUTEX, [address(word), FUTEX_WAKE, 1]) };
}

pub fn is_mapped(pages: Range<usize>) -> bool {
    const MS_ASYNC: usize = 1;
    // SAFETY: with this flag, the kernel only looks up the addresses.
    unsafe { call(MSYNC, [pages.start, pages.len(), MS_ASYNC]) }.is_some()
}

#[derive(Default)]
pub struct Status {
    pub inode: u64,
    /// In nanoseconds.
    pub modified: u64,
}

pub fn status(path: &CStr) -> Option<Status> {
    let mut stat = [0_u64; 18];
    // SAFETY: the path ends in a zero, and `struct stat` is 18 words.
    unsafe { call(STAT, [address(path), address(&raw mut stat)]) }?;
    Some(Status {
        inode: stat[1],
        modified: stat[11].wrapping_mul(1_000_000_000).wrapping_add(stat[12]),
    })
}

/// An open descriptor.
pub struct File(usize);

impl File {
    pub fn open(path: &CStr, is_writable: bool) -> Option<Self> {
        const O_RDWR: usize = 2;
        const O_CLOEXEC: usize = 0o2000000;
        let flags = O_CLOEXEC | if is_writable { O_RDWR } else { 0 };
        // SAFETY: the path ends in a zero.
        unsafe { call(OPEN, [address(path), flags]) }.map(Self)
    }

    pub fn read(&self, buffer: &mut [u8]) -> Option<usize> {
        // SAFETY: the kernel writes no more than the buffer's length.
        unsafe { call(READ, [self.0, address(buffer.as_mut_ptr()), buffer.len()]) }
    }

    /// Leaves the position at the end.
    pub fn size(&self) -> Option<usize> {
        const SEEK_END: usize = 2;
        // SAFETY: the call takes no pointer.
        unsafe { call(LSEEK, [self.0, 0, SEEK_END]) }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this value's own.
        unsafe { call(CLOSE, [self.0]) };
    }
}

#[derive(Clone, Copy)]
pub enum Advice {
    LeaveOutOfCoreDumps = 16,
    WipeOnFork = 18,
    Populate = 23,
}

/// Memory that is readable and writable until this is dropped.
pub struct Region {
    start: ptr::NonNull<u8>,
    bytes: usize,
}

impl Region {
    fn at(start: usize, bytes: usize) -> Option<Self> {
        let start = ptr::NonNull::new(start as *mut u8)?;
        Some(Self { start, bytes })
    }

    /// Zeros, which take up no memory until they are touched.
    pub fn private(bytes: usize) -> Option<Self> {
        const PRIVATE_ANONYMOUS_NORESERVE: usize = 0x4022;
        let arguments = [0, bytes, PROT_READ_WRITE, PRIVATE_ANONYMOUS_NORESERVE];
        // SAFETY: the kernel picks an unused address.
        Self::at(unsafe { call(MMAP, arguments) }?, bytes)
    }

    /// The start of a file.
    pub fn shared(file: &File, bytes: usize) -> Option<Self> {
        const MAP_SHARED: usize = 1;
        // SAFETY: the kernel picks an unused address.
        let start = unsafe { call(MMAP, [0, bytes, PROT_READ_WRITE, MAP_SHARED, file.0]) };
        Self::at(start?, bytes)
    }

    /// Maps a later part of the file whose start is mapped at `first`. It needs no descriptor, which
    /// the program might have closed, and no path, which it might no longer reach.
    pub fn further<T>(first: &T, offset: usize, bytes: usize) -> Option<Self> {
        let arguments = [address(first), 0, offset + bytes, MREMAP_MAYMOVE];
        // SAFETY: with an old size of zero, the old mapping stays and the new one is elsewhere.
        let start = unsafe { call(MREMAP, arguments) }?;
        drop(Self::at(start, offset));
        Self::at(start + offset, bytes)
    }

    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Doubles the size, and may move the contents.
    pub fn grow(&mut self) -> Option<()> {
        let bytes = self.bytes * 2;
        let arguments = [address(self.start()), self.bytes, bytes, MREMAP_MAYMOVE];
        // SAFETY: the mapping is this value's own, and it lends out no references.
        let start = unsafe { call(MREMAP, arguments) }?;
        (self.start, self.bytes) = (ptr::NonNull::new(start as *mut u8)?, bytes);
        Some(())
    }

    pub fn advise(&self, advice: Advice) {
        // SAFETY: the mapping is this value's own.
        unsafe { advise(self.start(), self.bytes, advice) };
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own.
        unsafe { call(MUNMAP, [address(self.start()), self.bytes]) };
    }
}

/// # Safety
///
/// The pages must be the runtime's, and able to bear the advice.
pub unsafe fn advise(start: *const u8, bytes: usize, advice: Advice) -> Option<usize> {
    // SAFETY: as the caller promises.
    unsafe { call(MADVISE, [address(start), bytes, advice as usize]) }
}

/// Makes pages executable, or else writable.
///
/// # Safety
///
/// Nothing may be using them in the other way.
pub unsafe fn protect(start: *const u8, bytes: usize, is_code: bool) -> Option<usize> {
    let protection = match is_code {
        true => PROT_READ_EXECUTE,
        false => PROT_READ_WRITE,
    };
    // SAFETY: as the caller promises.
    unsafe { call(MPROTECT, [address(start), bytes, protection]) }
}
