// SPDX-License-Identifier: MIT OR Apache-2.0

//! Files and lines, for `lines.ko`. The comments in its source say which lines are right.

use super::shell::{Ended, Shell};
use crate::support::*;
use rftrace_testkit::module;
use std::fs;

tests![
    why_has_the_sites_and_the_origin,
    so_have_slow_replay_and_the_exports,
    without_debug_information_one_line_names_the_package,
];

/// Runs `rftrace` on the loading of `lines.ko`, and unloads that.
fn trace(shell: &Shell, arguments: &str, parameter: &str) -> Result<Ended> {
    let file = fs::canonicalize("lines.ko")?;
    let ended = shell.run(&format!(
        "rftrace {arguments} -l :mod:lines -- insmod {} {parameter}",
        file.display()
    ));
    if module::is_loaded("lines") {
        module::unload("lines")?;
    }
    ended
}

/// Checks that `text` has each of `parts`, in which `@NAME` is the line with the comment `NAME`.
#[track_caller]
fn assert_has(text: &str, parts: &[&str]) -> Result<()> {
    let source = fs::read_to_string("lines.c")?;
    let place = |word: &str| {
        let comment = format!("/* {} */", word.strip_prefix('@')?);
        let index = source.lines().position(|line| line.contains(&comment));
        Some(format!("lines.c:{}", index.expect("no such comment") + 1))
    };
    for part in parts {
        let words = part.split(' ').map(|it| place(it).unwrap_or(it.into()));
        let part = Vec::from_iter(words).join(" ").replace(" ,", ",");
        assert!(text.contains(&part), "no {part:?} in\n{text}");
    }
    Ok(())
}

const SITES: [&str; 6] = [
    "from @run > ln_outer @outer > ln_inner @inner */",
    "from ln_hidden @hidden */",
    "from @jump , a tail call */",
    "from @first */",
    "from @second */",
    "from @loop */",
];

fn why_has_the_sites_and_the_origin() -> Result<()> {
    let shell = Shell::new()?;
    let ended = trace(&shell, "why --full -s finit_module", "error=5")?;
    assert_has(&ended.out, &SITES)?;
    let origin = "defined at @fail , last call at @last */ <-- origin";
    assert_has(&ended.out, &[origin])?;

    let ended = trace(&shell, "why --no-lines -s finit_module", "error=5")?;
    assert!(ended.out.contains("ln_fail") && !ended.out.contains("lines.c"));
    Ok(())
}

/// The module has gone by the time that its recording is read.
fn so_have_slow_replay_and_the_exports() -> Result<()> {
    let shell = Shell::new()?;
    let ended = trace(&shell, "slow 20ms -g ln_run", "")?;
    assert_has(&ended.out, &["from @call_cold */"])?;

    trace(&shell, "record --lines", "")?;
    let folder = std::env::current_dir()?;
    let read = |words| shell.ok(&format!("rftrace {words} --debug-info {folder:?}"));
    assert_has(&read("replay --no-fold")?.out, &SITES)?;
    let site = "ln_run @run > ln_outer @outer > ln_inner @inner";
    assert_has(&read("export --format chrome")?.out, &[site])?;
    read("export -o a.pftrace")?;
    let bytes = fs::read(shell.path("a.pftrace"))?;
    assert_has(&String::from_utf8_lossy(&bytes), &[site])
}

fn without_debug_information_one_line_names_the_package() -> Result<()> {
    let shell = Shell::new()?;
    let release = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let package = format!("install linux-image-{}-dbg", release.trim());
    let ended = shell.run("rftrace why -s chdir -l wl_leaf -- sh -c 'cd /a; cd /b'")?;
    assert_eq!(ended.err.matches(&package).count(), 1, "{ended:#?}");

    // A file of the right name that is of another build would give wrong lines.
    trace(&shell, "record --lines", "")?;
    fs::copy("driver.ko", shell.path("lines.ko"))?;
    let replay = shell.ok("rftrace replay")?.out;
    assert!(replay.contains("lines.ko is of another build"), "{replay}");
    assert!(!replay.contains(".c:"), "{replay}");
    Ok(())
}
