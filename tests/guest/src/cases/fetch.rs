// SPDX-License-Identifier: MIT OR Apache-2.0

//! `set_fetch`, with programs that are put together by hand, and their values in raw pages.

use super::capture::{self, EVERY_CALL};
use crate::support::{
    background::Storm,
    modules::Plugin,
    pipe::{drain_by, open_nonblocking},
    *,
};
use rftrace_format::{
    fetch::{Builder, Cut, Instruction, Memory, Operator, Source, Text, Value, Values, Word},
    page::{Decoder, Page, PAGE_BYTES},
    record::Body,
};
use std::{fs, os::fd::AsRawFd, os::unix::net::UnixDatagram};

tests![
    a_path_reads_as_in_proc,
    a_bad_pointer_is_unreadable,
    interrupts_and_nmis_get_their_own_values,
    a_condition_hides_a_call_and_its_children,
    a_program_waits_for_its_module,
    a_bad_program_is_refused,
];

/// The word of a program that works on one register.
fn program(instructions: &[Instruction<'_>]) -> String {
    let mut code = Builder::default();
    instructions.iter().for_each(|&it| _ = code.push(0, it));
    Word::Program(&code.finish().expect("it is valid")).to_string()
}

/// Words that give busy functions a program, and a module's that comes and goes.
pub fn for_busy_functions() -> String {
    let code = [argument(0), Instruction::EmitText(1, Text::String, 64)];
    program(&code) + " wl_leaf wl_branch wl_count plugin_helper"
}

fn argument(index: u64) -> Instruction<'static> {
    Instruction::Set(Source::Argument, index)
}

fn load(offset: i64, bytes: u8) -> Instruction<'static> {
    Instruction::Load {
        memory: Memory::Either,
        bytes,
        offset,
    }
}

fn bind(instructions: &[Instruction<'_>], functions: &str) -> Result<()> {
    RFTRACE.set(
        "set_fetch",
        format!("{} {functions}", program(instructions)),
    )
}

/// Consumes CPU 0's records, and gives each call's values as a line of text.
fn values() -> Result<Vec<String>> {
    let text = |(_, value): (_, Value<'_>)| match value {
        Value::Integer(number) => number.to_string(),
        Value::Text(bytes, cut) => {
            let text = String::from_iter(bytes.iter().map(char::from));
            text + if cut == Cut::Nothing { "" } else { " (cut)" }
        }
        Value::Unreadable(_) => "unreadable".into(),
        other => format!("{other:?}"),
    };
    let pipe = open_nonblocking("per_cpu/cpu0/trace_pipe_raw")?;
    let mut lines = Vec::new();
    for bytes in drain_by(&pipe, PAGE_BYTES)?.chunks(PAGE_BYTES) {
        let word = |index: usize| bytes[8 * index..][..8].try_into().unwrap();
        let page: Page = std::array::from_fn(|index| u64::from_le_bytes(word(index)));
        let mut decoder = Decoder::new(&page)?;
        while let Some(event) = decoder.next(&page)? {
            if let Body::Values(_) = event.body {
                let all = Values(decoder.payload(&page));
                lines.push(Vec::from_iter(all.map(text)).join(", "));
            }
        }
    }
    Ok(lines)
}

fn a_path_reads_as_in_proc() -> Result<()> {
    bind(
        &[argument(0), Instruction::EmitText(1, Text::File, 256)],
        "wl_objects",
    )?;
    let deleted = fs::File::create("/tmp/fetch")?;
    fs::remove_file("/tmp/fetch")?;
    let (socket, (pipe, _writer)) = (UnixDatagram::unbound()?, rustix::pipe::pipe()?);
    let event = rustix::event::eventfd(0, rustix::event::EventfdFlags::CLOEXEC)?;
    let named = ["/", "/proc", "/proc/sys/kernel/ostype", "/dev/null"].map(fs::File::open);
    let named = std::io::Result::<Vec<_>>::from_iter(named)?;
    let others: [&dyn AsRawFd; 4] = [&deleted, &socket, &pipe, &event];
    let descriptors = (named.iter().map(AsRawFd::as_raw_fd)).chain(others.map(AsRawFd::as_raw_fd));
    for (descriptor, tracer) in descriptors.zip(TRACERS.into_iter().cycle()) {
        tracer.start()?;
        run(format!("objects {descriptor}"))?;
        let truth = fs::read_link(format!("/proc/self/fd/{descriptor}"))?;
        assert_eq!(values()?, [truth.to_string_lossy()]);
    }
    Ok(())
}

/// Every way of reading, at addresses in each part of the address space.
fn a_bad_pointer_is_unreadable() -> Result<()> {
    let texts = [Text::String, Text::File, Text::Path, Text::Dentry];
    let mut code = vec![argument(0)];
    code.extend(texts.map(|text| Instruction::EmitText(1, text, 64)));
    code.push(Instruction::EmitBytes(1, Memory::Kernel, 64));
    code.push(Instruction::EmitBytes(1, Memory::User, 64));
    code.extend([load(0, 8), Instruction::EmitInteger(1)]);
    bind(&code, "wl_pointer")?;
    Tracer::Graph.start()?;
    let bad: [u64; 9] = [
        0,
        8,
        1 << 40,
        1 << 60,
        0xdead_0000_0000_0100,
        0x6b6b_6b6b_6b6b_6b6b,
        // The vsyscall page. arm64 has its device tree there, and nothing below its modules.
        if cfg!(target_arch = "x86_64") {
            0xffff_ffff_ff60_0000
        } else {
            0xffff_7fff_ffff_0000
        },
        -2_i64 as u64,
        u64::MAX,
    ];
    for address in bad {
        run(format!("pointer {address}"))?;
        assert_eq!(values()?, [["unreadable"; 7].join(", ")], "{address:#x}");
    }
    // Code is readable, and makes wild pointers of the structs that it is taken for.
    let start = kernel::address_of("vfs_read")?;
    (0..500).try_for_each(|word| run(format!("pointer {}", start + 8 * word)))?;
    assert_eq!(values()?.len(), 500);

    let own = c"in user memory";
    run(format!("pointer {}", own.as_ptr() as usize))?;
    assert!(values()?[0].starts_with("in user memory, unreadable, "));
    Ok(())
}

/// Each of those programs also takes a page fault.
fn interrupts_and_nmis_get_their_own_values() -> Result<()> {
    let name = [
        argument(0),
        load(0, 8),
        Instruction::EmitText(1, Text::String, 64),
    ];
    let fault = Instruction::Set(Source::Constant, 0xffff_ffff_ff00_0000);
    let context = [
        argument(0),
        Instruction::ApplyConstant(Operator::And, 0xff),
        Instruction::EmitInteger(1),
        fault,
        load(0, 8),
        Instruction::EmitInteger(2),
    ];
    let words = format!("{} wl_item {} wl_count", program(&name), program(&context));
    RFTRACE.set("set_fetch", words)?;
    RFTRACE.set("buffer_size_kb", 8192)?;
    for tracer in TRACERS {
        RFTRACE.start(tracer.name(), "wl_item wl_count")?;
        let (before, storm, mut rounds) = (counters()?.interrupts, Storm::start(500)?, 0);
        while (counters()?.interrupts.iter().zip(before)).any(|(now, then)| *now < then + 10) {
            run("items 20")?;
            rounds += 20;
        }
        let counts = storm.stop()?;
        let (contexts, names): (Vec<_>, Vec<_>) =
            values()?.into_iter().partition(|it| it.contains(','));
        assert_same(&names, &["first", "second", "third"].repeat(rounds));
        let count = |kind| {
            let expected = format!("{kind}, unreadable");
            contexts.iter().filter(|it| **it == expected).count() as u64
        };
        assert_eq!([0, 1, 2].map(count), counts);
    }
    Ok(())
}

fn a_condition_hides_a_call_and_its_children() -> Result<()> {
    let is_second = Instruction::Match(Text::String, b"s*");
    bind(
        &[argument(0), load(0, 8), is_second, Instruction::Require],
        "wl_item",
    )?;
    let expected = ["wl_item() {", "  wl_leaf();", "}"];
    Tracer::Graph.start()?;
    assert_eq!(lines::traced("items 1")?, expected);
    assert_eq!(lines::traced("tree 1")?, TREE);

    capture::start("wl_item", EVERY_CALL)?;
    run("items 1")?;
    assert_eq!(capture::only_tree("trace")?.outline(), expected);

    // Without returns, it cannot know what a call's children are.
    Tracer::Function.start()?;
    run("items 1")?;
    let trace = RFTRACE.function_trace()?;
    assert_eq!((trace.count("wl_item"), trace.count("wl_leaf")), (1, 3));

    RFTRACE.truncate("set_fetch")?;
    run("items 1")?;
    assert_eq!(RFTRACE.function_trace()?.count("wl_item"), 4);
    Ok(())
}

/// The two plugins are identical, and the second may get the first one's addresses.
fn a_program_waits_for_its_module() -> Result<()> {
    let code = [
        Instruction::Set(Source::Constant, 7),
        Instruction::EmitInteger(1),
    ];
    bind(&code, "plugin_helper:mod:plugin_a")?;
    RFTRACE.start("function", "wl_leaf")?;
    for (name, expected) in [("plugin_a", 1), ("plugin_b", 0), ("plugin_a", 1)] {
        RFTRACE.append("set_ftrace_filter", format!("*:mod:{name}"))?;
        Plugin::load(name)?.call(1)?;
        assert_eq!(values()?, ["7"].repeat(expected), "{name}");
    }
    Ok(())
}

fn a_bad_program_is_refused() -> Result<()> {
    let valid = program(&[argument(0)]);
    bind(&[argument(1)], "wl_leaf")?;
    let skip = Word::Program(&Instruction::Skip(12).encode(0)).to_string();
    let wide = Word::Program(&load(0, 3).encode(0)).to_string();
    for (text, cause) in [
        ("wl_leaf".into(), "needs a program"),
        ("=zz wl_leaf".into(), "hexadecimal"),
        ("=ff wl_leaf".into(), "unknown or cut short"),
        (format!("{skip} wl_leaf"), "does not land"),
        (format!("{wide} wl_leaf"), "out of range"),
        (
            format!("={} wl_leaf", valid[1..].repeat(257)),
            "at most 256",
        ),
        (format!("{valid} wl_*"), "exact names"),
    ] {
        let log = assert_refused("set_fetch", text + "\n", Errno::INVAL)?;
        assert!(log.contains(cause), "{cause}: {log}");
    }
    Ok(())
}
