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

use crate::properties::run_to;
use rftrace_core::{
    record::{self, Call, CallerId, FunctionId, Hit, Outcome, Task},
    table::function_address,
};
use rftrace_file::{Note, Object, PageBuilder, Space, Stream, Symbol, Writer};
use serde_json::Value;
use std::{collections::BTreeMap, io::Write};
use tempfile::NamedTempFile;

pub const USER: Space = Space(1);

#[derive(Default)]
pub struct Script {
    pub notes: Vec<Note>,
    pub symbols: BTreeMap<(Space, String), Symbol>,
    pub task_name: Option<&'static str>,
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
            function_address(id) - 3
        };
        let entry = self.symbols.entry((space, name.into()));
        entry.or_insert_with(|| Symbol::new(address, 64, name))
    }

    pub fn id(&mut self, name: &str) -> FunctionId {
        FunctionId::new(self.symbol(self.space, name).address as u32)
    }

    pub fn record(&mut self, words: &[u64]) {
        let (cpu, migrations) = self.places.entry(self.task()).or_default();
        let (number, migrations) = if self.space == USER {
            (self.tid, *migrations & 0xffff_0000)
        } else {
            *migrations += u32::from(cpu.replace(self.cpu).is_some_and(|old| old != self.cpu));
            (self.cpu, *migrations)
        };
        let name = self.task_name.unwrap_or("cat").as_bytes();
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
        for space in [Space::KERNEL, USER] {
            let symbols = self.symbols.iter().filter(|(key, _)| key.0 == space);
            let symbols = symbols.map(|(_, symbol)| symbol.clone()).collect();
            self.notes.push(Note::Object(Object {
                space,
                symbols,
                ..Object::default()
            }));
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
                let outcome = Outcome {
                    value: after("}=").map(|value| value as u64),
                    duration: after("}~").map(|time| time as u64 * 1000),
                    is_unwound: word == "}!",
                };
                match (self.call(function), word) {
                    (call, "}") => self.record(&record::exit(call)),
                    (call, _) => self.record(record::returned(call, outcome, &mut [0; 4])),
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
                    self.record(&record::function(Hit {
                        function,
                        caller,
                        context: Default::default(),
                    }));
                }
                None => self.time = word.parse::<u64>().unwrap() * 1000,
            },
        }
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

    /// A function's calls, and its total, self and sleep in microseconds.
    pub fn sums(&self, name: &str) -> [u64; 4] {
        let row = self.row(name);
        let columns = [
            ("calls", 1),
            ("total_ns", 1000),
            ("self_ns", 1000),
            ("sleep_ns", 1000),
        ];
        columns.map(|(column, unit)| row[column].as_u64().unwrap() / unit)
    }
}

/// The last column of a tree's lines.
pub fn calls_of(text: &str) -> String {
    let lines = text.lines().filter(|line| !line.starts_with('#'));
    let calls = lines.filter_map(|line| Some(line.rsplit_once(" | ")?.1));
    calls.collect::<Vec<_>>().join("\n")
}
