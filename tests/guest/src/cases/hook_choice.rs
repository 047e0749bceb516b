// SPDX-License-Identifier: MIT OR Apache-2.0

//! The parameter `hook` and the file, against what the kernel has patched in.

use super::cli_kernel::shell::Shell;
use super::instances::model::{start_small, RECORDING_TRACERS};
use crate::support::background::KernelTracer;
use crate::support::*;
use rftrace_testkit::{module, tracefs::Tracefs};

tests![
    the_file_and_the_kernel_name_the_boots_hook,
    a_second_instance_gets_ftraces_until_the_first_has_stopped,
    so_does_a_graph_that_comes_after_the_kernels,
    the_command_loads_the_boots_hook_and_doctor_names_it.unloaded(),
    a_task_may_sleep_from_one_hook_to_the_other.unloaded(),
];

/// What the file says of a tracer that has no rival.
fn boots_hook() -> &'static str {
    if hook::is_trampoline() {
        "rftrace"
    } else if kernel::is("x86-64") {
        "ftrace (hook=ftrace was given)"
    } else {
        "ftrace (only x86-64 has a trampoline of rftrace's)"
    }
}

/// What it says of one that has.
fn beside(rival: &str) -> String {
    if hook::is_trampoline() {
        format!("ftrace (another {rival} was first)")
    } else {
        boots_hook().into()
    }
}

/// The file's line for a tracer.
fn hook_of(tracefs: Tracefs, tracer: &str) -> Result<String> {
    let kind = if tracer == "function" {
        "function: "
    } else {
        "graph: "
    };
    let text = tracefs.read("hook")?;
    let hook = text.lines().find_map(|line| line.strip_prefix(kind));
    Ok(hook.with_context(|| format!("no {kind} in {text}"))?.into())
}

fn the_file_and_the_kernel_name_the_boots_hook() -> Result<()> {
    let instance = Instance::create("alone")?;
    for tracefs in [RFTRACE, *instance] {
        let idle = format!("function: {0}\ngraph: {0}\n", boots_hook());
        assert_eq!(tracefs.read("hook")?, idle);
        for tracer in RECORDING_TRACERS {
            start_small(tracefs, tracer, "wl_leaf vfs_fsync")?;
            assert_eq!(hook_of(tracefs, tracer)?, boots_hook(), "{tracer}");
            hook::assert_hooked(&["wl_leaf", "vfs_fsync"])?;
        }
        tracefs.set("current_tracer", "nop")?;
    }
    Ok(())
}

fn a_second_instance_gets_ftraces_until_the_first_has_stopped() -> Result<()> {
    let second = Instance::create("second")?;
    for tracer in TRACERS.map(Tracer::name) {
        RFTRACE.start(tracer, "wl_twig")?;
        assert_eq!(hook_of(*second, tracer)?, beside("instance"));
        second.start(tracer, "wl_leaf")?;
        hook::assert_hooked(&["wl_twig"])?;

        // A running tracer keeps its hook.
        RFTRACE.set("current_tracer", "nop")?;
        assert_eq!(hook_of(*second, tracer)?, beside("instance"));
        assert!(!hook::calls_trampoline("wl_leaf")?);

        second.set("current_tracer", "nop")?;
        second.set("current_tracer", tracer)?;
        assert_eq!(hook_of(*second, tracer)?, boots_hook());
        hook::assert_hooked(&["wl_leaf"])?;
        second.set("current_tracer", "nop")?;
    }
    Ok(())
}

fn so_does_a_graph_that_comes_after_the_kernels() -> Result<()> {
    let _kernel = KernelTracer::start("function_graph", "wl_twig")?;
    RFTRACE.start("function_graph", "wl_leaf")?;
    assert_eq!(hook_of(RFTRACE, "function_graph")?, beside("graph tracer"));
    assert!(!hook::calls_trampoline("wl_leaf")?);

    RFTRACE.set("current_tracer", "function")?;
    assert_eq!(hook_of(RFTRACE, "function")?, boots_hook());
    hook::assert_hooked(&["wl_leaf"])
}

fn the_command_loads_the_boots_hook_and_doctor_names_it() -> Result<()> {
    let shell = Shell::new()?;
    let doctor = shell.ok("rftrace list wl_leaf; rftrace doctor")?.out;
    assert_eq!(hook_of(RFTRACE, "function")?, boots_hook());
    let expected = match boots_hook().strip_prefix("ftrace ") {
        Some(reason) => {
            format!("note     the hook of all tracers is ftrace's, which costs more {reason}\n")
        }
        None => "ok       the hook of all tracers is rftrace's own trampoline\n".into(),
    };
    assert!(doctor.contains(&expected), "{doctor}");
    Ok(())
}

/// Its frames are then of another load's making.
fn a_task_may_sleep_from_one_hook_to_the_other() -> Result<()> {
    let load = |hook| module::load("rftrace.ko", &format!("hook={hook} filter=wl_*"));
    let mut sleeper = Task::spawn("sleeper", 0)?;
    load("auto")?;
    for hook in ["ftrace", "auto"] {
        sleeper.park()?;
        modules::unload()?;
        load(hook)?;
        let is_own = hook == "auto" && kernel::is("x86-64");
        assert_eq!(hook::calls_trampoline("wl_park")?, is_own);
        sleeper.release()?;
        RFTRACE.truncate("trace")?;
        sleeper.run("tree 1")?;
        assert_eq!(RFTRACE.graph_trace()?.outline(), TREE, "{hook}");
    }
    // The next test must have this boot's.
    modules::unload()
}
