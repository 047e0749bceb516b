// SPDX-License-Identifier: MIT OR Apache-2.0

//! `mkdir` and `rmdir`.

use super::model::{calls_seen_by, one_of_each, start_small};
use crate::support::settings::state_of;
use crate::support::system::{files_of, memory_kb, PathDescriptors};
use crate::support::task::Crowd;
use crate::support::*;
use rftrace_testkit::tracefs::Tracefs;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::{ffi::OsStrExt, fs::MetadataExt};
use std::process::{Command, Stdio};

tests![
    a_new_one_is_idle_and_has_the_top_levels_files,
    any_open_file_refuses_rmdir_and_rmmod,
    rmdir_stops_the_tracer_and_frees_its_memory,
    there_can_be_sixteen,
    all_sixteen_run_a_graph_tracer_and_one_more_is_refused,
    any_name_works_and_stays_text,
    only_instances_can_be_made_and_removed,
    a_path_descriptor_cannot_be_reopened_after_rmdir,
    a_removed_one_can_be_a_working_directory,
    rmmod_removes_those_that_are_left,
];

fn names() -> Result<Vec<Vec<u8>>> {
    let entries = fs::read_dir(RFTRACE.path("instances"))?;
    let names = entries.map(|entry| Ok(entry?.file_name().as_bytes().to_vec()));
    names.collect()
}

fn a_new_one_is_idle_and_has_the_top_levels_files() -> Result<()> {
    let modes = |tracefs: Tracefs| -> Result<Vec<(String, u32)>> {
        let with_mode = |file: String| Ok((file.clone(), tracefs.path(&file).metadata()?.mode()));
        files_of(tracefs)?.into_iter().map(with_mode).collect()
    };
    let (defaults, files) = (state()?, modes(RFTRACE)?);
    assert!(names()?.is_empty());

    let instance = Instance::create("new")?;
    run("tree 1")?;
    assert_eq!(names()?, [b"new"]);
    assert_eq!(state_of(*instance)?, defaults);
    assert_same(&modes(*instance)?, &files);
    assert!(!instance.path("instances").exists());
    assert_eq!(FTRACE.read("enabled_functions")?, "");
    assert_eq!(errno_of(Instance::create("new")), Some(Errno::EXIST));
    Ok(())
}

fn any_open_file_refuses_rmdir_and_rmmod() -> Result<()> {
    let (instance, other) = (Instance::create("busy")?, Instance::create("other")?);

    instance.start("function_graph", FUNCTIONS)?;
    for name in files_of(*instance)? {
        let _file = instance.open(&name)?;
        assert_eq!(errno_of(instance.remove()), Some(Errno::BUSY), "{name}");
        assert_eq!(errno_of(modules::unload()), Some(Errno::WOULDBLOCK));
    }
    run("tree 1")?;
    assert_eq!(instance.graph_trace()?.outline(), TREE);
    assert_eq!(instance.read("error_log")?, "");

    let _unrelated = (RFTRACE.open("trace")?, other.open("trace")?);
    instance.remove()
}

fn rmdir_stops_the_tracer_and_frees_its_memory() -> Result<()> {
    const BUFFER_KB: u64 = 10_000;
    let before = memory_kb("VmallocUsed")?;
    let instances = one_of_each("wl_park wl_leaf wl_twig:stacktrace")?;
    for instance in &instances {
        instance.set("per_cpu/cpu0/buffer_size_kb", BUFFER_KB)?;
        instance.set("options/record-sched", 1)?;
    }
    let sleepers = Crowd::park(2)?;
    assert!(memory_kb("VmallocUsed")? > before + 4 * BUFFER_KB);

    drop(instances);
    assert!(names()?.is_empty());
    assert_eq!(FTRACE.read("enabled_functions")?, "");
    drop(sleepers);
    // The kernel keeps a return stack for each task, and a few stacks of tasks that have ended.
    wait_until("the memory is back", || {
        Ok(memory_kb("VmallocUsed")? < before + 1000)
    })
}

fn create_all() -> Result<Vec<Instance>> {
    let create = |index: u32| Instance::create(&index.to_string());
    (0..16).map(create).collect()
}

fn there_can_be_sixteen() -> Result<()> {
    let mut instances = create_all()?;
    assert_eq!(errno_of(Instance::create("more")), Some(Errno::NOSPC));
    assert_eq!(names()?.len(), 16);
    instances.remove(3);
    Instance::create("more").map(drop)
}

/// fgraph takes 16 users, so none is left for the top level.
fn all_sixteen_run_a_graph_tracer_and_one_more_is_refused() -> Result<()> {
    let instances = create_all()?;
    for instance in &instances {
        instance.set("options/subtract-overhead", 0)?;
        instance.start("function_graph", FUNCTIONS)?;
    }
    Tracer::Function.start()?;
    let log = assert_refused("current_tracer", "function_graph\n", Errno::NOSPC)?;
    assert!(
        log.contains("as many graph tracers as it can take"),
        "{log}"
    );
    run("tree 5")?;
    assert_eq!(calls_seen_by(&instances)?, [30; 16]);
    assert_eq!(RFTRACE.function_trace()?.calls(), TREE_CALLS.repeat(5));
    Ok(())
}

fn any_name_works_and_stays_text() -> Result<()> {
    let log = system::KernelLog::follow()?;
    let forging = b"a\nforged \x1b[2J%s%n\xff";
    for name in [
        &b"trace"[..],
        b"instances",
        b"-",
        b" ",
        forging,
        &[b'x'; 255],
    ] {
        let path = RFTRACE.path("instances").join(OsStr::from_bytes(name));
        fs::create_dir(&path)?;
        assert_eq!(names()?, [name]);
        fs::write(path.join("trace_marker"), "here")?;
        assert!(fs::read_to_string(path.join("trace"))?.ends_with(": here\n"));
        fs::remove_dir(&path)?;
    }
    let too_long = Instance::create(&"x".repeat(256));
    assert_eq!(errno_of(too_long), Some(Errno::NAMETOOLONG));
    assert!(!log.news()?.contains("forged"));
    Ok(())
}

fn only_instances_can_be_made_and_removed() -> Result<()> {
    let instance = Instance::create("only")?;
    let (files, top) = (files_of(*instance)?, RFTRACE.path("instances"));
    for (what, result) in [
        ("mkdir at the top", fs::create_dir(RFTRACE.path("new"))),
        ("mkdir inside", fs::create_dir(instance.path("new"))),
        ("rmdir inside", fs::remove_dir(instance.path("options"))),
        ("rmdir instances", fs::remove_dir(&top)),
        ("unlink", fs::remove_file(instance.path("trace"))),
        ("rename", fs::rename(instance.path(""), top.join("new"))),
        ("create", fs::write(top.join("new"), "")),
    ] {
        let errno = errno_of(result);
        let is_refused = matches!(errno, Some(Errno::PERM | Errno::ACCESS));
        assert!(is_refused, "{what}: {errno:?}");
    }
    assert_eq!(
        (names()?, files_of(*instance)?),
        (vec![b"only".into()], files)
    );
    Ok(())
}

fn a_path_descriptor_cannot_be_reopened_after_rmdir() -> Result<()> {
    let instance = Instance::create("held")?;
    let descriptors = PathDescriptors::hold(*instance)?;
    instance.remove()?;
    descriptors.assert_dead();
    let _namesake = Instance::create("held")?;
    descriptors.assert_dead();
    modules::unload()?;
    descriptors.assert_dead();
    Ok(())
}

/// Each shell stays in its directory until its input ends, which is after the module has gone.
fn a_removed_one_can_be_a_working_directory() -> Result<()> {
    let instance = Instance::create("home")?;
    let script =
        "read line; ls; for try in 'cat trace' 'mkdir new' 'rmdir home' 'rmdir ../home'; do
        ! $try 2>/dev/null || echo $try worked; done";
    let enter = |path| {
        let mut shell = Command::new("sh");
        shell.args(["-c", script]).current_dir(path);
        shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()
    };
    let assert_finds_nothing = |shell: std::process::Child| -> Result<()> {
        let output = shell.wait_with_output()?;
        assert!(
            output.status.success() && output.stdout.is_empty(),
            "{output:?}"
        );
        Ok(())
    };
    let after_rmdir = enter(instance.path(""))?;
    let after_rmmod = [instance.path(""), RFTRACE.path("instances")].map(enter);
    instance.remove()?;
    assert_finds_nothing(after_rmdir)?;
    modules::unload()?;
    after_rmmod
        .into_iter()
        .try_for_each(|shell| assert_finds_nothing(shell?))
}

fn rmmod_removes_those_that_are_left() -> Result<()> {
    let mut instances = one_of_each("wl_* wl_twig:traceoff")?;
    instances.push(Instance::create("promoting")?);
    instances[4].set("hot_action", "promote")?;
    start_small(*instances[4], "function_graph", FUNCTIONS)?;
    let sleepers = Crowd::park(2)?;
    modules::unload()?;
    modules::assert_nothing_left()?;
    drop(sleepers);

    modules::load("tracer=nop")?;
    assert!(names()?.is_empty());
    Ok(())
}
