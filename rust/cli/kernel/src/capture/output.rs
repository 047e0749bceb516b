// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Output`] writes to standard output from a thread of its own, so that a blocked pipe holds up
//! neither the counting nor the end of the run. An entry is one tree, or a heading without one.

use anyhow::{Context, Result};
use std::{
    fs::File,
    io::{self, Write},
    os::fd::AsFd,
    sync::{
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
        mpsc::{self, Receiver, Sender},
        Arc,
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

/// Entries are left out while this much text waits to be read.
const MAX_BACKLOG_BYTES: usize = 64 << 20;

/// Once the run has to end, the backlog may take this long, and each of its entries `STALL_TIMEOUT`.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
const STALL_TIMEOUT: Duration = Duration::from_millis(500);

struct Text {
    bytes: Vec<u8>,
    is_entry: bool,
}

/// The writer thread's progress.
#[derive(Default)]
struct Progress {
    backlog_bytes: AtomicUsize,
    entries: AtomicU64,
}

pub(super) struct Output {
    /// `None` once `finish` has closed the queue.
    queue: Option<Sender<Text>>,
    /// `None` once the thread has been joined.
    writer: Option<JoinHandle<io::Result<()>>>,
    progress: Arc<Progress>,
    count: Option<u64>,
    queued: u64,
    left_out: u64,
    /// How many of `left_out` no comment in the output has reported yet.
    gap: u64,
}

impl Output {
    /// Prints no more than `count` entries, on standard output.
    pub(super) fn new(count: Option<u64>) -> Result<Self> {
        // A descriptor of its own: a blocked write must not hold the lock of `io::stdout`.
        let file = io::stdout().as_fd().try_clone_to_owned();
        Self::to(File::from(file.context("cannot use the output")?), count)
    }

    fn to(sink: impl Write + Send + 'static, count: Option<u64>) -> Result<Self> {
        let (queue, texts) = mpsc::channel();
        let progress = Arc::new(Progress::default());
        let shared = progress.clone();
        let writer = thread::Builder::new().spawn(move || write_all(sink, &texts, &shared));
        Ok(Self {
            queue: Some(queue),
            writer: Some(writer.context("cannot start a thread")?),
            progress,
            count,
            queued: 0,
            left_out: 0,
            gap: 0,
        })
    }

    /// Prints one entry. `format` is called only if the entry is not left out.
    pub(super) fn show(&mut self, format: impl FnOnce() -> Result<Vec<u8>>) -> Result<()> {
        if self.has_reached_count() {
            return Ok(());
        }
        if self.is_full() {
            self.left_out += 1;
            self.gap += 1;
            return Ok(());
        }
        self.note_gap();
        self.send(format()?, true);
        self.queued += 1;
        Ok(())
    }

    /// Prints a comment between two entries.
    pub(super) fn note(&self, comment: &str) {
        if !self.has_reached_count() && !self.is_full() {
            self.send_note(comment);
        }
    }

    /// How many entries have been printed, or wait to be.
    pub(super) fn shown(&self) -> u64 {
        self.queued
    }

    pub(super) fn has_reached_count(&self) -> bool {
        self.count.is_some_and(|count| self.queued >= count)
    }

    /// Returns the writer thread's error, if it has failed.
    pub(super) fn check(&mut self) -> Result<()> {
        match self.writer.take_if(|writer| writer.is_finished()) {
            Some(writer) => Ok(writer.join().expect("the writer does not panic")?),
            None => Ok(()),
        }
    }

    /// Waits for the backlog to be read, but only briefly once the run `must_end`. Returns how
    /// many entries were not printed.
    pub(super) fn finish(&mut self, must_end: impl Fn() -> bool) -> Result<u64> {
        self.note_gap();
        self.queue = None;
        let (mut ending_since, mut stalled_since) = (Instant::now(), Instant::now());
        let mut printed = 0;
        while self.writer.is_some()
            && ending_since.elapsed() < DRAIN_TIMEOUT
            && stalled_since.elapsed() < STALL_TIMEOUT
        {
            thread::sleep(Duration::from_millis(2));
            self.check()?;
            let before = std::mem::replace(&mut printed, self.progress.entries.load(Relaxed));
            if !must_end() {
                (ending_since, stalled_since) = (Instant::now(), Instant::now());
            } else if printed > before {
                stalled_since = Instant::now();
            }
        }
        Ok(self.left_out + self.queued - self.progress.entries.load(Relaxed))
    }

    fn is_full(&self) -> bool {
        self.progress.backlog_bytes.load(Relaxed) >= MAX_BACKLOG_BYTES
    }

    fn note_gap(&mut self) {
        let gap = std::mem::take(&mut self.gap);
        if gap > 0 {
            self.send_note(&format!(
                "{gap} left out here: the output was not read in time"
            ));
        }
    }

    fn send_note(&self, comment: &str) {
        self.send(format!("/* {comment} */\n\n").into_bytes(), false);
    }

    fn send(&self, bytes: Vec<u8>, is_entry: bool) {
        self.progress.backlog_bytes.fetch_add(bytes.len(), Relaxed);
        if let Some(queue) = &self.queue {
            // If the writer has failed, `check` says why.
            let _ = queue.send(Text { bytes, is_entry });
        }
    }
}

fn write_all(mut sink: impl Write, texts: &Receiver<Text>, progress: &Progress) -> io::Result<()> {
    for text in texts {
        sink.write_all(&text.bytes)?;
        progress.backlog_bytes.fetch_sub(text.bytes.len(), Relaxed);
        progress.entries.fetch_add(text.is_entry.into(), Relaxed);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::{io::Read, os::unix::net::UnixStream};

    fn show_five_halves_of_the_backlog(output: &mut Output) {
        for _ in 0..5 {
            let half = || Ok(vec![b'x'; MAX_BACKLOG_BYTES / 2]);
            output.show(half).unwrap();
        }
    }

    #[test]
    fn a_blocked_pipe_does_not_hold_up_the_end() {
        let (sink, _reader) = UnixStream::pair().unwrap();
        let mut output = Output::to(sink, None).unwrap();
        show_five_halves_of_the_backlog(&mut output);
        assert_eq!(output.finish(|| true).unwrap(), 5);
    }

    #[test]
    fn a_late_reader_gets_the_backlog_and_a_comment_at_the_gap() {
        let (sink, mut reader) = UnixStream::pair().unwrap();
        let mut output = Output::to(sink, None).unwrap();
        show_five_halves_of_the_backlog(&mut output);
        let reading = thread::spawn(move || {
            let mut text = Vec::new();
            reader.read_to_end(&mut text).map(|_| text)
        });
        assert_eq!(output.finish(|| false).unwrap(), 3);
        let text = reading.join().unwrap().unwrap();
        assert!(text[MAX_BACKLOG_BYTES..].starts_with(b"/* 3 left out here"));
    }

    #[test]
    fn a_closed_pipe_is_an_error() {
        let (sink, _) = UnixStream::pair().unwrap();
        let mut output = Output::to(sink, None).unwrap();
        output.show(|| Ok(b"x".into())).unwrap();
        assert!(crate::is_closed_pipe(&output.finish(|| false).unwrap_err()));
    }
}
