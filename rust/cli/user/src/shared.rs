// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`SessionMemory`]: the recorder's side of the memory that it shares with the program.

#![allow(unsafe_code)]

use crate::runtime::path_for_children;
use anyhow::{ensure, Context, Result};
use rftrace_format::page::Page;
use rftrace_session::{
    RingSizes, Session, Site, MAGIC, MAX_RINGS, MAX_SITES, RUNTIME_SITE, SITES_OFFSET,
};
use rustix::{
    fs::{fcntl_add_seals, ftruncate, memfd_create, MemfdFlags, SealFlags},
    mm::{mmap, munmap, MapFlags, ProtFlags},
    process::{getrlimit, Resource},
    thread::futex::{self, Flags, Timespec},
};
use std::{
    array,
    ffi::c_void,
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::PathBuf,
    ptr, slice,
    sync::atomic::{AtomicU32, Ordering::*},
    time::Duration,
};

/// Programs are traced for as long as this lives. It stays on the thread that made it.
pub struct SessionMemory {
    file: OwnedFd,
    start: *mut c_void,
    sizes: RingSizes,
}

impl SessionMemory {
    /// `ring_pages` is a power of two.
    pub fn new(ring_pages: u32) -> Result<Self> {
        const FAILURE: &str = "cannot make the memory to share with the program";
        let sizes = RingSizes {
            full_pages: ring_pages,
        };
        let bytes = sizes.offset(MAX_RINGS);
        ensure!(
            (getrlimit(Resource::Fsize).current).is_none_or(|limit| limit >= bytes as u64),
            "{FAILURE}: it counts as a file of {} kB; raise `ulimit -f` or lower --buffer-size",
            bytes / 1024
        );
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = memfd_create("rftrace", flags).context(FAILURE)?;
        ftruncate(&file, bytes as u64).context(FAILURE)?;
        fcntl_add_seals(&file, SealFlags::SHRINK).context(FAILURE)?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks an unused address.
        let start = unsafe { mmap(ptr::null_mut(), bytes, access, MapFlags::SHARED, &file, 0) };
        let memory = Self {
            file,
            start: start.context(format!("{FAILURE}; a lower --buffer-size needs less"))?,
            sizes,
        };
        let mut attributes = MaybeUninit::uninit();
        // SAFETY: the attributes are initialised first, and the mutex has room and alignment.
        let error = unsafe {
            let attributes = attributes.as_mut_ptr();
            libc::pthread_mutexattr_init(attributes);
            libc::pthread_mutexattr_setpshared(attributes, libc::PTHREAD_PROCESS_SHARED);
            libc::pthread_mutexattr_setrobust(attributes, libc::PTHREAD_MUTEX_ROBUST);
            libc::pthread_mutex_init(memory.mutex(), attributes);
            libc::pthread_mutex_lock(memory.mutex())
        };
        ensure!(error == 0, "{FAILURE}: this system has no robust mutexes");
        let session = memory.session();
        session.ring_pages.store(ring_pages, Relaxed);
        session.site_count.store(RUNTIME_SITE + 1, Relaxed);
        session.magic.store(MAGIC, Release);
        Ok(memory)
    }

    fn mutex(&self) -> *mut libc::pthread_mutex_t {
        self.session().recorder.as_ptr().cast_mut().cast()
    }

    pub fn session(&self) -> &Session {
        // SAFETY: the mapping starts with a session, which is all atomics.
        unsafe { &*self.start.cast() }
    }

    pub fn path(&self) -> PathBuf {
        path_for_children(&self.file)
    }

    pub fn sites(&self) -> &[Site] {
        // SAFETY: the mapping has that many there, and a site is all atomics.
        unsafe { slice::from_raw_parts(self.start.byte_add(SITES_OFFSET).cast(), MAX_SITES) }
    }

    pub fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    fn page(&self, ring: usize, number: u32) -> *mut Page {
        assert!(ring < MAX_RINGS);
        let first = self.start.wrapping_byte_add(self.sizes.offset(ring));
        first
            .cast::<Page>()
            .wrapping_add((number % self.sizes.pages(ring)) as usize)
    }

    /// Shows `take` a ring's pages before `head`, up to the ring's end, and then frees them for the
    /// writer.
    pub fn take_pages(
        &self,
        index: usize,
        head: u32,
        take: impl FnOnce(&mut [Page]) -> Result<()>,
    ) -> Result<()> {
        let (ring, pages) = (&self.session().rings[index], self.sizes.pages(index));
        let tail = ring.tail.load(Relaxed);
        let count = head.wrapping_sub(tail);
        ensure!(
            count < pages,
            "the program has overwritten the tracer's memory"
        );
        let count = count.min(pages - tail % pages);
        if count > 0 {
            // SAFETY: the pages are in the mapping, and the writer leaves them until `tail` moves.
            take(unsafe { slice::from_raw_parts_mut(self.page(index, tail), count as usize) })?;
            ring.tail.store(tail.wrapping_add(count), SeqCst);
            if ring.is_waiting.swap(0, SeqCst) != 0 {
                wake(&ring.tail);
            }
        }
        Ok(())
    }

    /// The page after those that have been taken. Its writer may still be adding to it, and stores
    /// a record's first word last; so the words are read in order.
    pub fn copy_next_page(&self, index: usize) -> Page {
        let page = self.page(index, self.session().rings[index].tail.load(Relaxed));
        // SAFETY: the page is in the mapping.
        array::from_fn(|word| unsafe { page.cast::<u64>().add(word).read_volatile() })
    }
}

impl Drop for SessionMemory {
    fn drop(&mut self) {
        // SAFETY: this thread holds the mutex, and nothing borrows the mapping any more.
        unsafe {
            libc::pthread_mutex_unlock(self.mutex());
            let _ = munmap(self.start, self.sizes.offset(MAX_RINGS));
        }
    }
}

pub fn wake(word: &AtomicU32) {
    let _ = futex::wake(word, Flags::empty(), 1);
}

/// Sleeps while `word` holds `value`, until a wake-up, a signal or the limit.
pub fn wait(word: &AtomicU32, value: u32, limit: Duration) {
    let limit = Timespec::try_from(limit).ok();
    let _ = futex::wait(word, Flags::empty(), value, limit.as_ref());
}
