// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`LoadedFile`] is a [`DebugFile`] at the addresses where a kernel had its code.

use crate::{
    dwarf::{Call, Found},
    is_same_function, CallSite, DebugFile,
};
use rftrace_file::Source;
use std::{ops::Range, rc::Rc};

/// How many untraced functions in a row are searched for a tail call.
const MAX_JUMPS: u32 = 3;

/// One load of the kernel or of a module.
pub struct LoadedFile {
    file: Rc<DebugFile>,
    /// Addresses in the file, each with what the kernel has added to them.
    pieces: Vec<(Range<u64>, u64)>,
}

impl LoadedFile {
    /// `symbols` are names and addresses in the kernel. Any one of them tells where its section was
    /// loaded, or in the kernel's own file how far KASLR has moved them all.
    pub fn new<'a>(file: Rc<DebugFile>, symbols: impl Iterator<Item = (&'a str, u64)>) -> Self {
        let pieces = symbols.filter_map(|(name, loaded_at)| {
            let address = file.address_of(name)?;
            Some((file.piece_around(address)?, loaded_at.wrapping_sub(address)))
        });
        let mut pieces = Vec::from_iter(pieces.take(if file.is_module() { usize::MAX } else { 1 }));
        pieces.sort_unstable_by_key(|(range, offset)| (range.start, *offset));
        pieces.dedup();
        Self { file, pieces }
    }

    /// Whether any symbol was found in the file.
    pub fn is_placed(&self) -> bool {
        !self.pieces.is_empty()
    }

    /// The first line of code of the function that starts at `address`.
    pub fn definition(&self, address: u64) -> Option<Source> {
        let (function, address) = self.function_at(address)?;
        Some(function.frames(address)?.swap_remove(0).source)
    }

    /// Where the call of `callee` was made that returns to `return_address`.
    pub fn call(&self, return_address: u64, callee: &str) -> Option<CallSite> {
        let (function, address) = self.function_at(return_address.wrapping_sub(1))?;
        let call = function.calls().iter().find(|it| it.address == address);
        // A kretprobe puts the start of its trampoline in the place of a return address.
        if call.is_none() && !function.contains(address.wrapping_add(1)) {
            return None;
        }
        Some(CallSite {
            frames: function.frames(address)?,
            via: call.and_then(|call| self.other_callee(function, call, callee)),
            is_tail_call: false,
        })
    }

    /// Where the function around `caller` has jumped to `callee`. A jump leaves no address behind, so
    /// there is an answer only if a single line can have led there.
    pub fn tail_call(&self, caller: u64, callee: &str) -> Option<CallSite> {
        let (function, _) = self.function_at(caller)?;
        let mut sites = tail_calls(function).filter_map(|call| {
            let via = self.other_callee(function, call, callee);
            let may_lead = via
                .as_ref()
                .is_none_or(|it| self.may_jump(it, callee, MAX_JUMPS));
            may_lead.then(|| {
                Some(CallSite {
                    frames: function.frames(call.address)?,
                    via,
                    is_tail_call: true,
                })
            })
        });
        let first = sites.next()?;
        sites.all(|other| other == first).then_some(first)?
    }

    /// The function that `call` names, if it names one and that is not `callee`.
    fn other_callee(&self, function: Found, call: &Call, callee: &str) -> Option<String> {
        let named = function.callee(call)?;
        let is_alias = || {
            let symbol = callee.split(" [").next().unwrap_or(callee);
            let address = self.file.address_of(&named);
            address.is_some() && address == self.file.address_of(symbol)
        };
        (!is_same_function(&named, callee) && !is_alias()).then_some(named)
    }

    /// Whether the function of this `name` can reach `callee` by tail calls, as far as is known.
    fn may_jump(&self, name: &str, callee: &str, jumps: u32) -> bool {
        let address = self.file.address_of(name).filter(|_| jumps > 0);
        let dwarf = self.file.dwarf().as_ref().ok();
        let Some(function) = address.and_then(|address| dwarf?.function_at(address)) else {
            return true;
        };
        tail_calls(function).any(|call| {
            let next = self.other_callee(function, call, callee);
            next.is_none_or(|next| self.may_jump(&next, callee, jumps - 1))
        })
    }

    /// The function at an address of the kernel's, and that address in the file.
    fn function_at(&self, address: u64) -> Option<(Found<'_>, u64)> {
        let mut in_file = self.pieces.iter().filter_map(|(range, offset)| {
            Some(address.wrapping_sub(*offset)).filter(|it| range.contains(it))
        });
        let (address, dwarf) = (in_file.next()?, self.file.dwarf().as_ref().ok()?);
        Some((dwarf.function_at(address)?, address))
    }
}

fn tail_calls(function: Found<'_>) -> impl Iterator<Item = &Call> {
    function.calls().iter().filter(|call| call.is_tail_call)
}
