// SPDX-License-Identifier: GPL-2.0-only

//! The `file_operations` that connect the VFS to a [`File`].

use super::{
    tree::{begin_open, OpenCount},
    File, OpenMode,
};
use crate::{
    bindings::{self, file, file_operations, inode, loff_t},
    modules,
    user::UserBuffer,
};
use core::marker::PhantomData;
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

// SAFETY: All fields are integers or pointers, for which zero means none.
const NO_OPERATIONS: file_operations = unsafe { core::mem::zeroed() };

/// The tables are constants, so they last as long as an open file's reference on the module.
pub(super) struct Tables<F>(PhantomData<F>);

impl<F: File> Tables<F> {
    pub(super) const OF_INODES: &'static file_operations = &file_operations {
        owner: &raw mut bindings::rftrace_opening_module,
        open: Some(open::<F>),
        ..NO_OPERATIONS
    };

    const OF_OPEN_FILES: &'static file_operations = &file_operations {
        owner: &raw mut bindings::rftrace_this_module,
        read: Some(read::<F>),
        write: Some(write::<F>),
        llseek: Some(bindings::default_llseek),
        poll: Some(poll::<F>),
        release: Some(release::<F>),
        ..NO_OPERATIONS
    };
}

/// An open file's `private_data` is one of these in a mutex. The count goes last, so that `rmdir`
/// fails until the file has let go of its instance.
struct Opened<F> {
    file: F,
    _count: OpenCount,
}

pub(super) fn check_lockdown() -> Result {
    // SAFETY: The function has no preconditions.
    to_result(unsafe { bindings::rftrace_tracefs_locked_down() })
}

fn wake_pollers_soon() {
    // SAFETY: The function has no preconditions.
    unsafe { bindings::rftrace_wake_pollers_in(WAIT_MILLISECONDS) };
}

/// # Safety
///
/// `file` was opened by `open::<F>`, and is not released during `'a`.
unsafe fn opened<'a, F: File>(file: *mut file) -> &'a Mutex<Opened<F>> {
    // SAFETY: `open` has stored such a mutex, and only `release` frees it.
    unsafe { &*(*file).private_data.cast() }
}

/// # Safety
///
/// Called by the VFS through `OF_INODES`, for an inode that a `Tree<F>` has created.
unsafe extern "C" fn open<F: File>(inode: *mut inode, file: *mut file) -> c_int {
    if !modules::try_hold_self() {
        return ENODEV.to_errno();
    }
    // SAFETY: The VFS keeps the inode and the file, which nobody else has yet. The inode is a tree's.
    let (node, f_mode, flags) =
        unsafe { (begin_open::<F>(inode), (*file).f_mode, (*file).f_flags) };
    let writes = f_mode & bindings::RFTRACE_FMODE_WRITE != 0;
    let mode = OpenMode {
        reads: f_mode & bindings::RFTRACE_FMODE_READ != 0,
        writes,
        truncates: writes && flags & bindings::O_TRUNC != 0,
    };

    let result = node.ok_or(ENODEV).and_then(|(node, _count)| {
        // Allocated first, so that nothing can fail once `F::open` has succeeded.
        let place = KBox::<Mutex<Opened<F>>>::new_uninit(GFP_KERNEL)?;
        check_lockdown()?;
        let file = F::open(node, mode)?;
        let is_stream = file.is_stream();
        Ok((
            place.write_pin_init(new_mutex!(Opened { file, _count }))?,
            is_stream,
        ))
    });

    // SAFETY:
    // - The file is valid and still ours alone.
    // - The mutex stays in its place until `release` drops it.
    // - Our reference on the module passes to the new table, or is given up. The unload waits for the
    //   rest of this function through the stand-in owner.
    unsafe {
        match result {
            Ok((opened, is_stream)) => {
                (*file).private_data = KBox::into_raw(Pin::into_inner_unchecked(opened)).cast();
                if is_stream {
                    bindings::stream_open(inode, file);
                }
                bindings::rftrace_replace_fops(file, Tables::<F>::OF_OPEN_FILES);
                0
            }
            Err(error) => {
                bindings::module_put(&raw mut bindings::rftrace_this_module);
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
    // SAFETY: The VFS keeps the file open during the call, and lends us the position.
    let (opened, position) = unsafe { (opened::<F>(file), position.as_mut()) };
    let start = position.as_deref().map_or(0, |&position| position as u64);
    let mut out = UserBuffer::new(buffer as usize, length);
    let result = loop {
        let result = opened.lock().file.read(start, &mut out);
        if result != Err(EAGAIN) || out.used() > 0 {
            break result;
        }
        // SAFETY: The file is valid, and the field is an aligned integer.
        if unsafe { (&raw const (*file).f_flags).read_volatile() } & bindings::O_NONBLOCK != 0 {
            // An edge-triggered epoll does not poll again before it waits.
            wake_pollers_soon();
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
    // SAFETY: The VFS keeps the file open during the call, and lends us the position.
    let (opened, position) = unsafe { (opened::<F>(file), position.as_mut()) };
    let mut input = UserBuffer::new(buffer as usize, length);
    let result = match length {
        0 => Ok(()),
        _ => opened.lock().file.write(&mut input),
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
    // SAFETY: The VFS keeps the file open during the call. The wait queue is a static of the module,
    // which the file holds.
    let opened = unsafe {
        bindings::rftrace_poll_wait(file, table);
        opened::<F>(file)
    };
    let mut opened = opened.lock();
    match (opened.file.is_readable(), opened.file.is_stream()) {
        (true, true) => bindings::RFTRACE_POLL_READABLE,
        (true, false) => bindings::RFTRACE_POLL_READABLE | bindings::RFTRACE_POLL_WRITABLE,
        (false, _) => {
            wake_pollers_soon();
            0
        }
    }
}

/// # Safety
///
/// Called by the VFS once, for a file that `open::<F>` opened and nobody uses any more.
unsafe extern "C" fn release<F: File>(_: *mut inode, file: *mut file) -> c_int {
    // SAFETY: The pointer came from `into_raw`, and the mutex is dropped where it is.
    let opened = unsafe { KBox::<Mutex<Opened<F>>>::from_raw((*file).private_data.cast()) };
    opened.lock().file.release();
    0
}
