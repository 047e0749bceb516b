// SPDX-License-Identifier: MIT OR Apache-2.0

//! Traces from scripts, and the readers' answers.
//!
//! | Word | Meaning |
//! |---|---|
//! | `12` | The time, in microseconds |
//! | `f{`, `f{{` | `f` is called; had been called before the stream began |
//! | `}`, `}=-2`, `}!`, `}~5` | It returns; with a value; is unwound; says that it took 5 us |
//! | `f<g` | The `function` tracer sees `g` call `f` |
//! | `@7`, `cpu1`, `user`, `kernel` | Which task follows, and in which stream |
//! | `exec` | The task's id now belongs to another |
//! | `(`, `)` and `[`, `]` | The events between are lost; are left out without a count |
//! | `+`, `-` | Depths are one too deep; right again |
//! | `}~5/2` | It says that it took 5 us, of which 2 were tracing |
//! | `cost:3`, `slow:3` | Tracing has added 3 us for hidden calls; for a slow path |
//! | `!text`, `!!text`, `!lost` | The trace event `test:said` fires; in a hard interrupt; three are lost |
//!
//! These are the scheduler probe's records, and mark the trace as having those:
//!
//! | Word | Meaning |
//! |---|---|
//! | `sched` | Only the mark |
//! | `block`, `preempt`, `die`, `in` | The task leaves its CPU; gets one |
//! | `block:8` | It leaves the CPU to that task, and not to idle |
//! | `wake:7` | It wakes that task |
//! | `irq(`, `irq)`, `soft(`, `soft)`, `nmi:3` | An interrupt begins; ends; has taken 3 us |
//! | `sched(`, `sched)` | The scheduler begins to preempt it; returns to it |
//! | `open:0:90` | Its open call at that depth has taken 90 us so far |
//! | `present`, `fork`, `execve`, `name:ls` | It is there; is new; begins an `exec`; is renamed |
//! | `of:7`, `local:2:1` | Its process from now on; its ids in the recorder's namespace |
//! | `swap:7` | It swaps ids with that task |
//! | `asleep:f,g`, `running:f`, `last:f,g`, `last` | Its stack: at first, blocked or running; at the end, blocked or running |

use crate::properties::run_to;
use rftrace_file::{
    EventChunk, EventFormat, Note, Object, PageBuilder, Recording, Space, Stream, Symbol, Writer,
};
use rftrace_format::{
    address::TextBase,
    record::{self, Call, CallerId, Cause, FunctionEvent, FunctionId, Outcome, Task},
    sched::{Interrupt, RunState, SchedRecord, TaskChange, TaskIds},
};
use serde_json::Value;
use std::{collections::BTreeMap, io::Write};
use tempfile::NamedTempFile;

pub const USER: Space = Space(1);

#[derive(Default)]
pub struct Script {
    pub notes: Vec<Note>,
    pub symbols: BTreeMap<(Space, String), Symbol>,
    pub task_name: Option<&'static str>,
    pub recording: Recording,
    pub trace_events: BTreeMap<u32, EventChunk>,
    names: BTreeMap<u32, String>,
    ids: BTreeMap<u32, TaskIds>,
    builders: BTreeMap<Stream, PageBuilder>,
    stacks: BTreeMap<(u32, Space), Vec<FunctionId>>,
    /// Each task's latest CPU, and its count of migrations.
    places: BTreeMap<u32, (Option<u32>, u32)>,
    time: u64,
    tid: u32,
    cpu: u32,
    space: Space,
    excess_depth: u32,
    /// Set while events are left out: whether they count as lost.
    dropping: Option<bool>,
}

impl Script {
    pub fn new(words: &str) -> Self {
        let mut script = Self {
            tid: 7,
            ..Self::default()
        };
        script.add(words);
        script
    }

    pub fn add(&mut self, words: &str) {
        words.split_whitespace().for_each(|word| self.word(word));
    }

    pub fn symbol(&mut self, space: Space, name: &str) -> &mut Symbol {
        let id = FunctionId::new(0x0100_0000 + 64 * self.symbols.len() as u32);
        let address = if space == USER {
            id.bits().into()
        } else {
            TextBase::X86_64.function_address(id) - 3
        };
        let entry = self.symbols.entry((space, name.into()));
        entry.or_insert_with(|| Symbol::new(address, 64, name))
    }

    pub fn id(&mut self, name: &str) -> FunctionId {
        FunctionId::new(self.symbol(self.space, name).address as u32)
    }

    pub fn record(&mut self, words: &[u64]) {
        self.record_about(words, true);
    }

    /// `is_here` tells whether the task is on the record's CPU.
    fn record_about(&mut self, words: &[u64], is_here: bool) {
        let (cpu, migrations) = self.places.entry(self.task()).or_default();
        let (number, migrations) = if self.space == USER {
            (self.tid, *migrations & 0xffff_0000)
        } else {
            *migrations +=
                u32::from(is_here && cpu.replace(self.cpu).is_some_and(|old| old != self.cpu));
            (self.cpu, *migrations)
        };
        let name = self.names.get(&self.tid).map(String::as_str);
        let name = name.or(self.task_name).unwrap_or("cat").as_bytes();
        let name = [record::marker_payload(name).next().unwrap(), 0];
        let builder = self
            .builders
            .entry(Stream {
                space: self.space,
                number,
            })
            .or_default();
        match self.dropping {
            None => builder.push(
                self.time,
                Task {
                    pid: self.tid,
                    migrations,
                    name,
                },
                words,
            ),
            Some(true) => builder.lose(1),
            Some(false) => {}
        }
    }

    pub fn bytes(mut self) -> Vec<u8> {
        let mut writer = Writer::new(Vec::new()).unwrap();
        if self.recording != Recording::default() {
            self.notes.push(Note::Recording(self.recording));
        }
        for space in [Space::KERNEL, USER] {
            let symbols = self.symbols.iter().filter(|(key, _)| key.0 == space);
            let symbols = symbols.map(|(_, symbol)| symbol.clone()).collect();
            self.notes.push(Note::Object(Object {
                space,
                symbols,
                ..Object::default()
            }));
        }
        if !self.trace_events.is_empty() {
            let format = Note::EventFormat(event_format(1, "said"));
            self.notes.insert(0, format);
        }
        for (cpu, mut chunk) in self.trace_events {
            writer.trace_events(&chunk.pack(cpu).unwrap()).unwrap();
        }
        self.notes
            .iter()
            .for_each(|note| writer.note(note).unwrap());
        for (stream, mut builder) in self.builders {
            writer.pages(stream, &builder.take_all()).unwrap();
        }
        writer.finish().unwrap().0
    }

    pub fn trace(self) -> Trace {
        Trace::of(self.bytes())
    }

    fn word(&mut self, word: &str) {
        let after = |prefix| word.strip_prefix(prefix)?.parse::<i64>().ok();
        match word {
            _ if self.sched_word(word).is_some() => self.recording.has_sched_records = true,
            _ if word.starts_with('!') => self.trace_event(&word[1..]),
            _ if word.starts_with("cost:") => {
                let cost = after("cost:").unwrap() as u64 * 1000;
                self.record(&record::overhead(cost, Cause::HiddenCalls));
            }
            _ if word.starts_with("slow:") => {
                let cost = after("slow:").unwrap() as u64 * 1000;
                self.record(&record::overhead(cost, Cause::SlowPath));
            }
            "user" => self.space = USER,
            "kernel" => self.space = Space::KERNEL,
            "(" | "[" => self.dropping = Some(word == "("),
            ")" | "]" => self.dropping = None,
            "+" | "-" => self.excess_depth = (word == "+").into(),
            "exec" => {
                self.places.entry(self.tid).or_default().1 += 1 << 16;
                self.stacks.remove(&(self.tid, self.space));
            }
            _ if word.starts_with('@') => self.tid = after("@").unwrap() as u32,
            _ if word.starts_with("cpu") => self.cpu = after("cpu").unwrap() as u32,
            _ if word.starts_with('}') => {
                let function = self.stack().pop().unwrap();
                let times = word
                    .strip_prefix("}~")
                    .into_iter()
                    .flat_map(|it| it.split('/'));
                let mut times = times.map(|time| time.parse::<u64>().unwrap() * 1000);
                let outcome = Outcome {
                    value: after("}=").map(|value| value as u64),
                    duration: times.next(),
                    overhead: times.next(),
                    is_unwound: word == "}!",
                };
                match (self.call(function), word) {
                    (call, "}") => self.record(&record::exit(call)),
                    (call, _) => self.record(record::returned(call, outcome, &mut [0; 5])),
                }
            }
            _ if word.ends_with('{') => {
                let function = self.id(word.trim_end_matches('{'));
                match (self.call(function), word.ends_with("{{")) {
                    (call, true) => self.record(&record::open(call)),
                    (call, false) => self.record(&record::entry(call)),
                }
                self.stack().push(function);
            }
            _ => match word.split_once('<') {
                Some((callee, caller)) => {
                    // The call is the last instruction of its function.
                    let (function, caller) =
                        (self.id(callee), CallerId::new(self.id(caller).bits() + 64));
                    self.record(&record::function(FunctionEvent {
                        function,
                        caller,
                        context: Default::default(),
                    }));
                }
                None => self.time = word.parse::<u64>().unwrap() * 1000,
            },
        }
    }

    fn trace_event(&mut self, word: &str) {
        let chunk = self.trace_events.entry(self.cpu).or_default();
        let (flags, text) = word.strip_prefix('!').map_or((0, word), |it| (8, it));
        let event = [&[1, 0, flags, 0], &self.tid.to_le_bytes(), text.as_bytes()];
        match word {
            "lost" => chunk.lose(self.time, 3),
            _ => chunk.push(self.time, &event.concat()),
        }
    }

    fn sched_word(&mut self, word: &str) -> Option<()> {
        let (kind, rest) = word.split_once(':').unwrap_or((word, ""));
        let mut numbers = rest.split(':').map(|number| number.parse::<u32>().unwrap());
        let (tid, depth) = (self.tid, self.stack().len() as u32);
        let ids = self.ids.entry(tid).or_insert(TaskIds {
            process: tid,
            ..TaskIds::default()
        });
        let out = |state| SchedRecord::SwitchOut {
            state,
            depth,
            next: rest.parse().unwrap_or(0),
        };
        let (timer, receive) = (Interrupt::Vector(0), Interrupt::Softirq(3));
        let record = match kind {
            "sched" => return Some(()),
            "block" => out(RunState::Sleeping),
            "preempt" => out(RunState::Runnable),
            "die" => out(RunState::Dead),
            "in" => SchedRecord::SwitchIn(*ids),
            "wake" => SchedRecord::Wakeup {
                woken: numbers.next()?,
                in_interrupt: false,
            },
            "irq(" => SchedRecord::InterruptEntry(timer),
            "irq)" => SchedRecord::InterruptExit(timer),
            "soft(" => SchedRecord::InterruptEntry(receive),
            "soft)" => SchedRecord::InterruptExit(receive),
            "sched(" => SchedRecord::InterruptEntry(Interrupt::Preemption),
            "sched)" => SchedRecord::InterruptExit(Interrupt::Preemption),
            "open" => {
                let depth = numbers.next()?;
                SchedRecord::Unreturned {
                    call: Call {
                        function: self.stack()[depth as usize],
                        depth,
                    },
                    duration: u64::from(numbers.next()?) * 1000,
                    overhead: 0,
                }
            }
            "nmi" => SchedRecord::Nmi(u64::from(numbers.next()?) * 1000),
            "present" => SchedRecord::Task(TaskChange::Present, *ids),
            "fork" => SchedRecord::Task(TaskChange::Fork, *ids),
            "execve" => SchedRecord::Task(TaskChange::Exec, *ids),
            "name" => {
                self.names.insert(tid, rest.into());
                SchedRecord::Task(TaskChange::Rename, *ids)
            }
            "of" => return numbers.next().map(|process| ids.process = process),
            "local" => {
                (ids.local_thread, ids.local_process) = (numbers.next()?, numbers.next()?);
                return Some(());
            }
            "swap" => return numbers.next().map(|other| self.swap(other)),
            "asleep" | "running" | "last" => {
                self.task_stack(kind, rest);
                return Some(());
            }
            _ => return None,
        };
        let is_here = !matches!(
            record,
            SchedRecord::Task(..) | SchedRecord::Unreturned { .. }
        );
        self.record_about(record::sched(record, &mut [0; 4]), is_here);
        Some(())
    }

    fn task_stack(&mut self, kind: &str, names: &str) {
        let ids: Vec<_> = names.split_terminator(',').map(|it| self.id(it)).collect();
        let state = if kind == "running" || ids.is_empty() {
            RunState::Running
        } else {
            RunState::Sleeping
        };
        let mut words = record::task_stack_prefix(state, kind == "last", ids.len() as u16).to_vec();
        words.extend(ids.iter().map(|id| u64::from(id.bits())));
        self.record_about(&words, false);
        if kind != "last" {
            *self.stack() = ids;
        }
    }

    fn swap(&mut self, other: u32) {
        fn swap<K: Ord + Copy, V>(map: &mut BTreeMap<K, V>, a: K, b: K) {
            let (of_a, of_b) = (map.remove(&a), map.remove(&b));
            map.extend(
                of_a.map(|it| (b, it))
                    .into_iter()
                    .chain(of_b.map(|it| (a, it))),
            );
        }
        swap(&mut self.places, self.tid, other);
        swap(
            &mut self.stacks,
            (self.tid, self.space),
            (other, self.space),
        );
        self.tid = other;
    }

    fn stack(&mut self) -> &mut Vec<FunctionId> {
        self.stacks.entry((self.task(), self.space)).or_default()
    }

    /// Each CPU has its own idle task.
    fn task(&self) -> u32 {
        match self.tid {
            0 => !self.cpu,
            tid => tid,
        }
    }

    fn call(&mut self, function: FunctionId) -> Call {
        Call {
            function,
            depth: self.stack().len() as u32 + self.excess_depth,
        }
    }
}

/// A kind of trace event whose only field is its text.
pub fn event_format(id: u16, name: &str) -> EventFormat {
    let field = "field:char text[]; offset:8; size:0; signed:0;";
    EventFormat {
        group: "test".into(),
        text: format!("name: {name}\nID: {id}\nformat:\n{field}\n\nprint fmt: \"%s\", REC->text\n"),
        ..EventFormat::default()
    }
}

pub fn run(words: &str) -> anyhow::Result<Vec<u8>> {
    let mut out = Vec::new();
    run_to(&mut out, words).map(|_| out)
}

/// A file to read.
pub struct Trace(NamedTempFile);

impl Trace {
    pub fn new(words: &str) -> Self {
        Script::new(words).trace()
    }

    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        let mut file = NamedTempFile::new().unwrap();
        file.write_all(bytes.as_ref()).unwrap();
        Self(file)
    }

    pub fn path(&self) -> &str {
        self.0.path().to_str().unwrap()
    }

    pub fn run(&self, words: &str) -> anyhow::Result<Vec<u8>> {
        run(&format!("{words} -i {}", self.path()))
    }

    pub fn text(&self, words: &str) -> String {
        String::from_utf8(self.run(words).unwrap()).unwrap()
    }

    pub fn error(&self, words: &str) -> String {
        format!("{:#}", self.run(words).unwrap_err())
    }

    pub fn warnings(&self, words: &str) -> String {
        let words = format!("{words} -i {}", self.path());
        run_to(&mut Vec::new(), &words).unwrap().join("\n")
    }

    pub fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.text(words)).unwrap()
    }

    /// What `replay` prints, without headings and durations.
    pub fn tree(&self, options: &str) -> String {
        calls_of(&self.text(format!("replay --color never {options}").trim_end()))
    }

    /// Folded stacks in microseconds, on one line.
    pub fn folded(&self, options: &str) -> String {
        let text = self.text(format!("export --format folded {options}").trim_end());
        text.replace("000\n", "\n").trim_end().replace('\n', ", ")
    }

    /// A function's row of the report.
    pub fn row(&self, name: &str) -> Value {
        let report = self.json("report --json");
        let mut rows = report["functions"].as_array().unwrap().iter();
        rows.find(|row| row["name"] == name).expect(name).clone()
    }

    /// A function's calls, and its total, self and known sleep in microseconds.
    pub fn sums(&self, name: &str) -> [u64; 4] {
        let row = self.row(name);
        let columns = [
            ("calls", 1),
            ("total_ns", 1000),
            ("self_ns", 1000),
            ("sleep_ns", 1000),
        ];
        columns.map(|(column, unit)| row[column].as_u64().unwrap_or(0) / unit)
    }

    /// A function's total, self, sleep, runnable, interrupt and overhead, in microseconds.
    pub fn parts(&self, name: &str) -> [u64; 6] {
        let row = self.row(name);
        let columns = [
            "total",
            "self",
            "sleep",
            "runnable",
            "interrupt",
            "overhead",
        ];
        columns.map(|column| match &row[format!("{column}_ns")] {
            Value::Null if column == "overhead" => 0,
            time => time.as_u64().unwrap() / 1000,
        })
    }
}

/// The last column of a tree's lines.
pub fn calls_of(text: &str) -> String {
    let lines = text.lines().filter(|line| !line.starts_with('#'));
    let calls = lines.filter_map(|line| Some(line.rsplit_once(" | ")?.1));
    calls.collect::<Vec<_>>().join("\n")
}
