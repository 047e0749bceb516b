// SPDX-License-Identifier: MIT OR Apache-2.0

//! A round of ordinary kernel work: system calls, page faults and forks.

use anyhow::{ensure, Result};
use rustix::mm::{mmap_anonymous, munmap, MapFlags, ProtFlags};
use rustix::process::{getppid, waitpid, Pid, WaitOptions};
use std::{io, ptr};

const SYSTEM_CALLS: usize = 1000;
/// Less than a huge page, which one fault would fill.
const FAULTED_PAGES: usize = 400;
const FORKS: usize = 10;
const PAGE: usize = 4096;

pub fn run() -> Result<()> {
    for _ in 0..SYSTEM_CALLS {
        std::hint::black_box(getppid());
        rustix::fs::stat("/dev/null")?;
    }
    fault()?;
    (0..FORKS).try_for_each(|_| fork())
}

/// Fills caches, an emulator's translations and a tracer's buffer.
pub fn warm_up() -> Result<()> {
    (0..2).try_for_each(|_| run())
}

fn fault() -> Result<()> {
    let (size, access) = (FAULTED_PAGES * PAGE, ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: The kernel chooses the address, so no other mapping is replaced.
    let area = unsafe { mmap_anonymous(ptr::null_mut(), size, access, MapFlags::PRIVATE)? };
    for offset in (0..size).step_by(PAGE) {
        // SAFETY: `offset` is within the writable mapping made above.
        unsafe { area.cast::<u8>().add(offset).write_volatile(1) };
    }
    // SAFETY: This is that same mapping, and nothing refers to it any longer.
    unsafe { munmap(area, size) }?;
    Ok(())
}

fn fork() -> Result<()> {
    // SAFETY: The child calls only `_exit`, which is safe after a fork.
    let child = unsafe { libc::fork() };
    if child == 0 {
        // SAFETY: `_exit` has no precondition.
        unsafe { libc::_exit(0) };
    }
    ensure!(child > 0, "fork: {}", io::Error::last_os_error());
    waitpid(Pid::from_raw(child), WaitOptions::empty())?;
    Ok(())
}
