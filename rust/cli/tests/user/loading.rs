// SPDX-License-Identifier: MIT OR Apache-2.0

//! Programs that depend on the loader, or that run before it has finished.

use crate::program::{compile, run_alike, static_runtime, succeed, trace_alike, Build, Folder};
use std::path::PathBuf;

fn with_plugin() -> PathBuf {
    let plugin = compile("gcc", "plugin.c", &["-shared", "-fPIC", "-DNAME=one"]);
    let path = format!("-Wl,-rpath,{}", plugin.parent().unwrap().display());
    Build::OPTIMISED.compile_with("loading.c", &["-Wl,--enable-new-dtags", &path])
}

#[test]
fn the_loader_sees_who_made_a_tail_call() {
    let expected = "callers[load load_into next next_version leaf]";
    assert_eq!(
        trace_alike(&with_plugin(), &[], "callers").trees(),
        [expected]
    );
}

#[test]
fn a_static_program_resolves_its_ifuncs() {
    let library = static_runtime();
    for build in [Build::UNOPTIMISED, Build::INSTRUMENT_FUNCTIONS] {
        let program = build.compile_with("early.c", &["-static", &library]);
        let (folder, messages) = run_alike(&program, &[], "resolved");
        assert_eq!(folder.trace().trees(), ["first resolved[chosen]"]);
        assert!(
            messages.contains("1 call was not traced: an ifunc resolver"),
            "{messages}"
        );
    }
}

#[test]
fn calls_before_the_constructors_are_traced() {
    let trace = Build::UNOPTIMISED.trace("early.c", "resolved");
    assert_eq!(trace.trees(), ["resolver", "first resolved[chosen]"]);
}

#[test]
fn names_outlast_a_dlclose_without_descriptors() {
    let trace = trace_alike(&with_plugin(), &[], "closes");
    assert_eq!(trace.trees(), ["closes[load leaf]"]);
}

#[test]
fn code_that_is_only_executable_is_not_read() {
    let with_fentry = Build::OPTIMISED.compile_with("loading.c", &["-mfentry"]);
    for program in [with_plugin(), with_fentry] {
        assert_eq!(trace_alike(&program, &[], "hides").trees(), ["hidden"]);
    }
}

#[test]
fn a_program_with_address_sanitizer_runs() {
    let program = Build::UNOPTIMISED.compile_with("calls.c", &["-fsanitize=address"]);
    let trace = trace_alike(&program, &[], "tail");
    let expected = "tail[g[h] leaf]";
    assert!(trace.trees()[0].contains(expected), "{:?}", trace.trees());
}

#[test]
fn a_librarys_ifunc_resolver_can_ask_the_loader() {
    let library = compile("gcc", "resolver.c", &["-shared", "-fPIC", "-Wl,-z,now"]);
    for linking in ["-pie", "-no-pie"] {
        let flags = [linking, "-Wl,--no-as-needed", library.to_str().unwrap()];
        let program = Build::UNOPTIMISED.compile_with("calls.c", &flags);
        assert_eq!(
            trace_alike(&program, &[], "tail").trees(),
            ["tail[g[h] leaf]"]
        );
    }
}

#[test]
fn a_library_that_prefers_its_own_symbols_is_traced() {
    for build in [Build::OPTIMISED, Build::INSTRUMENT_FUNCTIONS] {
        let plugin = build.compile_with(
            "plugin.c",
            &["-shared", "-fPIC", "-DNAME=one", "-DHAS_CONSTRUCTOR"],
        );
        let path = format!("-Wl,-rpath,{}", plugin.parent().unwrap().display());
        let program = build.compile_with("loading.c", &[&path]);
        assert_eq!(
            trace_alike(&program, &[], "binds_deep").trees(),
            ["binds_deep[constructor one]"]
        );
        let (folder, messages) = run_alike(&program, &[], "isolates");
        assert_eq!(folder.trace().trees(), ["isolates[one]"]);
        assert!(
            messages.contains("/plugin were not traced: it was loaded into a new namespace"),
            "{messages}"
        );
    }
}

#[test]
fn the_runtime_needs_no_version_of_glibc() {
    let folder = Folder::new();
    let maps = succeed(folder.tracer(&[], "cat").arg("/proc/self/maps"));
    let mut paths = maps
        .lines()
        .filter_map(|line| Some(&line[line.find('/')?..]));
    let runtime = paths.find(|path| path.ends_with("/librftrace.so")).unwrap();
    let tables = succeed(
        folder
            .command("readelf")
            .args(["--dynamic", "--dyn-syms", runtime]),
    );
    assert!(
        tables.contains("[libdl.so.2]")
            && tables.contains("[libpthread.so.0]")
            && !tables.contains("GLIBC"),
        "{tables}"
    );
}
