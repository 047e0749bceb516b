// SPDX-License-Identifier: MIT OR Apache-2.0

//! Builds the runtime's libraries for the command to embed.
//!
//! It runs rustc itself. The runtime goes into other people's programs, so it must come out the same
//! whatever the command's profile and flags: optimised, without `std`, and without AVX.

use std::{
    env,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

const TARGET: &str = "x86_64-unknown-linux-gnu";

/// What both libraries offer.
const EXPORTED: [&str; 14] = [
    "mcount",
    "_mcount",
    "__fentry__",
    "__cyg_profile_func_enter",
    "__cyg_profile_func_exit",
    "__monstartup",
    "monstartup",
    "moncontrol",
    "_mcleanup",
    "backtrace",
    "sigaltstack",
    "vfork",
    "clone",
    "rftrace_trace_replacement",
];

/// What only the preloaded one interposes.
const INTERPOSED: [&str; 17] = [
    "longjmp",
    "_longjmp",
    "siglongjmp",
    "__longjmp_chk",
    "makecontext",
    "setcontext",
    "swapcontext",
    "dlopen",
    "dlmopen",
    "dlsym",
    "dlvsym",
    "dlclose",
    "_Unwind_Backtrace",
    "unw_backtrace",
    "unw_step",
    "_ULx86_64_step",
    "_Ux86_64_step",
];

/// The preloaded one is linked with empty libraries of these names. Its symbols then have no versions,
/// and an older glibc, which has some of them in the first two, can load it.
const NEEDED: [&str; 3] = ["libdl.so.2", "libpthread.so.0", "libc.so.6"];

fn main() {
    // Elsewhere the crate is empty.
    if env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch != "x86_64") {
        return;
    }
    require_demangler();
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets it"));
    let rust = Path::new(&env::var_os("CARGO_MANIFEST_DIR").expect("Cargo sets it")).join("../..");
    for source in ["format", "mcount", "osr"] {
        println!("cargo::rerun-if-changed=../../{source}");
    }

    let rustc = |name: &str, root: &str| {
        let mut rustc = Command::new(tool("RUSTC", "rustc"));
        rustc.current_dir(&rust).arg(root);
        rustc.args(["--crate-name", name, "--target", TARGET, "--edition=2021"]);
        rustc.args(["-Copt-level=3", "-Cpanic=abort", "-Ccodegen-units=1"]);
        rustc.args(["-Crelocation-model=pic", "-Cforce-unwind-tables=yes"]);
        rustc.args(["--cap-lints=allow", "--out-dir"]).arg(&out);
        rustc
    };
    run(rustc("rftrace_format", "format/rftrace_format.rs").arg("--crate-type=rlib"));
    run(rustc("rftrace_session", "mcount/session/src/lib.rs").arg("--crate-type=rlib"));
    // Link-time optimisation leaves one object, whose Rust symbols cannot clash with a program's.
    // Newer compilers run it only if they also link.
    run(rustc("rftrace_mcount", "mcount/src/lib.rs")
        .args(["--crate-type=staticlib", "--emit=obj,link", "-Clto=fat"])
        .args(["--extern=rftrace_format", "--extern=rftrace_session", "-L"])
        .arg(&out));

    run(rustc("rftrace_osr", "osr/src/lib.rs").args(["--crate-type=lib", "--emit=obj"]));

    let object = "rftrace_mcount.o";
    for archive in [
        ["librftrace.a", object],
        ["librftrace_osr.a", "rftrace_osr.o"],
    ] {
        let mut ar = Command::new(tool("AR", "ar"));
        run(ar.current_dir(&out).arg("rcsD").args(archive));
    }

    let names = [&EXPORTED[..], &INTERPOSED].concat().join("; ");
    fs::write(
        out.join("exports"),
        format!("{{ global: {names}; local: *; }};\n"),
    )
    .expect("cannot write to OUT_DIR");
    let aliases = INTERPOSED.map(|name| format!("-Wl,--defsym={name}=rftrace_preload_{name}"));
    let link = |output: &str| {
        let mut linker = Command::new(tool("RUSTC_LINKER", "cc"));
        linker
            .current_dir(&out)
            .args(["-shared", "-nostdlib", "-o", output]);
        linker
    };
    let empty = NEEDED.map(|name| {
        let file = format!("empty-{name}");
        run(link(&file)
            .arg(format!("-Wl,-soname,{name}"))
            .args(["-xc", "/dev/null"]));
        file
    });
    run(link("librftrace.so")
        .arg(object)
        .arg("-Wl,--version-script=exports,-init=rftrace_preload_init,--gc-sections")
        .arg("-Wl,-Bsymbolic,-z,now,-z,nodelete,-z,noexecstack,--strip-debug,--no-as-needed")
        .args(aliases)
        .args(empty));
}

/// The linker would only say that it cannot find `-lsupc++`.
fn require_demangler() {
    let output = Command::new(tool("RUSTC_LINKER", "cc"))
        .arg("-print-file-name=libsupc++.a")
        .output();
    assert!(
        output
            .expect("cannot run the C compiler")
            .stdout
            .starts_with(b"/"),
        "libsupc++.a is missing: install g++ on Debian or Ubuntu, or libstdc++-static on Fedora"
    );
}

fn tool(variable: &str, default: &str) -> OsString {
    env::var_os(variable).unwrap_or_else(|| default.into())
}

fn run(command: &mut Command) {
    let status = command.status();
    let status = status.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(status.success(), "{command:?} failed");
}
