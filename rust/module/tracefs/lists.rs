// SPDX-License-Identifier: GPL-2.0-only

//! Printing the lists of functions, tasks and conditions.

use super::{events, Node};
use crate::{instance::Instance, storage::Text, symbols::TextSection};
use core::fmt::Write;
use kernel::prelude::*;
use rftrace_core::{
    config::{
        programs,
        settings::{FunctionList, List as ListFile, TaskList},
    },
    read::text::name_with_module,
};
use rftrace_ffi::tasks;
use rftrace_format::{address::TextBase, architecture::Architecture, fetch::Word};

pub(super) fn show(list: ListFile, instance: &Instance, text: &mut Text) -> Result {
    match list {
        ListFile::Functions(FunctionList::Filter) => {
            show_functions(FunctionList::Filter, instance, text)?;
            show_triggers(instance, text)
        }
        ListFile::Functions(list) => show_functions(list, instance, text),
        ListFile::Tasks(list) => show_tasks(list, instance, text),
        ListFile::Events => events::show(instance.config().events, text),
        ListFile::Programs => show_programs(instance, text),
        ListFile::Conditions => {
            let conditions = instance.conditions();
            let mut lines = conditions.lines();
            lines.try_for_each(|condition| text.line(format_args!("{condition}")))
        }
    }
}

pub(super) fn show_available(node: &Node, text: &mut Text) -> Result {
    node.instance.table().live().try_for_each(|loaded| {
        let mut functions = loaded.section.functions();
        functions.try_for_each(|function| show_name(text, function.name, loaded.section.module()))
    })
}

/// What a reader of raw pages needs to name their functions.
pub(super) fn show_table(node: &Node, text: &mut Text) -> Result {
    show_sections(node, text, |section, text| {
        section.functions().try_for_each(|function| {
            let name = section
                .name_in(function.index, function.site)
                .unwrap_or_default();
            let address = function.site - u64::from(name.offset);
            show_symbol(text, address, name.size, function.name)
        })
    })
}

/// The rest of the code, which callers and stacks can lie in.
pub(super) fn show_untraceable(node: &Node, text: &mut Text) -> Result {
    show_sections(node, text, |section, text| {
        let mut symbols = section.untraceable();
        symbols.try_for_each(|(address, name)| show_symbol(text, address, name.size, name.symbol))
    })
}

fn show_sections(
    node: &Node,
    text: &mut Text,
    show_symbols: impl Fn(&TextSection, &mut Text) -> Result,
) -> Result {
    let table = node.instance.table();
    if table.text_base() != TextBase::default() {
        let (machine, base) = (Architecture::NATIVE.name(), table.text_base().0);
        text.line(format_args!("# kernel {machine} {base:x}"))?;
    }
    let mut sections = table.all();
    sections.try_for_each(|loaded| {
        let (section, (since, until)) = (&loaded.section, loaded.lifetime());
        text.print(|out| {
            // An `Output` never fails.
            let _ = match until {
                Some(until) => write!(out, "# object {since} {until}"),
                None => write!(out, "# object {since} -"),
            };
            out.repeat(b' ', section.module().len().min(1));
            out.escaped(section.module());
            out.byte(b'\n');
        })?;
        if !section.module().is_empty() {
            show_for_debug_info(section, text)?;
        }
        show_symbols(section, text)
    })
}

#[inline(always)]
fn show_symbol(text: &mut Text, address: u64, size: u32, name: &[u8]) -> Result {
    text.print(|out| {
        out.hexadecimal(address);
        out.byte(b' ');
        out.hexadecimal(size.into());
        out.byte(b' ');
        out.escaped(name);
        out.byte(b'\n');
    })
}

/// What it takes to find a module's addresses in its file, even after it has gone.
fn show_for_debug_info(section: &TextSection, text: &mut Text) -> Result {
    if !section.build_id().is_empty() {
        text.print(|out| {
            out.bytes(b"# build-id ");
            for byte in section.build_id() {
                // An `Output` never fails.
                let _ = write!(out, "{byte:02x}");
            }
            out.byte(b'\n');
        })?;
    }
    Ok(())
}

fn show_name(text: &mut Text, name: &[u8], module: &[u8]) -> Result {
    text.print(|out| {
        name_with_module(out, name, module);
        out.byte(b'\n');
    })
}

fn show_functions(list: FunctionList, instance: &Instance, text: &mut Text) -> Result {
    let (filter, table) = (instance.functions(list)?, instance.table());
    for (loaded, function) in filter.members(&table) {
        show_name(text, function.name, loaded.section.module())?;
    }
    filter
        .waiting()
        .try_for_each(|word| show_name(text, word, b""))?;
    let state = match list {
        _ if !text.is_empty() => return Ok(()),
        FunctionList::Notrace | FunctionList::GraphNotrace => "no functions disabled",
        _ if filter.is_clear() => "all functions enabled",
        _ => "no functions enabled",
    };
    text.line(format_args!("#### {state} ####"))
}

fn show_programs(instance: &Instance, text: &mut Text) -> Result {
    let Some(programs) = instance.programs() else {
        return Ok(());
    };
    let mut lines = programs.lines();
    lines.try_for_each(|(code, mut functions)| {
        text.reserve(programs::MAX_WORD_BYTES + 1)?;
        text.line(format_args!("{}", Word::Program(code)))?;
        functions.try_for_each(|word| show_name(text, word, b""))
    })
}

fn show_triggers(instance: &Instance, text: &mut Text) -> Result {
    let (triggers, table) = (instance.triggers()?, instance.table());
    triggers.all().iter().try_for_each(|trigger| {
        let Some(name) = table
            .live()
            .find_map(|loaded| loaded.section.locate(trigger.site))
        else {
            return Ok(());
        };
        text.print(|out| {
            name_with_module(out, name.symbol, name.module);
            let action = trigger.action.name();
            // An `Output` never fails.
            let _ = match trigger.remaining() {
                Some(count) => writeln!(out, ":{action}:count={count}"),
                None => writeln!(out, ":{action}:unlimited"),
            };
        })
    })
}

/// Shows the tasks that the reader's namespace has, by its numbers for them.
fn show_tasks(list: TaskList, instance: &Instance, text: &mut Text) -> Result {
    let pids = instance.pids(list)?;
    match pids.members() {
        [] if pids.is_clear() || list == TaskList::ExcludedThreads => {
            text.line(format_args!("no pid"))
        }
        [] => text.line(format_args!("#### no tasks enabled ####")),
        pids => {
            let mut visible = pids.iter().filter_map(|&pid| tasks::pid_for_caller(pid));
            visible.try_for_each(|pid| text.line(format_args!("{pid}")))
        }
    }
}
