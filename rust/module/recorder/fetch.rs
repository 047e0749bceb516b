// SPDX-License-Identifier: GPL-2.0-only

//! Running the program of a call that is beginning, and recording its values.

use super::{Recorder, RunningTask};
use crate::{
    storage::{enomem, Kernel},
    symbols::SymbolTable,
};
use core::sync::atomic::AtomicU64;
use kernel::{prelude::*, sync::Arc};
use rftrace_core::{
    config::programs,
    probe::fetch::{Interpreter, ProgramTable},
};
use rftrace_ffi::{
    context::PreemptDisabled,
    hooks::{
        fetch::{Buffer, Reader, Scratch},
        ftrace::Registers,
    },
};
use rftrace_format::{
    cost::FRACTION_BITS,
    fetch::{Header, Program},
    record::{self, Call},
};

pub(crate) type Programs = programs::Programs<Kernel>;

/// The programs of `set_fetch`, by the sites of the functions that are in memory.
pub(crate) struct BoundPrograms {
    programs: Arc<Programs>,
    /// What [`loaded_code`] was.
    code: (usize, Option<u64>),
    table: ProgramTable<Kernel>,
    scratch: Scratch,
}

impl BoundPrograms {
    pub(crate) fn new(programs: &Arc<Programs>, symbols: &SymbolTable) -> Result<Self> {
        let table = (programs.bind(symbols)).and_then(|bound| ProgramTable::new(&bound));
        Ok(Self {
            programs: programs.clone(),
            code: loaded_code(symbols),
            table: table.map_err(enomem)?,
            scratch: Scratch::new()?,
        })
    }

    /// One program at a site, or none, for a calibration.
    pub(crate) fn single(site: u64, code: Option<&[u8]>) -> Result<Self> {
        let mut programs = Programs::default();
        programs.push(code.unwrap_or_default()).or(Err(ENOMEM))?;
        let bound = code.map(|_| (site, 0));
        Ok(Self {
            programs: Arc::new(programs, GFP_KERNEL)?,
            code: (0, None),
            table: ProgramTable::new(bound.as_slice()).map_err(enomem)?,
            scratch: Scratch::new()?,
        })
    }

    /// Whether [`Self::new`] would give the same again.
    pub(crate) fn is_of(&self, programs: &Arc<Programs>, symbols: &SymbolTable) -> bool {
        Arc::ptr_eq(&self.programs, programs) && self.code == loaded_code(symbols)
    }

    /// The low 31 bits of each site that has a program.
    pub(crate) fn sites(&self) -> impl Iterator<Item = u64> + '_ {
        self.table.sites()
    }
}

/// Differs after any load or unload, since serials only grow.
fn loaded_code(symbols: &SymbolTable) -> (usize, Option<u64>) {
    let newest = symbols.live().map(|loaded| loaded.serial).max();
    (symbols.live().count(), newest)
}

/// What a program has made of a call. The default is that of a call without one.
#[derive(Default)]
pub(crate) struct Fetched<'a> {
    buffer: Option<Buffer<'a>>,
    words: u16,
    /// Its condition is false.
    pub(crate) is_rejected: bool,
    /// What it has cost, fixed-point, if that is to be subtracted.
    pub(crate) cost: u32,
}

impl Fetched<'_> {
    #[inline(always)]
    pub(crate) fn values(&self) -> &[AtomicU64] {
        let words = self.buffer.as_ref().map(Buffer::words);
        (words.and_then(|words| words.get(..self.words.into()))).unwrap_or_default()
    }
}

impl Recorder {
    /// What the check has found out about a site's program, if it has one.
    #[inline(never)]
    pub(crate) fn program_at(&self, cpu: PreemptDisabled<'_>, site: u64) -> Option<Program> {
        let bound = self.rcu.programs.get(cpu)?;
        Some(bound.programs.program(bound.table.get(site)?)?.1)
    }

    /// Runs a site's program, if it has one. A root `leaves_room` for [`Self::refetch`].
    #[inline(never)]
    pub(crate) fn fetch<'a>(
        &'a self,
        cpu: PreemptDisabled<'a>,
        site: u64,
        registers: Option<Registers<'_>>,
        leaves_room: bool,
    ) -> Fetched<'a> {
        let found = self.rcu.programs.get(cpu).and_then(|bound| {
            let program = bound.programs.program(bound.table.get(site)?)?;
            Some((program, bound.scratch.claim(cpu)))
        });
        let Some(((code, program), buffer)) = found else {
            return Fetched::default();
        };
        let Some(mut buffer) = buffer else {
            return Fetched {
                is_rejected: program.has_condition,
                ..Fetched::default()
            };
        };
        // Interrupts are off in there, so none of their time is taken for the program's.
        let (words, nanoseconds) = Reader::with(cpu, registers, |reader| {
            let now = || (self.cost.fetch() != 0).then(|| self.clock().now());
            let start = now();
            let words = Interpreter::new(reader, buffer.bytes(), leaves_room).run(code);
            let taken = start
                .zip(now())
                .map(|(start, end)| end.saturating_sub(start));
            (words, taken.unwrap_or(0))
        });
        let timed = (nanoseconds.min((u32::MAX >> FRACTION_BITS).into()) << FRACTION_BITS) as u32;
        let fixed = match words {
            Some(_) => self.cost.fetch(),
            None => self.cost.false_condition(),
        };
        Fetched {
            buffer: Some(buffer),
            words: words.unwrap_or(0) as u16,
            is_rejected: words.is_none(),
            cost: timed.saturating_add(fixed),
        }
    }

    /// The running task's string that was not paged in, if it is now.
    #[inline(never)]
    pub(crate) fn refetch<'a>(
        &'a self,
        cpu: PreemptDisabled<'a>,
        header: Header,
        words: [u64; 2],
    ) -> Option<Fetched<'a>> {
        let mut buffer = self.rcu.programs.get(cpu)?.scratch.claim(cpu)?;
        let words = Reader::with(cpu, None, |reader| {
            Interpreter::new(reader, buffer.bytes(), false).refetch(header, words)
        })?;
        Some(Fetched {
            buffer: Some(buffer),
            words: words as u16,
            ..Fetched::default()
        })
    }

    /// Records a call's values, if it has any.
    #[inline(never)]
    pub(crate) fn record_values(&self, cpu: PreemptDisabled<'_>, call: Call, values: &[AtomicU64]) {
        if values.is_empty() {
            return;
        }
        let ring = self.rings.get(cpu);
        self.clock().check_against(ring.synced_stamp());
        let source = RunningTask::<false> {
            recorder: self,
            cpu,
        };
        let prefix = record::values_prefix(call, values.len() as u16);
        ring.append_with_payload(&source, &prefix, values);
    }
}
