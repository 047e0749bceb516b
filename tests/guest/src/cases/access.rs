// SPDX-License-Identifier: MIT OR Apache-2.0

//! Who may open the files, and what their text gives away.

use crate::support::modules::Plugin;
use crate::support::system::{files_of, paths_of, Knob};
use crate::support::*;
use rustix::mount::{mount_remount, MountFlags};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

tests![
    modes_follow_tracefs,
    the_mounts_group_may_read_and_not_write,
    no_text_shows_a_kernel_address,
    a_task_name_cannot_forge_a_line,
];

const NOBODY: u32 = 65534;

fn modes_follow_tracefs() -> Result<()> {
    let mode = |path: std::path::PathBuf| Ok::<_, anyhow::Error>(path.metadata()?.mode());
    for file in files_of(RFTRACE)? {
        let is_per_cpu = file.starts_with("per_cpu/");
        let counterpart = match file.rsplit('/').next().unwrap_or(&file) {
            "function_table" | "symbol_table" => "available_filter_functions",
            "call_graph_raw" | "trace_raw" => "available_tracers",
            "stop_on_close" => "trace_marker",
            "capture_stats" | "changes" | "features" | "hook" | "hot_functions" | "overhead" => {
                "available_tracers"
            }
            "call_graph" | "call_graph_folded" | "call_graph_folded_sleep" | "function_stats"
                if is_per_cpu =>
            {
                "available_tracers"
            }
            _ if file.starts_with("options/") => "options/overwrite",
            _ if !FTRACE.path(&file).exists() => "set_ftrace_pid",
            _ => &file,
        };
        let expected = mode(FTRACE.path(counterpart)).with_context(|| file.clone())?;
        assert_eq!(mode(RFTRACE.path(&file))?, expected, "{file}");
    }
    for folder in paths_of(RFTRACE)?.into_iter().filter(|path| path.is_dir()) {
        assert_eq!(mode(folder.clone())? & 0o7777, 0o750, "{folder:?}");
    }
    Ok(())
}

/// tracefs opened up to one group, until dropped.
struct SharedMount(());

impl SharedMount {
    fn remount(options: &str) -> Result<()> {
        Ok(mount_remount(
            FTRACE.path(""),
            MountFlags::empty(),
            options,
        )?)
    }

    fn with_group(group: u32) -> Result<Self> {
        Self::remount(&format!("gid={group},mode=750")).map(|()| Self(()))
    }
}

impl Drop for SharedMount {
    fn drop(&mut self) {
        undo(Self::remount("gid=0,mode=700"));
    }
}

fn the_mounts_group_may_read_and_not_write() -> Result<()> {
    let nobody_may = |script: &str| -> Result<bool> {
        let mut shell = Command::new("sh");
        shell.uid(NOBODY).gid(NOBODY).args(["-c", script, "sh"]);
        Ok(shell.arg(RFTRACE.path("trace")).output()?.status.success())
    };
    let assert_shared = || -> Result<()> {
        for path in paths_of(RFTRACE)? {
            assert_eq!(path.metadata()?.gid(), NOBODY, "{path:?}");
        }
        assert!(nobody_may("cat $1")? && !nobody_may("echo >$1")?);
        assert!(!nobody_may("mkdir ${1%/*}/instances/new")?);
        assert!(
            !nobody_may("rmdir ${1%/*}/instances/*")? && !nobody_may(": <${1%/*}/stop_on_close")?
        );
        Ok(())
    };
    assert!(!nobody_may("cat $1")?);
    let _earlier = Instance::create("earlier")?;
    let _mount = SharedMount::with_group(NOBODY)?;
    assert_shared()?;
    modules::unload()?;
    modules::load("tracer=nop")?;
    let _later = Instance::create("later")?;
    assert_shared()
}

/// An untraceable caller in a module that has gone is the likeliest thing to lack a name.
fn no_text_shows_a_kernel_address() -> Result<()> {
    let _restricted = Knob::set("/proc/sys/kernel/kptr_restrict", "2")?;
    let plugin = Plugin::load("plugin_a")?;
    RFTRACE.start("function", "plugin_helper")?;
    plugin.call(1)?;
    let named = ["plugin_helper <-plugin_call"];
    assert_eq!(RFTRACE.function_trace()?.calls(), named);

    drop(plugin);
    let trace = RFTRACE.function_trace()?;
    assert_eq!(trace.callees(), ["plugin_helper"]);
    let caller = &trace.events().next().unwrap().caller;
    let digits = caller.split(|letter: char| !letter.is_ascii_hexdigit());
    let telling = |digits: &&str| digits.trim_start_matches('0').len() >= 6;
    assert_eq!(digits.filter(telling).count(), 0, "{caller}");
    Ok(())
}

fn a_task_name_cannot_forge_a_line() -> Result<()> {
    let other = Task::spawn("other", 0)?;
    rustix::thread::set_name(c"a\n#\r\x1b\xffz")?;
    let escaped = r"a\x0a#\x0d\x1b\xffz";

    Tracer::Function.start()?;
    run("leaves 1")?;
    let trace = RFTRACE.function_trace()?;
    let tasks: Vec<_> = trace.events().map(|event| &event.task).collect();
    assert_eq!(tasks, [escaped]);

    Tracer::Graph.start()?;
    run("leaves 1")?;
    other.run("leaves 1")?;
    let expected = ["wl_leaf();", &format!("{escaped} => other"), "wl_leaf();"];
    assert_eq!(RFTRACE.graph_trace()?.outline(), expected);
    Ok(())
}
