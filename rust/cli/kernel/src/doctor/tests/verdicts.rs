// SPDX-License-Identifier: MIT OR Apache-2.0

//! Whatever would make a command fail shows in the verdict.

use super::{elf, module, Fake, READY, RELEASE, VERSION};
use crate::{
    doctor::{kernel::OPTIONS, module_file::SIGNATURE_MARKER},
    module::FTRACE_ENABLED,
    tracer_dir::{TOP_LEVEL, TRACEFS},
    tsc::CLOCKSOURCES,
};
use std::{fs, io::Write};

const LTS: &str = "6.12.117+deb13-amd64";
const ALL_FEATURES: &str =
    "return-values: yes\ngraph-arguments: yes\nstable-counter: yes\nmax-instances: 4\n";
const LOCKDOWN: &str = "/sys/kernel/security/lockdown";

#[track_caller]
fn assert_verdict(machine: &Fake, line: &str) {
    assert_eq!(machine.verdict(), format!("{line}\nEverything else works."));
}

#[test]
fn the_kernel_needs_its_options_a_version_and_an_architecture() {
    assert_eq!(Fake::installed(RELEASE).verdict(), READY);
    for (option, symbol) in OPTIONS {
        let machine = Fake::installed(RELEASE);
        let symbols = machine.machine.read("/proc/kallsyms");
        let symbols = symbols.replace(symbol, &format!("__pfx_{symbol}"));
        let machine = machine.with("/proc/kallsyms", symbols);
        machine.assert_problem(&format!("the kernel lacks {option}"));
    }
    for release in ["6.11.11", "6.2.0-39-generic", "5.14.0-570.el9.x86_64"] {
        Fake::installed(release).assert_problem("6.12 or later");
    }
    let mut machine = Fake::installed(RELEASE);
    machine.machine.architecture = "riscv64".into();
    machine.assert_problem("not on riscv64");

    machine.machine.architecture = "aarch64".into();
    let symbols = machine.machine.read("/proc/kallsyms");
    let machine = machine.with("/proc/kallsyms", symbols.replace("init_task", "other"));
    machine.assert_problem("lacks CONFIG_KALLSYMS_ALL");
}

#[test]
fn a_module_is_read_in_each_of_the_kernels_compressions() {
    let compressions = |plain: Vec<u8>| {
        let (mut xz, mut gzip) = (
            Vec::new(),
            flate2::write::GzEncoder::new(Vec::new(), <_>::default()),
        );
        lzma_rs::xz_compress(&mut &*plain, &mut xz).unwrap();
        gzip.write_all(&plain).unwrap();
        [
            ("rftrace.ko.xz", xz),
            ("rftrace.ko.zst", zstd::encode_all(&*plain, 0).unwrap()),
            ("rftrace.ko.gz", gzip.finish().unwrap()),
            ("rftrace.ko", plain),
        ]
    };
    for (name, mut content) in compressions(module(RELEASE, VERSION)) {
        let machine = Fake::new(RELEASE).with_module(name, content.clone());
        assert_eq!(machine.verdict(), READY, "{}", machine.report());
        content.truncate(content.len() / 2);
        machine
            .with_module(name, content)
            .assert_problem("cannot be used");
    }
    for (name, content) in compressions(module("7.2\x1b[2J", VERSION)) {
        let machine = Fake::new(RELEASE).with_module(name, content);
        machine.assert_problem("was built for Linux 7.2\\");
    }
}

#[test]
fn the_module_must_be_this_one() {
    let with = |content| Fake::new(RELEASE).with_module("rftrace.ko", content);
    with(elf("name=other\0")).assert_problem("it is another module");
    with(module(RELEASE, "")).assert_problem("is older than this command");
    let verdict = with(module(RELEASE, "99.0")).verdict();
    assert!(verdict.starts_with("May be refused: extract, list, record"));
    let mut machine = Fake::installed(RELEASE);
    machine.machine.architecture = "aarch64".into();
    machine.assert_problem("was built for x86_64");

    let old = Fake::loaded(RELEASE, "").with("/sys/module/rftrace/version", "");
    old.assert_problem("the loaded module is older");
    old.assert_says("rmmod rftrace");
}

#[test]
fn rftrace_ko_needs_no_modprobe_and_must_be_a_plain_module() {
    let plain = module(RELEASE, VERSION);
    let mut fake = Fake::installed(RELEASE)
        .with("/a.ko.zst", zstd::encode_all(&*plain, 0).unwrap())
        .with("/a.ko", plain);
    fake.machine.has_modprobe = false;
    fake.assert_problem("modprobe is missing");
    for (path, problem) in [
        ("/a.ko.zst", "is compressed"),
        ("/proc", "it is no file"),
        ("/missing", "No such file"),
    ] {
        fake.machine.chosen_module = Some(fake.machine.path(path));
        fake.assert_problem(problem);
    }
    fake.machine.chosen_module = Some(fake.machine.path("/a.ko"));
    assert_eq!(fake.verdict(), READY);
}

#[test]
fn settings_that_forbid_loading_matter_only_until_it_is_loaded() {
    for (path, text, problem) in [
        ("/proc/sys/kernel/modules_disabled", "1\n", "is disabled"),
        (
            "/proc/cmdline",
            "ro module_blacklist=a,rftrace\n",
            "blacklist",
        ),
        (
            "/proc/self/status",
            "CapEff:\t00000000a80425fb\n",
            "container",
        ),
        ("/proc/self/uid_map", "0 100000 65536\n", "container"),
        (
            LOCKDOWN,
            "none [integrity] confidentiality\n",
            "no signature",
        ),
        (
            "/sys/module/module/parameters/sig_enforce",
            "Y\n",
            "no signature",
        ),
        (
            "/usr/lib/modprobe.d/10-unsupported-modules.conf",
            "allow_unsupported_modules 0\n",
            "SUSE",
        ),
    ] {
        Fake::installed(RELEASE)
            .with(path, text)
            .assert_problem(problem);
        let loaded = Fake::loaded(RELEASE, ALL_FEATURES).with(path, text);
        assert_eq!(loaded.verdict(), READY, "{path}");
    }
}

#[test]
fn settings_that_forbid_tracing_matter_either_way() {
    for (path, text, problem) in [
        (LOCKDOWN, "none integrity [confidentiality]\n", "lockdown"),
        (FTRACE_ENABLED, "0\n", "switched off"),
    ] {
        for machine in [
            Fake::installed(RELEASE),
            Fake::loaded(RELEASE, ALL_FEATURES),
        ] {
            machine.with(path, text).assert_problem(problem);
        }
    }
}

#[test]
fn a_signature_may_still_be_refused() {
    let signed = [&module(RELEASE, VERSION), SIGNATURE_MARKER].concat();
    let machine = Fake::new(RELEASE).with_module("rftrace.ko", signed);
    assert_eq!(machine.verdict(), READY);
    let verdict = machine.with(LOCKDOWN, "none [integrity]").verdict();
    assert!(verdict.starts_with("May be refused: extract, list, record"));
}

#[test]
fn values_on_an_older_kernel_are_unknown_until_the_module_has_looked() {
    let commands = "record -A, record -R, slow -A, why, why -A";
    assert_verdict(
        &Fake::installed(LTS),
        &format!("May be refused: {commands}"),
    );
    let untested = ALL_FEATURES.replacen("yes", "untested (why)", 2);
    assert_verdict(
        &Fake::loaded(LTS, &untested),
        &format!("May be refused: {commands}"),
    );
    assert_eq!(Fake::loaded(LTS, ALL_FEATURES).verdict(), READY);
    for (name, commands) in [
        ("return-values", "record -A, record -R, why"),
        ("graph-arguments", "record -A, slow -A, why -A"),
        ("stable-counter", "run --kernel"),
    ] {
        let features = ALL_FEATURES.replace(&format!("{name}: yes"), &format!("{name}: no (why)"));
        let machine = Fake::loaded(LTS, &features);
        assert_verdict(&machine, &format!("Will be refused: {commands}"));
    }
}

#[test]
fn other_limits_name_their_commands() {
    let machine = Fake::installed(RELEASE).with(CLOCKSOURCES, "hpet acpi_pm \n");
    assert_verdict(&machine, "Will be refused: run --kernel");

    let mut machine = Fake::loaded(RELEASE, ALL_FEATURES);
    machine.machine.architecture = "aarch64".into();
    assert_verdict(&machine, "Will be refused: run");

    let mut machine = Fake::installed(RELEASE);
    machine.machine.is_root = false;
    let all = "extract, list, record, run --kernel, slow, top, why";
    assert_verdict(&machine, &format!("Will be refused: {all}"));

    let machine = Fake::installed(RELEASE);
    fs::remove_file(machine.machine.path("/proc/self/cgroup")).unwrap();
    assert_verdict(&machine, "Will be refused: --cgroup");
}

#[test]
fn tracefs_must_be_mounted_or_mountable() {
    let machine = Fake::loaded(RELEASE, ALL_FEATURES);
    fs::remove_dir_all(machine.machine.path(TOP_LEVEL)).unwrap();
    machine.assert_problem("is missing");
    fs::remove_file(machine.machine.path(format!("{TRACEFS}/README"))).unwrap();
    assert_eq!(machine.verdict(), READY);
    let machine = machine.with("/proc/self/status", "CapEff:\t00000000a80425fb\n");
    machine.assert_problem("cannot be mounted");
}

#[test]
fn drawbacks_and_other_tracers_are_only_notes_until_no_instance_is_free() {
    let with_tracer = |machine: Fake, dir: &str, tracer: &str| {
        machine.with(&format!("{TOP_LEVEL}/{dir}/current_tracer"), tracer)
    };
    let mut machine =
        Fake::loaded(RELEASE, ALL_FEATURES).with("/proc/sys/kernel/kptr_restrict", "2\n");
    for (dir, tracer) in [
        (".", "function"),
        ("instances/idle", "nop"),
        ("instances/mine\x1b", "call_graph"),
        ("instances/rftrace-7-0123456789abcdef", "nop"),
        ("instances/rftrace-8-0123456789abcdef", "capture"),
    ] {
        machine = with_tracer(machine, dir, tracer);
    }
    for line in [
        "note     addresses are hidden",
        "note     without BTF",
        "note     function is running at the top level",
        "note     call_graph is running in the instance mine\\",
        "note     the instance rftrace-7-0123456789abcdef is idle",
        "ok       an rftrace command is running capture in the instance rftrace-8-",
    ] {
        machine.assert_says(line);
    }
    // The next command takes the place of the killed one.
    assert_eq!(machine.verdict(), READY);
    let machine = with_tracer(machine, "instances/last", "nop");
    assert_verdict(
        &machine,
        "Will be refused: record, run --kernel, slow, top, why",
    );
}

#[test]
fn ftraces_hook_is_a_note_with_its_reason() {
    let with_hook =
        |text| Fake::loaded(RELEASE, ALL_FEATURES).with(&format!("{TOP_LEVEL}/hook"), text);
    with_hook("function: rftrace\ngraph: rftrace\n")
        .assert_says("ok       the hook of all tracers is rftrace's own trampoline\n");

    let machine = with_hook("function: rftrace\ngraph: ftrace (a\x1b reason)\n");
    machine.assert_says("ok       the hook of the function tracer is rftrace's");
    machine
        .assert_says("note     the hook of the graph tracers is ftrace's, which costs more (a\\");
    assert_eq!(machine.verdict(), READY);
    assert!(!Fake::installed(RELEASE).report().contains("hook"));
}
