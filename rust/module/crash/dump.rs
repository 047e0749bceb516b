// SPDX-License-Identifier: GPL-2.0-only

//! [`InstanceSource`] gives a dump an instance's rings and names, and the crashed task's calls.

use super::CrashState;
use crate::{
    recorder::{self, Recorder, Ring},
    symbols::{todays_name, SymbolTable},
};
use kernel::sync::Arc;
use rftrace_core::{
    config::dump::Scope,
    probe::flags::TraceFlags,
    read::text::{
        dump::{Dump, Source},
        Names,
    },
    symbols::section::Name,
};
use rftrace_ffi::{
    context::PreemptDisabled,
    cpu,
    crash::{Arena, ArenaList, Crash, Dumping},
    hooks::recursion,
    memory::VmallocBuf,
    symbols::SymbolBuffer,
};
use rftrace_format::{
    address::{function_id, TextBase},
    context::Context,
    record::FunctionId,
    storage::{List, NoMemory},
};

pub(super) fn print(instance: &CrashState, scope: Scope, crash: Crash, dumping: &Dumping<'_>) {
    let (recorder, cpu) = (&*instance.recorder, dumping.cpu());
    let Some(table) = instance.table.get(dumping) else {
        return;
    };
    let (time, number) = (recorder.now(), recorder.cpu_number(cpu));
    let dump = Dump {
        id: (time.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as u16,
        instance: instance.name.as_deref(),
        tracer: recorder.live_author(),
        cause: match crash {
            Crash::Oops => "an oops",
            Crash::Panic => "a panic",
        },
        task: recorder::describe(cpu.task()),
        cpu: number,
        time,
        last_cpu: (cpu::id_limit() - 1) as u16,
        has_every_cpu: scope == Scope::AllCpus,
        has_backfill: recorder.flags.has(TraceFlags::BACKFILL),
        calibration: recorder.cost.get(),
    };
    let mut context = Context::default();
    PreemptDisabled::run_with_state(|cpu, state| context = recorder::context(cpu, state));
    let source = InstanceSource {
        recorder,
        table,
        only_cpu: (scope == Scope::CrashedCpu).then_some(number),
        cpu,
        context,
    };
    dump.print(&source, dumping.max_bytes(), |number, text| {
        dumping.print(dump.id, number, text)
    });
}

struct InstanceSource<'a> {
    recorder: &'a Recorder,
    table: &'a SymbolTable,
    only_cpu: Option<u16>,
    cpu: PreemptDisabled<'a>,
    context: Context,
}

impl Source for InstanceSource<'_> {
    type Storage = Arena;
    type Words = VmallocBuf;

    /// No reference is the last: whoever replaces a ring keeps it until the dump's RCU section ends.
    fn rings(&self) -> impl Iterator<Item = Arc<Ring>> {
        let rings = self.recorder.rings.share_live(self.cpu);
        rings.filter(|ring| self.only_cpu.is_none_or(|number| number == ring.cpu()))
    }

    fn names(&self) -> Result<impl Names, NoMemory> {
        Ok(UncachedNames {
            table: self.table,
            buffer: List::try_filled(0, size_of::<SymbolBuffer>())?,
        })
    }

    fn open_calls(&self) -> impl Iterator<Item = FunctionId> {
        let sites = self.recorder.slot.open_calls(self.cpu);
        sites.map(function_id)
    }

    fn stack<'a>(&self, room: &'a mut [u64]) -> (&'a [u64], Context) {
        let depth = recursion::stack_trace(room);
        let (frames, now) = (&room[..depth], self.recorder.now());
        let is_of_dump = |&&address: &&u64| {
            (self.table.name(address, now)).is_some_and(|name| name.module == b"rftrace")
        };
        let own = frames.iter().take_while(is_of_dump).count();
        (&frames[own..], self.context)
    }
}

struct UncachedNames<'a> {
    table: &'a SymbolTable,
    buffer: ArenaList<u8>,
}

impl Names for UncachedNames<'_> {
    fn name(&mut self, address: u64, time: u64) -> Name<'_> {
        let (table, buffer) = (self.table, self.buffer.first_chunk_mut());
        let name = table.name(address, time);
        name.or_else(|| Some(todays_name(table, address, buffer?)))
            .unwrap_or_default()
    }

    fn text_base(&self) -> TextBase {
        self.table.text_base()
    }
}
