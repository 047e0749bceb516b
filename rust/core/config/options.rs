// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`TraceOption`] lists the options in `trace_options` and `options/`.

/// Declares [`TraceOption`] from its variants' names, defaults and help lines.
macro_rules! options {
    ($($variant:ident $name:literal $default:literal $help:literal)*) => {
        /// One option.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum TraceOption {
            $(#[doc = $help] $variant,)*
        }

        impl TraceOption {
            /// Every option.
            pub const ALL: &'static [Self] = &[$(Self::$variant),*];

            /// The option's name.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// What the option does when it is on.
            pub const fn help(self) -> &'static str {
                match self { $(Self::$variant => $help,)* }
            }
        }

        impl Default for Options {
            fn default() -> Self {
                Self(0)$(.with(TraceOption::$variant, $default))*
            }
        }
    };
}

options! {
    PrintParent "print-parent" true "Show each function's caller"
    SymOffset "sym-offset" false "Show offsets and sizes with the names of calls and stacks"
    Overwrite "overwrite" true "When a buffer is full, lose the oldest events and not the newest"
    IrqInfo "irq-info" true "Show the flags column"
    LatencyFormat "latency-format" false "Show times since the trace was cleared; record and show flags in call graphs"
    FunctionFork "function-fork" false "Add the children of listed tasks to their lists"
    PauseOnTrace "pause-on-trace" false "Pause recording while trace is open"
    StackTrace "func_stack_trace" false "Record a stack trace with each call of a filtered function"
    Arguments "func-args" false "Record and show the argument registers of each call"
    NoRepeats "func-no-repeats" false "Show a run of equal calls as one, with a count"
    GraphCpu "funcgraph-cpu" true "Show the CPU column"
    GraphOverhead "funcgraph-overhead" true "Mark long durations"
    GraphProc "funcgraph-proc" false "Show the task on every line"
    GraphDuration "funcgraph-duration" true "Show the duration column"
    GraphAbstime "funcgraph-abstime" false "Show the time on every line"
    GraphIrqs "funcgraph-irqs" true "Record calls made by hardware interrupts"
    GraphTail "funcgraph-tail" false "Name every closing brace"
    GraphEarlier "funcgraph-earlier" false "Record and show the calls that began before the trace"
    GraphStack "funcgraph-stack" false "Record a stack trace ahead of each task's outermost calls"
    GraphArguments "funcgraph-args" false "Record and show the argument registers in call graphs"
    GraphRetval "funcgraph-retval" false "Record and show return values"
    GraphRetvalHex "funcgraph-retval-hex" false "Show errors in hexadecimal too"
    GraphRetaddr "funcgraph-retaddr" false "Record and show where each call was made"
    SleepTime "sleep-time" true "Count the time that a task is off its CPU in durations"
    CallGraphParts "call-graph-parts" false "Show runnable, interrupt and tracing time in call_graph and function_stats"
    RecordSched "record-sched" false "Put switches, wakeups, interrupts and changes of tasks in raw pages"
    RecordErrors "record-errors" false "Put the errors that programs get in raw pages, if capture_when wants them"
    SubtractOverhead "subtract-overhead" true "Measure what tracing adds to durations, and take it out"
}

impl TraceOption {
    /// The option with this name.
    pub fn named(name: &[u8]) -> Option<Self> {
        Self::ALL
            .iter()
            .copied()
            .find(|option| option.name().as_bytes() == name)
    }

    /// Parses `NAME` or `noNAME`.
    pub fn parse(word: &[u8]) -> Option<(Self, bool)> {
        match word.strip_prefix(b"no") {
            Some(name) => Some((Self::named(name)?, false)),
            None => Some((Self::named(word)?, true)),
        }
    }
}

/// The options that are on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options(u32);

impl Options {
    /// Whether an option is on.
    #[inline]
    pub fn has(self, option: TraceOption) -> bool {
        self.0 & (1 << option as u32) != 0
    }

    /// A copy with one option turned on or off.
    #[must_use]
    pub fn with(self, option: TraceOption, is_on: bool) -> Self {
        let shift = option as u32;
        Self(self.0 & !(1 << shift) | (u32::from(is_on) << shift))
    }
}
