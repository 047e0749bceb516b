// SPDX-License-Identifier: MIT OR Apache-2.0

//! A flame graph in SVG. It is complete without its script, which adds zooming and searching.

use super::stack_tree::{StackEntry, StackTree, ROOT};
use crate::{
    input::Summary,
    output::Output,
    show::{counted, escaped, lower_bound, taken_out, Corrected},
};

// `flame.js` has these too.
const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 10.0;
const CHARACTER_WIDTH: f64 = 6.7;

const ROW: u32 = 16;
const HEAD: u32 = 48;
const FOOT: u32 = 28;

const STYLE: &str = "text{font:11px monospace;fill:#111}#title{font:bold 16px sans-serif}\
    #frames g,.button{cursor:pointer}#frames text{pointer-events:none}\
    #frames g:hover rect{stroke:#111}.found rect{fill:#d85fe0}.earlier rect{stroke:#555;stroke-dasharray:3 2}\
    .above{opacity:.5}.hidden{display:none}";

/// A box, in units of weight.
struct Block {
    node: u32,
    left: u64,
}

pub(super) fn write(
    stacks: &StackTree,
    labels: &[String],
    summary: &Summary,
    title: &str,
    min_share: f64,
    output: &mut Output,
) {
    let mut totals: Vec<_> = stacks
        .nodes
        .iter()
        .map(|node| stacks.weight(node))
        .collect();
    let mut tracing: Vec<_> = stacks.nodes.iter().map(|node| node.tracing).collect();
    for (index, node) in stacks.nodes.iter().enumerate().skip(1).rev() {
        for sums in [&mut totals, &mut tracing] {
            sums[node.parent as usize] = sums[node.parent as usize].saturating_add(sums[index]);
        }
    }
    let grand_total = totals[ROOT as usize].max(1) as f64;
    let mut blocks = vec![Block {
        node: ROOT,
        left: 0,
    }];
    let mut next_left = vec![0_u64; totals.len()];
    for node in stacks.in_order(labels) {
        let (total, parent) = (
            totals[node as usize],
            stacks.nodes[node as usize].parent as usize,
        );
        let left = next_left[parent];
        (next_left[parent], next_left[node as usize]) = (left.saturating_add(total), left);
        if total > 0 && total as f64 >= grand_total * min_share {
            blocks.push(Block { node, left });
        }
    }

    let depth = blocks
        .iter()
        .map(|block| stacks.nodes[block.node as usize].depth)
        .max()
        .unwrap_or(0);
    let height = HEAD + (depth + 1) * ROW + FOOT;
    let title = xml(&escaped(if title.is_empty() {
        "Flame graph"
    } else {
        title
    }));
    let legend = legend(stacks, summary);
    let measure = if stacks.is_timed { "time" } else { "calls" };
    let (middle, right, status) = (WIDTH / 2.0, WIDTH - MARGIN, height - 10);
    output.put(
        format!(
            r##"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}">
<style>{STYLE}</style>
<rect width="100%" height="100%" fill="#fbfaf7"/>
<text id="title" x="{middle}" y="24" text-anchor="middle">{title}</text>
<text id="reset" class="button hidden" x="{MARGIN}" y="40">Reset zoom</text>
<text id="search" class="button hidden" x="{right}" y="40" text-anchor="end">Search</text>
<text id="status" x="{MARGIN}" y="{status}">Width is {measure}. Orange: kernel. Green: user code. Blue: asleep.{legend}</text>
<g id="frames">
"##
        )
        .as_bytes(),
    );
    for Block { node: index, left } in blocks {
        let (node, total) = (&stacks.nodes[index as usize], totals[index as usize]);
        let label = if index == ROOT {
            "all"
        } else {
            stacks.label(node.entry, labels)
        };
        let (start, share) = (left as f64 / grand_total, total as f64 / grand_total);
        let (x, width) = (
            MARGIN + start * (WIDTH - 2.0 * MARGIN),
            share * (WIDTH - 2.0 * MARGIN),
        );
        let y = HEAD + (depth - node.depth) * ROW;
        let mut details = format!("{:.2}%", share * 100.0);
        let time = Corrected(total, tracing[index as usize]);
        details.extend(stacks.is_timed.then(|| format!(", {time}")));
        let is_muted = matches!(node.entry, StackEntry::Function(it) if summary.names.function(it).muted.is_some());
        let (bound, calls) = (lower_bound(is_muted), counted(node.calls, "call"));
        details.extend((node.calls > 0).then(|| format!(", {bound}{calls}")));
        details.extend(node.is_backfilled.then_some(", began earlier"));
        details.extend(node.is_running.then_some(", still running"));
        let class = if node.is_backfilled {
            " class=\"earlier\""
        } else {
            ""
        };
        let (name, text) = (xml(label), xml(&fitted(label, width)));
        let (fill, text_x, text_y) = (colour(node.entry, label, summary), x + 3.0, y + 11);
        output.put(
            format!(
                "<g{class} data-at=\"{start:.7} {share:.7}\"><title>{name} ({details})</title>\
                 <rect x=\"{x:.2}\" y=\"{y}\" width=\"{width:.2}\" height=\"15\" rx=\"2\" fill=\"{fill}\"/>\
                 <text x=\"{text_x:.1}\" y=\"{text_y}\">{text}</text></g>\n"
            )
            .as_bytes(),
        );
    }
    output.put(
        concat!(
            "</g>\n<script><![CDATA[\n",
            include_str!("flame.js"),
            "]]></script>\n</svg>\n"
        )
        .as_bytes(),
    );
}

/// What the graph lacks, in sentences that each start with a space.
fn legend(stacks: &StackTree, summary: &Summary) -> String {
    let (lost, muted) = (
        summary.lost,
        summary.names.muted_functions.list().len() as u64,
    );
    let has_backfilled = stacks.nodes.iter().any(|node| node.is_backfilled);
    let sentences = [
        has_backfilled.then(|| " Dashed: began before the trace.".into()),
        taken_out(stacks.tracing()).map(|text| format!(" {text}.")),
        stacks.overlap().map(|text| format!(" {text}.")),
        (lost > 0).then(|| format!(" {} lost.", counted(lost, "event"))),
        (muted > 0).then(|| format!(" {} muted.", counted(muted, "function"))),
    ];
    let caveats = summary
        .caveats
        .iter()
        .map(|it| format!(" Warning: {}.", xml(it)));
    sentences.into_iter().flatten().chain(caveats).collect()
}

/// As much of `label` as fits in a box.
fn fitted(label: &str, width: f64) -> String {
    match ((width - 4.0) / CHARACTER_WIDTH) as usize {
        room if label.chars().count() <= room => label.into(),
        ..3 => String::new(),
        room => label.chars().take(room - 1).chain(['…']).collect(),
    }
}

/// A function has the same shade everywhere, and mostly another than its neighbours.
fn colour(entry: StackEntry, label: &str, summary: &Summary) -> String {
    let hash = label.bytes().fold(0_u32, |hash, byte| {
        hash.wrapping_mul(131).wrapping_add(byte.into())
    });
    let shade = |shift: u32, range: u32| (hash >> shift) % range;
    let (red, green, blue) = match entry {
        StackEntry::Function(function) if summary.names.function(function).identity.is_user => {
            (120 + shade(0, 60), 200 + shade(8, 30), 110 + shade(16, 40))
        }
        StackEntry::Function(_) => (240 + shade(8, 15), 130 + shade(0, 80), 60 + shade(16, 40)),
        StackEntry::Sleep => (150, 190, 240),
        StackEntry::Interrupt => (215, 170, 225),
        StackEntry::Task(_)
        | StackEntry::Unknown
        | StackEntry::Deeper
        | StackEntry::CallSite(_) => (205, 205, 205),
    };
    format!("#{red:02x}{green:02x}{blue:02x}")
}

fn xml(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}
