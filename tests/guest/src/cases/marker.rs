// SPDX-License-Identifier: MIT OR Apache-2.0

//! `trace_marker`.

use crate::support::lines::bodies;
use crate::support::*;

tests![
    a_marker_is_in_order_under_every_tracer,
    a_marker_cannot_forge_a_line,
    a_marker_fails_while_nothing_is_recorded,
    a_long_marker_is_a_short_write,
];

const FILE: &str = "trace_marker";
const PREFIX: &str = "tracing_mark_write: ";

fn a_marker_is_in_order_under_every_tracer() -> Result<()> {
    let flat = ["tracing_mark_write: one", "tracing_mark_write: two words"];
    for (tracer, expected) in [
        ("nop", &flat[..]),
        ("function", &[flat[0], "wl_twig <-wl_branch", flat[1]]),
        (
            "function_graph",
            &["/* one */", "wl_twig();", "/* two words */"],
        ),
    ] {
        RFTRACE.start(tracer, "wl_twig")?;
        RFTRACE.set(FILE, "one")?;
        run("tree 1")?;
        RFTRACE.write(FILE, "two words")?;
        assert_eq!(bodies("trace")?, expected);
        let (trace, piped) = (
            RFTRACE.read("trace")?,
            pipe::drain(&pipe::open_nonblocking("trace_pipe")?)?,
        );
        assert!(
            piped.lines().count() == expected.len() && trace.ends_with(&piped),
            "{piped}"
        );
    }
    Ok(())
}

fn a_marker_cannot_forge_a_line() -> Result<()> {
    let forged = "a\nCPU:0 [LOST 9 EVENTS]\r\x1b[2J\0z\n";
    let shown = r"a\x0aCPU:0 [LOST 9 EVENTS]\x0d\x1b[2J\x00z";
    RFTRACE.write(FILE, forged)?;
    assert_eq!(bodies("trace")?, [format!("{PREFIX}{shown}")]);
    Tracer::Graph.start()?;
    RFTRACE.write(FILE, forged)?;
    assert_eq!(bodies("trace")?, [format!("/* {shown} */")]);
    Ok(())
}

fn a_marker_fails_while_nothing_is_recorded() -> Result<()> {
    for (file, off, on) in [("tracing_on", 0, 1), ("tracing_cpumask", 2, 3)] {
        RFTRACE.set(file, off)?;
        assert_eq!(errno_of(RFTRACE.set(FILE, "unseen")), Some(Errno::BADF));
        RFTRACE.set(file, on)?;
    }
    // The task filters are for functions only.
    RFTRACE.set("set_ftrace_pid", 1)?;
    RFTRACE.set(FILE, "seen")?;
    assert_eq!(bodies("trace")?, [format!("{PREFIX}seen")]);
    assert_eq!(RFTRACE.read("error_log")?, "");
    Ok(())
}

fn a_long_marker_is_a_short_write() -> Result<()> {
    const LIMIT: usize = 3992;
    let text = String::from_iter(('a'..='z').cycle().take(1 << 16));
    let file = RFTRACE.create(FILE)?;
    let mut expected = Vec::new();
    for length in [1, 7, 8, 9, LIMIT - 1, LIMIT, LIMIT + 1, text.len()] {
        let written = rustix::io::write(&file, &text.as_bytes()[..length])?;
        assert_eq!(written, length.min(LIMIT));
        expected.push(format!("{PREFIX}{}", &text[..written]));
    }
    // The longest line that there can be: every byte takes four.
    rustix::io::write(&file, &[1; LIMIT])?;
    expected.push(format!("{PREFIX}{}", r"\x01".repeat(LIMIT)));
    assert_same(&bodies("trace")?, &expected);
    Ok(())
}
