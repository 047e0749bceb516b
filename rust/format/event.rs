// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The kernel's trace events that `set_event` can enable: an [`EventId`] says which, and
//! [`Fields`] holds what ftrace prints for it.
//!
//! The [scheduler's records](crate::sched) come from the same tracepoints, but serve the account of
//! time: they follow the task filters, and lack the names and priorities that the text needs.

use crate::sched::VECTOR_EVENTS;

/// The most words that an event's [`Fields`] take.
pub const MAX_FIELD_WORDS: usize = 1 + IRQ_NAME_WORDS;
/// The room for the name of an interrupt's handler. A name is cut to 63 bytes.
pub const IRQ_NAME_WORDS: usize = 8;

/// An event's id is its index here, which is part of the raw format.
const EVENTS: [(&str, &str, Class); 10] = [
    ("sched", "sched_switch", Class::Switch),
    ("sched", "sched_waking", Class::Wakeup),
    ("sched", "sched_wakeup", Class::Wakeup),
    ("sched", "sched_wakeup_new", Class::Wakeup),
    ("irq", "irq_handler_entry", Class::IrqEntry),
    ("irq", "irq_handler_exit", Class::IrqExit),
    ("irq", "softirq_entry", Class::Softirq),
    ("irq", "softirq_exit", Class::Softirq),
    ("irq", "softirq_raise", Class::Softirq),
    ("nmi", "nmi_handler", Class::Nmi),
];
/// The id of the first of [`VECTOR_EVENTS`].
const FIRST_VECTOR: usize = 32;

/// The events of a class share their tracepoint's prototype and their variant of [`Fields`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Class {
    Switch,
    Wakeup,
    IrqEntry,
    IrqExit,
    Softirq,
    Vector,
    Nmi,
}

/// One of the events that this version knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EventId(u8);

impl EventId {
    /// Every event's number is below this.
    pub const LIMIT: u8 = 64;

    /// The event with this number, if there is one.
    pub fn new(number: u8) -> Option<Self> {
        describe(number).map(|_| Self(number))
    }

    /// Every event, with those of one system together.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..Self::LIMIT).filter_map(Self::new)
    }

    /// The event's number in records.
    #[inline(always)]
    pub fn number(self) -> u8 {
        self.0
    }

    /// The event's system, such as `sched`.
    pub fn system(self) -> &'static str {
        self.description().0
    }

    /// The name of the event and of its tracepoint, such as `sched_switch`.
    pub fn name(self) -> &'static str {
        self.description().1
    }

    /// The event's class.
    pub fn class(self) -> Class {
        self.description().2
    }

    fn description(self) -> (&'static str, &'static str, Class) {
        // `new` has checked the number.
        describe(self.0).unwrap_or(EVENTS[0])
    }
}

fn describe(number: u8) -> Option<(&'static str, &'static str, Class)> {
    match usize::from(number).checked_sub(FIRST_VECTOR) {
        Some(vector) => Some(("irq_vectors", VECTOR_EVENTS.get(vector)?, Class::Vector)),
        None => EVENTS.get(usize::from(number)).copied(),
    }
}

/// A task, as the scheduler's events show it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskFields {
    /// The task's name, in little-endian words, up to the first zero byte.
    pub name: [u64; 2],
    /// The thread id, in the initial pid namespace.
    pub pid: u32,
    /// The kernel's priority: 120 by default, lower for more urgent tasks, and -1 for deadlines.
    pub priority: i32,
}

impl TaskFields {
    #[inline(always)]
    fn encode(self) -> [u64; 3] {
        let [head, tail] = self.name;
        [
            head,
            tail,
            u64::from(self.pid) | (u64::from(self.priority as u32) << 32),
        ]
    }

    fn decode([head, tail, numbers]: [u64; 3]) -> Self {
        Self {
            name: [head, tail],
            pid: numbers as u32,
            priority: (numbers >> 32) as i32,
        }
    }
}

/// The state in which a task is switched out: the kernel's `task_state_index`, or
/// [`Self::PREEMPTED`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskState(pub u8);

impl TaskState {
    /// The task has been preempted, whatever state it had set.
    pub const PREEMPTED: Self = Self(9);

    /// The state as `sched_switch` prints it.
    pub fn letters(self) -> &'static str {
        const LETTERS: [&str; 10] = ["R", "S", "D", "T", "t", "X", "Z", "P", "I", "R+"];
        LETTERS.get(usize::from(self.0)).unwrap_or(&"?")
    }
}

/// What an event says. There is a variant for each [`Class`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fields {
    /// A context switch.
    Switch {
        /// The task that is switched out.
        prev: TaskFields,
        /// The state of `prev`.
        state: TaskState,
        /// The task that is switched in.
        next: TaskFields,
    },
    /// A step in waking a task.
    Wakeup {
        /// The task that is woken.
        task: TaskFields,
        /// The CPU that the task is assigned to at this step.
        target_cpu: u32,
    },
    /// A device's interrupt handler begins.
    IrqEntry {
        /// The number in `/proc/interrupts`.
        irq: u32,
        /// The handler's name, in little-endian words, up to the first zero byte.
        name: [u64; IRQ_NAME_WORDS],
    },
    /// A device's interrupt handler has returned.
    IrqExit {
        /// The number in `/proc/interrupts`.
        irq: u32,
        /// Whether the handler has claimed the interrupt.
        is_handled: bool,
    },
    /// The soft interrupt with this number is raised, begins or ends.
    Softirq(u32),
    /// The handler of this x86 system vector begins or ends.
    Vector(u32),
    /// One of the NMI handlers has returned.
    Nmi {
        /// The handler's address.
        handler: u64,
        /// How long the handler ran.
        nanoseconds: i64,
        /// How many sources the handler has served.
        handled: i32,
    },
}

impl Fields {
    /// Writes the fields at the start of `words`, and returns how many words they take.
    #[inline(always)]
    pub(crate) fn encode(&self, words: &mut [u64; MAX_FIELD_WORDS]) -> usize {
        #[inline(always)]
        fn put<const N: usize>(words: &mut [u64; MAX_FIELD_WORDS], values: [u64; N]) -> usize {
            if let Some(start) = words.first_chunk_mut() {
                *start = values;
            }
            N
        }
        match *self {
            Self::Switch { prev, state, next } => {
                let ([a, b, c], [d, e, f]) = (prev.encode(), next.encode());
                put(words, [a, b, c, state.0.into(), d, e, f])
            }
            Self::Wakeup { task, target_cpu } => {
                let [a, b, c] = task.encode();
                put(words, [a, b, c, target_cpu.into()])
            }
            Self::IrqEntry { irq, name } => {
                let [first, rest @ ..] = words;
                (*first, *rest) = (irq.into(), name);
                MAX_FIELD_WORDS
            }
            Self::IrqExit { irq, is_handled } => put(words, [irq.into(), is_handled.into()]),
            Self::Softirq(number) | Self::Vector(number) => put(words, [number.into()]),
            Self::Nmi {
                handler,
                nanoseconds,
                handled,
            } => put(words, [handler, nanoseconds as u64, handled as u64]),
        }
    }

    /// Decodes the payload of an event of this class, unless it is too short.
    pub fn decode(class: Class, payload: &[u64]) -> Option<Self> {
        Some(match (class, payload) {
            (Class::Switch, &[a, b, c, state, d, e, f, ..]) => Self::Switch {
                prev: TaskFields::decode([a, b, c]),
                state: TaskState(state as u8),
                next: TaskFields::decode([d, e, f]),
            },
            (Class::Wakeup, &[a, b, c, target_cpu, ..]) => Self::Wakeup {
                task: TaskFields::decode([a, b, c]),
                target_cpu: target_cpu as u32,
            },
            (Class::IrqEntry, [irq, name @ ..]) => Self::IrqEntry {
                irq: *irq as u32,
                name: *name.first_chunk()?,
            },
            (Class::IrqExit, &[irq, is_handled, ..]) => Self::IrqExit {
                irq: irq as u32,
                is_handled: is_handled != 0,
            },
            (Class::Softirq, &[number, ..]) => Self::Softirq(number as u32),
            (Class::Vector, &[number, ..]) => Self::Vector(number as u32),
            (Class::Nmi, &[handler, nanoseconds, handled, ..]) => Self::Nmi {
                handler,
                nanoseconds: nanoseconds as i64,
                handled: handled as i32,
            },
            _ => return None,
        })
    }
}
