// SPDX-License-Identifier: MIT OR Apache-2.0

//! Where names and lines come from.

use crate::{
    program::{succeed, text, trace_alike, Build, Folder},
    trace::Trace,
};
use std::fs;

const EXAMPLE: &str = "main[factorial[factorial[factorial]] bar[foo]]";

fn assert_has_lines(trace: &Trace) {
    assert_eq!(trace.trees(), [EXAMPLE]);
    let (_, symbol) = trace.symbol("foo");
    let (source, site) = (
        symbol.source.as_ref().unwrap(),
        symbol.called_from.as_ref().unwrap(),
    );
    assert!(source.file.ends_with("/example.c"), "{source:?}");
    assert_eq!(source.line, 6);
    assert_eq!(
        (&*site.function, site.source.as_ref().unwrap().line),
        ("bar", 12)
    );
}

#[test]
fn every_kind_of_program_has_names_and_lines() {
    for flag in [
        "-pie",
        "-no-pie",
        "-gz=zlib",
        "-gz=zstd",
        "-gdwarf-4",
        "-gsplit-dwarf",
    ] {
        println!("{flag}");
        let program = Build::UNOPTIMISED.compile_with("example.c", &[flag]);
        assert_has_lines(&trace_alike(&program, &[], ""));
    }
}

#[test]
fn inlined_functions_are_called_from_their_hosts() {
    let trace = trace_alike(&Build::INSTRUMENT_FUNCTIONS.compile("example.c"), &[], "");
    assert_eq!(trace.trees(), [EXAMPLE]);
    let caller = trace.symbol("bar").1.called_from.as_ref().unwrap();
    assert_eq!(caller.function, "main");
}

#[test]
fn stripped_code_has_offsets_until_its_debug_file_is_found() {
    let folder = Folder::new();
    let program = Build::UNOPTIMISED.compile_with("example.c", &["-Wl,--build-id=0xabcdef01"]);
    let objcopy = |flags: &[&str], output| {
        succeed(
            folder
                .command("objcopy")
                .args(flags)
                .arg(&program)
                .arg(output),
        );
    };
    objcopy(&["--only-keep-debug"], "symbols");
    objcopy(&["--strip-all", "--add-gnu-debuglink=symbols"], "stripped");
    let trace = |options| {
        folder.run(options, "./stripped", &[]);
        folder.trace()
    };
    assert_has_lines(&trace(&[]));

    fs::create_dir_all(folder.path("debug/.build-id/ab")).unwrap();
    let by_id = folder.path("debug/.build-id/ab/cdef01.debug");
    fs::rename(folder.path("symbols"), by_id).unwrap();
    assert_has_lines(&trace(&["--debug-dir", "debug"]));

    // A file of the right name, from another build.
    fs::copy(
        Build::UNOPTIMISED.compile("calls.c"),
        folder.path("symbols"),
    )
    .unwrap();
    let trace = trace(&[]);
    let main = trace.name(&trace.tasks[0].calls[0]);
    let offset = u64::from_str_radix(main.strip_prefix("stripped+0x").expect(main), 16).unwrap();
    let symbols = succeed(folder.command("nm").arg(&program));
    let start = symbols
        .lines()
        .find_map(|line| line.strip_suffix(" T main"));
    let start = u64::from_str_radix(start.unwrap(), 16).unwrap();
    assert!((start..start + 32).contains(&offset), "{main}");
}

#[test]
fn libraries_at_one_address_keep_their_own_names() {
    let folder = Folder::new();
    for (library, name) in [("a.so", "-DNAME=fa"), ("b.so", "-DNAME=fb")] {
        let built = Build::UNOPTIMISED.compile_with("plugin.c", &["-shared", "-fPIC", name]);
        fs::copy(built, folder.path(library)).unwrap();
    }
    let host = Build::UNOPTIMISED.compile("host.c");
    let addresses = text(
        &folder
            .run(&[], host, &["./a.so", "fa", "./b.so", "fb"])
            .stdout,
    );
    let addresses: Vec<_> = addresses.lines().collect();
    assert_eq!(addresses[0], addresses[1]);

    let trace = folder.trace();
    assert_eq!(trace.trees(), ["main[fa fb]"]);
    assert!(trace.symbol("fa").0.ends_with("/a.so") && trace.symbol("fb").0.ends_with("/b.so"));
}

#[test]
fn readers_shorten_names_and_keep_overloads_apart() {
    let folder = Folder::new();
    folder.run(&[], Build::UNOPTIMISED.compile("names.cc"), &[]);
    let (short, full) = (
        folder.read(&["report"]),
        folder.read(&["report", "--full-names"]),
    );
    for name in [
        "shapes::draw(int)",
        "shapes::draw(std::string const&)",
        "shapes::Label::Label",
        "std::vector::reserve",
    ] {
        assert!(short.contains(&format!("  {name}\n")), "{name} in {short}");
    }
    let names = folder.report(&[]);
    for name in [
        "shapes::Label::Label<int>(char const*, int)",
        "std::vector<int, std::allocator<int> >::reserve(unsigned long)",
    ] {
        assert!(
            full.contains(name) && names[name].is_object(),
            "{name} in {full}"
        );
    }
    assert!(!full.contains(" _Z"), "{full}");
    assert!(folder
        .read(&["replay", "--flat"])
        .contains(" <- std::vector::reserve "));

    // A name works in a filter as it is shown.
    assert!(folder
        .read(&["replay", "-f", "std::vector::reserve"])
        .contains("std::vector::reserve() {"));
    folder.run(
        &["-l", "std::vector::reserve"],
        Build::UNOPTIMISED.compile("names.cc"),
        &[],
    );
    assert_eq!(folder.trace().tasks[0].calls.len(), 1);
}
