// SPDX-License-Identifier: MIT OR Apache-2.0

//! What differs between architectures: ftrace's clocks, the CPU's counter and the goals.

#[cfg(target_arch = "aarch64")]
pub use arm64::*;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

/// The ratios that `make bench` must reach in instructions. `None` is only reported.
pub struct Goals {
    /// How many times fewer than the kernel's best rftrace must add to a call.
    pub function: Option<f64>,
    pub function_graph: Option<f64>,
    /// The same for `call_graph` and `capture` inside a root, against the kernel's `function_graph`.
    pub inside_root: Option<f64>,
    /// The same for a call with no traced caller.
    pub outermost: Option<f64>,
    /// The same in a task that is left out.
    pub unlisted_task: Option<f64>,
    /// The same for a line of `trace`.
    pub line: Option<f64>,
    /// How many times dearer one of the commands' settings may make a recorded call.
    pub setting: Option<f64>,
    /// How many times slower other tasks may be while a command watches one.
    pub other_tasks: Option<f64>,
    /// The same for work outside the roots.
    pub outside_roots: Option<f64>,
    /// The same for a command under `rftrace record`.
    pub recorded_command: Option<f64>,
    /// The same for the whole kernel with muting.
    pub muted: Option<f64>,
}

#[cfg(target_arch = "x86_64")]
mod x86_64 {
    use super::Goals;

    pub const GOALS: Goals = Goals {
        function: Some(8.0),
        function_graph: Some(6.0),
        inside_root: Some(4.0),
        outermost: Some(3.0),
        unlisted_task: Some(0.91),
        line: Some(5.0),
        setting: Some(1.1),
        other_tasks: Some(1.35),
        outside_roots: Some(1.5),
        recorded_command: Some(12.0),
        muted: Some(2.0),
    };

    /// ftrace's default clock, and its fastest.
    pub const CLOCKS: [&str; 2] = ["local", "x86-tsc"];
    pub const SYSCALL_PREFIX: &str = "__x64_sys_";
    pub const COUNTER: &str = "rdtsc";

    pub fn read_counter() -> u64 {
        // SAFETY: Every x86-64 CPU has the instruction.
        unsafe { std::arch::x86_64::_rdtsc() }
    }
}

#[cfg(target_arch = "aarch64")]
mod arm64 {
    use super::Goals;

    pub const GOALS: Goals = Goals {
        function: Some(4.5),
        function_graph: Some(3.0),
        inside_root: None,
        outermost: None,
        unlisted_task: None,
        line: None,
        setting: None,
        other_tasks: None,
        outside_roots: None,
        recorded_command: None,
        muted: None,
    };

    /// ftrace's default clock, and its nearest to a bare read of the counter. Either can be faster.
    pub const CLOCKS: [&str; 2] = ["local", "mono_raw"];
    pub const SYSCALL_PREFIX: &str = "__arm64_sys_";
    pub const COUNTER: &str = "reading cntvct_el0";

    pub fn read_counter() -> u64 {
        let ticks;
        // SAFETY: Linux lets every process read this register, and neither instruction touches memory.
        unsafe { std::arch::asm!("isb", "mrs {}, cntvct_el0", out(reg) ticks, options(nostack)) };
        ticks
    }
}
