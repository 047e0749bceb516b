// SPDX-License-Identifier: MIT OR Apache-2.0

//! Tells the recorder of a new edge, and works out how its calls are to be traced.

use super::{
    library_calls,
    objects::{self, Objects},
};
use crate::{
    arch::{
        cpu,
        frame::{self, EntryHook, LONGEST_CALL, LONGEST_PROLOGUE},
        probes,
    },
    shared::{
        lock::{Exclusive, Locked},
        session, windows,
    },
    sys::{memory, peek},
};
use core::sync::atomic::Ordering::*;
use rftrace_session::{
    CodeAddress, FrameUse, LossReason, ReturnAddressUse, Rule, Session, Site, Verdict, RUNTIME_SITE,
};

pub static OBJECTS: Locked<Objects> = Locked::new(Objects::new());

/// How a function was entered.
#[derive(Clone, Copy)]
pub enum EntryKind {
    Call(EntryHook),
    /// A jump from the function whose edge has the `callee` `from`.
    TailCall {
        from: usize,
        hook: EntryHook,
    },
    /// Under `-finstrument-functions`, by the address that the hook returns to.
    Instrumented {
        hook_site: usize,
        /// As for a tail call.
        from: Option<usize>,
    },
}

impl EntryKind {
    pub fn key(self) -> u32 {
        match self {
            Self::Call(_) => 0,
            Self::TailCall { from, .. } => from as u32,
            Self::Instrumented { hook_site, .. } => hook_site as u32,
        }
    }
}

/// Flags, and above them [`FrameUse::units`].
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Quirks(u16);

impl Quirks {
    const NONE: Self = Self(0);
    /// Its function [`frame::realigns_stack`].
    pub const REALIGNED: Self = Self(1);
    /// Its return address must stay, so its return is missed.
    pub const KEEPS_RETURN_ADDRESS: Self = Self(2);
    /// So must those of the calls around it, while it runs.
    pub const WALKS_FRAMES: Self = Self(4);
    /// Its function reports its own return, so that it needs no stub.
    pub const EXIT_HOOK: Self = Self(8);
    /// No call has stored its return address, so it is the first function on a stack.
    pub const STARTS_STACK: Self = Self(16);
    const FLAG_BITS: u32 = u16::BITS - FrameUse::UNIT_BITS;

    fn with(self, other: Self, has_it: bool) -> Self {
        Self(self.0 | (other.0 * u16::from(has_it)))
    }

    pub fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// The least size of its function's frame if that has room for a fiber's stack, and otherwise 0.
    pub fn large_frame_bytes(self) -> usize {
        usize::from(self.0 >> Self::FLAG_BITS) * FrameUse::UNIT
    }
}

/// Where `address` is in its file. The first time for a file, its library calls begin to be traced.
pub fn locate(session: &Session, lock: &mut Exclusive<'_>, address: usize) -> CodeAddress {
    let (found, new) = OBJECTS.get(lock).locate(session, address);
    if let Some((object, bias)) = new {
        library_calls::redirect(session, lock, object, bias);
    }
    found
}

fn is_probe(callee: usize) -> bool {
    probes::code_from(probes::traced).contains(&callee)
}

fn rule_of_probe(callee: usize) -> Rule {
    let is_ignored = probes::code_from(probes::ignored).contains(&callee);
    Rule {
        verdict: if is_ignored {
            Verdict::Ignored
        } else {
            Verdict::Root
        },
        is_trigger: false,
        frame: FrameUse::USUAL,
    }
}

/// Describes a call to the recorder. Returns the site's index, and the rule for its function.
pub fn describe(
    session: &'static Session,
    lock: &mut Exclusive<'_>,
    callee: usize,
    caller: usize,
    kind: EntryKind,
) -> Result<(u32, Rule), LossReason> {
    if is_probe(callee) {
        return Ok((RUNTIME_SITE, rule_of_probe(callee)));
    }
    let index = session.next_site().ok_or(LossReason::Sites)?;
    let site = windows::site(session, index).ok_or(LossReason::Memory)?;
    let mut locate = |address| {
        library_calls::import_of(address).unwrap_or_else(|| locate(session, lock, address))
    };
    let function = locate(callee);
    site.caller.store(locate(caller).0, Relaxed);
    let from = match kind {
        EntryKind::Call(_) => None,
        EntryKind::TailCall { from, .. } => {
            site.tail_caller.store(locate(from).0, Relaxed);
            Some(from)
        }
        EntryKind::Instrumented { hook_site, from } => {
            site.hook.store(locate(hook_site).0, Relaxed);
            from
        }
    };
    let mut rule = objects::rule(session, function);
    // An instrumented function that is called through a thunk is in the trace already.
    if from.is_some_and(|thunk| library_calls::leads_to(thunk, callee)) {
        rule.verdict = Verdict::Ignored;
    }
    let needs_plan = session.records_values.load(Relaxed) != 0 && rule.verdict != Verdict::Ignored;
    site.plan
        .store(if needs_plan { Site::PLAN_ASKED } else { 0 }, Relaxed);
    site.function.store(function.0, Release);
    if needs_plan {
        session::await_answer(session, &site.plan, Site::PLAN_ASKED);
    }
    Ok((index, rule))
}

/// Whether a function that returns to `caller` is a signal handler.
pub fn is_signal_return(caller: usize) -> bool {
    // SAFETY: any bytes make code, and what a function will return to stays mapped.
    (unsafe { peek::value(caller) }) == Some(frame::SIGNAL_RETURN)
}

/// Whether `caller` is a return address that a library of fibers has put on a new stack.
fn is_synthetic(caller: usize) -> bool {
    // SAFETY: any bytes make code, and what a function will return to stays mapped.
    match unsafe { peek::value(caller.wrapping_sub(LONGEST_CALL)) } {
        Some(code) => !frame::ends_with_call(code) && !is_signal_return(caller),
        // Code may be execute-only.
        None => !memory::is_mapped(caller & !(memory::PAGE_BYTES - 1)..caller.saturating_add(1)),
    }
}

pub fn quirks(callee: usize, caller: usize, kind: EntryKind, rule: Rule) -> Quirks {
    let common = Quirks::NONE.with(
        Quirks::STARTS_STACK,
        !is_probe(callee) && is_synthetic(caller),
    );
    let (EntryKind::Call(hook) | EntryKind::TailCall { hook, .. }) = kind else {
        return common.with(Quirks::EXIT_HOOK, true);
    };
    let realigns = || {
        // The prologue may begin at the start of its mapping.
        let start = callee.wrapping_sub(LONGEST_PROLOGUE);
        // SAFETY: running code, and what precedes it in its file, stays mapped.
        let read = |start| unsafe { peek::value::<[u8; LONGEST_PROLOGUE]>(start) };
        let code = read(start).or_else(|| read(callee & !(memory::PAGE_BYTES - 1)));
        code.is_some_and(|code| frame::realigns_stack(&code))
    };
    let is_read = rule.frame.reads != ReturnAddressUse::None;
    let frame_size = Quirks(rule.frame.units << Quirks::FLAG_BITS);
    common
        .with(frame_size, rule.verdict != Verdict::Ignored)
        .with(Quirks::REALIGNED, hook == EntryHook::Mcount && realigns())
        .with(
            Quirks::KEEPS_RETURN_ADDRESS,
            is_read || cpu::has_hardware_shadow_stack(),
        )
        .with(
            Quirks::WALKS_FRAMES,
            rule.frame.reads == ReturnAddressUse::Callers,
        )
}
