// SPDX-License-Identifier: MIT OR Apache-2.0

//! `:mod:`, for modules that are loaded and for those that are not yet.

use crate::support::lines::{bodies, listed, traced};
use crate::support::modules::Plugin;
use crate::support::*;

tests![
    modules_are_chosen_negated_and_removed,
    a_word_waits_for_its_module_and_catches_its_init,
    a_waiting_word_can_be_removed,
    a_waiting_word_without_a_match_is_logged_and_selects_nothing,
    words_wait_in_the_other_lists_too,
];

const FILTER: &str = "set_ftrace_filter";
const NONE: &str = "#### no functions enabled ####";

fn modules_are_chosen_negated_and_removed() -> Result<()> {
    let (a, b) = (Plugin::load("plugin_a")?, Plugin::load("plugin_b")?);
    RFTRACE.start("function_graph", "plugin_helper")?;
    for (words, expected) in [
        ("plugin_helper:mod:plugin_a", [3, 0]),
        (":mod:plugin_b", [0, 5]),
        ("*:mod:plugin_?", [3, 5]),
        ("plugin_helper:mod:!plugin_a", [0, 5]),
        ("plugin_helper !*:mod:plugin_b", [3, 0]),
        ("plugin_helper !*:mod:!plugin_b", [0, 5]),
    ] {
        RFTRACE.set(FILTER, words)?;
        RFTRACE.truncate("trace")?;
        a.call(3)?;
        b.call(5)?;
        let trace = RFTRACE.graph_trace()?;
        let counts =
            ["a", "b"].map(|suffix| trace.count(&format!("plugin_helper [plugin_{suffix}]")));
        assert_eq!(counts, expected, "{words}");
    }
    RFTRACE.set("current_tracer", "nop")?;
    RFTRACE.set(FILTER, "vfs_read wl_leaf plugin_helper !*:mod:*")?;
    assert_eq!(listed(FILTER)?, ["vfs_read"]);
    assert_refused(FILTER, "vfs_read:mod:plugin_a\n", Errno::INVAL).map(drop)
}

fn a_word_waits_for_its_module_and_catches_its_init() -> Result<()> {
    RFTRACE.start("function_graph", "*:mod:plugin_a")?;
    assert_eq!(listed(FILTER)?, ["*:mod:plugin_a"]);
    assert_eq!(traced("tree 1")?, [""; 0]);
    drop(Plugin::load("plugin_b")?);
    Plugin::load("plugin_a")?.call(2)?;

    // The other plugin is likely to get the same addresses, and the word has been used up.
    Plugin::load("plugin_b")?.call(5)?;
    Plugin::load("plugin_a")?.call(7)?;
    run("tree 1")?;
    let expected = ["init", "helper", "helper"].map(|name| format!("plugin_{name} [plugin_a]();"));
    assert_eq!(RFTRACE.graph_trace()?.outline(), expected);
    assert_eq!(listed(FILTER)?, [NONE]);
    Ok(())
}

fn a_waiting_word_can_be_removed() -> Result<()> {
    RFTRACE.start("function", "*:mod:plugin_a plugin_helper:mod:plugin_b")?;
    RFTRACE.append(FILTER, "!*:mod:plugin_a")?;
    assert_eq!(listed(FILTER)?, ["plugin_helper:mod:plugin_b"]);
    Plugin::load("plugin_a")?.call(3)?;
    let b = Plugin::load("plugin_b")?;
    b.call(1)?;
    assert_eq!(listed(FILTER)?, ["plugin_helper [plugin_b]"]);
    assert_eq!(bodies("trace")?, ["plugin_helper <-plugin_call"]);
    Ok(())
}

fn a_waiting_word_without_a_match_is_logged_and_selects_nothing() -> Result<()> {
    RFTRACE.start("function", "no_such_name:mod:plugin_a")?;
    let a = Plugin::load("plugin_a")?;
    a.call(3)?;
    assert_eq!(bodies("trace")?, [""; 0]);
    assert_eq!(listed(FILTER)?, [NONE]);
    let log = RFTRACE.read("error_log")?;
    assert!(log.contains("Command: no_such_name:mod:plugin_a"), "{log}");
    Ok(())
}

fn words_wait_in_the_other_lists_too() -> Result<()> {
    for (file, shown) in [
        ("set_ftrace_notrace", "plugin_init [plugin_a]();"),
        ("set_graph_notrace", "plugin_init [plugin_a]();"),
        ("set_graph_function", "plugin_helper [plugin_a]();"),
    ] {
        RFTRACE.set(file, "plugin_helper:mod:plugin_a")?;
        RFTRACE.start("function_graph", "*:mod:plugin_a")?;
        RFTRACE.truncate("trace")?;
        Plugin::load("plugin_a")?.call(1)?;
        assert_eq!(bodies("trace")?, [shown], "{file}");
        RFTRACE.truncate(file)?;
    }
    Ok(())
}
