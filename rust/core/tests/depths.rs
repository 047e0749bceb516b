// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The depths of calls whose recording an interrupt has hit, wherever a reader begins.

mod support;

use rftrace_core::{
    probe::ring::Policy,
    read::trace_iter::{LineKind, TraceLine},
};
use rftrace_format::{page::PAGE_WORDS, record};
use support::{call, lines, merge, ring, At};

/// An entry or an exit, with the depth that the writer records and the true one.
#[derive(Clone, Copy, Debug)]
struct Step {
    is_entry: bool,
    recorded: u32,
    depth: u32,
}

/// In `script`, braces are calls. Between `+` and `-` runs an interrupt that has hit the writer.
fn steps(script: &str) -> Vec<Step> {
    let (mut depth, mut excess, mut steps) = (0, 0, Vec::new());
    for sign in script.chars() {
        match sign {
            '+' => excess += 1,
            '-' => excess -= 1,
            _ => {
                let is_entry = sign == '{';
                depth -= u32::from(!is_entry);
                steps.push(Step {
                    is_entry,
                    recorded: depth + excess,
                    depth,
                });
                depth += u32::from(is_entry);
            }
        }
    }
    steps
}

/// The depth that the text gives each step.
fn recorded_depth(steps: &[Step], has_backfill: bool) -> Vec<u32> {
    let ring = ring(8, 0, Policy::Drop);
    for (time, step) in (1..).zip(steps) {
        let call = call(0, step.recorded);
        let record = if step.is_entry {
            record::entry(call)
        } else {
            record::exit(call)
        };
        ring.append(&At::new(time, 7), &record);
    }
    let mut merged = merge(&[ring], true);
    merged.has_backfill = has_backfill;
    let depths = |line: TraceLine| match line.kind {
        LineKind::Open(call) | LineKind::Close { call, .. } => vec![call.depth],
        LineKind::Leaf(call, _) => vec![call.depth; 2],
        other => panic!("never written: {other:?}"),
    };
    lines(&mut merged).into_iter().flat_map(depths).collect()
}

fn true_depths(steps: &[Step]) -> Vec<u32> {
    steps.iter().map(|step| step.depth).collect()
}

#[test]
fn every_depth_is_true_from_any_first_record() {
    for script in [
        "+{{}}-{{}}",
        "+{}{}-{}+{}-{}",
        "{{+{{}{}}-{}+{{}}-}}",
        "{{{}+{}-}+{{}}-}{}",
        "++{}-{}-{}",
        "{+{}+{}--{}}",
        "{+{+{+{}-{}}-{}}-{}}",
    ] {
        let steps = steps(script);
        for first in 0..steps.len() {
            let tail = &steps[first..];
            assert_eq!(
                recorded_depth(tail, false),
                true_depths(tail),
                "{script} from {first}"
            );
        }
    }
}

#[test]
fn a_first_interrupt_may_be_longer_than_a_page() {
    let steps = steps(&format!("+{{{}}}-{{}}", "{}".repeat(PAGE_WORDS)));
    assert_eq!(recorded_depth(&steps, false), true_depths(&steps));
}

#[test]
fn calls_that_have_ended_unseen_keep_their_levels() {
    let recorded = |steps: &[Step]| Vec::from_iter(steps.iter().map(|step| step.recorded));
    for (script, has_backfill) in [("+{}-{}", true), ("++++{}----{}", false), ("+{-{}", false)] {
        let mut steps = steps(script);
        let last_call = steps.len() - 2;
        steps[last_call..].iter_mut().for_each(|it| it.recorded = 0);
        assert_eq!(
            recorded_depth(&steps, has_backfill),
            recorded(&steps),
            "{script}"
        );
    }
}
