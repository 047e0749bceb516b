// SPDX-License-Identifier: MIT OR Apache-2.0

//! arm64's names and instructions. `x86_64.rs` says what each item is for.

use anyhow::{Context, Result};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

pub const SYSCALL_PREFIX: &str = "__arm64_sys_";
pub const SYSCALL_WITHOUT_ARGUMENTS_PREFIX: &str = SYSCALL_PREFIX;
pub const SYSCALL_32_BIT_PREFIX: &str = SYSCALL_PREFIX;

pub const SYSCALL_VECTOR: &str = "el0t_64_sync";
pub const SYSCALL_DISPATCHER: &str = "el0_svc";
pub const UNWINDER: &str = "stack_trace_consume_entry*";
pub const CPU_DEATH: &str = "*cpu_die*";

/// With 52-bit addresses.
pub const DIRECT_MAP: u64 = 0xfff0_0000_0000_0000;

pub const NMI_EVENT: &str = "irq_handler_entry";
pub const NMI_SYSTEM: &str = "irq";
/// Only the flag tells it from other IPIs.
pub(super) const WORKLOAD_NMI_WORDS: [&str; 3] = ["Z", ": irq_handler_entry: ", " name=IPI"];

pub const SERIAL_PORT: &str = "/dev/ttyAMA0";
/// The serial port takes a short write without an interrupt.
pub const INTERRUPT_EVENTS: &[&str] = &[" name=arch_timer", " name=IPI"];

pub const IRQ_WORK_INTERRUPT: &str = "IPI";
pub const TIMER_INTERRUPT: &str = "arch_timer";

/// Only a 32-bit program can make the call, so this writes one and runs it.
pub fn close_nothing_in_32_bits() -> Result<i32> {
    const PATH: &str = "/tmp/close32";
    fs::write(PATH, program_32_bit())?;
    fs::set_permissions(PATH, Permissions::from_mode(0o755))?;
    let status = Command::new(PATH).status();
    fs::remove_file(PATH)?;
    status?.code().context("the 32-bit program was killed")
}

/// An ELF file for 32-bit Arm, whose one segment is the whole file.
fn program_32_bit() -> Vec<u8> {
    const CODE: [u32; 6] = [
        0xe3e0_0000, // mvn r0, #0
        0xe3a0_7006, // mov r7, #__NR_close
        0xef00_0000, // svc #0
        0xe260_0000, // rsb r0, r0, #0
        0xe3a0_7001, // mov r7, #__NR_exit
        0xef00_0000, // svc #0
    ];
    const ADDRESS: u32 = 0x1_0000;
    const HEADER_SIZE: u32 = 52;
    const SEGMENT_HEADER_SIZE: u32 = 32;
    const CODE_OFFSET: u32 = HEADER_SIZE + SEGMENT_HEADER_SIZE;
    const SIZE: u32 = CODE_OFFSET + size_of_val(&CODE) as u32;
    const EABI_5: u32 = 5 << 24;

    let halves = |low: u16, high: u16| u32::from(low) | (u32::from(high) << 16);
    // 32 bits, little-endian, version 1.
    let identity = [u32::from_le_bytes(*b"\x7fELF"), 0x01_01_01, 0, 0];
    let header = [
        halves(libc::ET_EXEC, libc::EM_ARM),
        libc::EV_CURRENT,
        ADDRESS + CODE_OFFSET, // e_entry
        HEADER_SIZE,           // e_phoff
        0,                     // e_shoff
        EABI_5,
        halves(HEADER_SIZE as u16, SEGMENT_HEADER_SIZE as u16),
        1, // e_phnum
        0, // e_shnum
    ];
    let access = libc::PF_R | libc::PF_X;
    let segment = [libc::PT_LOAD, 0, ADDRESS, ADDRESS, SIZE, SIZE, access, 4096];
    let words = [&identity[..], &header, &segment, &CODE].concat();
    words.into_iter().flat_map(u32::to_le_bytes).collect()
}
