// SPDX-License-Identifier: GPL-2.0-only

//! The `file_operations` that connect the VFS to a [`File`].

use super::{File, LocalOps};
use crate::{
    bindings::{self, file, file_operations, inode, loff_t},
    modules,
    user::UserBuffer,
};
use core::ptr::NonNull;
use kernel::{
    error::to_result,
    ffi::{c_char, c_int},
    new_mutex,
    prelude::*,
    sync::Mutex,
};

/// How often a waiting reader looks again. A callback cannot wake it: it may hold the scheduler's
/// locks, and testing for readers would cost every event.
const WAIT_MILLISECONDS: u32 = 10;

/// What all files of a tree share.
///
/// # Invariants
///
/// `ticker` came from `rftrace_ticker_new`.
pub(super) struct Tables {
    /// An inode's table.
    pub(super) closed: file_operations,
    /// An open file's table.
    open: file_operations,
    /// Wakes the callers of `poll`.
    ticker: NonNull<bindings::rftrace_ticker>,
}

impl Tables {
    pub(super) fn new<F: File>() -> Result<Self> {
        // SAFETY: The first two return addresses, and the third may sleep.
        let (opening, this_module, ticker) = unsafe {
            (
                bindings::rftrace_opening_module(),
                bindings::rftrace_this_module(),
                bindings::rftrace_ticker_new(),
            )
        };
        Ok(Self {
            closed: file_operations {
                owner: opening,
                open: Some(open::<F>),
                ..Default::default()
            },
            open: file_operations {
                owner: this_module,
                read: Some(read::<F>),
                write: Some(write::<F>),
                llseek: Some(bindings::default_llseek),
                poll: Some(poll::<F>),
                release: Some(release::<F>),
                ..Default::default()
            },
            ticker: NonNull::new(ticker).ok_or(ENOMEM)?,
        })
    }

    fn wake_pollers_soon(&self) {
        // SAFETY: The ticker is valid by the invariant.
        unsafe { bindings::rftrace_ticker_arm(self.ticker.as_ptr(), WAIT_MILLISECONDS) };
    }
}

impl Drop for Tables {
    fn drop(&mut self) {
        // SAFETY: The ticker is ours. No file is open, so nobody waits on it or arms it.
        unsafe { bindings::rftrace_ticker_free(self.ticker.as_ptr()) };
    }
}

/// What an inode's `i_private` points to.
pub(super) struct Entry<F: File> {
    pub(super) node: F::Node,
    pub(super) tables: *const Tables,
    pub(super) dentry: *mut bindings::dentry,
}

pub(super) fn check_lockdown() -> Result {
    // SAFETY: The function has no preconditions.
    to_result(unsafe { bindings::rftrace_tracefs_locked_down() })
}

/// # Safety
///
/// `file` was opened by `open::<F>`, and is not released during `'a`.
unsafe fn parts<'a, F: File>(file: *mut file) -> (&'a Mutex<F>, &'a Tables) {
    // SAFETY: `open` stored the mutex. An open file holds the module, so the tree still stands.
    unsafe {
        let entry = (*(*file).f_inode).i_private.cast::<Entry<F>>();
        (&*(*file).private_data.cast(), &*(*entry).tables)
    }
}

/// # Safety
///
/// Called by the VFS through `Tables::closed`, for an inode that was created with an `Entry<F>`.
unsafe extern "C" fn open<F: File>(inode: *mut inode, file: *mut file) -> c_int {
    if !modules::try_hold_self() {
        return ENODEV.to_errno();
    }
    // SAFETY: The caller says so. The module is held, so the tree stands, and nobody else has the
    // file yet.
    let (entry, mode, flags) = unsafe {
        let entry = &*(*inode).i_private.cast::<Entry<F>>();
        (entry, (*file).f_mode, (*file).f_flags)
    };
    let writes = mode & bindings::RFTRACE_FMODE_WRITE != 0;
    let access = LocalOps {
        reads: mode & bindings::RFTRACE_FMODE_READ != 0,
        writes,
        truncates: writes && flags & bindings::O_TRUNC != 0,
    };
    // Allocated first, so that an open which has had its effect cannot fail.
    let opened = KBox::<Mutex<F>>::new_uninit(GFP_KERNEL)
        .map_err(Error::from)
        .and_then(|place| {
            check_lockdown()?;
            let opened = F::open(&entry.node, access)?;
            let is_stream = opened.is_stream();
            Ok((place.write_pin_init(new_mutex!(opened))?, is_stream))
        });

    // SAFETY: As above. The mutex stays in its place until `release` drops it. Our reference on the
    // module passes to the new table, or is given up; the tree's `drop` waits for us after that.
    unsafe {
        match opened {
            Ok((opened, is_stream)) => {
                (*file).private_data = KBox::into_raw(Pin::into_inner_unchecked(opened)).cast();
                if is_stream {
                    bindings::stream_open(inode, file);
                }
                bindings::rftrace_replace_fops(file, &raw const (*entry.tables).open);
                0
            }
            Err(error) => {
                bindings::module_put(bindings::rftrace_this_module());
                error.to_errno()
            }
        }
    }
}

/// # Safety
///
/// Called by the VFS for a file that `open::<F>` opened. `position` is null for a stream.
unsafe extern "C" fn read<F: File>(
    file: *mut file,
    buffer: *mut c_char,
    length: usize,
    position: *mut loff_t,
) -> isize {
    // SAFETY: The caller says so, and lends us the position.
    let ((opened, tables), position) = unsafe { (parts::<F>(file), position.as_mut()) };
    let start = position.as_deref().map_or(0, |&position| position as u64);
    let mut out = UserBuffer::new(buffer as usize, length);
    let result = loop {
        let result = opened.lock().read(start, &mut out);
        if result != Err(EAGAIN) || out.used() > 0 {
            break result;
        }
        // SAFETY: The file is valid, and the field is an aligned integer.
        if unsafe { (&raw const (*file).f_flags).read_volatile() } & bindings::O_NONBLOCK != 0 {
            // An edge-triggered epoll does not poll again before it waits.
            tables.wake_pollers_soon();
            break result;
        }
        // SAFETY: A read may sleep.
        if !unsafe { bindings::rftrace_sleep_interruptible(WAIT_MILLISECONDS) } {
            break Err(ERESTARTSYS);
        }
    };
    // What has been copied may have been consumed, so it is reported, and the error next time.
    finish(if out.used() > 0 { Ok(()) } else { result }, &out, position)
}

/// # Safety
///
/// As for [`read`].
unsafe extern "C" fn write<F: File>(
    file: *mut file,
    buffer: *const c_char,
    length: usize,
    position: *mut loff_t,
) -> isize {
    // SAFETY: The caller says so, and lends us the position.
    let ((opened, _), position) = unsafe { (parts::<F>(file), position.as_mut()) };
    let mut input = UserBuffer::new(buffer as usize, length);
    let result = match length {
        0 => Ok(()),
        _ => opened.lock().write(&mut input),
    };
    finish(result, &input, position)
}

fn finish(result: Result, buffer: &UserBuffer, position: Option<&mut loff_t>) -> isize {
    if let Err(error) = result {
        return error.to_errno() as isize;
    }
    if let Some(position) = position {
        *position = position.saturating_add(buffer.used() as loff_t);
    }
    buffer.used() as isize
}

/// # Safety
///
/// Called by the VFS for a file that `open::<F>` opened.
unsafe extern "C" fn poll<F: File>(
    file: *mut file,
    table: *mut bindings::poll_table_struct,
) -> bindings::__poll_t {
    // SAFETY: The caller says so. The ticker outlives the file, whose waiters go when it does.
    let (opened, tables) = unsafe {
        let (opened, tables) = parts::<F>(file);
        bindings::rftrace_ticker_poll(tables.ticker.as_ptr(), file, table);
        (opened, tables)
    };
    let mut opened = opened.lock();
    match (opened.is_readable(), opened.is_stream()) {
        (true, true) => bindings::RFTRACE_POLL_READABLE,
        (true, false) => bindings::RFTRACE_POLL_READABLE | bindings::RFTRACE_POLL_WRITABLE,
        (false, _) => {
            tables.wake_pollers_soon();
            0
        }
    }
}

/// # Safety
///
/// Called by the VFS once, for a file that `open::<F>` opened and nobody uses any more.
unsafe extern "C" fn release<F: File>(_: *mut inode, file: *mut file) -> c_int {
    // SAFETY: The pointer came from `into_raw`, and the mutex is dropped where it is.
    let opened = unsafe { KBox::<Mutex<F>>::from_raw((*file).private_data.cast()) };
    opened.lock().release();
    0
}
