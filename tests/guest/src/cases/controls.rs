// SPDX-License-Identifier: MIT OR Apache-2.0

//! The files that hold one value, `README` and `error_log`.

use crate::support::system::files_of;
use crate::support::*;
use rftrace_core::config::settings::Setting;

tests![
    the_readme_names_every_file,
    each_available_tracer_can_be_chosen,
    switching_tracer_clears_the_buffers,
    values_read_back_however_they_were_typed,
    overwrite_is_one_option_in_two_files,
    bad_values_change_nothing_and_are_logged,
    the_error_log_keeps_the_latest_until_truncated,
];

fn the_readme_names_every_file() -> Result<()> {
    let readme = RFTRACE.read("README")?;
    let files = files_of(RFTRACE)?;
    for &file in SETTINGS.iter() {
        assert!(files.contains(&file.into()), "{file} is missing");
    }
    for file in files.iter().filter(|file| *file != "README") {
        let name = file.rsplit('/').next().unwrap();
        assert!(readme.contains(name), "{file} is not in the README");
    }
    Ok(())
}

fn each_available_tracer_can_be_chosen() -> Result<()> {
    let available = RFTRACE.read("available_tracers")?;
    let mut tracers: Vec<_> = available.split_whitespace().collect();
    tracers.sort();
    assert_eq!(
        tracers,
        ["call_graph", "capture", "function", "function_graph", "nop"]
    );
    for tracer in tracers {
        RFTRACE.start(tracer, "wl_leaf")?;
        assert_eq!(RFTRACE.read("current_tracer")?, format!("{tracer}\n"));
        assert_eq!(RFTRACE.lines("trace")?[0], format!("# tracer: {tracer}"));
    }
    assert_eq!(FTRACE.read("enabled_functions")?, "", "nop patches nothing");
    Ok(())
}

fn switching_tracer_clears_the_buffers() -> Result<()> {
    Tracer::Function.start()?;
    run("leaves 10")?;
    RFTRACE.set("current_tracer", "function")?;
    assert_eq!(RFTRACE.stats()?.entries, 10, "the same tracer is no switch");
    RFTRACE.set("current_tracer", "function_graph")?;
    run("tree 1")?;
    assert_eq!(RFTRACE.graph_trace()?.outline(), TREE);
    RFTRACE.set("current_tracer", "nop")?;
    run("tree 1")?;
    assert_eq!(RFTRACE.stats()?.seen(), 0);
    Ok(())
}

fn values_read_back_however_they_were_typed() -> Result<()> {
    RFTRACE.set("set_ftrace_filter", "wl_leaf")?;
    for (file, [one, other]) in [
        ("tracing_on", ["0", "1"]),
        ("options/overwrite", ["0", "1"]),
        ("max_graph_depth", ["12", "0"]),
        ("buffer_size_kb", ["12", "300"]),
        ("current_tracer", ["function", "nop"]),
    ] {
        for (value, typed) in [
            (one, one.into()),
            (other, format!("\u{feff} {other} \r\n")),
            (one, format!("{one:63}\n")),
        ] {
            RFTRACE.write(file, &typed)?;
            assert_eq!(RFTRACE.read(file)?, format!("{value}\n"), "{typed:?}");
        }
    }
    assert_eq!(RFTRACE.read("error_log")?, "");
    Ok(())
}

fn overwrite_is_one_option_in_two_files() -> Result<()> {
    RFTRACE.set("trace_options", "nooverwrite")?;
    assert_eq!(RFTRACE.read("options/overwrite")?, "0\n");
    assert!(RFTRACE
        .lines("trace_options")?
        .contains(&"nooverwrite".into()));
    RFTRACE.set("options/overwrite", 1)?;
    assert!(RFTRACE
        .lines("trace_options")?
        .contains(&"overwrite".into()));
    Ok(())
}

fn bad_values_change_nothing_and_are_logged() -> Result<()> {
    let too_large = "99999999999999999999999";
    Tracer::Function.start()?;
    run("tree 1")?;
    for file in Setting::ALL.iter().map(|setting| setting.name()) {
        assert_refused(file, "\0\x1b\n", Errno::INVAL)?;
    }
    for (file, good, bad) in [
        ("tracing_on", "0", &["on?", "-1", "0 1"][..]),
        ("options/overwrite", "0", &["2", "maybe"]),
        ("trace_options", "nooverwrite", &["nosuchoption", "no"]),
        ("max_graph_depth", "1", &["-1", "1.5", too_large]),
        ("buffer_size_kb", "8", &["0", "-4", "4000001", too_large]),
        ("per_cpu/cpu1/buffer_size_kb", "8", &["0", "4000001", "8k"]),
        ("call_graph_size_kb", "8", &["0", "131073"]),
        ("in_flight_size_kb", "8", &["3", "1048577"]),
        ("capture_tree_kb", "8", &["0", too_large]),
        ("capture_action", "none", &["stop"]),
        ("hot_action", "off", &["on"]),
        ("hot_threshold", "1", &["0"]),
        ("hot_shorter_than_ns", "auto", &["2us", "-1", too_large]),
        ("current_tracer", "nop", &["func", "nop nop", "NOP"]),
    ] {
        for value in bad.iter().chain(&["", "\0\x1b"]) {
            assert_refused(file, format!("{value}\n"), Errno::INVAL)?;
        }
        assert_refused(file, format!("{good:64}\n"), Errno::TOOBIG)?;
    }
    Ok(())
}

fn the_error_log_keeps_the_latest_until_truncated() -> Result<()> {
    for attempt in 0..200 {
        let refused = RFTRACE.set("current_tracer", format!("bad{attempt}\x1b\nforged"));
        assert_eq!(errno_of(refused), Some(Errno::INVAL));
    }
    let log = RFTRACE.read("error_log")?;
    assert!(log.contains("bad199") && log.contains("bad198"), "{log}");
    assert!(!log.contains("bad0"), "the log has no bound");
    assert!(!log.contains("\nforged") && !log.contains('\x1b'), "{log}");
    RFTRACE.truncate("error_log")?;
    assert_eq!(RFTRACE.read("error_log")?, "");
    Ok(())
}
