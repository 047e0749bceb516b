// SPDX-License-Identifier: MIT OR Apache-2.0

//! What visitors write to: [`Output`] goes straight out, and [`Spool`] holds what must come out in
//! another order than it is made. A visitor cannot return an error, so both keep their first.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufWriter, Write},
    os::unix::fs::FileExt,
};

const BUFFER_BYTES: usize = 1 << 16;
const SPOOL_BYTES: usize = 16 << 20;

/// A buffered writer that keeps its first error for later, since a visitor has no way to return one.
pub(crate) struct Output<'a> {
    out: BufWriter<&'a mut dyn Write>,
    error: Option<io::Error>,
}

impl<'a> Output<'a> {
    pub(crate) fn new(out: &'a mut dyn Write) -> Self {
        Self {
            out: BufWriter::with_capacity(BUFFER_BYTES, out),
            error: None,
        }
    }

    pub(crate) fn put(&mut self, bytes: &[u8]) {
        if self.error.is_none() {
            self.error = self.out.write_all(bytes).err();
        }
    }

    /// Fails from the first error on.
    pub(crate) fn check(&self) -> io::Result<()> {
        self.error.as_ref().map_or(Ok(()), |error| Err(copy(error)))
    }

    pub(crate) fn finish(mut self) -> io::Result<()> {
        self.check()?;
        self.out.flush()
    }
}

fn copy(error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), error.to_string())
}

#[derive(Default)]
struct Part {
    /// The offset and the length of each piece in the file.
    spilled: Vec<(u64, usize)>,
    rest: Vec<u8>,
}

/// Collects numbered parts side by side, in a temporary file once they are large.
#[derive(Default)]
pub(crate) struct Spool {
    parts: BTreeMap<u64, Part>,
    held: usize,
    file: Option<File>,
    file_size: u64,
    error: Option<io::Error>,
}

impl Spool {
    pub(crate) fn put(&mut self, part: u64, bytes: &[u8]) {
        self.parts
            .entry(part)
            .or_default()
            .rest
            .extend_from_slice(bytes);
        self.held += bytes.len();
        if self.held > SPOOL_BYTES && self.error.is_none() {
            let explain = |error| io::Error::other(format!("temporary file: {error}; set TMPDIR"));
            self.error = self.spill().err().map(explain);
        }
    }

    pub(crate) fn check(&self) -> io::Result<()> {
        self.error.as_ref().map_or(Ok(()), |error| Err(copy(error)))
    }

    pub(crate) fn size(&self, part: u64) -> u64 {
        let size =
            |part: &Part| part.spilled.iter().map(|piece| piece.1).sum::<usize>() + part.rest.len();
        self.parts.get(&part).map_or(0, size) as u64
    }

    /// Writes the parts in the order of their numbers.
    pub(crate) fn drain(self, output: &mut Output) -> io::Result<()> {
        self.check()?;
        let mut buffer = Vec::new();
        for part in self.parts.values() {
            if let Some(file) = &self.file {
                for &(offset, length) in &part.spilled {
                    buffer.resize(length, 0);
                    file.read_exact_at(&mut buffer, offset)?;
                    output.put(&buffer);
                    output.check()?;
                }
            }
            output.put(&part.rest);
        }
        Ok(())
    }

    fn spill(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        for part in self.parts.values_mut().filter(|part| !part.rest.is_empty()) {
            let bytes = std::mem::take(&mut part.rest);
            file.write_all(&bytes)?;
            part.spilled.push((self.file_size, bytes.len()));
            self.file_size += bytes.len() as u64;
        }
        self.held = 0;
        Ok(())
    }
}

#[test]
fn a_spool_keeps_its_parts_apart_through_its_file() {
    let (mut spool, mut out) = (Spool::default(), Vec::new());
    let large = vec![b'b'; SPOOL_BYTES];
    for (part, bytes) in [(1, &b"x"[..]), (0, b"a"), (0, &large), (1, b"y"), (0, b"c")] {
        spool.put(part, bytes);
    }
    assert!(spool.file.is_some());
    let mut output = Output::new(&mut out);
    spool.drain(&mut output).unwrap();
    output.finish().unwrap();
    assert!(out == [b"a", &large[..], b"cxy"].concat());
}
