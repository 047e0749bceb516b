// SPDX-License-Identifier: MIT OR Apache-2.0

//! A [`Party`] is anything that attaches to the functions of the workload's `shared`, and can say
//! what it has seen of them.

use crate::support::*;
use rftrace_testkit::bpf::{Attach, Counting, EmptyProgram};
use rftrace_testkit::module;
use rftrace_testkit::tracefs::Tracefs;
use std::fs;

/// The function that rftrace's neighbours attach to.
pub const SHARED: &str = "srcu_notifier_call_chain";

/// A round of `shared`, in which each function calls the next, with each one's caller.
const ROUND: [(&str, &str); 3] = [
    ("wl_caller", "workload_shared"),
    (SHARED, "wl_caller"),
    ("wl_callee", "on_notification"),
];

/// It detaches on drop.
pub trait Party {
    fn clear(&mut self) -> Result<()>;

    /// How many rounds it has seen since, with those that its buffer has lost.
    fn rounds(&self) -> Result<u64>;

    /// Checks what else it shows of one round. `has_graph` says that rftrace's top level has hooked
    /// the return of `wl_caller`.
    fn check_round(&self, _has_graph: bool) -> Result<()> {
        Ok(())
    }
}

/// The rounds in a buffer that gets so many events for each.
fn rounds_in(tracefs: Tracefs, events: u64) -> Result<u64> {
    let stats = tracefs.stats()?;
    ensure!(
        stats.seen() % events == 0,
        "a round is not whole: {stats:?}"
    );
    Ok(stats.seen() / events)
}

/// A tracer of rftrace's or of the kernel's.
pub struct Tracing {
    tracefs: Tracefs,
    tracer: Tracer,
    functions: &'static [&'static str],
}

impl Tracing {
    pub fn start(tracefs: Tracefs, tracer: Tracer, functions: &'static [&str]) -> Result<Self> {
        tracefs.start(tracer.name(), &functions.join(" "))?;
        Ok(Self {
            tracefs,
            tracer,
            functions,
        })
    }
}

impl Party for Tracing {
    fn clear(&mut self) -> Result<()> {
        self.tracefs.truncate("trace")
    }

    fn rounds(&self) -> Result<u64> {
        rounds_in(
            self.tracefs,
            self.tracer.events(self.functions.len() as u64),
        )
    }

    fn check_round(&self, has_graph: bool) -> Result<()> {
        if self.tracer == Tracer::Function {
            let calls = ROUND
                .iter()
                .filter(|(callee, _)| self.functions.contains(callee));
            let calls = calls.map(|(callee, caller)| format!("{callee} <-{caller}"));
            assert_eq!(
                self.tracefs.function_trace()?.calls(),
                Vec::from_iter(calls)
            );
            return Ok(());
        }
        // The kernel's tracer indents for every frame on the return stack, whoever has asked for it.
        let base = usize::from(self.tracefs == FTRACE && has_graph);
        let line = |depth: usize, text: &str| "  ".repeat(base + depth) + text;
        let (leaf, parents) = self.functions.split_last().context("no functions")?;
        let openings = parents.iter().enumerate();
        let expected = openings
            .map(|(depth, name)| line(depth, &format!("{name}() {{")))
            .chain([line(parents.len(), &format!("{leaf}();"))])
            .chain((0..parents.len()).rev().map(|depth| line(depth, "}")));
        assert_eq!(
            self.tracefs.graph_trace()?.outline(),
            Vec::from_iter(expected)
        );
        Ok(())
    }
}

impl Drop for Tracing {
    fn drop(&mut self) {
        undo(self.tracefs.set("current_tracer", "nop"));
    }
}

/// One of the kernel's probe events.
#[derive(Clone, Copy, PartialEq)]
pub enum Probe {
    Kprobe,
    Kretprobe,
    /// At the exit.
    Fprobe,
}

pub struct ProbeEvent(Probe);

impl ProbeEvent {
    const SWITCH: &str = "events/neighbour/enable";

    pub fn attach(probe: Probe) -> Result<Self> {
        let definition = match probe {
            Probe::Kprobe => format!("p:neighbour/hit {SHARED} value=$arg2:u32"),
            Probe::Kretprobe => format!("r:neighbour/hit {SHARED} value=$retval:u32"),
            Probe::Fprobe => format!("f:neighbour/hit {SHARED}%return value=$retval:u32"),
        };
        FTRACE.append("dynamic_events", definition)?;
        FTRACE.set(Self::SWITCH, 1)?;
        Ok(Self(probe))
    }
}

impl Party for ProbeEvent {
    fn clear(&mut self) -> Result<()> {
        FTRACE.truncate("trace")
    }

    fn rounds(&self) -> Result<u64> {
        rounds_in(FTRACE, 1)
    }

    fn check_round(&self, has_graph: bool) -> Result<()> {
        let trace = FTRACE.read("trace")?;
        let (_, event) = trace.split_once(" hit: (").context("no event")?;
        let (place, value) = match self.0 {
            Probe::Kprobe => (SHARED, 0),
            _ => ("wl_caller", 1),
        };
        // A rethook takes the return address as it finds it, also after the kernel's graph tracer.
        let is_rethook =
            self.0 == Probe::Kretprobe || (self.0 == Probe::Fprobe && kernel::is("6.12"));
        let is_hooked = is_rethook && has_graph && event.starts_with("return_to_handler+0x0/");
        assert!(
            event.starts_with(&format!("{place}+")) || is_hooked,
            "{event}"
        );
        assert!(event.ends_with(&format!(") value={value}\n")), "{event}");
        Ok(())
    }
}

impl Drop for ProbeEvent {
    fn drop(&mut self) {
        undo(FTRACE.set(Self::SWITCH, 0));
        undo(FTRACE.truncate("dynamic_events"));
    }
}

pub struct Bpf {
    program: EmptyProgram,
    earlier_runs: u64,
    _counting: Counting,
}

impl Bpf {
    pub fn attach(place: Attach) -> Result<Self> {
        Ok(Self {
            _counting: Counting::start()?,
            program: EmptyProgram::attach(place, SHARED)?,
            earlier_runs: 0,
        })
    }
}

impl Party for Bpf {
    fn clear(&mut self) -> Result<()> {
        self.earlier_runs = self.program.runs()?;
        Ok(())
    }

    fn rounds(&self) -> Result<u64> {
        Ok(self.program.runs()? - self.earlier_runs)
    }
}

/// `live_patch.ko`.
pub struct LivePatch {
    earlier_calls: u64,
}

impl LivePatch {
    const FOLDER: &str = "/sys/kernel/livepatch/live_patch";

    /// Tasks change over to it one by one, each when it is outside the function.
    pub fn load() -> Result<Self> {
        module::load("live_patch.ko", "")?;
        Ok(Self { earlier_calls: 0 })
    }

    pub fn has_all_tasks(&self) -> Result<bool> {
        Ok(fs::read_to_string(format!("{}/transition", Self::FOLDER))? == "0\n")
    }

    pub fn attach() -> Result<Self> {
        let patch = Self::load()?;
        wait_until("all tasks are patched", || patch.has_all_tasks())?;
        Ok(patch)
    }

    fn calls() -> Result<u64> {
        let text = fs::read_to_string("/sys/module/live_patch/parameters/calls")?;
        Ok(text.trim().parse()?)
    }
}

impl Party for LivePatch {
    fn clear(&mut self) -> Result<()> {
        self.earlier_calls = Self::calls()?;
        Ok(())
    }

    fn rounds(&self) -> Result<u64> {
        Ok(Self::calls()? - self.earlier_calls)
    }
}

impl Drop for LivePatch {
    fn drop(&mut self) {
        undo(fs::write(format!("{}/enabled", Self::FOLDER), "0").map_err(Into::into));
        undo(wait_until("the patch has gone", || {
            Ok(module::unload("live_patch").is_ok())
        }));
    }
}
