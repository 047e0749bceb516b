// SPDX-License-Identifier: MIT OR Apache-2.0

//! The exports of `samples/awkward.data`. `tests/outside-readers` gives them to more of their readers.

use crate::script::{run, Script, Trace, USER};
use rftrace_file::{Note, Recording, Space};
use std::{env, fs, io, os::fd::AsRawFd, process::Command, thread};

pub const FORMATS: [&str; 7] = [
    "perfetto",
    "chrome",
    "folded",
    "svg",
    "pprof",
    "dot",
    "trace-dat",
];

const AWKWARD: &str = "a\"b\\N<script>&amp;]]> c;\x1b[31m\n\u{9b}";
const ESCAPED: &str = r#"a"b\N<script>&amp;]]> c;\x1b[31m\x0a\u{9b}"#;

/// What the sample holds.
pub fn awkward() -> Script {
    let mut script = Script::new("");
    script.task_name = Some("c\x1b\"<t");
    script.add(
        "user 1000 main{ 1010 odd{ kernel 1020 vfs_read{ 1030 schedule{ cpu1 1070 } 1080 }=-2 \
         user 1090 } 1100 } kernel @8 ( lost{ } ) 900000 late{ 900005 }",
    );
    script.symbol(USER, "odd").name = AWKWARD.into();
    script.notes.push(Note::Recording(Recording {
        command: vec![AWKWARD.into()],
        ..Recording::default()
    }));
    script
}

fn sample() -> Trace {
    Trace::of(include_bytes!("../samples/awkward.data"))
}

#[test]
fn the_sample_of_version_1_reads_like_a_new_file() {
    for command in ["replay --time", "report --json"] {
        assert_eq!(sample().text(command), awkward().trace().text(command));
    }
}

#[test]
fn the_json_keeps_every_field_of_version_1() {
    fn check(old: &serde_json::Value, new: &serde_json::Value) {
        match (old.as_object(), old.as_array()) {
            (Some(fields), _) => fields
                .iter()
                .for_each(|(key, old)| check(old, new.get(key).expect(key))),
            (_, Some(items)) => (0..items.len()).for_each(|index| check(&old[index], &new[index])),
            _ => assert_eq!(old, new),
        }
    }
    let (trace, old) = (sample(), include_str!("../samples/report-v1.json"));
    check(
        &serde_json::from_str(old).unwrap(),
        &trace.json("report --json --callers vfs_read"),
    );
    let new = crate::script::run(&format!("diff --json -n 1 {0} {0}", trace.path())).unwrap();
    let old = include_str!("../samples/diff-v1.json");
    check(
        &serde_json::from_str(old).unwrap(),
        &serde_json::from_slice(&new).unwrap(),
    );
}

#[test]
fn names_stay_text() {
    let trace = sample();
    let exports = ["chrome", "folded --by-task", "svg --by-task", "dot"]
        .map(|it| format!("export --format {it}"));
    let others = [
        "replay --color never",
        "replay --flat",
        "report --callers *",
        "report --json",
    ];
    for command in exports.iter().map(String::as_str).chain(others) {
        let text = trace.text(command);
        assert!(
            text.contains("31m") && !text.contains(|c: char| c.is_control() && c != '\n'),
            "{command}"
        );
    }
    assert_eq!(trace.sums(AWKWARD), [1, 80, 20, 40]);
    assert!(trace.folded("").contains(&format!(
        "main;{};vfs_read 20",
        ESCAPED.replace(';', "\\x3b")
    )));
    assert_eq!(
        trace
            .text("export --format svg")
            .matches("<script>")
            .count(),
        1
    );
}

#[test]
fn chrome_slices_nest() {
    let json = sample().json("export --format chrome");
    let events = json["traceEvents"].as_array().unwrap();
    let slices = events
        .iter()
        .filter(|event| event["tid"] == 7 && event["ph"] != "M");
    let slices: Vec<_> = slices
        .map(|it| format!("{}{}", it["ph"].as_str().unwrap(), it["ts"]))
        .collect();
    assert_eq!(
        slices.join(" "),
        "B1000.0 B1010.0 B1020.0 B1030.0 E1070.0 E1080.0 E1090.0 E1100.0"
    );
    assert_eq!(events[1]["name"], ESCAPED);
    assert_eq!(events[5]["args"]["result"], "-ENOENT");
    assert!(events
        .iter()
        .any(|event| event["name"] == "2 events lost on CPU 1"));
}

#[test]
fn a_loss_before_the_first_event_does_not_stretch_a_timeline_back_to_boot() {
    let text = "CPU:0 [LOST 4 EVENTS]\n    0.005000 |   0)   1.000 us    |  a();\n";
    let scripts =
        ["", "user"].map(|it| Trace::new(&format!("{it} 10 ( x{{ }} ) 5000 a{{ 5001 }}")));
    for trace in scripts.into_iter().chain([Trace::of(text)]) {
        let json = trace.json("export --format chrome");
        let events = json["traceEvents"].as_array().unwrap().iter();
        let instants: Vec<_> = events.filter(|event| event["ph"] == "i").collect();
        assert!(!instants.is_empty(), "{json}");
        assert!(instants.iter().all(|it| it["ts"] == 5000.0), "{json}");
    }
}

pub fn trace_cmd_report(trace: &Trace) -> String {
    let dat = Trace::of(trace.run("export --format trace-dat").unwrap());
    let output = Command::new("trace-cmd")
        .args(["report", "-t", "-i", dat.path()])
        .output();
    let output = output.expect("trace-cmd is in the toolchain");
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{output:?}"
    );
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn trace_cmd_reads_trace_dat_and_its_report_reads_back() {
    let report = trace_cmd_report(&sample());
    for part in [
        "cpus=3",
        "[001] .....     0.900000000: funcgraph_entry:",
        "[2 EVENTS DROPPED]",
        r"c\x1b",
    ] {
        assert!(report.contains(part), "{part} in {report}");
    }
    assert_eq!(Trace::of(report).sums("vfs_read"), [1, 60, 20, 40]);

    let mut script = Script::new("");
    for start in (0..1000).map(|index| index * index) {
        script.add(&format!("{start} a{{ b{{ {} }} }}", start + 1));
    }
    let text = [b'm'; 200];
    let payload = rftrace_format::record::marker_payload(&text);
    let marker: Vec<_> = rftrace_format::record::marker_prefix(Default::default(), 200)
        .into_iter()
        .chain(payload)
        .collect();
    script.record(&marker);
    script.add("9000000 f<g");
    script.symbol(Space::KERNEL, "last");
    let report = trace_cmd_report(&script.trace());
    assert!(
        report.contains(&"m".repeat(200)) && report.contains("9.000000000: function:"),
        "{report}"
    );
    assert_eq!(Trace::of(report).folded(""), "a;b 1000");
}

#[test]
fn a_failed_export_loses_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let (path, trace) = (folder.path().join("old.svg"), sample());
    let command = format!("export -o {}", path.display());
    trace.run(&command).unwrap();
    let old = fs::read_to_string(&path).unwrap();
    assert!(old.contains("<svg"));
    assert!(Trace::of("nonsense")
        .error(&command)
        .contains("neither a trace file nor text"));
    assert_eq!(
        (
            fs::read_to_string(&path).unwrap(),
            fs::read_dir(&folder).unwrap().count()
        ),
        (old, 1)
    );
    assert!(trace
        .error(&format!("export --format dot -o {}", trace.path()))
        .contains("is the input"));
    assert!(trace
        .error("export --format dot -o /dev/full")
        .contains("No space"));
}

#[test]
fn a_file_that_is_open_already_is_added_to() {
    let (log, trace) = (Trace::of("before\n"), Trace::new("0 a{ 1 }"));
    let open = fs::File::open(log.path()).unwrap();
    trace.text(&format!(
        "export --format folded -o /dev/fd/{}",
        open.as_raw_fd()
    ));
    assert_eq!(fs::read_to_string(log.path()).unwrap(), "before\na 1000\n");
    assert_eq!(trace.folded("-o /dev/stdout"), "a 1");
}

#[test]
fn a_fifo_whose_reader_leaves_is_a_failure() {
    let folder = tempfile::tempdir().unwrap();
    let fifo = folder.path().join("fifo.json");
    assert!(Command::new("mkfifo")
        .arg(&fifo)
        .status()
        .unwrap()
        .success());
    let command = format!("export -o {}", fifo.display());
    thread::spawn(|| drop(fs::File::open(fifo)));
    let error = Trace::new(&"a{ } ".repeat(20_000))
        .run(&command)
        .unwrap_err();
    assert!(error.to_string().contains("Broken pipe"));
    assert!(!error.chain().any(|cause| cause.is::<io::Error>()));
}

#[test]
fn the_file_on_standard_input_is_not_replaced() {
    if let Ok(path) = env::var("INPUT_OF_TEST") {
        let error = run(&format!("export --format folded -i - -o {path}")).unwrap_err();
        return assert!(error.to_string().contains("is the input"));
    }
    // Only another process can have another standard input.
    let trace = Trace::new("a{ }");
    let output = Command::new(env::current_exe().unwrap())
        .arg("the_file_on_standard_input")
        .env("INPUT_OF_TEST", trace.path())
        .stdin(fs::File::open(trace.path()).unwrap())
        .output();
    assert!(String::from_utf8_lossy(&output.unwrap().stdout).contains("ok. 1 passed"));
}
