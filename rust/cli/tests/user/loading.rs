// SPDX-License-Identifier: MIT OR Apache-2.0

//! Programs that depend on the loader, or that run before it has finished.

use crate::program::{compile, succeed, trace_alike, Build, Folder};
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
    let library = succeed(&mut Folder::new().rftrace(&["runtime"]));
    for build in [Build::UNOPTIMISED, Build::INSTRUMENT_FUNCTIONS] {
        let program = build.compile_with("early.c", &["-static", library.trim()]);
        let trees = trace_alike(&program, &[], "resolved").trees().concat();
        assert!(trees.ends_with("resolved[chosen]"), "{trees}");
    }
}

#[test]
fn a_call_before_the_constructors_does_not_end_the_tracing() {
    let trace = Build::UNOPTIMISED.trace("early.c", "resolved");
    assert_eq!(trace.trees(), ["resolved[chosen]"]);
}

#[test]
fn names_outlast_a_dlclose_without_descriptors() {
    let trace = trace_alike(&with_plugin(), &[], "closes");
    assert_eq!(trace.trees(), ["closes[load leaf]"]);
}

#[test]
fn code_that_is_only_executable_is_not_read() {
    assert_eq!(
        trace_alike(&with_plugin(), &[], "hides").trees(),
        ["hidden"]
    );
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
