// SPDX-License-Identifier: MIT OR Apache-2.0

//! Every output says what was muted and from when, and shows no partial figure as exact.

use crate::{
    exports::{trace_cmd_report, FORMATS},
    script::{run, Script, Trace},
};
use rftrace_file::{Muted, Note};
use std::io::Read;

const SAID: &str = "muted from 0.000005000";

fn trace() -> Trace {
    let mut script = Script::new("1 a{ 2 hot{ 3 } hot{ 4 } 6 b{ 7 } 9 }");
    let muted = |name: &str, since, until| Muted {
        name: name.into(),
        since,
        until,
        ..Muted::default()
    };
    let functions = vec![
        muted("hot", 8000, None),
        muted("hot", 5000, Some(6000)),
        muted("unseen", 0, Some(2000)),
    ];
    script.notes.push(Note::Muted { functions });
    script.trace()
}

#[test]
fn tables_and_trees_give_lower_bounds() {
    let trace = trace();
    let footer = format!("# unseen muted until 0.000002000\n# hot {SAID}\n");
    let (report, replay) = (trace.text("report"), trace.text("replay --color never"));
    assert!(report.ends_with(&footer) && replay.ends_with(&footer));
    assert!(report.starts_with("# >=4 calls") && report.contains(" >=2 >=2.000 us >=2.000 us"));
    assert_eq!(report.lines().filter(|it| it.contains(">=")).count(), 2);
    assert!(replay.contains("hot(); /* >=2 times */"));
    assert!(trace.text("report -c a").contains(">=2.000 us   calls hot"));
    assert_eq!(trace.row("hot")["muted_since_ns"], 5000);
    assert!(trace.row("a")["muted_since_ns"].is_null());
    assert_eq!(trace.json("report --json")["muted"][0]["until_ns"], 2000);

    let unmuted = Trace::new("0 hot{ 9 }");
    let diff = run(&format!("diff {} {}", unmuted.path(), trace.path())).unwrap();
    let diff = String::from_utf8(diff).unwrap();
    assert!(
        diff.contains(" muted         -  hot\n") && diff.ends_with(&format!("# new: hot {SAID}\n"))
    );
}

#[test]
fn the_time_of_muting_stands_among_the_calls() {
    let trace = trace();
    for text in [trace.text("replay --flat"), trace_cmd_report(&trace)] {
        let (before, after) = text.split_once(&format!("hot {SAID}")).unwrap();
        assert_eq!(before.matches(" hot").count(), 2, "{text}");
        assert!(after.contains(" b"), "{text}");
    }
}

#[test]
fn every_export_says_it() {
    for format in FORMATS {
        let mut bytes = trace().run(&format!("export --format {format}")).unwrap();
        if format == "pprof" {
            let packed = std::mem::take(&mut bytes);
            let mut decoder = flate2::read::GzDecoder::new(&packed[..]);
            decoder.read_to_end(&mut bytes).unwrap();
        }
        assert!(String::from_utf8_lossy(&bytes).contains(SAID), "{format}");
    }
}
