// SPDX-License-Identifier: MIT OR Apache-2.0

//! `rftrace extract` saves what a tracer holds as a trace file. It only reads the tracer's files,
//! and consumes nothing, so the tracer and its other readers are not disturbed.

mod call_graph;

use crate::{
    btf::Types,
    create_trace_file,
    function_table::FunctionTable,
    megabytes,
    raw_pages::RawPages,
    say, tiers,
    trace_file::{describe, Batch, Batcher, PageWriter, CANNOT_WRITE},
    tracer_dir::TracerDir,
};
use anyhow::{anyhow, bail, ensure, Context, Result};
use call_graph::RawCallGraph;
use rftrace_analysis::show::parse_duration;
use rftrace_file::{call_graph::CallGraph, Muted, Note, Recording, Writer, CHUNK_PAGES};
use rftrace_format::page::PAGE_WORDS;
use std::{fs::File, path::PathBuf};

#[derive(clap::Args)]
#[command(after_help = "\
It saves the call graph of call_graph, and the events of any other tracer. Under nop it saves a
call graph that is left, or else the events.

Examples:
  rftrace extract -o crash.data                the top-level tracer, as insmod starts it
  rftrace extract --instance io -o today.data  the tracer in instances/io
  rftrace diff yesterday.data today.data       compare it with an earlier one, or a recording")]
pub struct Extract {
    /// The tracer in instances/NAME [default: the top-level one]
    #[arg(long, value_name = "NAME")]
    instance: Option<String>,
    /// The file to write. One that is there is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = "rftrace.data")]
    output: PathBuf,
}

impl Extract {
    pub(crate) fn run(self) -> Result<()> {
        let dir = TracerDir::find(self.instance.as_deref())?;
        // As text, a closed pipe is a failure: unlike a report, an unwritten trace is a loss.
        self.extract(&dir).map_err(|error| anyhow!("{error:#}"))
    }

    fn extract(&self, dir: &TracerDir) -> Result<()> {
        let tracer = dir.read("current_tracer")?;
        if ["call_graph", "nop"].contains(&&*tracer) {
            let raw = RawCallGraph::parse(&dir.read("call_graph_raw")?)?;
            if tracer == "call_graph" || !raw.graph.nodes.is_empty() {
                return self.save_call_graph(dir, raw);
            }
        }
        self.save_events(dir, &tracer)
    }

    fn save_call_graph(&self, dir: &TracerDir, raw: RawCallGraph) -> Result<()> {
        let recording = Recording {
            tracer: "call_graph".into(),
            has_sched_records: false,
            threshold_ns: 0,
            omits_sleep: raw.omits_sleep,
            ..describe(dir, Vec::new())?
        };
        let CallGraph {
            nodes, unplaced, ..
        } = &raw.graph;
        let all = nodes.iter().chain(unplaced.iter().map(|row| &row.sums));
        let addresses = all.map(|node| node.address).filter(|&it| it != 0).collect();
        let what = format!("a call graph of {} nodes", nodes.len());

        let mut notes = PageWriter::new(dir, FunctionTable::read(dir)?, Types::load().into())?;
        let mut writer = self.create(recording, raw.untraced)?;
        notes.write(
            Batch {
                addresses,
                ..Batch::default()
            },
            &mut writer,
        )?;
        notes.finish(&mut writer)?;
        writer
            .note(&Note::CallGraph(raw.graph))
            .context(CANNOT_WRITE)?;
        self.close(writer, &what)
    }

    fn save_events(&self, dir: &TracerDir, tracer: &str) -> Result<()> {
        // The tracer may be tracing this process too. So the buffers are copied before anything
        // costly, such as reading the function table, can overwrite their events.
        let now = trace_time(dir)?;
        let is_running = dir.read("tracing_on")? == "1";
        let buffers = RawPages::open_copies(dir)?;
        let recording = Recording {
            complete_until: is_running.then_some(now),
            ..describe(dir, Vec::new())?
        };
        ensure!(
            recording.tracer == tracer,
            "another program has just changed {dir}/current_tracer; try again"
        );
        if tracer == "nop" && !has_events(dir)? {
            bail!("{dir} holds neither events nor a call graph, and its current_tracer is nop");
        }
        let untraced = tiers::untraced(dir.read("hot_functions")?.lines().skip(1))?;

        let mut notes = PageWriter::new(dir, FunctionTable::read(dir)?, Types::load().into())?;
        let mut batcher = Batcher::new(notes.text_base())?;
        let mut writer = self.create(recording, untraced)?;
        let (mut pages, mut is_empty) = (vec![[0; PAGE_WORDS]; CHUNK_PAGES], true);
        for buffer in &buffers {
            while let count @ 1.. = buffer.read(&mut pages)? {
                let mut batch = batcher.scan(&pages[..count])?;
                batch.pages = Some(batcher.pack(buffer.cpu, &pages[..count])?);
                notes.write(batch, &mut writer)?;
                is_empty = false;
            }
        }
        notes.finish(&mut writer)?;
        let events = if is_empty { "no events" } else { "the events" };
        self.close(
            writer,
            &format!("{events} of {tracer}, {} lost", notes.lost()),
        )
    }

    /// Creates the file, with the notes that say how to take its figures.
    fn create(&self, recording: Recording, untraced: Vec<Muted>) -> Result<Writer<File>> {
        let warnings =
            warnings(&recording, &untraced).map(|text| Note::Warning { text: text.into() });
        let mut notes = Vec::from_iter(warnings);
        notes.extend((!untraced.is_empty()).then_some(Note::Muted {
            functions: untraced,
        }));
        notes.push(Note::Recording(recording));
        let mut writer = Writer::new(create_trace_file(&self.output)?).context(CANNOT_WRITE)?;
        for note in &notes {
            writer.note(note).context(CANNOT_WRITE)?;
        }
        Ok(writer)
    }

    fn close(&self, writer: Writer<File>, what: &str) -> Result<()> {
        let (_, size) = writer.finish().context(CANNOT_WRITE)?;
        say(format_args!(
            "{what}, {} in {}",
            megabytes(size),
            self.output.display()
        ));
        Ok(())
    }
}

/// What the tracer's settings have left out, and no reader can work out again.
fn warnings(recording: &Recording, untraced: &[Muted]) -> impl Iterator<Item = &'static str> {
    let sleep = match &*recording.tracer {
        "call_graph" => Some("options/sleep-time was off, so the durations from MIN to MAX leave out sleep"),
        "capture" => Some("options/sleep-time was off, so all times leave out sleep"),
        // Without a threshold the entries are there, and tell the sleep.
        _ if recording.threshold_ns > 0 => Some(
            "options/sleep-time was off under a threshold, so durations leave out sleep, and the start and self time of a call that slept are wrong",
        ),
        _ => None,
    };
    let has_promotions = untraced.iter().any(|function| function.since == 0);
    let promotions = has_promotions.then_some(
        "while hot_action was promote, no other functions than the promoted ones were traced",
    );
    sleep
        .filter(|_| recording.omits_sleep)
        .into_iter()
        .chain(promotions)
}

/// The present time on the tracer's clock, rounded down to a microsecond.
fn trace_time(dir: &TracerDir) -> Result<u64> {
    let stats = dir.read("per_cpu/cpu0/stats")?;
    let seconds = stats.lines().find_map(|line| line.strip_prefix("now ts:"));
    let time = seconds.and_then(|seconds| parse_duration(&format!("{seconds}s")).ok());
    time.context("stats has no 'now ts'")
}

fn has_events(dir: &TracerDir) -> Result<bool> {
    for cpu in dir.cpus()? {
        let stats = dir.read(&format!("per_cpu/cpu{cpu}/stats"))?;
        if crate::tracer_dir::field(&stats, "entries") != Some(0) {
            return Ok(true);
        }
    }
    Ok(false)
}
