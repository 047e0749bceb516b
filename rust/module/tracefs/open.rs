// SPDX-License-Identifier: GPL-2.0-only

//! [`Open`]: an open file, with the reader and the writer that its [`Kind`] calls for.

use super::{
    call_graph::{Listing, RawCallGraph},
    catalog::Kind,
    lists,
    marker::MarkerWriter,
    pipe::Pipe,
    raw::{RawPipe, RawTrace},
    seq_reader::SeqReader,
    staged_list::ListWriter,
    trace::Trace,
    value::ValueWriter,
    Node, READ_ONLY,
};
use crate::{
    instance::{buffers::Role, StopOnClose},
    storage::Text,
};
use kernel::prelude::*;
use rftrace_core::config::input::{MAX_LONG_VALUE_BYTES, MAX_VALUE_BYTES};
use rftrace_ffi::{
    tracefs::{File, OpenMode},
    user::UserBuffer,
};

enum Reader {
    None,
    /// The content, made afresh whenever the start is read.
    Shown(Option<Text>),
    Trace(KBox<SeqReader<Trace>>),
    CallGraph(KBox<SeqReader<Listing>>),
    RawCallGraph(KBox<SeqReader<RawCallGraph>>),
    Pipe(KBox<Pipe>),
    RawPipe(RawPipe),
    RawTrace(KBox<RawTrace>),
}

enum Writer {
    None,
    /// What is written is ignored.
    Ignored {
        _stop: Option<StopOnClose>,
    },
    Value(ValueWriter),
    List(KBox<ListWriter>),
    Marker(MarkerWriter),
}

pub(crate) struct Open {
    node: Node,
    reader: Reader,
    writer: Writer,
}

/// Keeps the large kinds of reader out of one frame of the kernel's small stack.
#[inline(never)]
fn boxed<T>(make: impl FnOnce() -> Result<T>) -> Result<KBox<T>> {
    Ok(KBox::new(make()?, GFP_KERNEL)?)
}

impl Node {
    fn new_writer(&self, truncates: bool) -> Result<Writer> {
        Ok(match self.kind {
            _ if self.mode() == READ_ONLY => return Err(EACCES),
            Kind::Setting(_)
            | Kind::Option(_)
            | Kind::Enable(_)
            | Kind::Value(..)
            | Kind::Trace(Role::Snapshot) => {
                Writer::Value(ValueWriter::new(MAX_VALUE_BYTES, false)?)
            }
            Kind::Mask(..) => Writer::Value(ValueWriter::new(MAX_LONG_VALUE_BYTES, false)?),
            Kind::Path(..) => Writer::Value(ValueWriter::new(MAX_LONG_VALUE_BYTES, truncates)?),
            Kind::List(list) => {
                Writer::List(boxed(|| ListWriter::new(list, &self.instance, truncates))?)
            }
            Kind::Marker => Writer::Marker(MarkerWriter::new()?),
            Kind::StopOnClose => Writer::Ignored {
                _stop: Some(StopOnClose::new(&self.instance)),
            },
            _ => Writer::Ignored { _stop: None },
        })
    }

    /// What `O_TRUNC` does at once. Lists and paths wait for the close.
    fn truncate(&self) -> Result {
        match self.kind {
            Kind::ErrorLog => self.instance.error_log.lock().clear(),
            Kind::Trace(Role::Live) => {
                self.note_change(self.instance.recorder.is_on());
                self.instance.clear_trace(self.cpus);
            }
            Kind::CallGraph(_) => {
                let reset = self.instance.reset_call_graph();
                reset.map_err(|failure| self.log_error(failure, b""))?;
            }
            _ => {}
        }
        Ok(())
    }

    fn new_reader(&self) -> Result<Reader> {
        Ok(match self.kind {
            Kind::Trace(role) => Reader::Trace(boxed(|| SeqReader::new(Trace::open(self, role)?))?),
            Kind::CallGraph(view) => {
                Reader::CallGraph(boxed(|| SeqReader::new(Listing::open(self, view)?))?)
            }
            Kind::RawCallGraph => {
                Reader::RawCallGraph(boxed(|| SeqReader::new(RawCallGraph::open(self)?))?)
            }
            Kind::Pipe => Reader::Pipe(boxed(|| Pipe::open(self))?),
            Kind::RawPipe => Reader::RawPipe(RawPipe::open(self)?),
            Kind::RawTrace => Reader::RawTrace(boxed(|| RawTrace::open(self))?),
            _ => Reader::Shown(None),
        })
    }

    /// The whole content of a small file.
    fn show(&self) -> Result<Text> {
        let (instance, mut text) = (&self.instance, Text::default());
        match self.kind {
            Kind::Setting(setting) => text.line(format_args!("{}", instance.config().get(setting))),
            Kind::Option(option) => text.line(format_args!(
                "{}",
                u8::from(instance.config().options.has(option))
            )),
            Kind::Text(show) | Kind::Value(show, _) | Kind::Mask(show, _) | Kind::Path(show, _) => {
                show(self, &mut text)
            }
            Kind::Enable(events) => {
                text.line(format_args!("{}", instance.config().events.summary(events)))
            }
            Kind::List(list) => lists::show(list, instance, &mut text),
            Kind::ErrorLog => instance.error_log.lock().show(&mut text),
            _ => Err(EINVAL),
        }?;
        Ok(text)
    }
}

impl File for Open {
    type Node = Node;

    fn open(node: Node, mode: OpenMode) -> Result<Self> {
        let writer = if mode.writes {
            node.new_writer(mode.truncates)?
        } else {
            Writer::None
        };
        if mode.truncates {
            node.truncate()?;
        }
        let reader = if mode.reads {
            node.new_reader()?
        } else {
            Reader::None
        };
        Ok(Self {
            node,
            reader,
            writer,
        })
    }

    fn is_stream(&self) -> bool {
        matches!(
            self.reader,
            Reader::Pipe(_) | Reader::RawPipe(_) | Reader::RawTrace(_)
        )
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
            Reader::RawCallGraph(listing) => listing.read(position, out),
            Reader::Pipe(pipe) => pipe.read(out),
            Reader::RawPipe(pipe) => pipe.read(out),
            Reader::RawTrace(trace) => trace.read(out),
        }
    }

    fn write(&mut self, input: &mut UserBuffer) -> Result {
        match &mut self.writer {
            Writer::None => Err(EBADF),
            Writer::Ignored { .. } => {
                input.skip();
                Ok(())
            }
            Writer::Value(writer) => writer.write(&self.node, input),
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
        match core::mem::replace(&mut self.writer, Writer::None) {
            Writer::List(mut writer) => writer.commit(&self.node),
            Writer::Value(writer) => writer.close(&self.node),
            _ => {}
        }
    }
}
