// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`ShadowStack`]: the calls that the trace has open on one of the program's stacks.
//!
//! While `main` is in `f`, and `f` has made a tail call to `g`:
//!
//! ```text
//! position  exit record       edge
//! 0         depth -1                        the sentinel
//! 0x7f80    main, depth 0     main <- libc
//! 0x7f40    f, depth 1        f <- main
//! 0x7f40    g, depth 2        g <- f        top
//! ```
//!
//! A return through the slot at 0x7f40 pops both `g` and `f`, and writes their exit records. A call
//! with its slot at 0x7f60 would show that both have been left, as by `longjmp`. The sentinel's
//! position sends each outermost call to the slow path, so the fast path needs no test for it.

use crate::{
    edges::{Edge, Quirks},
    sys::{
        memory::{Region, PAGE_BYTES},
        signal::SignalsBlocked,
    },
};
use core::{mem::offset_of, ops::Range, slice};
use rftrace_format::record::{self, Call, FunctionId, MAX_DEPTH, TIME_SHIFT};

/// Marks a call of `-pg` whose slot holds its real return address, so that it returns unseen.
const UNHOOKED: u64 = 1 << 63;
/// The bits of `exit` below [`UNHOOKED`], where a record has its time, say how far a frame's ceiling has been lowered.
const MAX_LOWERING: u64 = (UNHOOKED >> TIME_SHIFT) - 1;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct ShadowFrame {
    /// The fast path opens only calls below this, and closes this one only from exactly here. It is
    /// [`Self::position`], unless it has been lowered beneath what may be a fiber's stack.
    pub ceiling: usize,
    /// The record of its exit, without a time; 0 if the call is not traced. The time's bits hold
    /// [`UNHOOKED`] and the ceiling's distance from the position.
    pub exit: u64,
    pub edge: &'static Edge,
}

impl ShadowFrame {
    #[inline]
    pub fn new(edge: &'static Edge, position: usize, exit_record: u64) -> Self {
        let is_unhooked = edge.quirks.has(Quirks::KEEPS_RETURN_ADDRESS);
        let mut frame = Self {
            ceiling: position,
            exit: exit_record | (UNHOOKED * u64::from(is_unhooked)),
            edge,
        };
        frame.lower_ceiling(position.saturating_sub(edge.quirks.large_frame_bytes()));
        frame
    }

    /// That of its return slot; under `-finstrument-functions`, its stack pointer.
    pub fn position(&self) -> usize {
        self.ceiling + ((self.exit >> TIME_SHIFT) & MAX_LOWERING) as usize
    }

    #[inline]
    fn lower_ceiling(&mut self, ceiling: usize) {
        if ceiling < self.ceiling {
            // An odd ceiling is no other call's position.
            let position = self.position();
            let lowering = ((position - ceiling) as u64 | 1).min(MAX_LOWERING);
            self.ceiling = position - lowering as usize;
            self.exit = (self.exit & !(MAX_LOWERING << TIME_SHIFT)) | (lowering << TIME_SHIFT);
        }
    }

    pub fn is_traced(&self) -> bool {
        self.exit_record() != 0
    }

    pub fn exit_record(&self) -> u64 {
        self.exit % (1 << TIME_SHIFT)
    }

    pub fn is_unhooked(&self) -> bool {
        self.exit & UNHOOKED != 0
    }

    /// Whether it returns through a stub.
    pub fn is_hooked(&self) -> bool {
        !self.edge.has_exit_hook() && !self.is_unhooked()
    }
}

/// # Invariants
///
/// The region starts with the sentinel, which has no `edge`. After that, it holds frames up to and
/// including `top`. `top` and `top_limit` are within it.
#[repr(C)]
pub struct ShadowStack {
    top: *mut ShadowFrame,
    /// The fast path pushes no further than this: the region's end, or the limit on depth.
    top_limit: *mut ShadowFrame,
    region: Region,
    max_depth: usize,
    /// How many of the frames are not traced.
    untraced: usize,
    /// How many are [`UNHOOKED`].
    unhooked: usize,
}

// SAFETY: the pointers are into the value's own region, and edges are shared by all threads.
unsafe impl Send for ShadowStack {}

impl ShadowStack {
    // For `hooks.S`.
    pub const TOP: usize = offset_of!(Self, top);
    pub const TOP_LIMIT: usize = offset_of!(Self, top_limit);

    pub fn new(max_depth: usize) -> Option<Self> {
        let region = Region::private(PAGE_BYTES)?;
        let sentinel = region.start().cast::<ShadowFrame>();
        // The fast path adds one to the enclosing frame's depth, modulo the field's size.
        let [exit] = record::exit(Call {
            function: FunctionId::new(0),
            depth: MAX_DEPTH,
        });
        // SAFETY: the region has room for a frame.
        unsafe { (&raw mut (*sentinel).exit).write(exit) };
        let mut stack = Self {
            top: sentinel,
            top_limit: sentinel,
            region,
            max_depth,
            untraced: 0,
            unhooked: 0,
        };
        // SAFETY: no frame need be there.
        unsafe { stack.set_length(0) };
        Some(stack)
    }

    fn sentinel(&self) -> *mut ShadowFrame {
        self.region.start().cast()
    }

    fn capacity(&self) -> usize {
        self.region.bytes() / size_of::<ShadowFrame>() - 1
    }

    /// # Safety
    ///
    /// The region must hold that many frames.
    unsafe fn set_length(&mut self, length: usize) {
        let sentinel = self.sentinel();
        self.top = sentinel.wrapping_add(length);
        self.top_limit = sentinel.wrapping_add(self.capacity().min(self.max_depth));
    }

    /// The outermost first.
    pub fn frames(&self) -> &[ShadowFrame] {
        // SAFETY: by the invariants, the frames after the sentinel are initialised up to `top`.
        unsafe {
            let length = self.top.offset_from(self.sentinel()) as usize;
            slice::from_raw_parts(self.sentinel().add(1), length)
        }
    }

    pub fn innermost(&self) -> Option<ShadowFrame> {
        self.frames().last().copied()
    }

    /// How many traced calls are open.
    pub fn depth(&self) -> usize {
        self.frames().len().saturating_sub(self.untraced)
    }

    pub fn is_at_max_depth(&self) -> bool {
        self.depth() >= self.max_depth
    }

    pub fn needs_slow_path(&self) -> bool {
        self.untraced != 0 || self.has_unhooked_frames()
    }

    pub fn has_unhooked_frames(&self) -> bool {
        self.unhooked != 0
    }

    fn frames_mut(&mut self) -> &mut [ShadowFrame] {
        // SAFETY: as in `frames`, and the stack is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.sentinel().add(1), self.frames().len()) }
    }

    /// Lets `change` say of each frame, the innermost first, whether it is unhooked now.
    pub fn mark_unhooked(&mut self, mut change: impl FnMut(&ShadowFrame) -> bool) {
        for frame in self.frames_mut().iter_mut().rev() {
            frame.exit = (frame.exit & !UNHOOKED) | (UNHOOKED * u64::from(change(frame)));
        }
        self.recount();
    }

    /// Sends events in `array` to the slow path, for as long as the call above it is open. Says
    /// whether there is one. It takes two stores, so no signal handler may jump out of this.
    pub fn guard_array(&mut self, array: Range<usize>, _: &SignalsBlocked) -> bool {
        let mut frames = self.frames_mut().iter_mut();
        let above = frames.rfind(|frame| frame.position() >= array.end);
        above
            .map(|frame| frame.lower_ceiling(array.start))
            .is_some()
    }

    /// A copy of another thread's stack.
    ///
    /// # Safety
    ///
    /// `other` must be valid, and must not grow or be dropped meanwhile.
    pub unsafe fn copy_of(other: *const Self, blocked: &SignalsBlocked) -> Option<Self> {
        // SAFETY: the region stays where it is, and holds frames up to any `top` that it has had.
        unsafe {
            let mut copy = Self::new((*other).max_depth)?;
            let mut frame = (*other).region.start().cast::<ShadowFrame>();
            let top = (&raw const (*other).top).read_volatile();
            while frame < top {
                frame = frame.add(1);
                if copy.is_full() {
                    copy.grow(blocked)?;
                }
                copy.push(frame.read_volatile());
            }
            Some(copy)
        }
    }

    pub fn is_full(&self) -> bool {
        self.frames().len() == self.capacity()
    }

    /// The frames move, so no signal handler may jump out of this.
    pub fn grow(&mut self, _: &SignalsBlocked) -> Option<()> {
        let length = self.frames().len();
        self.region.grow()?;
        // SAFETY: the frames have moved with the region.
        unsafe { self.set_length(length) };
        Some(())
    }

    /// Does nothing if the stack is full.
    pub fn push(&mut self, frame: ShadowFrame) {
        if !self.is_full() {
            // SAFETY: the region has room. The stores are volatile so that `top` moves last.
            unsafe {
                self.top.add(1).write_volatile(frame);
                (&raw mut self.top).write_volatile(self.top.add(1));
            }
            self.untraced += usize::from(!frame.is_traced());
            self.unhooked += usize::from(frame.is_unhooked());
        }
    }

    pub fn pop(&mut self) {
        if let Some(frame) = self.innermost() {
            self.top = self.top.wrapping_sub(1);
            self.untraced -= usize::from(!frame.is_traced());
            self.unhooked -= usize::from(frame.is_unhooked());
        }
    }

    /// Counts the frames again, as after a signal handler has jumped out of a push or a pop.
    pub fn recount(&mut self) {
        let frames = self.frames().iter();
        (self.untraced, self.unhooked) = (
            frames.clone().filter(|frame| !frame.is_traced()).count(),
            frames.filter(|frame| frame.is_unhooked()).count(),
        );
    }
}
