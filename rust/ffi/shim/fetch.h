/* SPDX-License-Identifier: GPL-2.0-only */
/* What fetch programs read: registers, memory, and the fields on the way to a file's path. */
#ifndef RFTRACE_FETCH_H
#define RFTRACE_FETCH_H

#include <linux/dcache.h>
#include <linux/fdtable.h>
#include <linux/fs.h>
#include <linux/fs_struct.h>
#include <linux/ftrace.h>
#include <linux/mount.h>

#define FIELD_AT(name, type, field) static const size_t RFTRACE_##name = offsetof(struct type, field)

FIELD_AT(TASK_FILES, task_struct, files);
FIELD_AT(TASK_FS, task_struct, fs);
FIELD_AT(FILES_FDT, files_struct, fdt);
FIELD_AT(FDTABLE_MAX_FDS, fdtable, max_fds);
FIELD_AT(FDTABLE_FD, fdtable, fd);
FIELD_AT(FS_ROOT, fs_struct, root);
FIELD_AT(FILE_PATH, file, f_path);
FIELD_AT(PATH_MNT, path, mnt);
FIELD_AT(PATH_DENTRY, path, dentry);
FIELD_AT(VFSMOUNT_ROOT, vfsmount, mnt_root);
FIELD_AT(DENTRY_HASH_PPREV, dentry, d_hash.pprev);
FIELD_AT(DENTRY_PARENT, dentry, d_parent);
FIELD_AT(DENTRY_NAME_LEN, dentry, d_name.len);
FIELD_AT(DENTRY_NAME, dentry, d_name.name);
FIELD_AT(DENTRY_INODE, dentry, d_inode);
FIELD_AT(DENTRY_OP, dentry, d_op);
FIELD_AT(DENTRY_SB, dentry, d_sb);
FIELD_AT(DENTRY_OPERATIONS_DNAME, dentry_operations, d_dname);
FIELD_AT(INODE_INO, inode, i_ino);
FIELD_AT(SUPER_BLOCK_MAGIC, super_block, s_magic);

/* The start of struct mount, from fs/mount.h, which modules do not get. */
struct private_mount {
	struct hlist_node mnt_hash;
	struct mount *mnt_parent;
	struct dentry *mnt_mountpoint;
	struct vfsmount mnt;
};

static const bool RFTRACE_MOUNT_IS_KNOWN = !IS_ENABLED(CONFIG_RANDSTRUCT);
FIELD_AT(MOUNT_MNT, private_mount, mnt);
FIELD_AT(MOUNT_PARENT, private_mount, mnt_parent);
FIELD_AT(MOUNT_MOUNTPOINT, private_mount, mnt_mountpoint);

#undef FIELD_AT

static const u64 RFTRACE_ARGUMENT_REGISTERS = IS_ENABLED(CONFIG_ARM64) ? 8 : 6;

u64 rftrace_argument(struct ftrace_regs *fregs, unsigned int index);
u64 rftrace_stack_arguments(struct ftrace_regs *fregs);
u64 rftrace_syscall_argument(unsigned int index);
u64 rftrace_exec_id(void);
unsigned int rftrace_this_cpu_number(void);
bool rftrace_is_kernel_address(u64 address);
bool rftrace_read_kernel(u8 *to, u64 address, size_t size);
bool rftrace_read_user(u8 *to, u64 address, size_t size);
int rftrace_fetch_locked_down(void);

#endif
