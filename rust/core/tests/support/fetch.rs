// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What must hold for any fetch program on any memory. The property tests and the fuzz target both
//! call it.

use rftrace_core::probe::fetch::{Interpreter, Layout, Machine, SCRATCH_WORDS};
use rftrace_format::fetch::{Program, Value, Values, MAX_TEXTS, MAX_TEXT_BYTES};
use std::cell::Cell;

/// No program may read more often: a path takes at most four reads for each of its bytes.
const MAX_READS: usize = MAX_TEXTS * 4 * (MAX_TEXT_BYTES + 128);
/// What the scratch holds before a run. No memory does.
const STALE: u8 = 0xa5;

/// One piece of memory at address 0, which is both the kernel's and the task's.
pub struct SmallMachine<'a> {
    pub memory: &'a [u8],
    pub arguments: [u64; 6],
    pub reads: Cell<usize>,
}

impl Machine for SmallMachine<'_> {
    const LAYOUT: Layout = Layout {
        task_files: 0,
        task_fs: 8,
        files_fdt: 0,
        fdtable_max_fds: 0,
        fdtable_fd: 8,
        fs_root: 0,
        file_path: 8,
        path_mnt: 0,
        path_dentry: 8,
        vfsmount_root: 0,
        mount_mnt: Some(16),
        mount_parent: 0,
        mount_mountpoint: 8,
        dentry_hash_pprev: 0,
        dentry_parent: 8,
        dentry_name_len: 16,
        dentry_name: 24,
        dentry_inode: 32,
        dentry_op: 40,
        dentry_sb: 48,
        dentry_operations_dname: 0,
        inode_ino: 0,
        super_block_magic: 0,
    };

    fn argument(&self, index: u64) -> Option<u64> {
        self.arguments.get(index as usize).copied()
    }

    fn stack(&self) -> Option<u64> {
        Some(0)
    }

    fn syscall_argument(&self, index: u64) -> Option<u64> {
        self.argument(index)
    }

    fn task(&self) -> u64 {
        0
    }

    fn exec_id(&self) -> u64 {
        1
    }

    fn is_kernel(&self, address: u64) -> bool {
        address % 2 == 0
    }

    fn read_kernel(&self, address: u64, bytes: &mut [u8]) -> bool {
        self.reads.set(self.reads.get() + 1);
        let rest = self.memory.get(address as usize..);
        let found = rest.and_then(|rest| rest.get(..bytes.len()));
        found.map(|found| bytes.copy_from_slice(found)).is_some()
    }

    fn read_user(&self, address: u64, bytes: &mut [u8]) -> bool {
        self.read_kernel(address, bytes)
    }
}

impl SmallMachine<'_> {
    /// The words of the values, unless a condition is false.
    pub fn run(&self, code: &[u8], stale: u8, leaves_room: bool) -> Option<Vec<u64>> {
        let mut scratch = vec![stale; 8 * SCRATCH_WORDS];
        let words = Interpreter::new(self, &mut scratch, leaves_room).run(code)?;
        let word = |bytes: &[u8]| u64::from_le_bytes(bytes.try_into().unwrap());
        Some(scratch[..8 * words].chunks(8).map(word).collect())
    }
}

/// A run ends soon, and shows nothing of an earlier one. If the code passes the check, its values
/// are whole and within what the check has said.
pub fn check(code: &[u8], memory: &[u8]) {
    for leaves_room in [false, true] {
        let machine = SmallMachine {
            memory,
            arguments: [0, 8, 64, 65, 1 << 40, u64::MAX],
            reads: Cell::new(0),
        };
        let words = machine.run(code, STALE, leaves_room);
        let reads = machine.reads.get();
        assert_eq!(words, machine.run(code, !STALE, leaves_room));
        let Ok(program) = Program::check(code) else {
            continue;
        };
        assert!(reads <= MAX_READS, "{reads}");
        let Some(words) = words else {
            assert!(program.has_condition);
            continue;
        };
        assert!(words.len() <= program.value_words);
        let mut values = Values(&words);
        for (_, value) in &mut values {
            if let Value::Text(bytes, _) = value {
                assert!(bytes.iter().all(|byte| byte != 0));
            }
        }
        assert!(values.0.is_empty());
    }
}
