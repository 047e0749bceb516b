// SPDX-License-Identifier: MIT OR Apache-2.0

//! The trees of the `capture` tracer, with typed values.

use crate::script::{calls_of, Script};
use rftrace_core::{
    record::{self, Call},
    tree::{self, Part, Tree, CELL_WORDS, HAS_VALUE},
};
use rftrace_file::{Parameter, Signature, Space, Type};
use rftrace_read::tree::{origin, print, Style};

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
    });
    script.symbol(Space::KERNEL, "release").signature = Some(Signature {
        parameters: Vec::new(),
        result: Type::Void,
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
    assert!(printed(false).contains(
        "    walk() = 0;\n  } = 0 /* lookup */\n  fill() = -EINVAL; /* 2 calls inside */"
    ));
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
        });
        script.symbol(Space::KERNEL, "walk").signature = Some(Signature {
            parameters,
            result: Type::Signed { bits: 32 },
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
