// SPDX-License-Identifier: MIT OR Apache-2.0

//! Tells before an `execve` whether the runtime can start in the new program. If it cannot, the
//! loader might complain or fail, so the environment is left alone.

use core::ffi::CStr;

/// Under a lower limit, the runtime's 100 MB of address space would crowd the program out.
pub const MIN_ADDRESS_SPACE: u64 = 400 << 20;

/// How many scripts the kernel lets name another as their interpreter.
const MAX_SCRIPTS: u32 = 4;
const HEAD_BYTES: usize = 256;

/// Why the runtime cannot be preloaded into a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    /// It has no loader. It still gets the environment, since it may have the runtime linked in.
    Static,
    /// It gains a user's or a group's rights, or capabilities.
    Privileged,
    /// It is not for x86-64.
    OtherMachine,
    /// Its loader is not glibc's.
    OtherLoader,
    /// Its limit is below [`MIN_ADDRESS_SPACE`].
    AddressSpace,
    /// It inherits a seccomp filter or a ban on the clock.
    Sandbox,
    /// It cannot read the runtime's file.
    NoLibrary,
    /// It has no `/proc`.
    NoProc,
    /// It can neither open the shared memory nor connect to the recorder.
    NoSession,
}

impl Obstacle {
    pub(crate) const ALL: [Self; 9] = {
        use Obstacle::*;
        [
            Static,
            Privileged,
            OtherMachine,
            OtherLoader,
            AddressSpace,
            Sandbox,
            NoLibrary,
            NoProc,
            NoSession,
        ]
    };
}

/// A regular file that is about to be executed.
pub trait Executable: Sized {
    /// Opens a script's interpreter.
    fn open(path: &CStr) -> Option<Self>;
    /// Reads as much of `buffer` as the file has from `offset` on.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Option<usize>;
    /// Its mode, and whether its owner and its group differ from the process's real ones.
    fn ownership(&self) -> Option<(u32, bool, bool)>;
    /// Whether it has capabilities, and the process is not root's.
    fn gains_capabilities(&self) -> bool;
}

/// What keeps the runtime out of `file`. One that cannot be read, or is of an unknown kind, may do.
pub fn obstacle<F: Executable>(mut file: F) -> Option<Obstacle> {
    for _ in 0..=MAX_SCRIPTS {
        // The last byte stays zero.
        let mut head = [0; HEAD_BYTES + 1];
        file.read_at(0, &mut head[..HEAD_BYTES]);
        let [b'#', b'!', line @ ..] = &mut head else {
            return is_privileged(&file)
                .then_some(Obstacle::Privileged)
                .or_else(|| of_elf(&file, &head));
        };
        let start = line.iter().position(|byte| !b" \t".contains(byte))?;
        let path = line.get_mut(start..)?;
        *path.iter_mut().find(|byte| b" \t\n\0".contains(byte))? = 0;
        file = F::open(CStr::from_bytes_until_nul(path).ok()?)?;
    }
    None
}

fn is_privileged(file: &impl Executable) -> bool {
    const SET_USER: u32 = 0o4000;
    const SET_GROUP: u32 = 0o2010;
    let changes_ids = file
        .ownership()
        .is_some_and(|(mode, other_user, other_group)| {
            (mode & SET_USER != 0 && other_user) || (mode & SET_GROUP == SET_GROUP && other_group)
        });
    changes_ids || file.gains_capabilities()
}

fn of_elf(file: &impl Executable, head: &[u8]) -> Option<Obstacle> {
    const X86_64: u64 = 62;
    const PT_INTERP: u64 = 3;
    const HEADER_BYTES: usize = 56;
    let [0x7f, b'E', b'L', b'F', class, ..] = *head else {
        return None;
    };
    if class != 2 || number(head, 18, 2) != X86_64 {
        return Some(Obstacle::OtherMachine);
    }
    let (first, count) = (number(head, 32, 8), number(head, 56, 2));
    for index in 0..count {
        let (mut header, mut loader) = ([0; HEADER_BYTES], [0; HEAD_BYTES]);
        file.read_at(first.wrapping_add(index * HEADER_BYTES as u64), &mut header)?;
        if number(&header, 0, 4) == PT_INTERP {
            file.read_at(number(&header, 8, 8), &mut loader)?;
            let path = loader.split(|&byte| byte == 0).next()?;
            let name = path.rsplit(|&byte| byte == b'/').next()?;
            let is_glibc = [&b"ld-linux"[..], b"ld-lsb", b"ld-2."]
                .iter()
                .any(|it| name.starts_with(it));
            return (!is_glibc).then_some(Obstacle::OtherLoader);
        }
    }
    Some(Obstacle::Static)
}

fn number(bytes: &[u8], offset: usize, length: usize) -> u64 {
    let bytes = bytes.iter().skip(offset).take(length).rev();
    bytes.fold(0, |number, &byte| (number << 8) | u64::from(byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Its content, its mode, and whether it is another user's.
    struct Fake(&'static [u8], u32, bool);

    const I386: &[u8] = b"\x7fELF\x01\x01\x01\0\0\0\0\0\0\0\0\0\x02\0\x03\0";

    impl Executable for Fake {
        fn open(path: &CStr) -> Option<Self> {
            match path.to_bytes() {
                b"/old" => Some(Self(I386, 0o755, false)),
                b"/loop" => Some(Self(b"#!/loop", 0o755, false)),
                _ => None,
            }
        }

        fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Option<usize> {
            let rest = self.0.get(offset as usize..)?;
            Some(
                buffer
                    .iter_mut()
                    .zip(rest)
                    .map(|(to, from)| *to = *from)
                    .count(),
            )
        }

        fn ownership(&self) -> Option<(u32, bool, bool)> {
            Some((self.1, self.2, self.2))
        }

        fn gains_capabilities(&self) -> bool {
            false
        }
    }

    #[test]
    fn the_file_that_the_kernel_would_load_decides() {
        use Obstacle::*;
        for (index, (file, expected)) in [
            (Fake(I386, 0o4755, true), Some(Privileged)),
            (Fake(I386, 0o2755, true), Some(Privileged)),
            (Fake(I386, 0o2745, true), Some(OtherMachine)),
            (Fake(I386, 0o4755, false), Some(OtherMachine)),
            (Fake(b"#! /old -x\n", 0o4755, true), Some(OtherMachine)),
            (Fake(b"#!/loop\n", 0o755, false), None),
            (Fake(b"#!/missing\n", 0o755, false), None),
            (Fake(b"", 0o755, false), None),
        ]
        .into_iter()
        .enumerate()
        {
            assert_eq!(obstacle(file), expected, "{index}");
        }
    }
}
