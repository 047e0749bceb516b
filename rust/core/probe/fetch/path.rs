// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The text that `d_path` would make, without its locks and its calls into file systems.
//!
//! A path is built from its end. Every pointer may be stale or wild, so each step either adds to the
//! text, which is bounded, or counts against [`MAX_MOUNTS`].

use super::{copy, Machine};
use rftrace_format::fetch::{Cut, Text};

/// The most mounts that a path crosses.
const MAX_MOUNTS: u32 = 64;
/// A longer name is taken for a sign that its dentry is none.
const MAX_NAME_BYTES: usize = 1024;

// From `include/uapi/linux/magic.h`.
const ANON_INODE_FS_MAGIC: u64 = 0x0904_1934;
const DMA_BUF_MAGIC: u64 = 0x444d_4142;
const NSFS_MAGIC: u64 = 0x6e73_6673;
const PID_FS_MAGIC: u64 = 0x5049_4446;
const PIPEFS_MAGIC: u64 = 0x5049_5045;
const SOCKFS_MAGIC: u64 = 0x534f_434b;

const DELETED: &[u8] = b" (deleted)";

/// The offset of each field, which is named after its struct and itself.
#[allow(missing_docs)]
#[derive(Clone, Copy)]
pub struct Layout {
    pub task_files: usize,
    pub task_fs: usize,
    pub files_fdt: usize,
    pub fdtable_max_fds: usize,
    pub fdtable_fd: usize,
    pub fs_root: usize,
    pub file_path: usize,
    pub path_mnt: usize,
    pub path_dentry: usize,
    pub vfsmount_root: usize,
    /// `None` if the fields of `struct mount` have been shuffled.
    pub mount_mnt: Option<usize>,
    pub mount_parent: usize,
    pub mount_mountpoint: usize,
    pub dentry_hash_pprev: usize,
    pub dentry_parent: usize,
    pub dentry_name_len: usize,
    pub dentry_name: usize,
    pub dentry_inode: usize,
    pub dentry_op: usize,
    pub dentry_sb: usize,
    pub dentry_operations_dname: usize,
    pub inode_ino: usize,
    pub super_block_magic: usize,
}

/// A field of `N` bytes.
#[inline(always)]
fn field<const N: usize>(machine: &impl Machine, base: u64, offset: usize) -> Option<[u8; N]> {
    let (address, mut bytes) = (base.wrapping_add(offset as u64), [0; N]);
    machine.read_kernel(address, &mut bytes).then_some(bytes)
}

#[inline(never)]
fn word(machine: &impl Machine, base: u64, offset: usize) -> Option<u64> {
    field(machine, base, offset).map(u64::from_le_bytes)
}

/// The `struct file` behind one of the task's descriptors, or zero.
#[inline(never)]
pub(super) fn file_of<M: Machine>(machine: &M, descriptor: u32) -> Option<u64> {
    let files = word(machine, machine.task(), M::LAYOUT.task_files)?;
    let table = word(machine, files, M::LAYOUT.files_fdt)?;
    if descriptor >= u32::from_le_bytes(field(machine, table, M::LAYOUT.fdtable_max_fds)?) {
        return Some(0);
    }
    let array = word(machine, table, M::LAYOUT.fdtable_fd)?;
    word(machine, array, (descriptor as usize).wrapping_mul(8))
}

/// The path of a dentry, a `struct path` or a file, at the end of `buffer`.
#[inline(always)]
pub(super) fn read<'a, M: Machine>(
    machine: &M,
    text: Text,
    address: u64,
    buffer: &'a mut [u8],
) -> Option<(&'a [u8], Cut)> {
    let mut writer = Writer {
        machine,
        start: buffer.len(),
        buffer,
        cut: Cut::Nothing,
    };
    let place = match text {
        Text::Dentry => Place {
            mount: 0,
            dentry: address,
        },
        Text::File => writer.place(address, M::LAYOUT.file_path)?,
        _ => writer.place(address, 0)?,
    };
    if writer.is_synthetic(place)? {
        writer.synthetic_name(place.dentry)?;
    } else {
        writer.walk(place)?;
    }
    Some((writer.buffer.get(writer.start..)?, writer.cut))
}

/// A `struct path`. A dentry alone has no mount.
#[derive(Clone, Copy, PartialEq)]
struct Place {
    mount: u64,
    dentry: u64,
}

/// A text that grows at its front.
struct Writer<'a, 'b, M> {
    machine: &'a M,
    buffer: &'b mut [u8],
    start: usize,
    cut: Cut,
}

impl<M: Machine> Writer<'_, '_, M> {
    #[inline(always)]
    fn word(&self, base: u64, offset: usize) -> Option<u64> {
        word(self.machine, base, offset)
    }

    #[inline(always)]
    fn place(&self, base: u64, offset: usize) -> Option<Place> {
        let path = base.wrapping_add(offset as u64);
        Some(Place {
            mount: self.word(path, M::LAYOUT.path_mnt)?,
            dentry: self.word(path, M::LAYOUT.path_dentry)?,
        })
    }

    #[inline(always)]
    fn root_of(&self, mount: u64) -> Option<u64> {
        match mount {
            0 => Some(0),
            _ => self.word(mount, M::LAYOUT.vfsmount_root),
        }
    }

    /// Whether its file system makes names up, and it is not mounted somewhere.
    #[inline(always)]
    fn is_synthetic(&self, place: Place) -> Option<bool> {
        let operations = self.word(place.dentry, M::LAYOUT.dentry_op)?;
        Some(
            operations != 0
                && self.word(operations, M::LAYOUT.dentry_operations_dname)? != 0
                && self.root_of(place.mount)? != place.dentry,
        )
    }

    #[inline(always)]
    fn synthetic_name(&mut self, dentry: u64) -> Option<()> {
        let super_block = self.word(dentry, M::LAYOUT.dentry_sb)?;
        let prefix: &[u8] = match self.word(super_block, M::LAYOUT.super_block_magic)? {
            PIPEFS_MAGIC => self.inode_number(dentry).map(|()| b"pipe:")?,
            SOCKFS_MAGIC => self.inode_number(dentry).map(|()| b"socket:")?,
            NSFS_MAGIC => self.inode_number(dentry).map(|()| b"nsfs:")?,
            ANON_INODE_FS_MAGIC => self.name(dentry).map(|()| b"anon_inode:")?,
            PID_FS_MAGIC => b"anon_inode:[pidfd]",
            DMA_BUF_MAGIC => b"/dmabuf:",
            _ => {
                self.prepend(DELETED);
                self.name(dentry).map(|()| b"/")?
            }
        };
        self.prepend(prefix);
        Some(())
    }

    /// Goes up to the task's root, or to the top of the mounts.
    #[inline(always)]
    fn walk(&mut self, mut place: Place) -> Option<()> {
        let is_hashed = self.word(place.dentry, M::LAYOUT.dentry_hash_pprev)? != 0;
        if !is_hashed && self.word(place.dentry, M::LAYOUT.dentry_parent)? != place.dentry {
            self.prepend(DELETED);
        }
        // A task that is exiting has no root.
        let fs = self.word(self.machine.task(), M::LAYOUT.task_fs);
        let root = fs.and_then(|fs| self.place(fs, M::LAYOUT.fs_root));
        let (end, mut mounts_left) = (self.start, MAX_MOUNTS);
        let mut mount_root = self.root_of(place.mount)?;
        while Some(place) != root && self.cut == Cut::Nothing {
            if place.dentry == mount_root {
                let offset = M::LAYOUT.mount_mnt? as u64;
                let mount = place.mount.wrapping_sub(offset);
                let parent = self.word(mount, M::LAYOUT.mount_parent)?;
                if parent == mount {
                    break;
                }
                mounts_left = mounts_left.checked_sub(1)?;
                place = Place {
                    mount: parent.wrapping_add(offset),
                    dentry: self.word(mount, M::LAYOUT.mount_mountpoint)?,
                };
                mount_root = self.root_of(place.mount)?;
                continue;
            }
            let parent = self.word(place.dentry, M::LAYOUT.dentry_parent)?;
            if parent == place.dentry {
                break;
            }
            self.name(place.dentry)?;
            self.prepend(b"/");
            place.dentry = parent;
        }
        if self.start == end {
            self.prepend(b"/");
        }
        Some(())
    }

    /// The room for the end of so many bytes, and how many of them find none.
    #[inline(always)]
    fn grow(&mut self, length: usize) -> (&mut [u8], usize) {
        let (end, lost) = (self.start, length.saturating_sub(self.start));
        self.start = end.saturating_sub(length);
        if lost > 0 {
            self.cut = Cut::Start;
        }
        let room = self.buffer.get_mut(self.start..end);
        (room.unwrap_or_default(), lost)
    }

    #[inline(never)]
    fn prepend(&mut self, text: &[u8]) {
        let (room, lost) = self.grow(text.len());
        copy(room, text.get(lost..).unwrap_or_default());
    }

    #[inline(never)]
    fn name(&mut self, dentry: u64) -> Option<()> {
        let machine = self.machine;
        let name = self.word(dentry, M::LAYOUT.dentry_name)?;
        let length = u32::from_le_bytes(field(machine, dentry, M::LAYOUT.dentry_name_len)?);
        let length = Some(length as usize).filter(|&length| length <= MAX_NAME_BYTES)?;
        let (room, lost) = self.grow(length);
        // A zero shows that a rename has come between the name and its length.
        let is_name = machine.read_kernel(name.wrapping_add(lost as u64), room)
            && room.iter().all(|&byte| byte != 0);
        is_name.then_some(())
    }

    #[inline(never)]
    fn inode_number(&mut self, dentry: u64) -> Option<()> {
        let inode = self.word(dentry, M::LAYOUT.dentry_inode)?;
        let mut number = self.word(inode, M::LAYOUT.inode_ino)?;
        self.prepend(b"]");
        loop {
            self.prepend(&[b'0' | (number % 10) as u8]);
            number /= 10;
            if number == 0 {
                break;
            }
        }
        self.prepend(b"[");
        Some(())
    }
}
