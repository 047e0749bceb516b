// SPDX-License-Identifier: MIT OR Apache-2.0

//! x86-64's names and instructions.

use anyhow::Result;
use std::arch::asm;

pub const SYSCALL_PREFIX: &str = "__x64_sys_";
pub const SYSCALL_WITHOUT_ARGUMENTS_PREFIX: &str = "__do_sys_";
pub const SYSCALL_32_BIT_PREFIX: &str = "__ia32_sys_";

/// The outermost function of a system call's stack.
pub const SYSCALL_VECTOR: &str = "entry_SYSCALL_64";
/// A C function in that stack that cannot be traced.
pub const SYSCALL_DISPATCHER: &str = "do_syscall_64";
/// Traceable functions that each unwinding of a stack calls.
pub const UNWINDER: &str = "__unwind_start unwind_*";
/// Functions that a CPU calls last as it goes offline.
pub const CPU_DEATH: &str = "*play_dead*";

/// Where the kernel maps physical memory.
pub const DIRECT_MAP: u64 = 0xffff_8880_0000_0000;

/// The trace event that an NMI fires, and its system.
pub const NMI_EVENT: &str = "nmi_handler";
pub const NMI_SYSTEM: &str = "nmi";
pub(super) const WORKLOAD_NMI_WORDS: [&str; 3] =
    [": nmi_handler: ", " [workload]() ", " handled: 1"];

pub const SERIAL_PORT: &str = "/dev/ttyS0";
/// What the events show of a write to it, the timer and irq_work.
pub const INTERRUPT_EVENTS: &[&str] = &[" name=ttyS0", " local_timer_entry: ", " irq_work_exit: "];

/// What rftrace calls the interrupt that runs irq_work.
pub const IRQ_WORK_INTERRUPT: &str = "irq_work";
pub const TIMER_INTERRUPT: &str = "local_timer";

/// A 32-bit system call whose further arguments are a null pointer and 1.
fn call_in_32_bits(number: i32, argument: i64) -> i32 {
    let mut result = number;
    // SAFETY: the kernel checks the pointer. This puts rbx back, and declares what the kernel may change.
    unsafe {
        asm!("xchg {0}, rbx", "int 0x80", "xchg {0}, rbx", inout(reg) argument => _, inout("eax") result,
             in("ecx") 0, in("edx") 1, out("r8") _, out("r9") _, out("r10") _, out("r11") _);
    }
    result
}

/// Waits for the end of a stream with the 32-bit `read`.
pub fn read_in_32_bits(descriptor: i32) {
    const READ: i32 = 3;
    call_in_32_bits(READ, descriptor.into());
}

/// Closes descriptor -1 with a 32-bit system call, and returns the error's number.
pub fn close_nothing_in_32_bits() -> Result<i32> {
    const CLOSE: i32 = 6;
    Ok(-call_in_32_bits(CLOSE, -1))
}
