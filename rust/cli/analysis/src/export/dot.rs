// SPDX-License-Identifier: MIT OR Apache-2.0

//! A call graph for Graphviz.

use crate::{
    input::{Input, Summary},
    output::Output,
    profile::Profile,
    show::{counted, lower_bound, taken_out, Corrected},
};
use anyhow::Result;
use std::collections::{BTreeMap, BTreeSet};

/// Graphviz rejects very long strings.
const MAX_LABEL_CHARACTERS: usize = 200;

/// Draws the functions that have `min_share` of the time, or of the calls if there are no times.
pub(super) fn write(input: &Input, min_share: f64, output: &mut Output) -> Result<Summary> {
    let mut profile = Profile::with_edges();
    let summary = input.read(&mut profile)?;
    let labels = summary.names.labels_with_muting();
    let is_timed = profile.total > 0;
    let grand_total = if is_timed {
        profile.total
    } else {
        profile.calls()
    };
    let share = |calls: u64, time: u64| {
        (if is_timed { time } else { calls }) as f64 / grand_total.max(1) as f64
    };
    let shown: BTreeMap<_, _> = profile
        .functions()
        .filter(|(_, sums)| share(sums.calls, sums.total) >= min_share)
        .collect();

    let bound = |function| lower_bound(summary.names.function(function).muted.is_some());

    let mut text = String::from("digraph calls {\n");
    text +=
        "  node [shape=box, style=\"rounded,filled\", fillcolor=white, fontname=\"sans-serif\"];\n";
    text += "  edge [fontname=\"sans-serif\", fontsize=10];\n";
    text.extend(taken_out(profile.tracing).map(|it| format!("  label=\"{it}\";\n")));
    for (&function, sums) in &shown {
        let mut label = format!(
            "{}\\n{}{}",
            quoted(&labels[function as usize]),
            bound(function),
            counted(sums.calls, "call")
        );
        label.extend(is_timed.then(|| {
            format!(
                "\\ntotal {}, self {}",
                Corrected(sums.total, sums.tracing),
                Corrected(sums.own, sums.own_tracing)
            )
        }));
        label.extend(
            (sums.still_running > 0).then(|| format!("\\n{} still running", sums.still_running)),
        );
        let saturation = share(sums.calls, sums.own).min(1.0).sqrt() * 0.8;
        text +=
            &format!("  f{function} [label=\"{label}\", fillcolor=\"0.07 {saturation:.2} 1\"];\n");
    }
    // The `function` tracer and recorded stacks name callers that were not traced.
    let traced: BTreeSet<_> = profile.functions().map(|(function, _)| function).collect();
    let mut callers = BTreeSet::new();
    for (caller, callee, edge) in profile.sorted_edges() {
        let is_left_out = is_timed && traced.contains(&caller) && !shown.contains_key(&caller);
        if !shown.contains_key(&callee) || is_left_out {
            continue;
        }
        if !shown.contains_key(&caller) && callers.insert(caller) {
            text += &format!(
                "  f{caller} [label=\"{}\"];\n",
                quoted(&labels[caller as usize])
            );
        }
        let width = 1.0 + 4.0 * share(edge.calls, edge.total).min(1.0);
        text += &format!(
            "  f{caller} -> f{callee} [label=\" {}{}\", penwidth={width:.1}];\n",
            bound(caller).max(bound(callee)),
            edge.calls
        );
    }
    output.put((text + "}\n").as_bytes());
    Ok(summary)
}

/// Graphviz reads backslashes and HTML entities even in a quoted string.
fn quoted(label: &str) -> String {
    let label: String = label.chars().take(MAX_LABEL_CHARACTERS).collect();
    label
        .replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace('&', "&amp;")
}
