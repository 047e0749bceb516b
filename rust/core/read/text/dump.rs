// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`Dump`] prints an instance's newest events for the console of a kernel that has crashed.
//!
//! ```text
//! rftrace: 3fa2.0001 # dump of the top level (function_graph) after an oops in sh-97 on CPU 1
//! rftrace: 3fa2.0002    4.181204 |   1)     sh-97      |               |    vfs_write() {
//! rftrace: 3fa2.0003    4.190077 |   1)     sh-97      |               |  ksys_write() { /* open at the crash */
//! rftrace: 3fa2.0004    4.190077 |   1)     sh-97      |               |    vfs_write() { /* open at the crash */
//! rftrace: 3fa2.0005 # left out: 51234 earlier events
//! rftrace: 3fa2.0006 # end of the dump
//! ```
//!
//! A log mixes these lines with others, and can lose, repeat or reorder them. So each has the dump's
//! id and its own number, and names its task and its time.

use super::{task_name, Layout, Names, Output, Style};
use crate::{
    config::{
        options::{Options, TraceOption},
        settings::Tracer,
    },
    probe::{
        overhead::{Calibration, Costs},
        ring::Ring,
    },
    read::{
        cpu_iter::CpuIter,
        trace_iter::{LineKind, TraceIterator, TraceLine},
    },
    util::local::Local64,
};
use core::{fmt::Write, ops::Deref};
use rftrace_format::{
    context::Context,
    record::{Call, FunctionId, Task},
    storage::{List, NoMemory, Storage},
};

/// What each line starts with, before `ID.NUMBER `.
pub const PREFIX: &str = "rftrace: ";
/// What the first line's text starts with.
pub const FIRST_LINE: &str = "# dump of ";
/// What a line starts with that tells of something missing.
pub const LEFT_OUT: &str = "# left out: ";
/// The last line's text.
pub const LAST_LINE: &str = "# end of the dump";
/// What ends the line of a call that the crashed task had not returned from.
pub const OPEN_CALL: &str = " /* open at the crash */";

/// The length of a line's prefix, id and number, and of the time that the console adds.
const BYTES_AROUND_LINE: usize = 35;
/// No event takes less, so no more events than this allows need be tried.
const LEAST_BYTES_PER_EVENT: usize = 48;
/// Room for the longest marker with every byte escaped.
const TEXT_BYTES: usize = 20 * 1024;
const MAX_STACK_FRAMES: usize = 96;

type SharedRing<S, W> = <S as Storage>::Shared<Ring<W>>;

/// What a [`Dump`] reads. Nothing here may wait for a lock.
pub trait Source {
    /// All that is taken from it is given back before each further attempt.
    type Storage: Storage;
    /// A ring's memory.
    type Words: Deref<Target = [Local64]> + 'static;

    /// The rings, sorted by CPU.
    fn rings(&self) -> impl Iterator<Item = SharedRing<Self::Storage, Self::Words>>;

    /// Names for the rings' addresses.
    fn names(&self) -> Result<impl Names, NoMemory>;

    /// The crashed task's hooked calls that have not returned, the outermost first.
    fn open_calls(&self) -> impl Iterator<Item = FunctionId>;

    /// The return addresses on the crashed task's stack, the innermost first, and its context.
    fn stack<'a>(&self, room: &'a mut [u64]) -> (&'a [u64], Context);
}

/// The facts of a crash, and of the instance to dump.
pub struct Dump<'a> {
    /// Tells this dump's lines from those of other dumps and boots.
    pub id: u16,
    /// `None` for the top level.
    pub instance: Option<&'a [u8]>,
    /// `None` while one tracer replaces another.
    pub tracer: Option<Tracer>,
    /// Such as "an oops".
    pub cause: &'a str,
    /// The task that has crashed.
    pub task: Task,
    /// Its CPU, whose events get most of the room.
    pub cpu: u16,
    /// The present time.
    pub time: u64,
    /// The greatest number that a CPU can have.
    pub last_cpu: u16,
    /// Whether the source has the other CPUs' rings too.
    pub has_every_cpu: bool,
    /// Whether depths also count the calls from before the trace.
    pub has_backfill: bool,
    /// What to subtract from durations.
    pub calibration: Calibration,
}

/// An attempt has needed more memory or more text than there may be.
struct TooLarge;

impl From<NoMemory> for TooLarge {
    fn from(_: NoMemory) -> Self {
        Self
    }
}

/// The counts for the last lines.
#[derive(Default)]
struct Omitted {
    earlier: u64,
    unfinished: u64,
}

impl Dump<'_> {
    /// Hands `print` each line's number and text, for as many of the newest events as make about
    /// `max_bytes` on the console. The first and last lines and the open calls come in any case.
    pub fn print(&self, source: &impl Source, max_bytes: usize, mut print: impl FnMut(u32, &[u8])) {
        let fits = |events| {
            let mut room = max_bytes;
            let attempt = self.attempt(source, events, |text| {
                let bytes = text.len().saturating_add(BYTES_AROUND_LINE);
                room = room.checked_sub(bytes).ok_or(TooLarge)?;
                Ok(())
            });
            attempt.is_ok()
        };
        let mut events = (max_bytes / LEAST_BYTES_PER_EVENT) as u64;
        while events > 0 && !fits(events) {
            events = events.saturating_sub(events.div_ceil(8));
        }
        let mut number = 0_u32;
        // A failure leaves out the last line, by which readers know of it.
        let _ = self.attempt(source, events, |text| {
            number = number.saturating_add(1);
            print(number, text);
            Ok(())
        });
    }

    /// Makes the lines for `events` of the crashed CPU, and half as many of all others together.
    #[inline(never)]
    fn attempt<R: Source>(
        &self,
        source: &R,
        events: u64,
        mut take_line: impl FnMut(&[u8]) -> Result<(), TooLarge>,
    ) -> Result<(), TooLarge> {
        let (style, mut names) = (self.style(), source.names()?);
        let mut buffer = <R::Storage as Storage>::List::try_filled(0, TEXT_BYTES)?;
        let mut print = |print: &mut dyn FnMut(&mut Output<'_>)| {
            let mut out = Output::new(&mut buffer);
            print(&mut out);
            let lines = out.into_written().split(|&byte| byte == b'\n');
            lines
                .filter(|line| !line.is_empty())
                .try_for_each(&mut take_line)
        };
        print(&mut |out| self.first_line(out))?;

        let mut omitted = Omitted::default();
        for merged in self.merge(source, events, &mut omitted)?.iter_mut() {
            while merged.advance(u64::MAX)? {
                let line = TraceLine {
                    previous_task: None,
                    ..*merged.line()
                };
                print(&mut |out| super::line(out, &line, merged.payload(), &style, &mut names))?;
            }
        }

        for (depth, function) in (0..u32::MAX).zip(source.open_calls()) {
            let line = self.line(LineKind::Open(Call { function, depth }));
            print(&mut |out| {
                super::line(out, &line, &[], &style, &mut names);
                out.replace_since(0, b'\n', b' ');
                out.bytes(OPEN_CALL.trim_ascii_start().as_bytes());
            })?;
        }
        if self.tracer == Some(Tracer::Function) {
            let mut room = <R::Storage as Storage>::List::try_filled(0, MAX_STACK_FRAMES)?;
            let (addresses, context) = source.stack(&mut room);
            let line = self.line(LineKind::Stack(context));
            print(&mut |out| super::line(out, &line, addresses, &style, &mut names))?;
        }
        print(&mut |out| self.last_lines(out, &omitted))
    }

    /// The iterator is in a list of one, since an exception's stack is small.
    #[inline(never)]
    #[allow(clippy::type_complexity)]
    fn merge<R: Source>(
        &self,
        source: &R,
        events: u64,
        omitted: &mut Omitted,
    ) -> Result<<R::Storage as Storage>::List<TraceIterator<R::Storage, R::Words>>, NoMemory> {
        let is_other = |ring: &SharedRing<R::Storage, R::Words>| {
            ring.cpu() != self.cpu && ring.tail(0).earlier > 0
        };
        let others = source.rings().filter(is_other).count() as u64;
        let share = (events / 2).checked_div(others).unwrap_or(0);
        let (mut cpus, mut has_every_cpu) =
            (<R::Storage as Storage>::List::default(), self.has_every_cpu);
        for ring in source.rings() {
            let wanted = if ring.cpu() == self.cpu {
                events
            } else {
                share
            };
            let tail = ring.tail(wanted);
            omitted.earlier = omitted.earlier.saturating_add(tail.earlier);
            omitted.unfinished = omitted.unfinished.saturating_add(tail.unfinished);
            if wanted == 0 || !tail.cursor.is_behind(&ring.end()) {
                has_every_cpu &= tail.earlier == 0;
                continue;
            }
            // Nothing is known to be whole before the first event that is read.
            let lossless_since = if tail.earlier > 0 { u64::MAX } else { 0 };
            cpus.try_push(CpuIter::new(ring, tail.cursor, lossless_since, u64::MAX)?)?;
        }
        let mut list = <R::Storage as Storage>::List::default();
        list.try_push(TraceIterator::new(cpus, has_every_cpu)?)?;
        for merged in list.iter_mut() {
            merged.costs = Some(Costs::new(self.calibration));
            merged.has_backfill = self.has_backfill;
        }
        Ok(list)
    }

    /// Shows all that has been recorded, whatever the instance's options for its own text.
    fn style(&self) -> Style {
        let shown = [
            TraceOption::GraphAbstime,
            TraceOption::GraphProc,
            TraceOption::GraphRetval,
            TraceOption::GraphArguments,
            TraceOption::Arguments,
        ];
        let show = |options: Options, option| options.with(option, true);
        Style {
            last_cpu: self.last_cpu,
            layout: self.tracer.map_or(Layout::Graph, Tracer::layout),
            options: shown.into_iter().fold(Options::default(), show),
            cleared_at: 0,
        }
    }

    /// A line of the crashed task's, now.
    fn line(&self, kind: LineKind) -> TraceLine {
        TraceLine {
            cpu: self.cpu,
            time: self.time,
            task: self.task,
            previous_task: None,
            call_context: None,
            return_address: None,
            next_time: 0,
            kind,
        }
    }

    fn first_line(&self, out: &mut Output<'_>) {
        out.bytes(FIRST_LINE.as_bytes());
        match self.instance {
            Some(name) => {
                out.bytes(b"instance ");
                out.escaped(name);
            }
            None => out.bytes(b"the top level"),
        }
        let tracer = self.tracer.map_or("changing its tracer", Tracer::name);
        // An `Output` never fails.
        let _ = write!(out, " ({tracer}) after {} in ", self.cause);
        out.bytes(task_name(&self.task, usize::MAX, &mut [0; 64]));
        let _ = write!(out, "-{} on CPU {}", self.task.pid, self.cpu);
    }

    fn last_lines(&self, out: &mut Output<'_>, omitted: &Omitted) {
        for (count, what) in [
            (omitted.earlier, "earlier"),
            (omitted.unfinished, "unfinished"),
        ] {
            if count > 0 {
                let plural = if count == 1 { "" } else { "s" };
                // An `Output` never fails.
                let _ = writeln!(out, "{LEFT_OUT}{count} {what} event{plural}");
            }
        }
        let of_tracer = match self.tracer {
            Some(Tracer::CallGraph) => Some("the call graph's sums"),
            Some(Tracer::Capture) => Some("what the open calls have called"),
            _ => None,
        };
        let of_cpus = (!self.has_every_cpu).then_some("the other CPUs");
        for what in [of_tracer, of_cpus].into_iter().flatten() {
            let _ = writeln!(out, "{LEFT_OUT}{what}");
        }
        out.bytes(LAST_LINE.as_bytes());
    }
}
