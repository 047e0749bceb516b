// SPDX-License-Identifier: MIT OR Apache-2.0

//! Interrupts and NMIs that land inside the hook, make traced calls there, and take stack traces.

use super::instances::model::{calls_seen, clear, start_small};
use crate::support::background::{KernelTracer, Storm};
use crate::support::*;
use std::collections::BTreeSet;
use std::fs;

tests![
    a_storm_finds_whole_stacks_inside_the_hook,
    each_instruction_of_a_function_event_can_be_interrupted,
    each_instruction_of_a_graph_call_can_be_interrupted,
    each_instruction_of_a_root_under_a_task_list_can_be_interrupted,
    each_instruction_of_a_refused_call_can_be_interrupted,
    each_instruction_of_a_call_that_ftrace_graphs_too_can_be_interrupted,
    each_instruction_of_a_counted_or_captured_call_can_be_interrupted,
];

/// A stack trace that an interrupt has taken.
#[derive(Debug)]
struct Sample {
    is_nmi: bool,
    /// As `name+offset/size [module]`, from the interrupted instruction outwards.
    frames: Vec<String>,
}

impl Sample {
    /// Those of the workload's latest `sampled_calls` or `steps`.
    fn read_all() -> Result<Vec<Self>> {
        let text = fs::read_to_string("/sys/kernel/debug/workload_stacks")?;
        let parse = |line: &str| Self {
            is_nmi: line.starts_with("nmi;"),
            frames: line.split(';').skip(1).map(String::from).collect(),
        };
        Ok(text.lines().map(parse).collect())
    }

    /// Whether it has landed in the trampoline's assembly, or without that in a callback.
    fn is_in_hook(&self, has_trampoline: bool) -> bool {
        if has_trampoline {
            hook::is_in_trampoline(&self.frames[0])
        } else {
            self.frames[0].ends_with(" [rftrace]")
        }
    }

    /// The kernel cannot always unwind its own pushes and `return_to_handler`.
    fn is_ours_to_answer_for(&self) -> bool {
        let is_returning = |frame: &String| {
            frame.starts_with("return_to_handler+") && !frame.starts_with("return_to_handler+0x0/")
        };
        let is_in = |module| self.frames[0].ends_with(module);
        (is_in(" [rftrace]") || is_in(" [workload]")) && !self.frames.iter().any(is_returning)
    }

    /// Checks that it goes down to the system call, through one of the workload's `paths`.
    fn check(&self, paths: &[String]) {
        if !self.is_ours_to_answer_for() {
            return;
        }
        let workloads = self.frames.iter().filter(|it| it.ends_with(" [workload]"));
        // With call depth tracking, a call begins in the padding before its function.
        let names = workloads.filter_map(|it| it.trim_start_matches("__pfx_").split('+').next());
        let names = Vec::from_iter(names.rev());
        let is_true = |path: &String| {
            let mut path = path.split(';');
            // By frame pointers, a function that has yet to make its frame hides its caller.
            if kernel::is("debug") {
                names.iter().all(|name| path.any(|it| it == *name))
            } else {
                names.iter().all(|name| path.next() == Some(name))
            }
        };
        let last = self.frames.last().expect("it has a first");
        assert!(
            paths.iter().any(is_true)
                && names.first() == Some(&"device_write")
                && last.starts_with(arch::SYSCALL_VECTOR)
                && !self
                    .frames
                    .iter()
                    .any(|it| it.starts_with("return_to_handler")),
            "{self:#?}"
        );
    }
}

fn a_storm_finds_whole_stacks_inside_the_hook() -> Result<()> {
    let in_tree = TREE_PATHS.into_iter().chain(["wl_tree;wl_untraceable"]);
    let paths =
        in_tree.map(|path| format!("device_write;workload_sampled_calls;workload_tree;{path}"));
    let paths = Vec::from_iter(paths);
    for tracer in TRACERS {
        tracer.start()?;
        let (has_trampoline, mut interrupts, mut nmis) = (hook::is_trampoline(), 0, 0);
        wait_until("interrupts and NMIs have landed in the hook", || {
            let storm = Storm::start(300)?;
            run("sampled_calls 5000")?;
            storm.stop()?;
            for sample in Sample::read_all()? {
                sample.check(&paths);
                let hits = if sample.is_nmi {
                    &mut nmis
                } else {
                    &mut interrupts
                };
                *hits += u32::from(sample.is_in_hook(has_trampoline));
            }
            Ok(interrupts >= 10 && nmis >= 10)
        })?;
    }
    Ok(())
}

/// Interrupts a call of `wl_leaf` after its first instruction, the next call after its second, and
/// so on, and checks each stack. Returns the number of interrupts. There is one more round, and
/// each calls `wl_tail`, `wl_leaf`, `wl_stepped` and `wl_leaf`.
fn interrupt_each_instruction(tracer: &str) -> Result<u64> {
    start_small(RFTRACE, tracer, FUNCTIONS)?;
    clear(RFTRACE)?;
    run("steps")?;
    let samples = Sample::read_all()?;
    let path = ["device_write;workload_steps;interrupt_each_step;wl_stepped;wl_leaf".into()];
    samples.iter().for_each(|sample| sample.check(&path));

    let has_trampoline = hook::is_trampoline() && FTRACE.read("current_tracer")? == "nop\n";
    let in_hook = samples.iter().filter(|it| it.is_in_hook(has_trampoline));
    let places = BTreeSet::from_iter(in_hook.map(|sample| &sample.frames[0]));
    print!("({} steps, {} in the hook) ", samples.len(), places.len());
    let has_start = places.iter().any(|place| place.contains("+0x0/"));
    assert!(has_start && places.len() >= 10, "{places:#?}");
    Ok(samples.len() as u64)
}

fn each_instruction_of_a_function_event_can_be_interrupted() -> Result<()> {
    let interrupts = interrupt_each_instruction("function")?;
    let trace = RFTRACE.function_trace()?;
    let counts = ["wl_nmi", "wl_count"].map(|callee| trace.count(callee));
    assert_eq!(counts, [interrupts; 2]);
    assert!(trace.events().is_sorted_by_key(|event| event.time));

    let mut in_task = trace.calls();
    in_task.retain(|call| !call.starts_with("wl_nmi ") && !call.starts_with("wl_count "));
    let round = [
        "wl_tail <-interrupt_each_step",
        "wl_leaf <-interrupt_each_step",
        "wl_stepped <-interrupt_each_step",
        "wl_leaf <-wl_stepped",
    ];
    assert_same(&in_task, &round.repeat(interrupts as usize + 1));
    Ok(())
}

fn graph_counts<const N: usize>(functions: [&str; N]) -> Result<[u64; N]> {
    let trace = RFTRACE.graph_trace()?;
    nesting::check_whole(&trace, own_pid())?;
    Ok(functions.map(|function| trace.count(&format!("{function} [workload]"))))
}

fn each_instruction_of_a_graph_call_can_be_interrupted() -> Result<()> {
    let interrupts = interrupt_each_instruction("function_graph")?;
    let counts = graph_counts(["wl_nmi", "wl_count", "wl_stepped", "wl_leaf"])?;
    let rounds = interrupts + 1;
    assert_eq!(counts, [interrupts, interrupts, rounds, 2 * rounds]);
    Ok(())
}

fn each_instruction_of_a_root_under_a_task_list_can_be_interrupted() -> Result<()> {
    RFTRACE.set("set_ftrace_pid", own_pid())?;
    RFTRACE.set("set_graph_function", "wl_leaf wl_count")?;
    let interrupts = interrupt_each_instruction("function_graph")?;
    let [inside, counts @ ..] = graph_counts(["wl_nmi", "wl_count", "wl_stepped", "wl_leaf"])?;
    assert_eq!(counts, [interrupts, 0, 2 * (interrupts + 1)]);
    assert!(
        (1..interrupts).contains(&inside),
        "{inside} of {interrupts}"
    );
    Ok(())
}

/// Its frame is pushed, and taken back.
fn each_instruction_of_a_refused_call_can_be_interrupted() -> Result<()> {
    RFTRACE.set("set_graph_notrace", "wl_stepped")?;
    let interrupts = interrupt_each_instruction("function_graph")?;
    let counts = graph_counts(["wl_nmi", "wl_stepped", "wl_tail", "wl_leaf"])?;
    assert_eq!(counts, [0, 0, interrupts + 1, interrupts + 1]);
    Ok(())
}

/// The two share each frame, also where a tail call gives two frames one return address.
fn each_instruction_of_a_call_that_ftrace_graphs_too_can_be_interrupted() -> Result<()> {
    start_small(RFTRACE, "function_graph", FUNCTIONS)?;
    let _kernel = KernelTracer::start("function_graph", "wl_tail wl_stepped wl_leaf")?;
    each_instruction_of_a_graph_call_can_be_interrupted()?;
    let theirs = FTRACE.graph_trace()?.outline();
    let round = [
        "wl_tail() {",
        "  wl_leaf();",
        "}",
        "wl_stepped() {",
        "  wl_leaf();",
        "}",
    ];
    let [rounds] = graph_counts(["wl_stepped"])?;
    assert_same(&theirs, &round.repeat(rounds as usize));
    Ok(())
}

fn each_instruction_of_a_counted_or_captured_call_can_be_interrupted() -> Result<()> {
    let interrupts = interrupt_each_instruction("call_graph")?;
    let rounds = interrupts + 1;
    let expected = [
        format!("[nmi];wl_nmi {interrupts}"),
        format!("[nmi];wl_nmi;wl_count {interrupts}"),
        format!("wl_stepped {rounds}"),
        format!("wl_stepped;wl_leaf {rounds}"),
        format!("wl_tail {rounds}"),
        format!("wl_tail;wl_leaf {rounds}"),
    ];
    let mut paths = RFTRACE.profile("call_graph")?.paths();
    paths.retain(|path| path.contains("wl_"));
    assert_eq!(paths, expected);

    let interrupts = interrupt_each_instruction("capture")?;
    assert_eq!(calls_seen(RFTRACE)?, 2 * (interrupts + 1) + interrupts);
    Ok(())
}
