// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The table of an instance's settings. The files, `README` and the tests take their lists from it.
//!
//! A [`Setting`] is a file with one value, which [`Config`] holds. A [`List`] is a file of words.
//! The switches in `options/` are declared in [`options`](super::options).

use super::{
    events::EventSet,
    input::{number, InputError},
    muting::ShortLimit,
    options::Options,
    tiers::HotAction,
};
use crate::{
    probe::{call_graph::MAX_TREE_WORDS, flags::TraceFlags},
    read::text::Layout,
};
use core::{fmt, ops::RangeInclusive};
use rftrace_format::tree::MAX_CELLS;

/// A call takes one of a tree's cells, or three with its arguments.
pub const CELLS_PER_KB: u64 = 32;
/// How many words the `_kb` settings count as one.
pub const WORDS_PER_KB: usize = 1024 / 8;
/// The default of `buffer_size_kb`. Each CPU has its own, so [`Config`] does not hold it.
pub const DEFAULT_BUFFER_KB: u64 = 1408;
/// The values that `buffer_size_kb` takes.
pub const BUFFER_KB: RangeInclusive<u64> = 1..=4_000_000;

/// Declares [`Setting`] and [`Config`]. A row is `Variant field: type = default, parser, help;`, and
/// the field's name is the file's.
macro_rules! settings {
    ($($variant:ident $field:ident: $type:ty = $default:expr, $parse:expr, $help:literal;)*) => {
        /// A file that holds one value.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Setting {
            $(#[doc = $help] $variant,)*
        }

        impl Setting {
            /// Every one.
            pub const ALL: &'static [Self] = &[$(Self::$variant),*];

            /// Its file's name.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => stringify!($field),)*
                }
            }

            /// Its line in `README`.
            pub const fn help(self) -> &'static str {
                match self {
                    $(Self::$variant => $help,)*
                }
            }
        }

        /// The values of an instance's settings and options.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct Config {
            $(#[doc = $help] pub $field: $type,)*
            /// The switches in `options/`.
            pub options: Options,
            /// The trace events that are enabled.
            pub events: EventSet,
        }

        impl Default for Config {
            fn default() -> Self {
                Self { $($field: $default,)* options: Options::default(), events: EventSet::default() }
            }
        }

        impl Config {
            /// What a setting's file shows.
            pub fn get(&self, setting: Setting) -> &dyn fmt::Display {
                match setting {
                    $(Setting::$variant => &self.$field,)*
                }
            }

            /// Takes what was written to a setting's file, or changes nothing.
            pub fn set(&mut self, setting: Setting, value: &[u8]) -> Result<(), InputError> {
                match setting {
                    $(Setting::$variant => self.$field = $parse(value)?,)*
                }
                Ok(())
            }
        }
    };
}

settings! {
    CurrentTracer current_tracer: Tracer = Tracer::Nop, Tracer::parse,
        "What is recorded; changing it clears the buffers";
    TraceClock trace_clock: TraceClock = TraceClock::Local, TraceClock::parse,
        "local, or mono for CLOCK_MONOTONIC; changing it clears the buffers";
    MaxGraphDepth max_graph_depth: u64 = 0, within(0..=u32::MAX.into()),
        "How many levels of calls to follow; 0 for all";
    TracingThresh tracing_thresh: u64 = 0, within(0..=u64::MAX / 1000),
        "Graph only the returns of calls of this many microseconds";
    CallGraphSize call_graph_size_kb: u64 = 8192, within(1..=(MAX_TREE_WORDS / WORDS_PER_KB) as u64),
        "How many kilobytes each CPU's tree has; changing it resets";
    InFlightSize in_flight_size_kb: u64 = 2048, within(4..=1 << 20),
        "Kilobytes for each CPU's open calls; it grows with the work unless set below 2048";
    CaptureAction capture_action: CaptureAction = CaptureAction::None, CaptureAction::parse,
        "What capture does after keeping a call: none, snapshot or traceoff";
    CaptureTreeSize capture_tree_kb: u64 = 512, within(1..=u64::from(MAX_CELLS) / CELLS_PER_KB),
        "How many kilobytes one tree may have, at 32 bytes a call, before it is folded";
    HotAction hot_action: HotAction = HotAction::Off, HotAction::parse,
        "off; mute hot, short functions; or promote hot ones from counting to tracing";
    HotThreshold hot_threshold: u64 = 1000, within(1..=u64::MAX),
        "How many calls make a function hot";
    HotShorterThan hot_shorter_than_ns: ShortLimit = ShortLimit::Auto, ShortLimit::parse,
        "The mean duration below which a hot function is muted; auto follows the cost of a traced call";
}

fn within(range: RangeInclusive<u64>) -> impl FnOnce(&[u8]) -> Result<u64, InputError> {
    |value| number(value, range)
}

/// A file that holds a list of words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum List {
    /// Of functions.
    Functions(FunctionList),
    /// Of pids.
    Tasks(TaskList),
    /// Of conditions for `capture`.
    Conditions,
    /// Of trace events.
    Events,
    /// Of fetch programs and their functions.
    Programs,
}

impl List {
    /// Every one, with its file's name and its line in `README`.
    #[rustfmt::skip]
    pub const ALL: &'static [(Self, &'static str, &'static str)] = &[
        (Self::Functions(FunctionList::Filter), "set_ftrace_filter",
            "Trace only these functions; also takes commands"),
        (Self::Functions(FunctionList::Notrace), "set_ftrace_notrace",
            "Never trace these functions"),
        (Self::Functions(FunctionList::GraphFunction), "set_graph_function",
            "Graph only these functions and what they call"),
        (Self::Functions(FunctionList::GraphNotrace), "set_graph_notrace",
            "Graph neither these functions nor what they call"),
        (Self::Tasks(TaskList::Threads), "set_ftrace_pid",
            "Trace only the threads with these ids"),
        (Self::Tasks(TaskList::ExcludedThreads), "set_ftrace_notrace_pid",
            "Never trace the threads with these ids"),
        (Self::Tasks(TaskList::Processes), "set_process",
            "Trace only these processes, with all their threads"),
        (Self::Conditions, "capture_when",
            "Which calls capture keeps: slower_than 5ms, error, errno ENOENT"),
        (Self::Programs, "set_fetch",
            "Programs that record values or test conditions: =HEX, and then its functions"),
        (Self::Events, "set_event", "Record these trace events: SYSTEM:EVENT, SYSTEM:* or EVENT"),
    ];

    /// Its file's name.
    pub fn name(self) -> &'static str {
        let row = Self::ALL.iter().find(|(list, ..)| *list == self);
        row.map_or("", |(_, name, _)| name)
    }
}

/// A list of functions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FunctionList {
    /// `set_ftrace_filter`
    Filter,
    /// `set_ftrace_notrace`
    Notrace,
    /// `set_graph_function`
    GraphFunction,
    /// `set_graph_notrace`
    GraphNotrace,
}

impl FunctionList {
    /// Every one.
    pub const ALL: [Self; 4] = [
        Self::Filter,
        Self::Notrace,
        Self::GraphFunction,
        Self::GraphNotrace,
    ];
}

/// A list of pids.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskList {
    /// `set_ftrace_pid`
    Threads,
    /// `set_ftrace_notrace_pid`
    ExcludedThreads,
    /// `set_process`
    Processes,
}

impl TaskList {
    /// Every one.
    pub const ALL: [Self; 3] = [Self::Threads, Self::ExcludedThreads, Self::Processes];

    /// The flag that is set unless the list is clear.
    #[inline(always)]
    pub fn flag(self) -> TraceFlags {
        match self {
            Self::Threads => TraceFlags::THREADS,
            Self::ExcludedThreads => TraceFlags::EXCLUDED_THREADS,
            Self::Processes => TraceFlags::PROCESSES,
        }
    }
}

choices! {
    /// A value of `current_tracer`, in the order of `available_tracers`. Scripts expect `nop` last.
    Tracer, InputError::NotListedIn("available_tracers");
    Capture "capture", CallGraph "call_graph", FunctionGraph "function_graph", Function "function", Nop "nop"
}

impl Tracer {
    /// Whether it hooks returns through fgraph.
    pub fn uses_fgraph(self) -> bool {
        !matches!(self, Self::Nop | Self::Function)
    }

    /// Whether it keeps each task's open calls, rather than writing an event for each.
    pub fn has_shadow_stacks(self) -> bool {
        matches!(self, Self::CallGraph | Self::Capture)
    }

    /// How `trace` shows its events.
    pub fn layout(self) -> Layout {
        if self.uses_fgraph() {
            Layout::Graph
        } else {
            Layout::Flat
        }
    }
}

choices! {
    /// What `capture` does once it has kept a tree.
    CaptureAction, InputError::Invalid("not none, snapshot or traceoff");
    None "none", Snapshot "snapshot", TraceOff "traceoff"
}

/// A value of `trace_clock`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TraceClock {
    /// The CPU's counter, on the scale of ftrace's `local` clock.
    Local,
    /// `CLOCK_MONOTONIC`.
    Mono,
}

impl TraceClock {
    fn parse(name: &[u8]) -> Result<Self, InputError> {
        match name {
            b"local" => Ok(Self::Local),
            b"mono" => Ok(Self::Mono),
            _ => Err(InputError::NotListedIn("trace_clock")),
        }
    }
}

/// As in ftrace, the file lists all clocks and puts brackets around the chosen one.
impl fmt::Display for TraceClock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Local => "[local] mono",
            Self::Mono => "local [mono]",
        })
    }
}
