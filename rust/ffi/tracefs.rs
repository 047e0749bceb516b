// SPDX-License-Identifier: GPL-2.0-only

//! A directory in tracefs.
//!
//! tracefs installs a module's `file_operations` as they are, and its removal waits for nobody. So:
//!
//! - An open file holds a reference on this module, and `rmmod` is refused.
//! - An inode's own table only has `open`, and its owner is a stand-in that is never going. The VFS
//!   warns if an owner is, and the stand-in's reference count tells how many opens are in flight.
//! - At the end each inode gets a table of the kernel's that refuses opens, since an `O_PATH`
//!   descriptor can keep it past the unload. Then the opens in flight are waited for.
//!
//! C header: `include/linux/tracefs.h`.

mod operations;

use crate::{bindings, sched, symbols::Kallsyms, user::UserBuffer};
use core::{marker::PhantomData, ptr};
use kernel::prelude::*;
use operations::{Entry, Tables};

const MAX_NAME_BYTES: usize = 63;

/// How a file is being opened.
#[derive(Clone, Copy)]
pub struct LocalOps {
    /// For reading.
    pub reads: bool,
    /// For writing.
    pub writes: bool,
    /// For writing, with `O_TRUNC`.
    pub truncates: bool,
}

/// An open file. Calls on one are made in turn, and may sleep.
pub trait File: Send + Sized + Unpin + 'static {
    /// What tells the files apart.
    type Node: Send + Sync;

    /// Opens the file that was created with `node`.
    fn open(node: &Self::Node, access: LocalOps) -> Result<Self>;

    /// Whether reading consumes it, so that it has no positions.
    fn is_stream(&self) -> bool;

    /// Puts what lies at `position` into `out`; nothing at the end of the file. With `EAGAIN`, a
    /// blocking read sleeps a little and asks again.
    fn read(&mut self, position: u64, out: &mut UserBuffer) -> Result;

    /// Takes all of `input`.
    fn write(&mut self, input: &mut UserBuffer) -> Result;

    /// Whether a read would not give `EAGAIN`.
    fn is_readable(&mut self) -> bool;

    /// Called once, when the last descriptor is closed.
    fn release(&mut self);
}

/// A directory in a [`Tree`].
#[derive(Clone, Copy)]
pub struct Directory<'a>(*mut bindings::dentry, PhantomData<&'a ()>);

/// Makes the contents of a [`Tree`].
pub struct Builder<'a, F: File>(&'a mut Tree<F>);

/// A directory at the top of tracefs, with all that is below it. Its files open once the module has
/// finished loading. Drop it only in the module's exit, or when the load fails.
///
/// # Invariants
///
/// The unexported calls are bound. `root` is null or exists, and so does each entry's dentry.
pub struct Tree<F: File> {
    root: *mut bindings::dentry,
    entries: KVec<KBox<Entry<F>>>,
    tables: KBox<Tables>,
    unopenable: *const bindings::file_operations,
}

// SAFETY: The nodes are `Send`, and any task can remove the files.
unsafe impl<F: File> Send for Tree<F> {}
// SAFETY: A shared reference offers nothing.
unsafe impl<F: File> Sync for Tree<F> {}

impl<F: File> Tree<F> {
    /// Creates the directory `name`, and has `fill` create its contents.
    pub fn new(
        _: &Kallsyms,
        name: &str,
        fill: impl for<'a> FnOnce(&mut Builder<'a, F>, Directory<'a>) -> Result,
    ) -> Result<Self> {
        let mut tree = Self {
            root: ptr::null_mut(),
            entries: KVec::new(),
            tables: KBox::new(Tables::new::<F>()?, GFP_KERNEL)?,
            unopenable: ptr::null(),
        };
        let top = Directory(ptr::null_mut(), PhantomData);
        let root = Builder(&mut tree).directory(top, name)?.0;
        tree.root = root;
        // SAFETY: The dentry exists.
        tree.unopenable = unsafe { bindings::rftrace_unopenable_fops(root) };
        if tree.unopenable.is_null() {
            return Err(ENOMEM);
        }
        fill(&mut Builder(&mut tree), Directory(root, PhantomData))?;
        Ok(tree)
    }
}

impl<'a, F: File> Builder<'a, F> {
    /// Creates a directory.
    pub fn directory(&mut self, parent: Directory<'a>, name: &str) -> Result<Directory<'a>> {
        let dentry = create(name, |name| {
            // SAFETY: The call is bound, the name is a C string, and the parent exists or is null.
            unsafe { bindings::rftrace_tracefs_create_dir(name.cast(), parent.0) }
        })?;
        Ok(Directory(dentry, PhantomData))
    }

    /// Creates a file.
    pub fn file(&mut self, parent: Directory<'a>, name: &str, mode: u16, node: F::Node) -> Result {
        let Tree {
            entries, tables, ..
        } = &mut *self.0;
        let entry = Entry {
            node,
            tables: &raw const **tables,
            dentry: ptr::null_mut(),
        };
        entries.push(KBox::new(entry, GFP_KERNEL)?, GFP_KERNEL)?;
        let entry = entries.last_mut().ok_or(EINVAL)?;
        let data = (&raw mut **entry).cast();
        entry.dentry = create(name, |name| {
            // SAFETY: The call is bound, the name is a C string, and the parent exists. The entry
            // and the table stay on the heap until `drop` has seen the last open out.
            unsafe {
                let table = &tables.closed;
                bindings::rftrace_tracefs_create_file(name.cast(), mode, parent.0, data, table)
            }
        })?;
        Ok(())
    }
}

/// Passes `name` as a C string to one of tracefs's functions, which do not say why they fail.
fn create(
    name: &str,
    make: impl FnOnce(*const u8) -> *mut bindings::dentry,
) -> Result<*mut bindings::dentry> {
    let mut terminated = [0; MAX_NAME_BYTES + 1];
    let room = terminated[..MAX_NAME_BYTES].get_mut(..name.len());
    room.ok_or(EINVAL)?.copy_from_slice(name.as_bytes());
    let dentry = make(terminated.as_ptr());
    if dentry.is_null() {
        operations::check_lockdown()
            .inspect_err(|_| pr_err!("the kernel is locked down, which forbids tracing\n"))?;
        pr_err!("cannot create {name} in tracefs: out of memory, or the name is taken\n");
        return Err(ENOMEM);
    }
    Ok(dentry)
}

impl<F: File> Drop for Tree<F> {
    fn drop(&mut self) {
        for entry in self.entries.iter().filter(|entry| !entry.dentry.is_null()) {
            // SAFETY: The dentry exists, and the table is the kernel's for good.
            unsafe { bindings::rftrace_set_fops(entry.dentry, self.unopenable) };
        }
        // SAFETY: The call is bound and accepts null. No dentry is used after it.
        unsafe { bindings::rftrace_tracefs_remove(self.root) };

        // A task that has read the old table's address goes on to count itself,
        sched::wait_for_tasks();
        // SAFETY: The stand-in is a static, and sleeping is allowed here.
        unsafe {
            // may then sleep for long, in a security module or for fanotify,
            while bindings::module_refcount(bindings::rftrace_opening_module()) > 0 {
                bindings::msleep(1);
            }
        }
        // and after counting itself out still has a few instructions to go.
        sched::wait_for_tasks();
    }
}
