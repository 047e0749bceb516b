// SPDX-License-Identifier: MIT OR Apache-2.0

//! The names of system calls and of io_uring's operations, and the kernel's functions for them.

use crate::{function_table::FunctionTable, say};
use anyhow::{ensure, Result};
use rftrace_format::{
    architecture::Architecture,
    name::{ENTRY_PREFIXES, SYSCALL_PREFIXES},
    record::Syscall,
};
use std::collections::HashSet;

/// System calls whose functions are named otherwise.
const RENAMED: [(&str, &str); 7] = [
    ("stat", "newstat"),
    ("lstat", "newlstat"),
    ("fstat", "newfstat"),
    ("uname", "newuname"),
    ("umount2", "umount"),
    ("sendfile", "sendfile64"),
    ("personality", "arm64_personality"),
];

/// Every table's numbers are below this.
const NUMBER_LIMIT: i32 = 1024;

/// `enum io_uring_op`.
const OPERATIONS: &str = "\
    nop readv writev fsync read_fixed write_fixed poll_add poll_remove sync_file_range sendmsg \
    recvmsg timeout timeout_remove accept async_cancel link_timeout connect fallocate openat close \
    files_update statx read write fadvise madvise send recv openat2 epoll_ctl splice \
    provide_buffers remove_buffers tee shutdown renameat unlinkat mkdirat symlinkat linkat \
    msg_ring fsetxattr setxattr fgetxattr getxattr socket uring_cmd send_zc sendmsg_zc \
    read_multishot waitid futex_wait futex_wake futex_waitv fixed_fd_install ftruncate bind listen \
    recv_zc epoll_wait readv_fixed writev_fixed pipe nop128 uring_cmd128";

/// Checks a word of `--syscall`, and gives the usual name, or the number if that has none.
pub(crate) fn word(text: &str) -> Result<String> {
    if let Ok(number) = text.parse() {
        let name = name_of(Syscall {
            number,
            is_32_bit: false,
        });
        return Ok(name.map_or_else(|| number.to_string(), String::from));
    }
    let name = text.strip_prefix("sys_").unwrap_or(text);
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    ensure!(
        !name.is_empty() && name.bytes().all(is_plain),
        "system calls have names such as openat, or numbers"
    );
    Ok(usual_name(name).into())
}

/// The name of a system call on this machine.
pub(super) fn name_of(call: Syscall) -> Option<&'static str> {
    name_on(Architecture::NATIVE, call)
}

fn name_on(architecture: Architecture, call: Syscall) -> Option<&'static str> {
    let number = usize::try_from(call.number).ok()?;
    Some(match architecture {
        Architecture::X86_64 if call.is_32_bit => syscalls::x86::Sysno::new(number)?.name(),
        Architecture::X86_64 => usual_name(syscalls::x86_64::Sysno::new(number)?.name()),
        Architecture::Arm64 if call.is_32_bit => syscalls::arm::Sysno::new(number)?.name(),
        // The library's table differs from the kernel's in these.
        Architecture::Arm64 => match number {
            79 => "newfstatat",
            84 => "sync_file_range",
            403..=423 => return None,
            _ => syscalls::aarch64::Sysno::new(number)?.name(),
        },
    })
}

fn is_in_table(name: &str, is_32_bit: bool) -> bool {
    (0..NUMBER_LIMIT).any(|number| name_of(Syscall { number, is_32_bit }) == Some(name))
}

pub(super) fn operation(opcode: u8) -> Option<&'static str> {
    OPERATIONS.split(' ').nth(opcode.into())
}

/// The system call that a function is the entry of, by its usual name.
pub(crate) fn of_function(function: &str) -> Option<&str> {
    let mut prefixes = SYSCALL_PREFIXES.iter();
    let name = prefixes.find_map(|prefix| function.strip_prefix(prefix))?;
    Some(usual_name(name.strip_prefix("aarch32_").unwrap_or(name)))
}

fn usual_name(name: &str) -> &str {
    // On x86-64 it is a call of its own, for 32-bit programs.
    if name == "fadvise64_64" && Architecture::NATIVE == Architecture::Arm64 {
        return "fadvise64";
    }
    let renamed = RENAMED.iter().find(|(_, own)| *own == name);
    renamed.map_or(name, |(usual, _)| usual)
}

/// Words for `set_graph_function` that select the entries of the `wanted` system calls, or of all.
pub(super) fn roots(wanted: &[String], table: &FunctionTable) -> Vec<String> {
    let entries = entries(table.built_in());
    if wanted.is_empty() {
        return entries.into_iter().map(String::from).collect();
    }
    let mut words = Vec::new();
    for name in wanted {
        if is_in_table(name, true) && !is_in_table(name, false) {
            let machine = Architecture::NATIVE.name();
            say(format_args!(
                "note: on {machine}, only 32-bit programs have the system call {name}"
            ));
        }
        let own = entries.iter().filter(|it| of_function(it) == Some(name));
        let before = words.len();
        words.extend(own.map(|&entry| entry.into()));
        if words.len() == before && !is_known(name) {
            // The module refuses this word, and its error lists the nearest names.
            words.push(format!("sys_{name}"));
        }
    }
    if words.is_empty() {
        // Only removing the last member makes a list that selects nothing.
        words.extend(["1".into(), "!1".into()]);
    }
    words
}

/// Whether a program can ask for `name`, though this kernel may have no function for it.
fn is_known(name: &str) -> bool {
    name.parse::<i32>().is_ok()
        || is_in_table(name, false)
        || is_in_table(name, true)
        || OPERATIONS.split(' ').any(|operation| operation == name)
}

/// The functions at which system calls begin. `__do_sys_NAME` is one only if nothing wraps it.
/// `sigreturn` is left out, since its result is a register of the code that it returns to.
pub(crate) fn entries<'a>(functions: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let is_entry = |name: &&str| {
        of_function(name).is_some_and(|call| !call.ends_with("sigreturn") && !call.contains('.'))
    };
    let mut entries: Vec<_> = functions.filter(is_entry).collect();
    let wrapped: HashSet<_> = entries
        .iter()
        .filter_map(|name| {
            ENTRY_PREFIXES
                .iter()
                .find_map(|it| name.strip_prefix(it)?.strip_prefix("sys_"))
        })
        .collect();
    entries.retain(|name| {
        let inner = name.strip_prefix("__do_sys_");
        !inner.is_some_and(|inner| wrapped.contains(inner))
    });
    entries
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_system_call_has_one_entry_for_each_abi() {
        let functions = [
            "__do_sys_getpid",
            "__do_sys_newfstatat",
            "__x64_sys_newfstatat",
            "__ia32_compat_sys_openat",
            "__do_sys_rt_sigreturn",
            "__ia32_compat_sys_sigreturn",
            "__do_sys_clone3.isra.0",
            "do_sys_openat2",
        ];
        let expected = [functions[0], functions[2], functions[3]];
        assert_eq!(entries(functions.into_iter()), expected);
    }

    #[test]
    fn arm64_has_its_own_entries_and_numbers() {
        let functions = [
            "__arm64_sys_newfstatat",
            "__arm64_sys_arm64_personality",
            "__arm64_compat_sys_aarch32_pread64",
            "__do_sys_newfstatat",
            "__se_sys_newfstatat",
            "__arm64_sys_rt_sigreturn",
            "__arm64_compat_sys_sigreturn",
        ];
        let calls = entries(functions.into_iter()).into_iter().map(of_function);
        assert_eq!(
            Vec::from_iter(calls.flatten()),
            ["newfstatat", "personality", "pread64"]
        );

        let name = |number, is_32_bit| name_on(Architecture::Arm64, Syscall { number, is_32_bit });
        let native = [56, 79, 84, 403].map(|number| name(number, false));
        assert_eq!(
            native,
            [
                Some("openat"),
                Some("newfstatat"),
                Some("sync_file_range"),
                None
            ]
        );
        assert_eq!(
            [name(322, true), name(403, true)],
            [Some("openat"), Some("clock_gettime64")]
        );
    }

    #[test]
    fn numbers_have_the_names_of_their_table() {
        let name = |number, is_32_bit| name_on(Architecture::X86_64, Syscall { number, is_32_bit });
        assert_eq!(name(12, false), Some("brk"));
        assert_eq!(name(12, true), Some("chdir"));
        assert_eq!([name(999, false), name(-1, false)], [None; 2]);
        assert_eq!([operation(18), operation(200)], [Some("openat"), None]);
        let words = [
            &*libc::SYS_chdir.to_string(),
            "999",
            "sys_newstat",
            "umount2",
        ]
        .map(|text| word(text).unwrap());
        assert_eq!(words, ["chdir", "999", "stat", "umount2"]);
    }
}
