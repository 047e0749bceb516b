// SPDX-License-Identifier: GPL-2.0-only

//! [`Root`]: `rftrace/` itself, and `mkdir` and `rmdir` in its `instances/`.
//!
//! Inode operations have no owner, so nothing in the VFS keeps `rmmod` from freeing them. The VFS
//! does hold the directory's lock around both. So the shim takes a reference on the module before it
//! drops that lock, and the unload takes the lock to put the kernel's own operations back.

use super::{
    tree::{Builder, Directory, Tree},
    File,
};
use crate::{
    bindings::{self, dentry},
    sched,
    symbols::{c_string, Kallsyms},
};
use core::ptr;
use kernel::{
    ffi::{c_char, c_int, c_void},
    new_mutex,
    prelude::*,
    sync::Mutex,
};

/// What stands behind the directories in `instances/`.
pub trait Instances: Send + Sync + Unpin + 'static {
    /// Their files.
    type File: File;
    /// One instance. It is dropped after its files have been removed.
    type Instance: Send + Unpin;

    /// Makes an instance, and its files in `directory`.
    fn create<'a>(
        &self,
        name: &[u8],
        files: &mut Builder<'a, Self::File>,
        directory: Directory<'a>,
    ) -> Result<Self::Instance>;
}

struct Child<I: Instances> {
    name: KVec<u8>,
    tree: Tree<I::File>,
    _instance: I::Instance,
}

/// The children, and what they are made from. The mutex is held throughout `mkdir` and `rmdir`.
struct Children<I: Instances> {
    instances: I,
    directory: *mut dentry,
    children: KVec<Option<Child<I>>>,
}

// SAFETY: The other fields are `Send`, and any task can make directories in a dentry.
unsafe impl<I: Instances> Send for Children<I> {}

/// The directory. Its files open, and `mkdir` works, once the module has finished loading.
///
/// # Invariants
///
/// `instances/` is in `_top`, and its operations call `mkdir::<I>` and `rmdir::<I>` with `children`.
pub struct Root<I: Instances> {
    // The fields are dropped in this order.
    children: Pin<KBox<Mutex<Children<I>>>>,
    _top: Tree<I::File>,
    _opens: OpensInFlight,
}

// SAFETY: A shared reference offers nothing.
unsafe impl<I: Instances> Sync for Root<I> {}

impl<I: Instances> Root<I> {
    /// Creates the directory, and has `fill` create the top level's files.
    pub fn new(
        _: &Kallsyms,
        instances: I,
        fill: impl for<'a> FnOnce(&mut Builder<'a, I::File>, Directory<'a>) -> Result,
    ) -> Result<Self> {
        let opens = OpensInFlight;
        // SAFETY: `Kallsyms` shows that the calls are bound, and the parent is the top of tracefs.
        let (top, directory) = unsafe {
            Tree::new(ptr::null_mut(), b"rftrace", |files, top| {
                fill(files, top)?;
                Ok(files.directory(top, "instances")?.0)
            })
        }
        .inspect_err(|&error| {
            if error == ENOMEM {
                pr_err!("cannot create rftrace in tracefs: out of memory, or the name is taken\n");
            } else {
                pr_err!("the kernel is locked down, which forbids tracing\n");
            }
        })?;

        let children = Children {
            instances,
            directory,
            children: KVec::new(),
        };
        let children = KBox::pin_init(new_mutex!(children), GFP_KERNEL)?;
        let data = ptr::from_ref::<Mutex<_>>(&children).cast_mut().cast();
        // SAFETY: The directory exists, and is the only one of its kind, since its parent's name was
        // free. The functions take this type of `data`, which is kept until `drop` has detached them.
        unsafe {
            bindings::rftrace_attach_instances(directory, Some(mkdir::<I>), Some(rmdir::<I>), data)
        };
        Ok(Self {
            children,
            _top: top,
            _opens: opens,
        })
    }
}

impl<I: Instances> Drop for Root<I> {
    fn drop(&mut self) {
        let directory = self.children.lock().directory;
        // SAFETY: By the invariant the directory exists and has our operations. The function waits
        // for the calls of them that are in progress.
        unsafe { bindings::rftrace_detach_instances(directory) };
    }
}

/// Dropping it waits for the tasks that found one of our tables of operations before its removal.
struct OpensInFlight;

impl Drop for OpensInFlight {
    fn drop(&mut self) {
        // An open has three stages, and each has its wait:
        // 1. It has read the old table's address, and has yet to take a reference on the stand-in.
        // 2. It holds that, and may sleep for long, in a security module or for fanotify.
        // 3. It has dropped the reference, and has a few of our instructions to go.
        sched::synchronize_rcu_tasks();
        // SAFETY: The stand-in is a static, and sleeping is allowed here.
        unsafe {
            while bindings::module_refcount(&raw mut bindings::rftrace_opening_module) > 0 {
                bindings::msleep(1);
            }
            bindings::rftrace_stop_waking_pollers();
        }
        sched::synchronize_rcu_tasks();
    }
}

impl<I: Instances> Children<I> {
    fn add(&mut self, name: &[u8]) -> Result {
        // Another `mkdir` may have come first, while the directory's lock was dropped.
        if self
            .children
            .iter()
            .flatten()
            .any(|child| *child.name == *name)
        {
            return Err(EEXIST);
        }
        if self.children.iter().all(Option::is_some) {
            self.children.push(None, GFP_KERNEL)?;
        }
        let mut own_name = KVec::new();
        own_name.extend_from_slice(name, GFP_KERNEL)?;
        // SAFETY: The calls are bound, and `Root` drops its children before their parent.
        let (tree, instance) = unsafe {
            Tree::new(self.directory, name, |files, directory| {
                self.instances.create(name, files, directory)
            })
        }?;
        let place = self.children.iter_mut().find(|place| place.is_none());
        *place.ok_or(EINVAL)? = Some(Child {
            name: own_name,
            tree,
            _instance: instance,
        });
        Ok(())
    }

    fn remove(&mut self, directory: *mut dentry) -> Result {
        for place in self.children.iter_mut() {
            if let Some(child) = place.as_ref().filter(|child| child.tree.root == directory) {
                child.tree.forbid_opens_if_unused()?;
                *place = None;
                return Ok(());
            }
        }
        Err(ENOENT)
    }
}

/// # Safety
///
/// `children` is a live `Mutex<Children<I>>`, and `name` a C string that does not change meanwhile.
unsafe extern "C" fn mkdir<I: Instances>(children: *mut c_void, name: *const c_char) -> c_int {
    // SAFETY: The first precondition makes the reference valid, and the second the slice.
    let (children, name) = unsafe { (&*children.cast::<Mutex<Children<I>>>(), c_string(name)) };
    children
        .lock()
        .add(name)
        .map_or_else(Error::to_errno, |()| 0)
}

/// # Safety
///
/// `children` is a live `Mutex<Children<I>>`.
unsafe extern "C" fn rmdir<I: Instances>(children: *mut c_void, directory: *mut dentry) -> c_int {
    // SAFETY: By the precondition the reference is valid.
    let children = unsafe { &*children.cast::<Mutex<Children<I>>>() };
    children
        .lock()
        .remove(directory)
        .map_or_else(Error::to_errno, |()| 0)
}
