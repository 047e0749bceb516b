// SPDX-License-Identifier: GPL-2.0-only

//! The kernel as fetch programs see it: a [`Reader`] of registers and memory, and [`Scratch`] for
//! their results.

use super::ftrace::Registers;
use crate::{
    arch, bindings,
    context::PreemptDisabled,
    memory::{VmallocBuf, PAGE_WORDS},
};
use core::{
    marker::PhantomData,
    mem::{size_of_val, MaybeUninit},
    slice,
    sync::atomic::{compiler_fence, AtomicU64, Ordering},
};
use kernel::{error::to_result, prelude::*};
use rftrace_core::{
    probe::fetch::{Layout, Machine, SCRATCH_WORDS},
    util::local::LocalOps,
};

/// A task, a soft interrupt, an interrupt and an NMI can each be in a callback.
const LEVELS: usize = 4;
/// The first says whether it is in use.
const BUFFER_WORDS: usize = 1 + SCRATCH_WORDS;
const WORDS_PER_CPU: usize = (LEVELS * BUFFER_WORDS).next_multiple_of(PAGE_WORDS);

/// Fails if the kernel's lockdown forbids reading its memory.
pub fn check_lockdown() -> Result {
    // SAFETY: The function only asks the security modules.
    to_result(unsafe { bindings::rftrace_fetch_locked_down() })
}

/// Reads without sleeping, locking or faulting, in any context.
///
/// # Invariants
///
/// It exists only inside the recursion guard.
pub struct Reader<'a>(Option<Registers<'a>>);

impl<'a> Reader<'a> {
    /// Runs `work` with interrupts off, and hidden from all tracers. `registers` are the call's.
    #[inline(always)]
    pub fn with<R>(
        _: PreemptDisabled<'_>,
        registers: Option<Registers<'a>>,
        work: impl FnOnce(&Self) -> R,
    ) -> R {
        let mut guard = MaybeUninit::uninit();
        // SAFETY: The function fills the guard in, which is left again below.
        unsafe { bindings::rftrace_guard_enter(guard.as_mut_ptr(), true) };
        // INVARIANT: `work` only borrows it.
        let result = work(&Self(registers));
        // SAFETY: This guard was entered last on this CPU.
        unsafe { bindings::rftrace_guard_exit(guard.as_ptr()) };
        result
    }
}

impl Machine for Reader<'_> {
    const LAYOUT: Layout = Layout {
        task_files: bindings::RFTRACE_TASK_FILES,
        task_fs: bindings::RFTRACE_TASK_FS,
        files_fdt: bindings::RFTRACE_FILES_FDT,
        fdtable_max_fds: bindings::RFTRACE_FDTABLE_MAX_FDS,
        fdtable_fd: bindings::RFTRACE_FDTABLE_FD,
        fs_root: bindings::RFTRACE_FS_ROOT,
        file_path: bindings::RFTRACE_FILE_PATH,
        path_mnt: bindings::RFTRACE_PATH_MNT,
        path_dentry: bindings::RFTRACE_PATH_DENTRY,
        vfsmount_root: bindings::RFTRACE_VFSMOUNT_ROOT,
        mount_mnt: if bindings::RFTRACE_MOUNT_IS_KNOWN {
            Some(bindings::RFTRACE_MOUNT_MNT)
        } else {
            None
        },
        mount_parent: bindings::RFTRACE_MOUNT_PARENT,
        mount_mountpoint: bindings::RFTRACE_MOUNT_MOUNTPOINT,
        dentry_hash_pprev: bindings::RFTRACE_DENTRY_HASH_PPREV,
        dentry_parent: bindings::RFTRACE_DENTRY_PARENT,
        dentry_name_len: bindings::RFTRACE_DENTRY_NAME_LEN,
        dentry_name: bindings::RFTRACE_DENTRY_NAME,
        dentry_inode: bindings::RFTRACE_DENTRY_INODE,
        dentry_op: bindings::RFTRACE_DENTRY_OP,
        dentry_sb: bindings::RFTRACE_DENTRY_SB,
        dentry_operations_dname: bindings::RFTRACE_DENTRY_OPERATIONS_DNAME,
        inode_ino: bindings::RFTRACE_INODE_INO,
        super_block_magic: bindings::RFTRACE_SUPER_BLOCK_MAGIC,
    };

    #[inline(always)]
    fn argument(&self, index: u64) -> Option<u64> {
        let registers = self
            .0
            .filter(|_| index < bindings::RFTRACE_ARGUMENT_REGISTERS)?;
        // SAFETY: ftrace saves the argument registers for every callback.
        Some(unsafe { bindings::rftrace_argument(registers.as_raw(), index as u32) })
    }

    #[inline(always)]
    fn stack(&self) -> Option<u64> {
        // SAFETY: ftrace saves the stack pointer for every callback.
        Some(unsafe { bindings::rftrace_stack_arguments(self.0?.as_raw()) })
    }

    #[inline(always)]
    fn syscall_argument(&self, index: u64) -> Option<u64> {
        // SAFETY: The function reads the registers that every task has at the end of its stack.
        (index < 6).then(|| unsafe { bindings::rftrace_syscall_argument(index as u32) })
    }

    #[inline(always)]
    fn task(&self) -> u64 {
        arch::current() as u64
    }

    #[inline(always)]
    fn exec_id(&self) -> u64 {
        // SAFETY: The function reads a field of the running task.
        unsafe { bindings::rftrace_exec_id() }
    }

    #[inline(always)]
    fn is_kernel(&self, address: u64) -> bool {
        // SAFETY: The function only computes.
        unsafe { bindings::rftrace_is_kernel_address(address) }
    }

    #[inline(always)]
    fn read_kernel(&self, address: u64, bytes: &mut [u8]) -> bool {
        // SAFETY: The function takes any address, and writes only to `bytes`. By the invariant no
        // tracer sees a fault.
        unsafe { bindings::rftrace_read_kernel(bytes.as_mut_ptr(), address, bytes.len()) }
    }

    #[inline(always)]
    fn read_user(&self, address: u64, bytes: &mut [u8]) -> bool {
        // SAFETY: The function takes any address, and writes only to `bytes`. By the invariant no
        // tracer sees its calls.
        unsafe { bindings::rftrace_read_user(bytes.as_mut_ptr(), address, bytes.len()) }
    }
}

/// Buffers for each CPU, since a callback has little stack.
pub struct Scratch(VmallocBuf);

impl Scratch {
    /// Allocates them for all possible CPUs.
    pub fn new() -> Result<Self> {
        VmallocBuf::per_cpu::<WORDS_PER_CPU>().map(Self)
    }

    /// One of this CPU's buffers, unless all are in use.
    #[inline(always)]
    pub fn claim<'a>(&'a self, _: PreemptDisabled<'a>) -> Option<Buffer<'a>> {
        // SAFETY: The function reads a per-CPU variable.
        let cpu = unsafe { bindings::rftrace_this_cpu_number() } as usize;
        let own = self.0.get(cpu.wrapping_mul(WORDS_PER_CPU)..)?;
        let mut buffers = own.chunks_exact(BUFFER_WORDS).take(LEVELS);
        let is_free = |it: &&[AtomicU64]| it.first().is_some_and(|it| it.local_read() == 0);
        // An interrupt between the test and the store has given the buffer back by then.
        let words: &[_; BUFFER_WORDS] = buffers.find(is_free)?.first_chunk()?;
        words[0].local_set(1);
        compiler_fence(Ordering::SeqCst);
        // INVARIANT: Preemption is off for `'a`, and whoever else asks on this CPU sees the mark.
        Some(Buffer(words, PhantomData))
    }
}

/// One of a CPU's buffers.
///
/// # Invariants
///
/// The first word is set, so nobody else uses the others.
pub struct Buffer<'a>(
    &'a [AtomicU64; BUFFER_WORDS],
    PhantomData<PreemptDisabled<'a>>,
);

impl Buffer<'_> {
    /// The buffer, for a run.
    #[inline(always)]
    pub fn bytes(&mut self) -> &mut [u8] {
        let words = self.words();
        // SAFETY: Atomics may be written through a shared reference, and by the invariant only this
        // borrow reaches them.
        unsafe { slice::from_raw_parts_mut(words.as_ptr().cast_mut().cast(), size_of_val(words)) }
    }

    /// The same memory, for the run's values.
    #[inline(always)]
    pub fn words(&self) -> &[AtomicU64] {
        &self.0[1..]
    }
}

impl Drop for Buffer<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        compiler_fence(Ordering::SeqCst);
        self.0[0].local_set(0);
    }
}
