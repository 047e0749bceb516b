// SPDX-License-Identifier: MIT OR Apache-2.0

//! `trace_options` and `options/`. The layout of each column is compared in `differential_settings`.

use crate::support::lines::{bodies, traced, with_short_stacks};
use crate::support::settings::default_options;
use crate::support::*;

tests![
    both_ways_of_setting_an_option_agree.unloaded(),
    the_function_options_restyle_what_is_recorded,
    the_graph_options_restyle_what_is_recorded,
    return_values_are_shown,
    interrupts_can_be_left_out_of_a_graph,
    each_filtered_call_can_have_a_stack,
    a_deep_stack_is_cut_at_its_far_end,
    repeats_are_folded_for_each_task,
    pause_on_trace_pauses_while_trace_is_open,
];

const FILE: &str = "trace_options";

fn both_ways_of_setting_an_option_agree() -> Result<()> {
    modules::load("tracer=nop")?;
    let defaults = default_options();
    assert_eq!(RFTRACE.lines(FILE)?, defaults);
    let files = std::fs::read_dir(RFTRACE.path("options"))?.count();
    assert_eq!(files, defaults.len());
    for (index, default) in defaults.iter().enumerate() {
        let name = default.trim_start_matches("no");
        // Not every kernel takes it; `arguments` tests both kinds.
        if name == "funcgraph-args" {
            continue;
        }
        let (file, is_on) = (format!("options/{name}"), name == default);
        let opposite = format!("{}{name}", if is_on { "no" } else { "" });
        let mut expected = defaults.clone();
        expected[index] = opposite;
        RFTRACE.set(&file, u8::from(!is_on))?;
        assert_eq!(RFTRACE.lines(FILE)?, expected);
        RFTRACE.set(FILE, default)?;
        assert_eq!(RFTRACE.read(&file)?, format!("{}\n", u8::from(is_on)));
    }
    assert_refused("options/sym-offset", "2\n", Errno::INVAL)?;
    assert_refused(FILE, "nonosym-offset\n", Errno::INVAL).map(drop)
}

/// The last line of `trace` while one option is changed.
fn last_line_with(option: &str) -> Result<String> {
    RFTRACE.set(FILE, option)?;
    let line = RFTRACE.lines("trace")?.pop().context("no line");
    let opposite = option
        .strip_prefix("no")
        .map_or(format!("no{option}"), String::from);
    RFTRACE.set(FILE, opposite)?;
    line
}

fn the_function_options_restyle_what_is_recorded() -> Result<()> {
    RFTRACE.start("function", "wl_twig")?;
    run("tree 1")?;
    let trace = RFTRACE.function_trace()?;
    let event = trace.events().next().context("no event")?;
    let plain = event.to_string();
    assert_eq!(
        last_line_with("noprint-parent")?,
        plain.replace(" <-wl_branch", "")
    );
    assert_eq!(
        last_line_with("noirq-info")?,
        plain.replace(&event.flags, "")
    );

    let line = last_line_with("sym-offset")?;
    let (callee, caller) = line.split_once(" <-").context("no caller")?;
    for (text, name, offsets) in [(callee, "wl_twig", 0..5), (caller, "wl_branch", 5..256)] {
        let place = text
            .split_once(&format!("{name}+0x"))
            .and_then(|(_, place)| place.strip_suffix(" [workload]")?.split_once("/0x"));
        let (offset, size) = place.with_context(|| line.clone())?;
        let (offset, size) = (
            u32::from_str_radix(offset, 16)?,
            u32::from_str_radix(size, 16)?,
        );
        assert!(offsets.contains(&offset) && offset < size, "{line}");
    }
    Ok(())
}

fn the_graph_options_restyle_what_is_recorded() -> Result<()> {
    RFTRACE.start("function_graph", "wl_outer wl_slow")?;
    run("uneven")?;
    let plain = RFTRACE.lines("trace")?.pop().context("no line")?;
    let (cpu, timed) = plain.split_at(" 0) ".len());
    assert!(cpu == " 0) " && !timed.starts_with(' '), "{plain}");
    let task = format!("tester-{}", own_pid());
    for (option, expected) in [
        ("nofuncgraph-cpu", timed.into()),
        ("nofuncgraph-duration", format!("{cpu}}}")),
        ("nofuncgraph-overhead", format!("{cpu} {}", &timed[1..])),
        ("funcgraph-proc", format!("{cpu}{task:^14} | {timed}")),
        (
            "funcgraph-tail",
            format!("{plain} /* wl_outer [workload] */"),
        ),
    ] {
        assert_eq!(last_line_with(option)?, expected);
    }

    let line = last_line_with("funcgraph-abstime")?;
    let (time, rest) = line.split_once(" |  ").context("no time")?;
    assert_eq!(rest, plain);
    let stats = RFTRACE.read("per_cpu/cpu0/stats")?;
    let stamp = |label| -> Result<f64> {
        let value = stats.lines().find_map(|line| line.strip_prefix(label));
        Ok(value.context("no time in stats")?.trim().parse()?)
    };
    let run = stamp("oldest event ts:")? + 0.004..=stamp("now ts:")?;
    assert!(run.contains(&time.trim().parse()?), "{line} {run:?}");
    Ok(())
}

/// The stock kernel is built without `FUNCTION_GRAPH_RETVAL`, and its own tracer cannot do this.
fn return_values_are_shown() -> Result<()> {
    let shown = |value| {
        [
            "wl_relay() {".into(),
            format!("  wl_value(); /* ret={value} */"),
            format!("}} /* wl_relay ret={value} */"),
        ]
    };
    Tracer::Graph.start()?;
    RFTRACE.set(FILE, "funcgraph-retval")?;
    for (value, plain) in [
        (0, "0x0"),
        (42, "0x2a"),
        (-22i32 as u32 as u64, "-22"),
        (-4095i64 as u64, "-4095"),
        (-4096i64 as u64, "0xfffffffffffff000"),
        (0x1_ffff_ffea, "0x1ffffffea"),
    ] {
        RFTRACE.set(FILE, "nofuncgraph-retval-hex")?;
        assert_eq!(traced(&format!("value {value}"))?, shown(plain.to_string()));
        RFTRACE.set(FILE, "funcgraph-retval-hex")?;
        assert_eq!(bodies("trace")?, shown(format!("{value:#x}")));
    }
    RFTRACE.set(FILE, "nofuncgraph-retval")?;
    assert_eq!(bodies("trace")?, ["wl_relay() {", "  wl_value();", "}"]);
    Ok(())
}

fn interrupts_can_be_left_out_of_a_graph() -> Result<()> {
    Tracer::Graph.start()?;
    for (option, expected) in [("nofuncgraph-irqs", [0, 1]), ("funcgraph-irqs", [1, 1])] {
        RFTRACE.set(FILE, option)?;
        RFTRACE.truncate("trace")?;
        run("interrupt 0")?;
        run("interrupt 1")?;
        let trace = RFTRACE.graph_trace()?;
        let counts = ["hard", "soft"].map(|kind| trace.count(&format!("wl_{kind}irq [workload]")));
        assert_eq!(counts, expected, "{option}");
    }
    Ok(())
}

fn each_filtered_call_can_have_a_stack() -> Result<()> {
    let waits = || {
        Ok::<_, anyhow::Error>(
            RFTRACE
                .read("trace")?
                .contains("# func_stack_trace is waiting"),
        )
    };
    RFTRACE.set(FILE, "func_stack_trace")?;
    RFTRACE.start("function", "wl_twig wl_branch")?;
    assert!(!waits()?);
    let expected = [
        "wl_branch <-wl_tree",
        "<stack trace>",
        " => wl_branch",
        " => wl_tree",
        " => workload_tree",
        "wl_twig <-wl_branch",
        "<stack trace>",
        " => wl_twig",
        " => wl_branch",
        " => wl_tree",
    ];
    assert_eq!(with_short_stacks(traced("tree 1")?, 3), expected);
    RFTRACE.set(FILE, "nofunc_stack_trace")?;
    assert_eq!(traced("tree 1")?, [expected[0], expected[5]]);

    // A stack for every call in the kernel would bring it to a halt. Leaving out all but two
    // functions keeps the filter clear, and spares patching them all. The write that clears it
    // calls one of them itself, as soon as that is patched.
    RFTRACE.set(FILE, "func_stack_trace")?;
    RFTRACE.set("set_ftrace_notrace", "* !wl_twig !kfree")?;
    RFTRACE.truncate("set_ftrace_filter")?;
    RFTRACE.append("set_ftrace_notrace", "kfree")?;
    let text = RFTRACE.read("trace")?;
    assert!(text.contains(": kfree <-") && !text.contains("<stack trace>"));
    assert_eq!(traced("tree 1")?, [expected[5]]);
    assert!(waits()?);
    Ok(())
}

fn a_deep_stack_is_cut_at_its_far_end() -> Result<()> {
    RFTRACE.set(FILE, "func_stack_trace")?;
    RFTRACE.start("function", "wl_recurse")?;
    let lines = traced("recurse 150")?;
    let deepest = lines
        .rsplit(|line| line == "<stack trace>")
        .next()
        .context("no stack")?;
    assert!(
        (64..150).contains(&deepest.len()),
        "{} frames",
        deepest.len()
    );
    assert!(
        deepest.iter().all(|frame| frame == " => wl_recurse"),
        "{deepest:?}"
    );
    Ok(())
}

fn repeats_are_folded_for_each_task() -> Result<()> {
    const LEAF: &str = "wl_leaf <-workload_leaves";
    let other = Task::spawn("other", 0)?;
    RFTRACE.start("function", "wl_leaf")?;
    // One at a time, since the compiler unrolls the loop into several call sites.
    let leaves = |count| (0..count).try_for_each(|_| run("leaves 1"));
    leaves(5)?;
    other.run("leaves 1")?;
    run("tree 1")?;
    leaves(2)?;
    let plain = RFTRACE.function_trace()?;
    let repeats = |count: u32, last: usize| -> Result<String> {
        let time = plain.events().nth(last).context("too few events")?.time;
        let (seconds, micros) = (time.as_secs(), time.subsec_micros());
        Ok(format!(
            "{LEAF} (repeats: {count}, last_ts: {seconds:5}.{micros:06})"
        ))
    };
    RFTRACE.set(FILE, "func-no-repeats")?;
    let [a, b, c] = [2, 4, 5].map(|call| TREE_CALLS[call]);
    assert_eq!(
        bodies("trace")?,
        [LEAF, &repeats(4, 4)?, LEAF, a, b, c, LEAF, &repeats(1, 10)?]
    );
    Ok(())
}

fn pause_on_trace_pauses_while_trace_is_open() -> Result<()> {
    for tracer in TRACERS {
        tracer.start()?;
        // The bits say which calls were recorded: with two readers, with one, and with none.
        for (option, expected) in [("nopause-on-trace", 0b111), ("pause-on-trace", 0b001)] {
            RFTRACE.set(FILE, option)?;
            RFTRACE.truncate("trace")?;
            let (first, second) = (RFTRACE.open("trace")?, RFTRACE.open("trace")?);
            run("leaves 4")?;
            drop(first);
            run("leaves 2")?;
            drop(second);
            run("leaves 1")?;
            assert_eq!(RFTRACE.stats()?.seen(), tracer.events(expected), "{option}");
        }
    }
    // The end of a pause does not turn tracing on.
    let reader = RFTRACE.open("trace")?;
    RFTRACE.set("tracing_on", 0)?;
    drop(reader);
    assert_eq!(traced("leaves 1")?, [""; 0]);
    Ok(())
}
