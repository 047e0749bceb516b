// SPDX-License-Identifier: MIT OR Apache-2.0

//! Turns addresses into places in files, and asks the recorder what its filters say of them.

use crate::{
    maps::{self, Line},
    process, sys,
};
use core::{ops::Range, sync::atomic::Ordering::*};
use rftrace_session::{Boundary, Object, Place, Rule, Session};

const MAX_MAPPINGS: usize = 2048;

#[derive(Clone, Copy)]
struct Mapping {
    start: usize,
    /// Zero if the entry is unused.
    end: usize,
    /// The place of `start`.
    place: Place,
    inode: u64,
    is_readable: bool,
    is_confirmed: bool,
}

/// The mappings that calls have come from or gone to.
pub struct Objects {
    mappings: [Mapping; MAX_MAPPINGS],
    buffer: [u8; maps::BUFFER_BYTES],
}

/// What is known of an address.
pub struct Location {
    pub place: Place,
    /// How many bytes of its mapping lie before it, if that is readable.
    pub bytes_before: usize,
}

impl Objects {
    pub const fn new() -> Self {
        let unused = Mapping {
            start: 0,
            end: 0,
            place: Place(0),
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
        match mapping.or_else(|| self.learn(session, address)) {
            Some(Mapping {
                start,
                place,
                is_readable,
                ..
            }) => Location {
                place: Place(place.0 + (address - start) as u64),
                bytes_before: if is_readable { address - start } else { 0 },
            },
            None => Location {
                place: Place::new(None, address as u64),
                bytes_before: 0,
            },
        }
    }

    fn learn(&mut self, session: &Session, address: usize) -> Option<Mapping> {
        let mut found = None;
        maps::scan(&mut self.buffer, |line| {
            if line.addresses.contains(&address) {
                let Range { start, end } = line.addresses;
                let object = announce(session, &line);
                let offset = object.map_or(start as u64, |_| line.offset);
                found = Some(Mapping {
                    start,
                    end,
                    place: Place::new(object, offset),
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
                || (scanned.is_none() && sys::is_mapped(mapping.start..mapping.end));
            if !is_there {
                forget(mapping.start..mapping.end);
                mapping.end = 0;
            }
        }
    }
}

/// The index of a mapping's file. Waits until the recorder has read it, since it may soon be gone.
fn announce(session: &Session, line: &Line<'_>) -> Option<usize> {
    if line.inode == 0 {
        return None;
    }
    let path = line.path.to_bytes();
    let modified = sys::status(line.path).unwrap_or_default().modified;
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
    object.pid.store(sys::pid(), Relaxed);
    object.inode.store(line.inode, Relaxed);
    object.modified.store(modified, Relaxed);
    for (shared, &byte) in object.path.iter().zip(path) {
        shared.store(byte, Relaxed);
    }
    object.state.store(Object::ASKED, Release);
    process::ring_bell(session);
    while object.state.load(Acquire) == Object::ASKED && session.is_open() {
        sys::wait(&object.state, Object::ASKED);
    }
    Some(index)
}

pub fn rule(session: &Session, place: Place) -> Rule {
    let look_up = || {
        let object = session.objects.get(place.object()?)?;
        let first = object.first_boundary.load(Relaxed) as usize;
        let count = object.boundary_count.load(Relaxed) as usize;
        let boundaries = session.boundaries.get(first..first + count)?;
        let after = boundaries
            .partition_point(|word| Boundary(word.load(Relaxed)).offset() <= place.offset());
        boundaries.get(after.checked_sub(1)?)
    };
    // The first boundary is for all that has no name.
    let word = look_up().unwrap_or(&session.boundaries[0]);
    Boundary(word.load(Relaxed)).rule()
}
