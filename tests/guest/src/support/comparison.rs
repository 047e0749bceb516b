// SPDX-License-Identifier: MIT OR Apache-2.0

//! Gives the kernel's tracer and rftrace the same settings and calls, and compares their texts.

use super::system::Knob;
use super::*;
use rftrace_testkit::tracefs::Tracefs;

/// A file, what to add to it, and what to write to undo that.
pub type Setting<'a> = (&'a str, &'a str, &'a str);

/// One recording, which both tracers make.
pub struct Comparison<'a> {
    pub tracer: &'a str,
    pub filter: &'a str,
    pub settings: &'a [Setting<'a>],
    pub workload: &'a dyn Fn(Tracefs) -> Result<()>,
    pub file: &'a str,
    /// The text is compared as it is, and then with each of these sets of options inverted.
    pub views: &'a [&'a [&'a str]],
    /// Removes what is meant to differ, before the times are blanked.
    pub edit: fn(&mut Vec<String>),
}

pub const FUNCTION: Comparison = Comparison {
    tracer: "function",
    filter: FUNCTIONS,
    settings: &[],
    workload: &|_| {
        [
            "tree 2",
            "masked 5",
            "interrupt 0",
            "interrupt 1",
            "sleep 1000",
        ]
        .into_iter()
        .try_for_each(run)
    },
    file: "trace",
    views: &[],
    edit: |_| {},
};

pub const GRAPH: Comparison = Comparison {
    tracer: "function_graph",
    ..FUNCTION
};

/// Stops a tracer and undoes its settings on drop.
struct Running<'a>(Tracefs, &'a [Setting<'a>]);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let Self(tracefs, settings) = *self;
        undo(tracefs.set("current_tracer", "nop"));
        settings
            .iter()
            .for_each(|(file, _, old)| undo(tracefs.set(file, old)));
    }
}

impl Comparison<'_> {
    pub fn compare(&self) -> Result<()> {
        let (expected, seen) = (self.texts(FTRACE)?, self.texts(RFTRACE)?);
        assert!(
            expected[0].iter().any(|line| line.contains("wl_")),
            "the kernel shows only {expected:#?}"
        );
        assert_same_as_kernels(&seen.concat(), expected.concat());
        Ok(())
    }

    fn texts(&self, tracefs: Tracefs) -> Result<Vec<Vec<String>>> {
        let _running = Running(tracefs, self.settings);
        tracefs.set("set_ftrace_filter", self.filter)?;
        for (file, value, _) in self.settings {
            tracefs.append(file, value)?;
        }
        // Last, since 6.12's graph tracer misses a `set_ftrace_notrace` that is written as it runs.
        tracefs.set("current_tracer", self.tracer)?;
        tracefs.truncate("trace")?;
        (self.workload)(tracefs)?;
        // The kernel learns a task's name only when it switches away from it.
        sleep(millis(5));

        let text = |options: &[&str]| {
            let _inverted = options
                .iter()
                .map(|name| invert(tracefs, name))
                .collect::<Result<Vec<_>>>()?;
            let mut lines =
                rftrace_testkit::text::without_overhead_notice(tracefs.lines(self.file)?);
            (self.edit)(&mut lines);
            let has_marks = !options.contains(&"funcgraph-overhead");
            Ok(lines
                .iter()
                .map(|line| format!("{options:?} {}", blank(line, has_marks)))
                .collect())
        };
        [&[][..]]
            .iter()
            .chain(self.views)
            .map(|options| text(options))
            .collect()
    }
}

/// The kernel keeps a task's name only if it gets a lock at the first try. Where it shows `<...>`
/// instead, the line is compared without the names.
#[track_caller]
pub fn assert_same_as_kernels(seen: &[String], mut kernels: Vec<String>) {
    fn nameless(line: &str) -> impl Iterator<Item = &str> {
        line.split_whitespace()
            .map(|word| match word.rsplit_once('-') {
                Some((_, pid)) if pid.parse::<u32>().is_ok() => pid,
                _ => word,
            })
    }
    for (line, ours) in kernels.iter_mut().zip(seen) {
        if line.contains("<...>-") && nameless(line).eq(nameless(ours)) {
            line.clone_from(ours);
        }
    }
    assert_same(seen, &kernels);
}

fn invert(tracefs: Tracefs, option: &str) -> Result<Knob> {
    let file = format!("options/{option}");
    let value = if tracefs.read(&file)? == "0\n" {
        "1"
    } else {
        "0"
    };
    Knob::set(&tracefs.path(&file).to_string_lossy(), value)
}

/// Overwrites times, durations and need-resched, and so keeps the width of every column.
fn blank(line: &str, has_marks: bool) -> String {
    const SECONDS: usize = "12345.678901".len();
    const DURATION: usize = "1234.567 us ".len();
    let mut bytes = line.as_bytes().to_vec();
    for (dot, _) in line.match_indices('.').filter(|&(dot, _)| dot >= 5) {
        let Some(time) = bytes.get_mut(dot - 5..dot - 5 + SECONDS) else {
            continue;
        };
        if time[4].is_ascii_digit() && time[6..].iter().all(u8::is_ascii_digit) {
            time.fill(b'T');
        }
    }
    if let Some(unit) = line.find(" us ") {
        let bar = line[unit..].find('|').map_or(line.len(), |bar| unit + bar);
        bytes[bar - DURATION - 2 * usize::from(has_marks)..bar].fill(b'D');
    }
    if let Some(cpu) = line.find(" [00") {
        let need_resched = &mut bytes[cpu + " [000] .".len()];
        if b".nplNLbB".contains(need_resched) {
            *need_resched = b'_';
        }
    }
    String::from_utf8_lossy(&bytes).into()
}
