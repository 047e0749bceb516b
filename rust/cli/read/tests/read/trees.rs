// SPDX-License-Identifier: MIT OR Apache-2.0

//! The trees of the `capture` tracer, with typed values.

use crate::script::{calls_of, Script};
use rftrace_analysis::tree::{account, origin, print, Style};
use rftrace_file::{Parameter, Signature, Space, Type};
use rftrace_format::{
    account::Sleep,
    cost::Cost,
    record::{self, Call},
    sched::Interrupt,
    tree::{self, Cell, Part, Totals, Tree, CELL_WORDS, HAS_VALUE},
};

/// A mount that fails: each call's name, depth, start, duration and value.
const CALLS: [(&str, u32, u64, u64, i64); 9] = [
    ("mount", 0, 0, 100, -22),
    ("_raw_spin_lock", 1, 1, 1, 5),
    ("copy", 1, 2, 2, 0),
    ("copy", 1, 4, 2, 0),
    ("lookup", 1, 10, 70, 0),
    ("walk", 2, 11, 60, 0),
    ("fill", 1, 80, 5, -22),
    ("check", 2, 81, 1, -22),
    ("release", 2, 83, 1, -22),
];

fn mount() -> (Script, Vec<u64>) {
    let (mut script, mut cells) = (Script::new("1000"), Vec::new());
    for (name, depth, start, duration, value) in CALLS {
        let word = tree::call_word(Call {
            function: script.id(name),
            depth,
        }) | HAS_VALUE;
        cells.extend([word, start * 1000, duration * 1000, value as u64]);
        if depth == 0 {
            cells.extend(tree::argument_cells([-100_i64 as u64, 0, 9, 9, 9, 9]));
        }
    }
    let int = Type::Signed { bits: 32 };
    let parameters = [("fd", int.clone()), ("data", Type::Pointer)];
    let parameters = parameters
        .map(|(name, kind)| Parameter {
            name: name.into(),
            kind,
        })
        .into();
    script.symbol(Space::KERNEL, "mount").signature = Some(Signature {
        parameters,
        result: int,
        ..Signature::default()
    });
    script.symbol(Space::KERNEL, "release").signature = Some(Signature {
        parameters: Vec::new(),
        result: Type::Void,
        ..Signature::default()
    });
    (script, cells)
}

fn printed(marks_origin: bool) -> String {
    let ((script, cells), mut out) = (mount(), Vec::new());
    let symbol = |id: record::FunctionId| {
        script
            .symbols
            .values()
            .find(|it| record::FunctionId::new(it.address as u32) == id)
    };
    let style = Style {
        colour: false,
        folds_noise: true,
        marks_origin,
        ..Style::default()
    };
    print(&mut out, &Tree::new(&cells), &symbol, style).unwrap();
    calls_of(&String::from_utf8(out).unwrap())
}

#[test]
fn the_way_to_the_error_is_open() {
    let expected = "\
mount(fd=-100, data=NULL) {
  copy() = 0; /* 2 times */
  lookup() = 0; /* 1 call inside */
  fill() {
    check() = -EINVAL; <-- origin
    release();
  } = -EINVAL /* fill */
} = -EINVAL /* mount */";
    assert_eq!(printed(true), expected);
}

#[test]
fn the_way_to_the_time_is_open() {
    let expected = "\
mount(fd=-100, data=NULL) {
  /* 3 calls folded: copy, _raw_spin_lock */
  lookup() {
    walk() = 0;
  } = 0 /* lookup */
  fill() = -EINVAL; /* 2 calls inside */
} = -EINVAL /* mount */";
    assert_eq!(printed(false), expected);
}

#[test]
fn a_file_of_trees_reads_like_any_other() {
    let (mut script, cells) = mount();
    for (index, piece) in (0..).zip(cells.chunks(4 * CELL_WORDS)) {
        let part = Part {
            first: index * 4,
            total: (cells.len() / CELL_WORDS) as u32,
        };
        script.record(&[&record::tree_part_prefix(part, piece.len() as u16), piece].concat());
    }
    let trace = script.trace();
    assert_eq!(
        (trace.sums("mount"), trace.sums("copy")),
        ([1, 100, 20, 0], [2, 4, 4, 0])
    );
    assert!(trace
        .tree("")
        .starts_with("mount(fd=-100, data=NULL) {\n  _raw_spin_lock() = 5;"));
    assert!(trace
        .tree("")
        .contains("check() = -EINVAL; <-- origin\n    release();"));
    assert_eq!(trace.folded("--since 0ms"), trace.folded(""));
    assert!(trace.text("replay --flat").contains("0.000981000"));
}

#[test]
fn a_leaf_that_is_handed_an_error_pointer_is_not_the_origin() {
    let origin_after = |result| {
        let (mut script, mut cells) = (Script::new("1000"), Vec::new());
        for (name, depth) in [("lookup", 0), ("step", 1), ("put", 2), ("walk", 1)] {
            let function = script.id(name);
            let value = if name == "put" { 0 } else { -2_i64 as u64 };
            cells.extend([
                tree::call_word(Call { function, depth }) | HAS_VALUE,
                0,
                1,
                value,
            ]);
        }
        let parameters = vec![Parameter {
            name: "name".into(),
            kind: Type::Pointer,
        }];
        script.symbol(Space::KERNEL, "step").signature = Some(Signature {
            parameters: Vec::new(),
            result,
            ..Signature::default()
        });
        script.symbol(Space::KERNEL, "walk").signature = Some(Signature {
            parameters,
            result: Type::Signed { bits: 32 },
            ..Signature::default()
        });
        let symbol = |id| {
            let mut symbols = script.symbols.values();
            symbols.find(|it| record::FunctionId::new(it.address as u32) == id)
        };
        let found = origin(&Tree::new(&cells), &symbol).unwrap();
        symbol(found.function).unwrap().name.clone()
    };
    assert_eq!(origin_after(Type::Pointer), "step");
    assert_eq!(origin_after(Type::Signed { bits: 32 }), "walk");
}

/// The account and the lines of a tree whose calls `build` makes from a name, a depth and a duration.
fn explained(build: impl FnOnce(&mut dyn FnMut(&str, u32, u64) -> Cell) -> Vec<Cell>) -> String {
    let (mut script, mut out) = (Script::new("1000"), Vec::new());
    let cells = build(&mut |name, depth, duration| {
        let function = script.id(name);
        Cell([tree::call_word(Call { function, depth }), 0, duration, 0])
    });
    let cells = Vec::from_iter(cells.iter().flat_map(|cell| cell.0));
    let symbol = |id| {
        let mut symbols = script.symbols.values();
        symbols.find(|it| record::FunctionId::new(it.address as u32) == id)
    };
    let style = Style {
        folds_noise: true,
        ..Style::default()
    };
    let tree = Tree::new(&cells);
    print(&mut out, &tree, &symbol, style).unwrap();
    let heading = account(&tree, &symbol, style.text_base).unwrap_or_default();
    format!("{heading}\n{}", String::from_utf8(out).unwrap())
}

#[test]
fn waits_interrupts_and_folded_calls_are_accounted_for() {
    let sleep = Sleep {
        blocked: 6_000_000,
        runnable: 500_000,
    };
    let text = explained(|call| {
        let totals = Totals {
            sleep,
            interrupted: 2_000_000,
            tracing: 3_000_000,
        };
        let cost = Cost {
            inside: 100 << 8,
            outside: 200 << 8,
        };
        let mut cells = vec![
            call("fsync", 0, 8_600_000),
            Cell::folded(1, 0, 90_000, 10_000, 0),
            call("commit", 1, 6_500_000),
            call("schedule", 2, 6_500_000),
            Cell::wait(3, 0, sleep),
            call("send", 1, 2_001_000),
            Cell::interrupt(2, 0, 2_000_000, Some(Interrupt::Softirq(3))),
            call("net_rx_action", 0, 1_999_000).moved_into_interrupt(3, 0),
            call("put", 1, 20),
        ];
        cells.extend(Cell::summary(totals, cost, false));
        cells
    });
    let expected = "\
6.000 ms blocked in commit, 2.000 ms interrupted by softirq NET_RX, 500.000 us runnable, \
~100.000 us running; 3.000 ms of tracing taken out
             | fsync() {
             |   commit() {
    6.500 ms |     schedule(); /* blocked 6.000 ms, runnable 500.000 us */
    6.500 ms |   } /* commit */
             |   send() {
             |     <softirq NET_RX> {
    1.999 ms |       net_rx_action();
    2.000 ms |     } /* <softirq NET_RX> */
    2.001 ms |   } /* send; interrupted 2.000 ms by softirq NET_RX */
    8.600 ms | } /* fsync; 10001 calls folded */
";
    assert_eq!(text, expected);
}

#[test]
fn a_loop_of_several_calls_is_summed_and_an_outlier_stays_apart() {
    let text = explained(|call| {
        let mut cells = vec![call("read", 0, 100_000)];
        for turn in 0..500 {
            let copy = if turn == 100 { 20_000 } else { 100 };
            cells.extend([call("get", 1, 40), call("put", 1, 6), call("next", 1, 8)]);
            cells.extend([call("copy", 1, copy), call("check", 2, 90)]);
        }
        cells
    });
    let expected = "
             | read() {
   20.000 us |   get(); /* 500 times */
             |   copy() { /* 499 times */
   44.910 us |     check(); /* 499 times */
   49.900 us |   } /* copy */
   20.000 us |   copy(); /* 1 call inside */
    5.586 us |   /* 798 calls folded: next, put */
  100.000 us | } /* read; 202 calls folded */
";
    assert_eq!(text, expected);
}

#[test]
fn the_scheduler_is_opened_only_where_it_has_run_for_long() {
    let lines = |flushing| {
        let sleep = Sleep {
            blocked: 900_000 - flushing,
            runnable: 50_000,
        };
        let text = explained(|call| {
            vec![
                call("fsync", 0, 1_000_000),
                call("wait", 1, 990_000),
                call("io_schedule", 2, 980_000),
                call("flush_plug", 3, flushing),
                call("schedule", 3, 970_000 - flushing),
                Cell::wait(4, 0, sleep),
            ]
        });
        calls_of(&text)
    };
    let expected = "\
fsync() {
  wait() {
    io_schedule(); /* 2 calls inside; blocked 899.000 us, runnable 50.000 us */
}} /* fsync */";
    assert_eq!(lines(1000), expected);
    assert!(lines(300_000).contains("      flush_plug();\n      schedule(); /* blocked 600"));
}
