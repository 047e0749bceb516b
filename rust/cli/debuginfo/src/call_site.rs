// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`CallSite`] is the place in the source from which a function was reached.

use rftrace_file::Source;

/// A function, and the line that it is at.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// Its name in the source.
    pub function: String,
    /// The line of its call of the next one.
    pub source: Source,
}

/// Where a call was made.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct CallSite {
    /// The function that has the instruction, and then those inlined in it. There are none for a tail
    /// call that may have been made in several places.
    pub frames: Vec<Frame>,
    /// The function that the line names, if that is not the callee but has jumped to it.
    pub via: Option<String>,
    /// The instruction is a jump, so the caller has ended with it.
    pub is_tail_call: bool,
}

/// Whether two names are of one function. Each may be a symbol such as `f.isra.0 [module]` or
/// `crate::f`, or a name in the source.
pub fn is_same_function(first: &str, second: &str) -> bool {
    name_in_source(first) == name_in_source(second)
}

fn name_in_source(symbol: &str) -> &str {
    let last = symbol.rsplit("::").next().unwrap_or(symbol);
    last.split(['.', ' ', '<']).next().unwrap_or(last)
}
