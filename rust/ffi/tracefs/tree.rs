// SPDX-License-Identifier: GPL-2.0-only

//! [`Tree`]: a directory with all that is below it, which is made and removed as a whole.

use super::{
    operations::{check_lockdown, Tables},
    File,
};
use crate::bindings::{self, dentry, inode};
use core::{
    marker::PhantomData,
    ptr,
    sync::atomic::{AtomicUsize, Ordering},
};
use kernel::{prelude::*, sync::Arc};

const MAX_NAME_BYTES: usize = 255;

/// What an inode's `i_private` points to.
struct Entry<F: File> {
    node: F::Node,
    opens: Arc<AtomicUsize>,
    dentry: *mut dentry,
}

/// Counts as an open file of a tree, until it is dropped.
pub(super) struct OpenCount(Arc<AtomicUsize>);

impl Drop for OpenCount {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Release);
    }
}

/// The node of a file that is being opened, unless its tree is not complete or is being removed.
///
/// # Safety
///
/// `inode` is live, and a `Tree<F>` has created it.
pub(super) unsafe fn begin_open<F: File>(inode: *mut inode) -> Option<(F::Node, OpenCount)> {
    with_open_lock(|| {
        // SAFETY: The inode is live. Under the lock its pointer is null or an `Entry<F>`, which its
        // tree frees only after clearing the pointer.
        let entry = unsafe { (*inode).i_private.cast::<Entry<F>>().as_ref() }?;
        entry.opens.fetch_add(1, Ordering::Relaxed);
        Some((entry.node.clone(), OpenCount(entry.opens.clone())))
    })
}

fn with_open_lock<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: The lock is released below, by the same task.
    unsafe { bindings::rftrace_lock_opens() };
    let result = work();
    // SAFETY: This task took the lock above.
    unsafe { bindings::rftrace_unlock_opens() };
    result
}

/// A directory that is being filled.
#[derive(Clone, Copy)]
pub struct Directory<'a>(pub(super) *mut dentry, PhantomData<&'a ()>);

/// Makes the contents of a directory.
pub struct Builder<'a, F: File>(&'a mut Tree<F>);

/// Its files open once all have been made. Dropping it removes them, whether or not they are open.
///
/// # Invariants
///
/// The unexported calls are bound. `root` is null or exists, and so does each entry's dentry.
pub(super) struct Tree<F: File> {
    pub(super) root: *mut dentry,
    entries: KVec<KBox<Entry<F>>>,
    opens: Arc<AtomicUsize>,
}

// SAFETY: The nodes are `Send`, and any task can remove the files.
unsafe impl<F: File> Send for Tree<F> {}

impl<F: File> Tree<F> {
    /// Creates the directory `name`, and has `fill` create its contents.
    ///
    /// # Safety
    ///
    /// The unexported calls are bound. `parent` is null, for the top of tracefs, or a directory that
    /// is not removed before the tree is dropped.
    pub(super) unsafe fn new<R>(
        parent: *mut dentry,
        name: &[u8],
        fill: impl for<'a> FnOnce(&mut Builder<'a, F>, Directory<'a>) -> Result<R>,
    ) -> Result<(Self, R)> {
        let mut tree = Self {
            root: ptr::null_mut(),
            entries: KVec::new(),
            opens: Arc::new(AtomicUsize::new(0), GFP_KERNEL)?,
        };
        let root = Builder(&mut tree)
            .directory(Directory(parent, PhantomData), name)?
            .0;
        tree.root = root;
        // SAFETY: The dentry exists.
        if !unsafe { bindings::rftrace_find_unopenable_fops(root) } {
            return Err(ENOMEM);
        }
        let filled = fill(&mut Builder(&mut tree), Directory(root, PhantomData))?;
        with_open_lock(|| {
            for entry in tree.dentries() {
                // SAFETY: The dentry exists and we hold the lock. The entry stays on the heap until
                // `forbid_opens` has cleared the pointer.
                unsafe {
                    bindings::rftrace_allow_opens(
                        entry.dentry,
                        ptr::from_ref(entry).cast_mut().cast(),
                    )
                };
            }
        });
        Ok((tree, filled))
    }

    /// Makes sure that no file is open or will be, or fails with `EBUSY` and changes nothing.
    pub(super) fn forbid_opens_if_unused(&self) -> Result {
        with_open_lock(|| {
            if self.opens.load(Ordering::Acquire) > 0 {
                return Err(EBUSY);
            }
            self.forbid_opens();
            Ok(())
        })
    }

    /// The caller holds `open_lock`.
    fn forbid_opens(&self) {
        for entry in self.dentries() {
            // SAFETY: The dentry exists, and `new` has found the kernel's table before making any.
            unsafe { bindings::rftrace_forbid_opens(entry.dentry) };
        }
    }

    /// The entries whose files were made.
    fn dentries(&self) -> impl Iterator<Item = &Entry<F>> {
        let entries = self.entries.iter().map(|entry| &**entry);
        entries.filter(|entry| !entry.dentry.is_null())
    }
}

impl<F: File> Drop for Tree<F> {
    fn drop(&mut self) {
        with_open_lock(|| self.forbid_opens());
        // SAFETY: The call is bound and accepts null. No dentry is used after it.
        unsafe { bindings::rftrace_tracefs_remove(self.root) };
    }
}

impl<'a, F: File> Builder<'a, F> {
    /// Creates a directory.
    pub fn directory(
        &mut self,
        parent: Directory<'a>,
        name: impl AsRef<[u8]>,
    ) -> Result<Directory<'a>> {
        let dentry = create(name.as_ref(), |name| {
            // SAFETY: The call is bound, the name is a C string, and the parent exists or is null.
            unsafe { bindings::rftrace_tracefs_create_dir(name.cast(), parent.0) }
        })?;
        Ok(Directory(dentry, PhantomData))
    }

    /// Creates a file.
    pub fn file(&mut self, parent: Directory<'a>, name: &str, mode: u16, node: F::Node) -> Result {
        let entry = Entry {
            node,
            opens: self.0.opens.clone(),
            dentry: ptr::null_mut(),
        };
        self.0
            .entries
            .push(KBox::new(entry, GFP_KERNEL)?, GFP_KERNEL)?;
        let entry = self.0.entries.last_mut().ok_or(EINVAL)?;
        entry.dentry = create(name.as_bytes(), |name| {
            let (data, table) = (ptr::null_mut(), Tables::<F>::OF_INODES);
            // SAFETY: The call is bound, the name is a C string, and the parent exists. The table is
            // a constant, and its `open` takes a null `i_private`.
            unsafe {
                bindings::rftrace_tracefs_create_file(name.cast(), mode, parent.0, data, table)
            }
        })?;
        Ok(())
    }
}

/// Passes `name` as a C string to one of tracefs's functions, which do not say why they fail.
fn create(name: &[u8], make: impl FnOnce(*const u8) -> *mut dentry) -> Result<*mut dentry> {
    let mut terminated = [0; MAX_NAME_BYTES + 1];
    let room = terminated[..MAX_NAME_BYTES].get_mut(..name.len());
    room.ok_or(EINVAL)?.copy_from_slice(name);
    let dentry = make(terminated.as_ptr());
    if dentry.is_null() {
        check_lockdown()?;
        return Err(ENOMEM);
    }
    Ok(dentry)
}
