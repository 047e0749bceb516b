// SPDX-License-Identifier: MIT OR Apache-2.0

//! From a call's return address to its [`CallSite`], and [`ShownSite`], which is that as text:
//!
//! ```text
//! from fs/namei.c:2810 > walk_component fs/namei.c:2290 > lookup_fast fs/namei.c:1853
//! ```

use crate::{names::file_and_line, show::escaped};
use rftrace_debuginfo::{is_same_function, CallSite, LoadedFile};
use rftrace_format::record::ReturnAddress;
use std::{fmt, rc::Rc};

/// The traced call around another.
#[derive(Clone, Copy)]
pub(crate) struct Caller {
    /// An address in its function.
    pub(crate) address: u64,
    pub(crate) from: Option<ReturnAddress>,
}

/// Where `callee` was called. `file_at` gives the file that holds an address.
pub(crate) fn call_site(
    from: ReturnAddress,
    callee: &str,
    caller: Option<Caller>,
    file_at: impl FnOnce(u64) -> Option<Rc<LoadedFile>>,
) -> Option<CallSite> {
    if !from.is_tail_call() {
        return file_at(from.call_address())?.call(from.address(), callee);
    }
    // Another tracer's frame also makes a tail call known. The caller then returns elsewhere.
    let has_jumped = |it: &Caller| it.from.is_some_and(|it| it.address() == from.address());
    let site = match caller.filter(has_jumped) {
        Some(caller) => file_at(caller.address)?.tail_call(caller.address, callee),
        None => None,
    };
    Some(site.unwrap_or(CallSite {
        is_tail_call: true,
        ..CallSite::default()
    }))
}

/// The site of a call, or what the sites of several calls have in common. It is safe to print.
#[derive(Clone, Debug)]
pub(crate) struct ShownSite {
    site: Rc<CallSite>,
    /// Whether the first frame is the function that is shown around the call, and so needs no name.
    is_in_parent: bool,
    /// If the calls have several sites, how many frames those share.
    shared: Option<usize>,
}

impl ShownSite {
    /// `parent` names the function that is shown around the call.
    pub(crate) fn new(site: Rc<CallSite>, parent: Option<&str>) -> Self {
        let names = site.frames.first().zip(parent);
        Self {
            is_in_parent: names.is_some_and(|(first, it)| is_same_function(&first.function, it)),
            site,
            shared: None,
        }
    }

    /// The site of two calls that share a line. It is unknown if either's is.
    pub(crate) fn of_both(first: Option<Self>, second: Option<Self>) -> Option<Self> {
        let (mut first, second) = first.zip(second)?;
        if first.site != second.site || second.shared.is_some() {
            let pairs = first.frames().iter().zip(second.frames());
            first.shared = Some(pairs.take_while(|(a, b)| a == b).count());
        }
        Some(first)
    }

    fn frames(&self) -> &[rftrace_debuginfo::Frame] {
        &self.site.frames[..self.shared.unwrap_or(self.site.frames.len())]
    }

    /// The text without the word `from`, for formats that name their fields.
    pub(crate) fn place(&self) -> String {
        let frame = |(index, frame): (usize, &rftrace_debuginfo::Frame)| match index {
            0 if self.is_in_parent => file_and_line(&frame.source),
            _ => format!(
                "{} {}",
                escaped(&frame.function),
                file_and_line(&frame.source)
            ),
        };
        let mut frames = Vec::from_iter(self.frames().iter().enumerate().map(frame));
        match (self.shared, &self.site.via) {
            (Some(0), _) => return "several places".into(),
            (Some(_), _) => frames.push("...".into()),
            (None, Some(via)) => frames.push(escaped(via).into()),
            (None, None) => {}
        }
        match frames.join(" > ") {
            text if text.is_empty() => "a tail call".into(),
            text if self.site.is_tail_call && self.shared.is_none() => text + ", a tail call",
            text => text,
        }
    }
}

impl fmt::Display for ShownSite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "from {}", self.place())
    }
}
