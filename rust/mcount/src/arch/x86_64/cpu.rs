// SPDX-License-Identifier: MIT OR Apache-2.0

//! Registers and single instructions.

use core::{
    arch::{asm, global_asm, x86_64},
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

/// The clock of all records.
#[inline(always)]
pub fn ticks() -> u64 {
    // SAFETY: every x86-64 CPU has the instruction.
    unsafe { x86_64::_rdtsc() }
}

#[inline(always)]
pub fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: the instruction only reads a register.
    unsafe { asm!("mov {}, rsp", out(reg) pointer, options(pure, nomem, preserves_flags)) };
    pointer
}

/// Whether the CPU checks this thread's returns against a stack of its own.
pub fn has_hardware_shadow_stack() -> bool {
    let mut pointer = 0_usize;
    // SAFETY: the instruction only reads a register, and does nothing without a shadow stack.
    unsafe { asm!("rdsspq {}", inout(reg) pointer, options(nomem, nostack)) };
    pointer != 0
}

#[cfg(panic = "abort")]
pub fn trap() -> ! {
    // SAFETY: the instruction only raises SIGILL.
    unsafe { asm!("ud2", options(noreturn)) }
}

/// The runtime's thread-local storage, which starts as zeros. Stable Rust has none without `std`.
#[repr(C)]
pub struct ThreadLocal {
    /// The word that `hooks.S` reads.
    pub state: usize,
    pub autodisarm_stack: core::ops::Range<usize>,
    /// Once other tasks share this storage: what `state` would be, and the list of those tasks.
    pub owner_state: usize,
    pub sharers: usize,
}

global_asm!(
    ".pushsection .tbss.rftrace_thread, \"awT\", @nobits",
    ".globl rftrace_thread",
    ".hidden rftrace_thread",
    ".type rftrace_thread, @tls_object",
    ".balign 8",
    "rftrace_thread: .zero {size}",
    ".popsection",
    size = const size_of::<ThreadLocal>(),
);

/// The calling thread's copy.
#[inline(always)]
pub fn thread_local() -> *mut ThreadLocal {
    let address;
    // SAFETY: this is the ABI's initial-exec sequence, which reads the thread pointer and the GOT.
    unsafe {
        asm!(
            "mov {0}, qword ptr fs:[0]",
            "add {0}, qword ptr [rip + rftrace_thread@gottpoff]",
            out(reg) address,
            options(nostack, readonly),
        );
    }
    address
}

/// The address of the thread's control block.
pub fn thread_pointer() -> usize {
    let address;
    // SAFETY: the ABI has the block's first word point to itself.
    unsafe { asm!("mov {}, qword ptr fs:[0]", out(reg) address, options(nostack, readonly)) };
    address
}

/// The address of a function, or null if nothing else has made the linker include it.
macro_rules! weak_symbol {
    ($name:literal) => {{
        let address: *mut core::ffi::c_void;
        // SAFETY: this reads an entry of the global offset table.
        unsafe {
            core::arch::asm!(
                concat!(".weak ", $name),
                concat!("mov {}, qword ptr [rip + ", $name, "@GOTPCREL]"),
                out(reg) address,
                options(nostack, readonly),
            );
        }
        address
    }};
}
pub(crate) use weak_symbol;

/// Room for the x87, SSE, AVX and AVX-512 registers.
///
/// # Invariants
///
/// It holds zeros, or what `xsave` has written.
#[repr(C, align(64))]
pub struct VectorRegisters([u8; 4096]);

impl VectorRegisters {
    pub const fn new() -> Self {
        Self([0; 4096])
    }

    /// Runs `work`, and then restores the registers. A CPU without `xsave` has no upper halves, and
    /// the hooks have saved the lower ones.
    #[inline(always)]
    pub fn preserve<T>(&mut self, work: impl FnOnce() -> T) -> T {
        const X87_SSE_AVX_AVX512: u32 = 0xe7;
        let (area, mask, has_xsave) = (&raw mut self.0, X87_SSE_AVX_AVX512, has_xsave());
        if has_xsave {
            // SAFETY: the area is aligned, and these parts end at its byte 2688.
            unsafe { asm!("xsave64 [{}]", in(reg) area, in("eax") mask, in("edx") 0) };
        }
        let result = call_out_of_line(work);
        if has_xsave {
            // SAFETY: the area is from `xsave`, and the compiler is told that registers change.
            unsafe {
                asm!("xrstor64 [{}]", in(reg) area, in("eax") mask, in("edx") 0, clobber_abi("C"));
            }
        }
        result
    }
}

/// Keeps the compiler from moving any of `work` past the restoring of the registers.
#[inline(never)]
fn call_out_of_line<T>(work: impl FnOnce() -> T) -> T {
    work()
}

fn has_xsave() -> bool {
    const OSXSAVE: u32 = 1 << 27;
    // The answer is cached, since `cpuid` traps under a hypervisor.
    static FEATURES: AtomicU32 = AtomicU32::new(0);
    if FEATURES.load(Relaxed) == 0 {
        #[allow(unused_unsafe)]
        // SAFETY: every x86-64 CPU has the instruction.
        let features = unsafe { x86_64::__cpuid(1) }.ecx;
        FEATURES.store(features | 1, Relaxed);
    }
    FEATURES.load(Relaxed) & OSXSAVE != 0
}
