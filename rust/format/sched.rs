// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the scheduler probe reports: context switches, wakeups, interrupts and the lives of tasks.

use crate::record::Call;
use core::fmt;

macro_rules! vectors {
    ($($name:literal)*) => {
        /// The x86 system vectors. A vector's index in this list is part of the raw format.
        pub const VECTORS: [&str; 11] = [$($name),*];
        /// The two tracepoints of each of [`VECTORS`].
        pub(crate) const VECTOR_EVENTS: [&str; 2 * VECTORS.len()] =
            [$(concat!($name, "_entry"), concat!($name, "_exit")),*];
    };
}

vectors! {
    "local_timer" "reschedule" "call_function" "call_function_single" "irq_work" "x86_platform_ipi"
    "spurious_apic" "error_apic" "threshold_apic" "deferred_error_apic" "thermal_apic"
}

/// The handlers that do the vectors' work on arm64. Their indexes follow those of [`VECTORS`].
const ARM64_HANDLERS: [&str; 2] = ["arch_timer", "IPI"];

/// The kernel's `softirq_to_name`.
pub const SOFTIRQS: [&str; 10] = [
    "HI", "TIMER", "NET_TX", "NET_RX", "BLOCK", "IRQ_POLL", "TASKLET", "SCHED", "HRTIMER", "RCU",
];

/// A task's scheduling state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunState {
    /// On a CPU.
    Running,
    /// Waiting for a CPU, as after a preemption.
    Runnable,
    /// Blocked until an event or a signal: `S` in `ps`.
    Sleeping,
    /// Blocked until an event: `D` or `I`.
    Uninterruptible,
    /// Stopped, traced, parked or frozen.
    Stopped,
    /// Exited, and switched out for the last time.
    Dead,
}

impl RunState {
    /// The inverse of `as u8`. A state from a later version counts as [`Self::Stopped`].
    #[inline(always)]
    pub fn from_number(number: u8) -> Self {
        match number {
            0 => Self::Running,
            1 => Self::Runnable,
            2 => Self::Sleeping,
            3 => Self::Uninterruptible,
            5 => Self::Dead,
            _ => Self::Stopped,
        }
    }

    /// Whether the task needs a wakeup before it can run.
    #[inline(always)]
    pub fn is_blocked(self) -> bool {
        !matches!(self, Self::Running | Self::Runnable)
    }
}

/// The source of an interrupt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interrupt {
    /// A device, by its number in `/proc/interrupts`.
    Device(u32),
    /// A system vector, by its index in [`VECTORS`], or arm64's timer or IPI.
    Vector(u32),
    /// A soft interrupt, by the kernel's number for it.
    Softirq(u32),
    /// A non-maskable interrupt.
    Nmi,
    /// The scheduler, while it preempts the task and while it resumes it.
    Preemption,
}

impl Interrupt {
    const KIND_SHIFT: u32 = 30;

    /// The source of arm64's interrupt `irq`, whose handler has this `name` in little-endian words.
    /// The timer's number varies with the machine, and `/proc/interrupts` hides those of IPIs.
    #[inline(always)]
    pub fn of_arm64_handler(irq: u32, name: [u64; 2]) -> Self {
        const TIMER: [u64; 2] = [
            u64::from_le_bytes(*b"arch_tim"),
            u64::from_le_bytes(*b"er\0\0\0\0\0\0"),
        ];
        const IPI: [u64; 2] = [u64::from_le_bytes(*b"IPI\0\0\0\0\0"), 0];
        const FIRST: u32 = VECTORS.len() as u32;
        match name {
            TIMER => Self::Vector(FIRST),
            IPI => Self::Vector(FIRST + 1),
            _ => Self::Device(irq),
        }
    }

    /// Packs the kind into the top two bits, and the number into the others.
    #[inline(always)]
    pub fn bits(self) -> u32 {
        let (kind, number) = match self {
            Self::Device(number) => (0, number),
            Self::Vector(number) => (1, number),
            Self::Softirq(number) => (2, number),
            Self::Nmi => (3, 0),
            Self::Preemption => (3, 1),
        };
        (kind << Self::KIND_SHIFT) | (number % (1 << Self::KIND_SHIFT))
    }

    /// The inverse of [`Self::bits`].
    #[inline(always)]
    pub fn from_bits(bits: u32) -> Self {
        let number = bits % (1 << Self::KIND_SHIFT);
        match bits >> Self::KIND_SHIFT {
            0 => Self::Device(number),
            1 => Self::Vector(number),
            2 => Self::Softirq(number),
            _ if number == 1 => Self::Preemption,
            _ => Self::Nmi,
        }
    }
}

/// Reads `irq 24`, `irq local_timer`, `softirq NET_RX`, `NMI` or `preemption`.
impl fmt::Display for Interrupt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, number, name) = match *self {
            Self::Device(number) => ("irq", number, None),
            Self::Vector(number) => {
                let mut names = VECTORS.iter().chain(&ARM64_HANDLERS);
                ("irq", number, names.nth(number as usize))
            }
            Self::Softirq(number) => ("softirq", number, SOFTIRQS.get(number as usize)),
            Self::Nmi => return f.write_str("NMI"),
            Self::Preemption => return f.write_str("preemption"),
        };
        match name {
            Some(name) => write!(f, "{kind} {name}"),
            None => write!(f, "{kind} {number}"),
        }
    }
}

/// A task's ids, besides the thread id that its sync record has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TaskIds {
    /// The process id, in the initial pid namespace.
    pub process: u32,
    /// The thread id in the pid namespace of whoever started the recording, or 0 if it has none
    /// there.
    pub local_thread: u32,
    /// The process id in that namespace, or 0.
    pub local_process: u32,
}

/// A step in a task's life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskChange {
    /// The task existed when recording began.
    Present,
    /// The task has been created. An earlier task with its thread id has ended.
    Fork,
    /// The task is about to `exec`. If it is not its process's leader, it then takes the leader's
    /// id.
    Exec,
    /// The task is renamed to the name in the sync record.
    Rename,
}

/// A record of the scheduler probe. None counts as an event.
///
/// The task of a [`Self::SwitchIn`], a [`Self::Task`], a [`Self::Stack`], a [`Self::Unreturned`] or a
/// [`Self::Holder`] is the one that the record is about, which need not be running on the record's CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SchedRecord {
    /// The task is switched out. A few more of its calls can follow the record.
    SwitchOut {
        /// The task's state.
        state: RunState,
        /// How many traced calls are open, those from before the trace included.
        depth: u32,
        /// The thread id of the task that is switched in.
        next: u32,
    },
    /// The task is switched in.
    SwitchIn(TaskIds),
    /// The task, or an interrupt on top of it, wakes a traced task. The waker need not be traced.
    /// The payload, if there is one, is a [`Waker`](crate::wait::Waker).
    Wakeup {
        /// The thread id of the task that is woken.
        woken: u32,
        /// Whether the waker is an interrupt.
        in_interrupt: bool,
    },
    /// An interrupt's handler begins. Interrupts nest, and their calls may be traced as well.
    InterruptEntry(Interrupt),
    /// The innermost handler ends.
    InterruptExit(Interrupt),
    /// An NMI's handler has just ended, after so many nanoseconds.
    Nmi(u64),
    /// Describes the task.
    Task(TaskChange, TaskIds),
    /// The task's stack when recording begins or ends. The payload is the ids of the traced
    /// functions on it, the outermost first; a running task has none.
    Stack {
        /// The task's state.
        state: RunState,
        /// Whether recording ends here.
        is_last: bool,
    },
    /// As recording ends, a call has passed the threshold and has not returned.
    Unreturned {
        /// The call.
        call: Call,
        /// The call's nanoseconds so far.
        duration: u64,
        /// The tracing overhead in `duration`.
        overhead: u64,
    },
    /// The task is blocked on a lock. The payload is its [`Holder`](crate::wait::Holder).
    Holder,
}

#[test]
fn arm64s_timer_and_ipis_go_by_their_names() {
    let source = |name: &str| {
        let mut words = crate::record::marker_payload(name.as_bytes());
        let name = [(); 2].map(|()| words.next().unwrap_or(0));
        Interrupt::from_bits(Interrupt::of_arm64_handler(13, name).bits()).to_string()
    };
    let names = ["arch_timer", "IPI", "arch_timer_mem", "virtio0"].map(source);
    assert_eq!(names, ["irq arch_timer", "irq IPI", "irq 13", "irq 13"]);
}
