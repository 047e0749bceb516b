// SPDX-License-Identifier: GPL-2.0-only

//! The session's directory in tracefs: how [`catalog`]'s declarations become files that open.

mod catalog;
mod draft;
mod lists;
mod marker;
mod notices;
mod pipe;
mod profile;
mod rows;
mod settings;
mod tiers;
mod trace;
mod value;
mod window;

use crate::{
    buffers::{Cpus, Role},
    failure::Failure,
    recorder::TaskList,
    session::{FunctionList, Session},
    storage::Text,
};
use core::fmt::Write;
use draft::ListWriter;
use kernel::{prelude::*, sync::Arc};
use marker::MarkerWriter;
use pipe::{Pipe, RawPipe};
use profile::{Listing, View};
use rftrace_core::{
    config::input::{MAX_LONG_VALUE_BYTES, MAX_VALUE_BYTES},
    read::text::Output,
};
use rftrace_ffi::{
    cpu,
    symbols::Kallsyms,
    tracefs::{self, Builder, Directory, LocalOps, Tree},
    user::UserBuffer,
};
use trace::Trace;
use value::ValueWriter;
use window::Window;

const READ_ONLY: u16 = 0o440;
const WRITE_ONLY: u16 = 0o220;
const READ_WRITE: u16 = 0o640;

/// Prints a file's whole content.
type Show = fn(&Node, &mut Text) -> Result;

/// Takes the value that was written to a file.
type Store = fn(&Node, &[u8]) -> Result<(), Failure>;

/// How a file behaves.
#[derive(Clone, Copy)]
enum Kind {
    Text(Show),
    /// Truncating it calls the second function, and what is written is ignored.
    Log(Show, fn(&Node)),
    /// Each write is a value.
    Value(Show, Store),
    /// The same, but it can be long.
    Mask(Show, Store),
    /// The same again, and truncating without a write stores an empty one.
    Path(Show, Store),
    /// Each open writes words into a draft.
    List(ListId),
    Trace(Role),
    /// Truncating the one for all CPUs resets them all.
    CallGraph(View),
    Marker,
    Pipe,
    RawPipe,
}

#[derive(Clone, Copy)]
enum ListId {
    Functions(FunctionList),
    Tasks(TaskList),
    Conditions,
}

/// A file, as the catalog describes it.
struct Declaration {
    name: &'static str,
    kind: Kind,
    /// Its line in `README`.
    help: &'static str,
}

/// A file in a directory.
#[derive(Clone)]
pub(crate) struct Node {
    declaration: &'static Declaration,
    session: Arc<Session>,
    cpus: Cpus,
}

impl Node {
    /// Counts a change of this file in `changes`, if it `was_recording`.
    fn note_change(&self, was_recording: bool) {
        let name = self.declaration.name;
        let is_harmless =
            name == "capture_running" || (name == "tracing_on" && self.session.recorder.is_on());
        if was_recording && !is_harmless {
            let mut changes = self.session.changes.lock();
            (changes.count, changes.latest) = (changes.count + 1, name);
        }
    }

    fn show(&self) -> Result<Text> {
        let mut text = Text::default();
        match self.declaration.kind {
            Kind::Text(show)
            | Kind::Log(show, _)
            | Kind::Value(show, _)
            | Kind::Mask(show, _)
            | Kind::Path(show, _) => show(self, &mut text)?,
            Kind::List(list) => lists::show(list, &self.session, &mut text)?,
            _ => return Err(EINVAL),
        }
        Ok(text)
    }

    fn is_read_only(&self) -> bool {
        match self.declaration.kind {
            Kind::Text(_) | Kind::Pipe | Kind::RawPipe => true,
            Kind::CallGraph(_) => self.cpus.0.is_some(),
            _ => false,
        }
    }

    fn refuse(&self, failure: impl Into<Failure>, text: &[u8]) -> Error {
        self.session
            .refuse(self.declaration.name, failure.into(), text)
    }
}

/// Creates `rftrace/` in tracefs.
pub(crate) fn create(symbols: &Kallsyms, session: &Arc<Session>) -> Result<Tree<Open>> {
    Tree::new(symbols, "rftrace", |tree, top| {
        fill(tree, top, catalog::TOP, session, Cpus::ALL)?;
        let options = tree.directory(top, "options")?;
        fill(tree, options, catalog::OPTIONS, session, Cpus::ALL)?;
        let per_cpu = tree.directory(top, "per_cpu")?;
        cpu::possible().try_for_each(|cpu| {
            let mut buffer = [0; 16];
            let mut name = Output::new(&mut buffer);
            write!(name, "cpu{cpu}")?;
            let directory = tree.directory(per_cpu, core::str::from_utf8(name.into_written())?)?;
            fill(tree, directory, catalog::PER_CPU, session, Cpus(Some(cpu)))
        })
    })
}

fn fill<'a>(
    tree: &mut Builder<'a, Open>,
    directory: Directory<'a>,
    declarations: &'static [Declaration],
    session: &Arc<Session>,
    cpus: Cpus,
) -> Result {
    declarations.iter().try_for_each(|declaration| {
        let node = Node {
            declaration,
            session: session.clone(),
            cpus,
        };
        let mode = match declaration.kind {
            _ if node.is_read_only() => READ_ONLY,
            Kind::Marker => WRITE_ONLY,
            _ => READ_WRITE,
        };
        tree.file(directory, declaration.name, mode, node)
    })
}

enum Reader {
    None,
    /// The content, made afresh whenever the start is read.
    Shown(Option<Text>),
    Trace(KBox<Window<Trace>>),
    CallGraph(KBox<Window<Listing>>),
    Pipe(KBox<Pipe>),
    RawPipe(RawPipe),
}

enum Writer {
    None,
    Ignored,
    Value(ValueWriter),
    List(KBox<ListWriter>),
    Marker(MarkerWriter),
}

/// Keeps the large kinds of reader out of one frame of the kernel's small stack.
#[inline(never)]
fn boxed<T>(make: impl FnOnce() -> Result<T>) -> Result<KBox<T>> {
    Ok(KBox::new(make()?, GFP_KERNEL)?)
}

/// An open file.
pub(crate) struct Open {
    node: Node,
    reader: Reader,
    writer: Writer,
}

impl tracefs::File for Open {
    type Node = Node;

    fn open(node: &Node, access: LocalOps) -> Result<Self> {
        let kind = node.declaration.kind;
        let value =
            |store, limit, clears| ValueWriter::new(store, limit, clears).map(Writer::Value);
        let writer = match kind {
            _ if !access.writes => Writer::None,
            _ if node.is_read_only() => return Err(EACCES),
            Kind::Trace(Role::Snapshot) => value(settings::store_snapshot, MAX_VALUE_BYTES, false)?,
            Kind::Value(_, store) => value(store, MAX_VALUE_BYTES, false)?,
            Kind::Mask(_, store) => value(store, MAX_LONG_VALUE_BYTES, false)?,
            Kind::Path(_, store) => value(store, MAX_LONG_VALUE_BYTES, access.truncates)?,
            Kind::List(list) => Writer::List(boxed(|| {
                ListWriter::new(list, &node.session, access.truncates)
            })?),
            Kind::Marker => Writer::Marker(MarkerWriter::new()?),
            _ => Writer::Ignored,
        };
        match kind {
            Kind::Log(_, clear) if access.truncates => clear(node),
            Kind::Trace(Role::Live) if access.truncates => {
                node.note_change(node.session.recorder.is_on());
                node.session.clear_trace(node.cpus);
            }
            Kind::CallGraph(_) if access.truncates && !node.is_read_only() => {
                let reset = node.session.reset_profile();
                reset.map_err(|error| node.refuse(error, b""))?;
            }
            _ => {}
        }
        let reader = match kind {
            _ if !access.reads => Reader::None,
            Kind::Trace(role) => Reader::Trace(boxed(|| Window::new(Trace::open(node, role)?))?),
            Kind::CallGraph(view) => {
                Reader::CallGraph(boxed(|| Window::new(Listing::open(node, view)?))?)
            }
            Kind::Pipe => Reader::Pipe(boxed(|| Pipe::open(node))?),
            Kind::RawPipe => Reader::RawPipe(RawPipe::open(node)?),
            _ => Reader::Shown(None),
        };
        Ok(Self {
            node: node.clone(),
            reader,
            writer,
        })
    }

    fn is_stream(&self) -> bool {
        matches!(self.reader, Reader::Pipe(_) | Reader::RawPipe(_))
    }

    fn read(&mut self, position: u64, out: &mut UserBuffer) -> Result {
        match &mut self.reader {
            _ if out.remaining() == 0 => Ok(()),
            Reader::None => Err(EBADF),
            Reader::Shown(content) => {
                let kept = content.take().filter(|_| position > 0);
                let text = kept.map_or_else(|| self.node.show(), Ok)?;
                let rest = content.insert(text).get(position as usize..);
                out.put(rest.unwrap_or_default()).map(drop)
            }
            Reader::Trace(trace) => trace.read(position, out),
            Reader::CallGraph(listing) => listing.read(position, out),
            Reader::Pipe(pipe) => pipe.read(out),
            Reader::RawPipe(pipe) => pipe.read(out),
        }
    }

    fn write(&mut self, input: &mut UserBuffer) -> Result {
        match &mut self.writer {
            Writer::None => Err(EBADF),
            Writer::Ignored => {
                input.skip();
                Ok(())
            }
            Writer::Value(writer) => {
                writer.write(&self.node, input)?;
                self.node.session.review_overhead();
                Ok(())
            }
            Writer::List(writer) => writer.write(&self.node, input),
            Writer::Marker(writer) => writer.write(&self.node, input),
        }
    }

    fn is_readable(&mut self) -> bool {
        match &self.reader {
            Reader::Pipe(pipe) => pipe.is_readable(),
            Reader::RawPipe(pipe) => pipe.is_readable(),
            _ => true,
        }
    }

    fn release(&mut self) {
        match &mut self.writer {
            Writer::List(writer) => writer.commit(&self.node),
            Writer::Value(writer) => writer.close(&self.node),
            _ => return,
        }
        self.node.session.review_overhead();
    }
}
