// SPDX-License-Identifier: MIT OR Apache-2.0

//! A strict reader of user traces, which shares no pairing code with the command's readers.

use rftrace_file::{Note, Reader, Symbol, Unpacker};
use rftrace_format::{
    page::{Decoder, Event},
    record::{Body, MAX_DEPTH},
};
use std::{collections::HashMap, fs::File, path::Path};

pub struct Call {
    id: u64,
    pub depth: usize,
    start: u64,
    /// None if it never ended.
    pub duration: Option<u64>,
    is_unwound: bool,
    is_inherited: bool,
    is_missed: bool,
}

#[derive(Default)]
pub struct Task {
    pub name: String,
    /// In order of entry.
    pub calls: Vec<Call>,
    open: Vec<usize>,
}

#[derive(Default)]
pub struct Trace {
    /// In order of their first events.
    pub tasks: Vec<Task>,
    /// Each with its object's name.
    pub symbols: HashMap<u64, (String, Symbol)>,
    pub markers: Vec<String>,
    pub lost: u64,
    pub signal: Option<i32>,
}

impl Trace {
    pub fn read(path: &Path) -> Self {
        let mut trace = Self::default();
        let reader = Reader::open(File::open(path).unwrap(), |note| trace.take(note)).unwrap();
        assert!(!reader.is_cut_short);
        let (mut events, mut pages, mut unpacker) = (Vec::new(), Vec::new(), Unpacker::default());
        for extents in reader.streams.values() {
            let mut latest = 0;
            for &extent in extents {
                reader.pages(extent, &mut unpacker, &mut pages).unwrap();
                for page in &pages {
                    let mut decoder = Decoder::new(page).unwrap();
                    trace.lost += decoder.header().lost;
                    while let Some(event) = decoder.next(page).unwrap() {
                        assert!(event.time >= latest, "time runs backward at {event:?}");
                        latest = event.time;
                        if let Body::Marker(_, length) = event.body {
                            let words = decoder.payload(page).iter();
                            let bytes = words.flat_map(|word| word.to_le_bytes());
                            trace
                                .markers
                                .push(bytes.take(length.into()).map(char::from).collect());
                        } else if !matches!(
                            event.body,
                            Body::Overhead(..) | Body::Sleep(_) | Body::Values(_)
                        ) {
                            events.push(event);
                        }
                    }
                }
            }
        }
        events.sort_by_key(|event| event.time);
        let mut identities = Vec::new();
        for event in events {
            let identity = (event.task.pid, event.task.migrations);
            let index = identities.iter().rposition(|&known| known == identity);
            let index = index.unwrap_or_else(|| {
                identities.push(identity);
                trace.tasks.push(Task::default());
                identities.len() - 1
            });
            trace.tasks[index].add(event);
        }
        trace
    }

    fn take(&mut self, note: Note) {
        match note {
            Note::Object(object) => {
                let symbols = object.symbols.into_iter();
                (self.symbols).extend(symbols.map(|it| (it.address, (object.name.clone(), it))));
            }
            Note::Lost { events } => self.lost += events,
            Note::End(end) => self.signal = end.signal,
            _ => {}
        }
    }

    pub fn name(&self, call: &Call) -> &str {
        &self.symbols[&call.id].1.name
    }

    pub fn calls<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Call> {
        let all = self.tasks.iter().flat_map(|task| &task.calls);
        let symbols = self.symbols.iter().filter(|(_, (_, it))| it.name == name);
        let ids: Vec<_> = symbols.map(|(&id, _)| id).collect();
        all.filter(move |call| ids.contains(&call.id))
    }

    pub fn symbol(&self, name: &str) -> &(String, Symbol) {
        &self.symbols[&self.calls(name).next().expect(name).id]
    }

    /// Each task's calls, as in `outer[first second*2]`. A name is followed by `!` if the call was
    /// unwound, by `?` if it never ended and by `~` if its return was missed, and comes after `^` if it began before the trace.
    pub fn trees(&self) -> Vec<String> {
        let tasks = self.tasks.iter();
        tasks.map(|task| self.forest(&task.calls)).collect()
    }

    fn forest(&self, calls: &[Call]) -> String {
        let trees = calls.chunk_by(|_, next| next.depth > calls[0].depth);
        let trees: Vec<_> = trees.map(|tree| self.tree(&tree[0], &tree[1..])).collect();
        let runs = trees.chunk_by(String::eq).map(|run| match run.len() {
            1 => run[0].clone(),
            count => format!("{}*{count}", run[0]),
        });
        runs.collect::<Vec<_>>().join(" ")
    }

    fn tree(&self, call: &Call, below: &[Call]) -> String {
        let before = if call.is_inherited { "^" } else { "" };
        let after = match (call.duration, call.is_unwound) {
            _ if call.is_missed => "~",
            (None, _) => "?",
            (_, true) => "!",
            (_, false) => "",
        };
        let head = [before, self.name(call), after].concat();
        match below {
            [] => head,
            _ => format!("{head}[{}]", self.forest(below)),
        }
    }
}

impl Task {
    fn add(&mut self, event: Event) {
        if self.open.len() <= 1 {
            let name = event.task.name_bytes();
            self.name = String::from_utf8_lossy(&name).trim_end_matches('\0').into();
        }
        let recorded = if let Body::Entry(call) | Body::Open(call) = event.body {
            self.open.push(self.calls.len());
            self.calls.push(Call {
                id: call.function.bits().into(),
                depth: self.open.len() - 1,
                start: event.time,
                duration: None,
                is_unwound: false,
                is_missed: false,
                is_inherited: matches!(event.body, Body::Open(_)),
            });
            (call.depth, self.open.len() - 1)
        } else {
            let (call, outcome) = match event.body {
                Body::MissedReturn(call) => (call, Default::default()),
                body => body.as_return().expect("an unknown record"),
            };
            let open = &mut self.calls[self.open.pop().expect("an exit without an entry")];
            assert_eq!(open.id, u64::from(call.function.bits()), "{event:?}");
            open.duration = Some(event.time - open.start);
            open.is_missed = matches!(event.body, Body::MissedReturn(_));
            open.is_unwound = outcome.is_unwound;
            (call.depth, open.depth)
        };
        assert_eq!(recorded.0, recorded.1 as u32 & MAX_DEPTH, "{event:?}");
    }
}
