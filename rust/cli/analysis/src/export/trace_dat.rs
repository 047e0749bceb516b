// SPDX-License-Identifier: MIT OR Apache-2.0

//! A file for trace-cmd and KernelShark, as trace-cmd.dat.v6(5) describes it: descriptions of the
//! events, names, and for each CPU pages in the form of the kernel's ring buffer.

mod ring;

use crate::{
    calls::{Arguments, CallEnd, EndReason, InstantEvent, OpenCall, Task, TaskContext, Visitor},
    describe::still_running,
    input::{Input, Summary},
    names::FunctionRef,
    output::{Output, Spool},
    show::escaped,
};
use anyhow::Result;
use ring::{Ring, PAGE_BYTES};
use std::{collections::BTreeMap, io};

/// Modules reuse their addresses and processes share theirs, so each function gets a new one.
const FIRST_ADDRESS: u64 = 0xffff_ffff_8100_0000;
const FUNCTION_BYTES: u64 = 16;

/// User events have no CPU. They get one after all the others.
const USER_CPU: u32 = u32::MAX;
const MAX_CPU: u32 = 8191;
const MAX_MARKER_BYTES: usize = 2048;

/// The layout of an event, after the fields that all have.
struct Format {
    name: &'static str,
    id: u16,
    fields: &'static [(&'static str, usize)],
    print: &'static str,
}

const COMMON: [(&str, usize); 4] = [
    ("unsigned short common_type", 2),
    ("unsigned char common_flags", 1),
    ("unsigned char common_preempt_count", 1),
    ("int common_pid", 4),
];
const FUNCTION: Format = Format {
    name: "function",
    id: 1,
    fields: &[("unsigned long ip", 8), ("unsigned long parent_ip", 8)],
    print: r#"" %ps <-- %ps", (void *)REC->ip, (void *)REC->parent_ip"#,
};
const MARKER: Format = Format {
    name: "print",
    id: 5,
    fields: &[("unsigned long ip", 8), ("char buf[]", 0)],
    print: r#""%ps: %s", (void *)REC->ip, REC->buf"#,
};
const EXIT: Format = Format {
    name: "funcgraph_exit",
    id: 10,
    fields: &[
        ("unsigned long func", 8),
        ("int depth", 4),
        ("unsigned int overrun", 4),
        ("unsigned long long calltime", 8),
        ("unsigned long long rettime", 8),
    ],
    print: r#""<-- %ps (%d)", (void *)REC->func, REC->depth"#,
};
const ENTRY: Format = Format {
    name: "funcgraph_entry",
    id: 11,
    fields: &[("unsigned long func", 8), ("int depth", 4)],
    print: r#""--> %ps (%d)", (void *)REC->func, REC->depth"#,
};

impl Format {
    fn text(&self) -> String {
        let (common, own) = (fields(&COMMON, 0), fields(self.fields, 8));
        format!(
            "name: {}\nID: {}\nformat:\n{common}\n{own}\nprint fmt: {}\n",
            self.name, self.id, self.print
        )
    }
}

fn fields(list: &[(&str, usize)], mut offset: usize) -> String {
    let mut text = String::new();
    for (field, size) in list {
        let signed = u8::from(field.starts_with("int "));
        text += &format!("\tfield:{field};\toffset:{offset};\tsize:{size};\tsigned:{signed};\n");
        offset += size;
    }
    text
}

#[derive(Default)]
struct TraceDat {
    rings: BTreeMap<u32, Ring>,
    spool: Spool,
    tasks: BTreeMap<u32, String>,
    /// The CPU of the latest event. Markers without a task go to its ring.
    latest: u32,
}

/// A function's made-up address. `FIRST_ADDRESS` itself is that of the markers.
fn address(func: FunctionRef) -> u64 {
    FIRST_ADDRESS + (u64::from(func.function) + 1) * FUNCTION_BYTES
}

fn ring_of(cpu: Option<u32>) -> u32 {
    cpu.map_or(USER_CPU, |cpu| cpu.min(MAX_CPU))
}

impl TraceDat {
    fn marker(&mut self, task: Option<&Task>, time: u64, text: &str) {
        let text = &text.as_bytes()[..text.len().min(MAX_MARKER_BYTES)];
        self.event(
            task,
            time,
            &MARKER,
            &[FIRST_ADDRESS],
            &[text, b"\n\0"].concat(),
        );
    }

    fn event(
        &mut self,
        task: Option<&Task>,
        time: u64,
        format: &Format,
        values: &[u64],
        tail: &[u8],
    ) {
        let mut bytes = Vec::with_capacity(64);
        let common = [
            format.id.into(),
            0,
            0,
            task.map_or(0, |task| task.tid.into()),
        ];
        for (value, (_, size)) in common
            .iter()
            .chain(values)
            .zip(COMMON.iter().chain(format.fields))
        {
            bytes.extend(&u64::to_le_bytes(*value)[..*size]);
        }
        bytes.extend(tail);
        let cpu = task.map_or(self.latest, |task| ring_of(task.cpu));
        self.latest = cpu;
        if let Some(page) = self.rings.entry(cpu).or_default().add(time, &bytes) {
            self.spool.put(cpu.into(), &page);
        }
    }
}

impl Visitor for TraceDat {
    const NEEDS_ORDER: bool = true;

    fn names_tasks(&self) -> bool {
        true
    }

    fn enter(&mut self, cx: TaskContext, frame: &mut OpenCall, _: Option<&OpenCall>, _: Arguments) {
        self.event(
            Some(cx.task),
            frame.start,
            &ENTRY,
            &[address(frame.func), frame.level.into()],
            &[],
        );
    }

    fn leave(&mut self, cx: TaskContext, frame: &OpenCall, _: Option<&OpenCall>, ending: &CallEnd) {
        if matches!(ending.reason, EndReason::Returned | EndReason::Unwound) {
            let elapsed = ending.duration().saturating_add(ending.times.tracing);
            let start = ending.time.saturating_sub(elapsed);
            let values = [
                address(frame.func),
                frame.level.into(),
                0,
                start,
                ending.time,
            ];
            self.event(Some(cx.task), ending.time, &EXIT, &values, &[]);
        } else if ending.reason == EndReason::Running {
            let text = still_running(cx.names, frame);
            self.marker(Some(cx.task), ending.time, &text);
        }
    }

    fn instant_event(&mut self, cx: TaskContext, time: u64, _: u32, instant: InstantEvent) {
        match instant {
            InstantEvent::Function { callee, caller, .. } => {
                self.event(
                    Some(cx.task),
                    time,
                    &FUNCTION,
                    &[address(callee), caller.map_or(0, address)],
                    &[],
                );
            }
            InstantEvent::Marker(text) => self.marker(Some(cx.task), time, &escaped(text)),
            _ => {}
        }
    }

    fn lost(&mut self, cpu: Option<u32>, _: u64, events: u64) {
        self.rings.entry(ring_of(cpu)).or_default().lose(events);
    }

    fn muted(&mut self, time: u64, text: &str) {
        self.marker(None, time, text);
    }

    fn task_ended(&mut self, TaskContext { task, .. }: TaskContext) {
        if task.tid != 0 && !task.name.trim().is_empty() {
            self.tasks.insert(task.tid, escaped(&task.name).into());
        }
    }

    fn check(&mut self) -> io::Result<()> {
        self.spool.check()
    }
}

pub(super) fn write(input: &Input, output: &mut Output) -> Result<Summary> {
    let mut dat = TraceDat::default();
    let summary = input.read(&mut dat)?;
    for (&cpu, ring) in &mut dat.rings {
        dat.spool
            .put(cpu.into(), &ring.finish_page().unwrap_or_default());
    }
    let last_cpu = dat.rings.range(..USER_CPU).next_back().map(|(cpu, _)| *cpu);
    let mut cpus: Vec<_> = last_cpu.into_iter().flat_map(|last| 0..=last).collect();
    cpus.extend((cpus.is_empty() || dat.rings.contains_key(&USER_CPU)).then_some(USER_CPU));

    // In kallsyms's format a space would end the name.
    let mut symbols = format!("{FIRST_ADDRESS:x} t tracing_mark_write\n");
    for (index, label) in (1..).zip(summary.names.distinct_labels()) {
        let name = if label.is_empty() {
            "?".into()
        } else {
            label.replace(" [", "[").replace(' ', "\\x20")
        };
        symbols += &format!("{:x} t {name}\n", FIRST_ADDRESS + index * FUNCTION_BYTES);
    }
    let tasks = dat.tasks.iter().fold(String::new(), |text, (tid, name)| {
        text + &format!("{tid} {name}\n")
    });

    let count = |count: usize| (count as u32).to_le_bytes().to_vec();
    let sized = |text: &str| [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat();
    let formats = [FUNCTION, MARKER, EXIT, ENTRY].map(|format| sized(&format.text()));
    let mut head = [
        // The version, little-endian, and the size of a long.
        b"\x17\x08\x44tracing6\0\0\x08".into(),
        count(PAGE_BYTES),
        b"header_page\0".into(),
        sized(ring::PAGE_LAYOUT),
        b"header_event\0".into(),
        sized(ring::EVENT_LAYOUT),
        count(formats.len()),
        formats.concat(),
        // No other event systems.
        count(0),
        count(symbols.len()),
        symbols.into(),
        // No formats of trace_printk.
        count(0),
        sized(&tasks),
        count(cpus.len()),
        b"flyrecord\0".into(),
    ]
    .concat();
    let start = (head.len() + cpus.len() * 16).next_multiple_of(PAGE_BYTES);
    let mut offset = start as u64;
    for cpu in cpus {
        let size = dat.spool.size(cpu.into());
        head.extend([offset, size].map(u64::to_le_bytes).as_flattened());
        offset += size;
    }
    head.resize(start, 0);
    output.put(&head);
    dat.spool.drain(output)?;
    Ok(summary)
}
