// SPDX-License-Identifier: MIT OR Apache-2.0

//! Traces of random call trees: no function is hotter than another, and little repeats.

use rftrace_file::{Note, Object, PageBuilder, Space, Stream, Symbol, Writer};
use rftrace_format::{
    address::TextBase,
    record::{self, Call, FunctionId, Task},
};
use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
};

const FUNCTIONS: u64 = 3000;
const TREES: u64 = 400;
const TASKS: u64 = 16;
const CPUS: u64 = 4;
const ID_STEP: u32 = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Kernel,
    User,
}

struct Random(u64);

impl Random {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 = self
            .0
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (self.0 >> 33) % limit
    }
}

fn id(function: u64) -> FunctionId {
    FunctionId::new((function as u32 + 1) * ID_STEP)
}

/// Adds a call's entry, what it calls, and its exit.
fn grow(random: &mut Random, depth: u32, events: &mut Vec<(Call, bool)>) {
    let call = Call {
        function: id(random.below(FUNCTIONS)),
        depth,
    };
    events.push((call, true));
    for _ in 0..random.below(u64::from(6_u32.saturating_sub(depth / 2).max(1))) {
        grow(random, depth + 1, events);
    }
    events.push((call, false));
}

/// Shows `take` a random series of trees, each with its task. It is the same series every time.
/// Returns the number of calls.
fn each_tree(
    least_calls: u64,
    mut take: impl FnMut(u64, &[(Call, bool)]) -> io::Result<()>,
) -> io::Result<u64> {
    let (mut random, mut calls) = (Random(1), 0);
    let mut trees = vec![Vec::new(); TREES as usize];
    trees.iter_mut().for_each(|tree| grow(&mut random, 0, tree));
    while calls < least_calls {
        let (task, tree) = (random.below(TASKS), &trees[random.below(TREES) as usize]);
        take(task, tree)?;
        calls += tree.len() as u64 / 2;
    }
    Ok(calls)
}

/// Writes what `random.c` needs to make the same calls: `functions.h` and `script`.
pub fn write_program_inputs(least_calls: u64) -> io::Result<()> {
    let functions = (0..FUNCTIONS).map(|function| format!("FUNCTION({function})\n"));
    fs::write("functions.h", String::from_iter(functions))?;
    let mut script = BufWriter::new(File::create("script")?);
    for thread in 0..TASKS {
        each_tree(least_calls, |task, tree| {
            let events = if task == thread { tree } else { &[] };
            events.iter().try_for_each(|&(call, is_entry)| {
                let word = u16::from(is_entry) * (call.function.bits() / ID_STEP) as u16;
                script.write_all(&word.to_ne_bytes())
            })
        })?;
        script.write_all(&[0, 0])?;
    }
    script.flush()
}

/// Writes a trace in which the tasks run side by side. Returns the number of calls.
pub fn write(path: &str, kind: Kind, least_calls: u64) -> io::Result<u64> {
    let space = Space((kind == Kind::User).into());
    let lanes = if kind == Kind::User { TASKS } else { CPUS };
    let mut builders: Vec<_> = (0..lanes).map(|_| (PageBuilder::default(), 0)).collect();
    let (mut writer, mut random) = (Writer::new(File::create(path)?)?, Random(2));
    let calls = each_tree(least_calls, |pid, tree| {
        let task = Task {
            pid: pid as u32 + 1,
            ..Task::default()
        };
        let (builder, time) = &mut builders[(pid % lanes) as usize];
        for &(call, is_entry) in tree {
            *time += 20 + random.below(200);
            let record = if is_entry {
                record::entry(call)
            } else {
                record::exit(call)
            };
            builder.push(*time, task, &record);
        }
        writer.pages(
            Stream {
                space,
                number: (pid % lanes) as u32,
            },
            &builder.take_full(),
        )
    })?;
    for (number, (builder, _)) in (0..).zip(&mut builders) {
        writer.pages(Stream { space, number }, &builder.take_all())?;
    }
    let symbol = |function| {
        let address = if kind == Kind::User {
            id(function).bits().into()
        } else {
            TextBase::X86_64.function_address(id(function))
        };
        Symbol::new(address, 4, format!("function_{function}"))
    };
    let symbols = (0..FUNCTIONS).map(symbol).collect();
    writer.note(&Note::Object(Object {
        space,
        symbols,
        ..Object::default()
    }))?;
    writer.finish().map(|_| calls)
}
