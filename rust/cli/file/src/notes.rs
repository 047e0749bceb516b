// SPDX-License-Identifier: MIT OR Apache-2.0

//! Notes: all that a file holds besides pages. They may come in any order, before, between or after
//! the pages that they describe. Times are nanoseconds on the pages' clock.
//!
//! The names of the fields are part of the format. A field may be added, if it has a default.

use crate::{arguments::Argument, call_graph::CallGraph, Space};
use rftrace_format::errno::Returns;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// One piece of a recording's metadata.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "note", rename_all = "snake_case")]
pub enum Note {
    /// Replaces any earlier one.
    Recording(Recording),
    /// Adds to the earlier pieces of the same object.
    Object(Object),
    /// Says which process each thread belongs to.
    Threads {
        /// A later one replaces an earlier one with its `tid`.
        threads: Vec<Thread>,
    },
    /// A thread or a process is gone.
    End(End),
    /// Events are missing that no page's header reports. Durations are unaffected.
    Lost {
        /// The number of events.
        events: u64,
    },
    /// Some functions were not traced all the time. Adds to any earlier one.
    Muted {
        /// In any order.
        functions: Vec<Muted>,
    },
    /// What tracing the kernel costs, from some time on.
    Calibration(Calibration),
    /// The sums of the `call_graph` tracer. A file with these has no pages.
    CallGraph(CallGraph),
    /// A limit of the trace that only its recorder knew. Readers show it as a warning.
    Warning {
        /// A sentence without its full stop.
        text: String,
    },
    /// One kind of trace event that was recorded, whether it has fired or not.
    EventFormat(EventFormat),
    /// Constant strings of the kernel that trace events point to. Adds to any earlier one.
    Strings {
        /// Each with its address.
        strings: Vec<(u64, String)>,
    },
    /// A kind from a later version.
    #[serde(other)]
    Unknown,
}

/// Where, when and how a trace was made.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Recording {
    /// The machine's name.
    pub host: String,
    /// The kernel's release.
    pub kernel: String,
    /// The machine's kind, as `uname -m` prints it. A file that has none is from `x86_64`.
    pub architecture: Option<String>,
    /// The traced command and its arguments, if there was one.
    pub command: Vec<String>,
    /// How it ended, as a shell reports that: 128 plus the number of a fatal signal.
    pub exit_status: Option<i32>,
    /// The kernel's tracer, such as `function_graph`; empty if the kernel was not traced.
    pub tracer: String,
    /// The clock's name, as in `trace_clock`.
    pub clock: String,
    /// When recording began, or the trace was extracted, in nanoseconds since 1970.
    pub unix_time_ns: u64,
    /// How many CPUs the machine has.
    pub cpus: u32,
    /// Whether the kernel's pages hold the scheduler probe's records.
    pub has_sched_records: bool,
    /// Whether a program's pages say when its tasks were off the CPU.
    pub has_sleep_records: bool,
    /// The kernel's calls that took less than this many nanoseconds were left out.
    pub threshold_ns: u64,
    /// Whether the durations in the kernel's records leave out sleep, as under `nosleep-time`.
    pub omits_sleep: bool,
    /// Set if the tracer went on running while its buffers were copied, one after the other. Every
    /// stream is complete up to this time, and may end anywhere after it.
    pub complete_until: Option<u64>,
}

/// The layout of one kind of trace event, and how to print it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct EventFormat {
    /// Its group, such as `skb`.
    pub group: String,
    /// The kernel's `format` file.
    pub text: String,
    /// The values of the enumerators that `text` has by name.
    pub constants: BTreeMap<String, i64>,
}

/// What tracing adds to the kernel's calls, as measured under the recording's own settings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Calibration {
    /// The time from which this calibration holds, until a later one does. The first has 0.
    pub since: u64,
    /// The cost of a recorded call.
    pub call: Cost,
    /// The cost of one inside a call that began before the trace.
    pub backfilled_call: Cost,
}

/// The time that tracing adds to one call, in 256ths of a nanosecond.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cost {
    /// The part between the call's own two stamps.
    pub inside: u32,
    /// The rest, which only its callers see.
    pub outside: u32,
}

/// Some symbols of a piece of code: the kernel, a module, a program or a library.
///
/// Pieces with the same `space`, `name` and `since` are one object. Of the objects that have a symbol
/// at an address, an event is named by the one that was loaded last before it and is not yet gone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Object {
    /// The space whose function ids the symbols name.
    pub space: Space,
    /// The module's name or the file's path; empty for the kernel itself.
    pub name: String,
    /// When it was loaded, or 0.
    pub since: u64,
    /// When it was unloaded, once that is known.
    pub until: Option<u64>,
    /// Its GNU build id in hexadecimal, or nothing.
    pub build_id: String,
    /// For the kernel, the address of `_stext`. It tells how far the code lay from where `vmlinux`
    /// has it.
    pub text_address: Option<u64>,
    /// For the kernel, the start of the 2 GiB that its ids refer to. Without one it is x86-64's.
    pub text_base: Option<u64>,
    /// For the kernel, the distribution's package with its debug information; empty if there is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub debug_package: Option<String>,
    /// In any order. A later one replaces an earlier one at its address.
    pub symbols: Vec<Symbol>,
}

/// The name of a range of addresses.
///
/// In the kernel, ids stand for addresses as `rftrace_format::address` says. In any other space an id is
/// its own address.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Symbol {
    /// Its first address.
    pub address: u64,
    /// How many addresses it covers.
    pub size: u64,
    /// As people write it: demangled, and without the module.
    pub name: String,
    /// Where the function is defined.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    /// Set if these ids stand for the function as called from one place. Symbols of one object
    /// with the same name and source are one function.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub called_from: Option<CallSite>,
    /// What it takes and returns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signature: Option<Signature>,
    /// For a program's function, what tracing adds to a call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<Cost>,
}

impl Symbol {
    /// A symbol of which only the name is known.
    pub fn new(address: u64, size: u64, name: impl Into<String>) -> Self {
        Self {
            address,
            size,
            name: name.into(),
            ..Self::default()
        }
    }

    /// How to recognise an error in its return register.
    pub fn returns(&self) -> Returns {
        returns(&self.name, self.signature.as_ref())
    }
}

/// How to recognise an error in the return register of the function with this name and type.
pub fn returns(name: &str, signature: Option<&Signature>) -> Returns {
    let by_name = Returns::by_name(name.as_bytes());
    match signature.map(|signature| &signature.result) {
        _ if by_name != Returns::Unknown => by_name,
        None | Some(Type::Unknown) => Returns::Unknown,
        Some(Type::Void) => Returns::Void,
        Some(Type::Signed { bits: 32 }) => Returns::Int,
        Some(Type::Signed { bits: 64 } | Type::Unsigned { bits: 64 } | Type::Pointer) => {
            Returns::Long
        }
        Some(_) => Returns::Other,
    }
}

/// A line of source code.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Source {
    /// The file's path.
    pub file: String,
    /// From 1; 0 if unknown.
    pub line: u32,
}

/// A place that makes a call.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CallSite {
    /// The function that it is in.
    pub function: String,
    /// The line of the call.
    pub source: Option<Source>,
}

/// As much of a function's type as it takes to print its registers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Signature {
    /// One for each argument register, in order. A parameter that fills two is listed twice, and a
    /// register that is skipped for alignment is [`Type::Void`].
    pub parameters: Vec<Parameter>,
    /// What it returns.
    pub result: Type,
    /// What to print for its arguments, if that is more than `parameters` says.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub arguments: Vec<Argument>,
    /// How to print a result that is recorded as a value, and not as a register.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fetched_result: Option<Argument>,
}

/// An argument register.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Parameter {
    /// Its name in the source.
    pub name: String,
    /// Its type.
    #[serde(rename = "type")]
    pub kind: Type,
}

/// How to read a register.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Type {
    /// It holds nothing.
    Void,
    /// Its low byte is true or false.
    Bool,
    /// Its low bits are a signed number.
    Signed {
        /// The width of the type.
        bits: u8,
    },
    /// Its low bits are an unsigned number.
    Unsigned {
        /// The width of the type.
        bits: u8,
    },
    /// It is an address, or an error in the kernel's `ERR_PTR` form.
    Pointer,
    /// Its low bits are one of some named values.
    Enum {
        /// The width of the type.
        bits: u8,
        /// The names and their values.
        values: Vec<(String, i64)>,
    },
    /// Its low bits are a program's floating-point number.
    Float {
        /// 32, 64, or 80 for the x87's.
        bits: u8,
    },
    /// It is a struct, a union, an array or the kernel's floating-point number, or part of one.
    Struct,
    /// Anything else.
    #[default]
    #[serde(other)]
    Unknown,
}

/// A thread, and the process that it belongs to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Thread {
    /// The id in its sync records.
    pub tid: u32,
    /// Its process.
    pub pid: u32,
    /// Its name, which is used if its sync records have none. For a program's thread that has been
    /// renamed it is the last, which readers show.
    pub name: String,
}

/// The end of a thread, or of all threads of a process. Their open calls end here.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct End {
    /// The thread, or the process.
    pub id: u32,
    /// Whether `id` is a process.
    pub is_process: bool,
    /// The time of the end, which is not before the task's last event.
    pub time: u64,
    /// The signal that killed it. Its open calls are then shown as a backtrace.
    pub signal: Option<i32>,
}

/// A time in which the hot-function tiers left a function untraced: after it was muted, or before
/// it was promoted. Its calls count as their callers' own time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Muted {
    /// The space of the function's ids.
    pub space: Space,
    /// The name of its [`Object`].
    pub object: String,
    /// The name of its [`Symbol`].
    pub name: String,
    /// When the function was muted, or 0 if it was not traced from the start.
    pub since: u64,
    /// When it was traced again, if it was.
    pub until: Option<u64>,
}
