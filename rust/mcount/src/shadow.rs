// SPDX-License-Identifier: MIT OR Apache-2.0

//! The shadow stack: the calls that the trace has open on one of the program's stacks.

use crate::{
    edges::Edge,
    sys::{self, Region},
};
use core::slice;
use rftrace_format::record::{self, Call, FunctionId, MAX_DEPTH};

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Frame {
    /// The address of its return address; with `-finstrument-functions`, its stack pointer.
    pub position: usize,
    /// The record of its exit, without a time; 0 if the call is not traced.
    pub exit: u64,
    pub edge: &'static Edge,
}

/// # Invariants
///
/// The region starts with a floor that is only two words, with position 0. From there up to `top`
/// it holds frames. `top` and `last` are within it.
#[repr(C)]
pub struct Shadow {
    pub top: *mut Frame,
    /// The assembly pushes no further than this: the region's end, or the limit on depth.
    pub last: *mut Frame,
    region: Region,
    max_depth: usize,
    /// How many of the frames are not traced.
    silent: usize,
}

impl Shadow {
    pub fn new(max_depth: usize) -> Option<Self> {
        let region = Region::private(sys::PAGE_BYTES)?;
        let floor = region.start().cast::<Frame>();
        // The assembly adds one to the depth of the frame below, modulo the field's size.
        let [exit] = record::exit(Call {
            function: FunctionId::new(0),
            depth: MAX_DEPTH,
        });
        // SAFETY: the region has room for a frame.
        unsafe { (&raw mut (*floor).exit).write(exit) };
        let mut shadow = Self {
            top: floor,
            last: floor,
            region,
            max_depth,
            silent: 0,
        };
        shadow.point_at(0);
        Some(shadow)
    }

    fn floor(&self) -> *mut Frame {
        self.region.start().cast()
    }

    fn capacity(&self) -> usize {
        self.region.bytes() / size_of::<Frame>() - 1
    }

    fn point_at(&mut self, length: usize) {
        let floor = self.floor();
        self.top = floor.wrapping_add(length);
        self.last = floor.wrapping_add(self.capacity().min(self.max_depth));
    }

    /// The outermost first.
    pub fn frames(&self) -> &[Frame] {
        // SAFETY: by the invariants.
        unsafe {
            let length = self.top.offset_from(self.floor()) as usize;
            slice::from_raw_parts(self.floor().add(1), length)
        }
    }

    pub fn innermost(&self) -> Option<Frame> {
        self.frames().last().copied()
    }

    /// How many traced calls are open.
    pub fn depth(&self) -> usize {
        self.frames().len().saturating_sub(self.silent)
    }

    pub fn is_at_max_depth(&self) -> bool {
        self.depth() >= self.max_depth
    }

    pub fn has_silent_frames(&self) -> bool {
        self.silent != 0
    }

    pub fn is_full(&self) -> bool {
        self.frames().len() == self.capacity()
    }

    /// Signals must be blocked, since the frames move.
    pub fn grow(&mut self) -> Option<()> {
        let length = self.frames().len();
        self.region.grow()?;
        self.point_at(length);
        Some(())
    }

    /// Does nothing if the stack is full.
    pub fn push(&mut self, frame: Frame) {
        if !self.is_full() {
            // SAFETY: the region has room. The stores are volatile so that `top` moves last.
            unsafe {
                self.top.add(1).write_volatile(frame);
                (&raw mut self.top).write_volatile(self.top.add(1));
            }
            self.silent += usize::from(frame.exit == 0);
        }
    }

    pub fn pop(&mut self) {
        if let Some(frame) = self.innermost() {
            self.top = self.top.wrapping_sub(1);
            self.silent -= usize::from(frame.exit == 0);
        }
    }

    /// Makes up for a push or a pop that was cut short.
    pub fn recount(&mut self) {
        self.silent = self.frames().iter().filter(|frame| frame.exit == 0).count();
    }
}
