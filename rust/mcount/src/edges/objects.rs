// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Objects`] turns an address into an offset in an ELF file, which means the same in every
//! process. The recorder reads each new file, and answers with what its filters say of it.

use crate::{
    shared::session,
    sys::{
        environment, file,
        maps::{self, Line},
        memory, task,
    },
};
use core::{ops::Range, sync::atomic::Ordering::*};
use rftrace_session::{Boundary, CodeAddress, Object, Rule, Session};

const MAX_MAPPINGS: usize = 2048;

#[derive(Clone, Copy)]
struct Mapping {
    start: usize,
    /// Zero if the entry is unused.
    end: usize,
    /// Where `start` is in the file.
    in_file: CodeAddress,
    inode: u64,
    /// Set during [`Objects::prune`] if the kernel still lists it.
    is_confirmed: bool,
}

/// The mappings that calls have come from or gone to.
pub struct Objects {
    mappings: [Mapping; MAX_MAPPINGS],
}

impl Objects {
    pub const fn new() -> Self {
        let unused = Mapping {
            start: 0,
            end: 0,
            in_file: CodeAddress(0),
            inode: 0,
            is_confirmed: false,
        };
        Self {
            mappings: [unused; MAX_MAPPINGS],
        }
    }

    /// Where `address` is in its file. If its mapping is new, also the file's index, and what the
    /// loader has added to the file's addresses.
    pub fn locate(
        &mut self,
        session: &Session,
        address: usize,
    ) -> (CodeAddress, Option<(usize, usize)>) {
        let within =
            |mapping: Mapping| CodeAddress(mapping.in_file.0 + (address - mapping.start) as u64);
        let mut known = self.mappings.iter().copied();
        if let Some(mapping) = known.find(|mapping| (mapping.start..mapping.end).contains(&address))
        {
            return (within(mapping), None);
        }
        let Some(mapping) = maps::find(address, |line| describe(session, &line)) else {
            return (CodeAddress::new(None, address as u64), None);
        };
        let unused = self.mappings.iter_mut().find(|mapping| mapping.end == 0);
        let new = unused.and_then(|unused| {
            *unused = mapping;
            let index = mapping.in_file.object()?;
            let shift = session.objects.get(index)?.text_shift.load(Relaxed);
            Some((
                index,
                mapping
                    .start
                    .wrapping_sub(mapping.in_file.offset().wrapping_add(shift) as usize),
            ))
        });
        (within(mapping), new)
    }

    /// Forgets the mappings that are gone, and tells `forget` their addresses.
    pub fn prune(&mut self, mut forget: impl FnMut(Range<usize>)) {
        let mappings = &mut self.mappings;
        let scanned = maps::scan(|line| {
            for mapping in mappings.iter_mut() {
                mapping.is_confirmed |=
                    (mapping.start..mapping.end) == line.addresses && mapping.inode == line.inode;
            }
        });
        for mapping in mappings.iter_mut().filter(|mapping| mapping.end != 0) {
            // The program may be out of descriptors, or have left /proc behind.
            let is_there = core::mem::take(&mut mapping.is_confirmed)
                || (scanned.is_none() && memory::is_mapped(mapping.start..mapping.end));
            if !is_there {
                forget(mapping.start..mapping.end);
                mapping.end = 0;
            }
        }
    }
}

fn describe(session: &Session, line: &Line<'_>) -> Mapping {
    let Range { start, end } = line.addresses;
    let object = register(session, line);
    Mapping {
        start,
        end,
        in_file: CodeAddress::new(object, object.map_or(start as u64, |_| line.offset)),
        inode: line.inode,
        is_confirmed: false,
    }
}

/// The index of a mapping's file in [`Session::objects`]. If the file is new, this waits until the
/// recorder has read it, since it may soon be gone.
fn register(session: &Session, line: &Line<'_>) -> Option<usize> {
    if line.inode == 0 {
        return None;
    }
    let path = line.path.to_bytes();
    let modified = file::stat(line.path).modified_ns();
    let is_same = |object: &Object| {
        object.state.load(Acquire) == Object::ANSWERED
            && object.inode.load(Relaxed) == line.inode
            && object.modified.load(Relaxed) == modified
            && object.path().eq(path.iter().copied())
    };
    let count = session.object_count.load(Relaxed) as usize;
    if let Some(index) = session.objects.iter().take(count).position(is_same) {
        return Some(index);
    }

    let index = session.object_count.fetch_add(1, Relaxed) as usize;
    let object = session.objects.get(index)?;
    object.pid.store(task::pid(), Relaxed);
    object.inode.store(line.inode, Relaxed);
    object.modified.store(modified, Relaxed);
    let is_program = line.addresses.contains(&environment::entry_point());
    object.is_program.store(is_program.into(), Relaxed);
    for (shared, &byte) in object.path.iter().zip(path) {
        shared.store(byte, Relaxed);
    }
    object.state.store(Object::ASKED, Release);
    session::await_answer(session, &object.state, Object::ASKED);
    Some(index)
}

/// The last of its object's boundaries that is not above `address`.
pub fn boundary(session: &Session, address: CodeAddress) -> Option<Boundary> {
    let boundaries = session.span(&session.objects.get(address.object()?)?.boundaries);
    let after = boundaries
        .partition_point(|word| Boundary(word.load(Relaxed)).offset() <= address.offset());
    Some(Boundary(
        boundaries.get(after.checked_sub(1)?)?.load(Relaxed),
    ))
}

/// What the recorder says of the function at `address`.
pub fn rule(session: &Session, address: CodeAddress) -> Rule {
    boundary(session, address)
        .unwrap_or(Boundary(session.words[0].load(Relaxed)))
        .rule()
}
