// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Objects`] turns an address into an offset in an ELF file, which means the same in every
//! process. The recorder reads each new file, and answers with what its filters say of it.

use crate::{
    shared::session::wake_recorder,
    sys::{
        file,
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
    is_readable: bool,
    /// Set during [`Objects::prune`] if the kernel still lists it.
    is_confirmed: bool,
}

/// The mappings that calls have come from or gone to.
pub struct Objects {
    mappings: [Mapping; MAX_MAPPINGS],
    buffer: [u8; maps::BUFFER_BYTES],
}

/// What is known of an address.
pub struct Location {
    pub address: CodeAddress,
    /// How many bytes of its mapping lie before it, if that is readable.
    pub readable_before: usize,
}

impl Objects {
    pub const fn new() -> Self {
        let unused = Mapping {
            start: 0,
            end: 0,
            in_file: CodeAddress(0),
            inode: 0,
            is_readable: false,
            is_confirmed: false,
        };
        Self {
            mappings: [unused; MAX_MAPPINGS],
            buffer: [0; maps::BUFFER_BYTES],
        }
    }

    pub fn locate(&mut self, session: &Session, address: usize) -> Location {
        let mut known = self.mappings.iter().copied();
        let mapping = known.find(|mapping| (mapping.start..mapping.end).contains(&address));
        match mapping.or_else(|| self.add_mapping(session, address)) {
            Some(mapping) => {
                let offset = address - mapping.start;
                Location {
                    address: CodeAddress(mapping.in_file.0 + offset as u64),
                    readable_before: if mapping.is_readable { offset } else { 0 },
                }
            }
            None => Location {
                address: CodeAddress::new(None, address as u64),
                readable_before: 0,
            },
        }
    }

    fn add_mapping(&mut self, session: &Session, address: usize) -> Option<Mapping> {
        let mut found = None;
        maps::scan(&mut self.buffer, |line| {
            if line.addresses.contains(&address) {
                let Range { start, end } = line.addresses;
                let object = register(session, &line);
                let offset = object.map_or(start as u64, |_| line.offset);
                found = Some(Mapping {
                    start,
                    end,
                    in_file: CodeAddress::new(object, offset),
                    inode: line.inode,
                    is_readable: line.is_readable,
                    is_confirmed: false,
                });
            }
        });
        if let Some(unused) = self.mappings.iter_mut().find(|mapping| mapping.end == 0) {
            *unused = found?;
        }
        found
    }

    /// Forgets the mappings that are gone, and tells `forget` their addresses.
    pub fn prune(&mut self, mut forget: impl FnMut(Range<usize>)) {
        let Self { mappings, buffer } = self;
        let scanned = maps::scan(buffer, |line| {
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
    for (shared, &byte) in object.path.iter().zip(path) {
        shared.store(byte, Relaxed);
    }
    object.state.store(Object::ASKED, Release);
    wake_recorder(session);
    while object.state.load(Acquire) == Object::ASKED && session.has_recorder() {
        task::futex_wait(&object.state, Object::ASKED);
    }
    Some(index)
}

/// What the filters say of the function at `address`.
pub fn rule(session: &Session, address: CodeAddress) -> Rule {
    let look_up = || {
        let object = session.objects.get(address.object()?)?;
        let first = object.first_boundary.load(Relaxed) as usize;
        let count = object.boundary_count.load(Relaxed) as usize;
        let boundaries = session.boundaries.get(first..first + count)?;
        let after = boundaries
            .partition_point(|word| Boundary(word.load(Relaxed)).offset() <= address.offset());
        boundaries.get(after.checked_sub(1)?)
    };
    // The session's first boundary has the rule for code without a name.
    let word = look_up().unwrap_or(&session.boundaries[0]);
    Boundary(word.load(Relaxed)).rule()
}
