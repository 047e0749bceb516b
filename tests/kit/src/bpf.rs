// SPDX-License-Identifier: MIT OR Apache-2.0

//! An [`EmptyProgram`] of BPF's at the entry or the exit of a kernel function. The numbers and
//! layouts are those of `include/uapi/linux/bpf.h`.

#[expect(dead_code, reason = "the command reads types too")]
#[path = "../../../rust/cli/expression/src/btf/section.rs"]
mod section;

use anyhow::{Context, Result};
use section::Section;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::{fs, io};

const PROG_LOAD: i32 = 5;
const OBJ_GET_INFO_BY_FD: i32 = 15;
const RAW_TRACEPOINT_OPEN: i32 = 17;
const ENABLE_STATS: i32 = 32;
const PROG_TYPE_TRACING: u32 = 26;

/// `r0 = 0; exit`.
static INSTRUCTIONS: [u64; 2] = [0xb7, 0x95];

/// Where a program runs.
#[derive(Clone, Copy, Debug)]
pub enum Attach {
    Fentry = 24,
    Fexit = 25,
}

#[repr(C)]
#[derive(Default)]
struct ProgLoad {
    prog_type: u32,
    insn_cnt: u32,
    insns: u64,
    license: u64,
    unused: [u32; 11],
    expected_attach_type: u32,
    unused_too: [u32; 9],
    attach_btf_id: u32,
}

#[repr(C)]
#[derive(Default)]
struct RawTracepointOpen {
    name: u64,
    prog_fd: i32,
    padding: u32,
}

#[repr(C)]
struct GetInfo {
    bpf_fd: i32,
    info_len: u32,
    info: *mut ProgInfo,
}

#[repr(C)]
#[derive(Default)]
struct ProgInfo {
    unused: [u64; 25],
    run_cnt: u64,
}

/// A program that does nothing. It is attached until it is dropped.
pub struct EmptyProgram {
    _link: OwnedFd,
    program: OwnedFd,
}

impl EmptyProgram {
    /// The function must be in the kernel's own BTF, so not a module's.
    pub fn attach(place: Attach, function: &str) -> Result<Self> {
        let mut load = ProgLoad {
            prog_type: PROG_TYPE_TRACING,
            insn_cnt: INSTRUCTIONS.len() as u32,
            insns: INSTRUCTIONS.as_ptr() as u64,
            license: c"GPL".as_ptr() as u64,
            expected_attach_type: place as u32,
            attach_btf_id: btf_id(function)?,
            ..ProgLoad::default()
        };
        // SAFETY: The command returns a descriptor, and only reads the two statics.
        let program = unsafe { open(PROG_LOAD, &mut load) };
        let program = program.with_context(|| format!("loading {place:?} for {function}"))?;
        let mut attachment = RawTracepointOpen {
            prog_fd: program.as_raw_fd(),
            ..RawTracepointOpen::default()
        };
        // SAFETY: The command returns a descriptor, and its one pointer is null.
        let link = unsafe { open(RAW_TRACEPOINT_OPEN, &mut attachment) };
        let _link = link.with_context(|| format!("attaching {place:?} to {function}"))?;
        Ok(Self { _link, program })
    }

    /// How often it has run while a [`Counting`] existed.
    pub fn runs(&self) -> Result<u64> {
        let mut info = ProgInfo::default();
        let mut request = GetInfo {
            bpf_fd: self.program.as_raw_fd(),
            info_len: size_of_val(&info) as u32,
            info: &raw mut info,
        };
        // SAFETY: The kernel writes `info_len` bytes to `info`, in which every pointer is null.
        unsafe { bpf(OBJ_GET_INFO_BY_FD, &mut request) }.context("asking about a program")?;
        Ok(info.run_cnt)
    }
}

/// While this exists the kernel counts and times all programs' runs, which makes them dearer.
pub struct Counting {
    _descriptor: OwnedFd,
}

impl Counting {
    pub fn start() -> Result<Self> {
        // SAFETY: The command returns a descriptor, and takes no pointer.
        let descriptor = unsafe { open(ENABLE_STATS, &mut 0_u32) };
        let _descriptor = descriptor.context("enabling BPF's statistics")?;
        Ok(Self { _descriptor })
    }
}

fn btf_id(function: &str) -> Result<u32> {
    let bytes = fs::read("/sys/kernel/btf/vmlinux").context("reading the kernel's BTF")?;
    let kernel = Section::parse(bytes, None).context("the kernel's BTF is malformed")?;
    let id = kernel.functions_named(function, &kernel).next();
    id.with_context(|| format!("{function} is not in the kernel's BTF"))
}

/// # Safety
///
/// Each pointer in `attributes` is valid for what `command` does with it.
unsafe fn bpf<T>(command: i32, attributes: &mut T) -> io::Result<i32> {
    // SAFETY: The kernel keeps to the size, and the caller answers for the pointers inside.
    match unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut *attributes, size_of::<T>()) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

/// # Safety
///
/// As for [`bpf`], and `command` returns a new descriptor.
unsafe fn open<T>(command: i32, attributes: &mut T) -> io::Result<OwnedFd> {
    // SAFETY: The caller answers for the pointers, and nothing else owns a new descriptor.
    unsafe { Ok(OwnedFd::from_raw_fd(bpf(command, attributes)?)) }
}
