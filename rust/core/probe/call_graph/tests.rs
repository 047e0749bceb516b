// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A CPU's tree, with an interrupt at every step. The shadow stack's tests drive it through calls.

use super::{
    cell::{CellRef, Content, HistogramRow, Kind, Node},
    hash_table::{hash, Table},
    PerCpuTree, MIN_TREE_WORDS,
};
use crate::{
    probe::{
        shadow_stack::Level,
        sim::{id, Growing, Size, NET_RX, ROOMY, TIMER},
    },
    util::local::{stepping::interrupt_at, LocalOps},
};
use std::cell::Cell;

type Tree = PerCpuTree<Growing>;

/// Runs `check` on a new tree in which `interrupt` has stopped `body`, for each step of that.
fn at_every_step(body: impl Fn(&Tree), interrupt: impl Fn(&Tree), check: impl Fn(&Tree)) {
    let size = Size {
        tree_words: 2 * MIN_TREE_WORDS,
        function_words: MIN_TREE_WORDS,
        ..ROOMY
    };
    for step in 0.. {
        let tree = size.tree();
        if !interrupt_at(step, || interrupt(&tree), || body(&tree)) {
            assert!(step > 4);
            break;
        }
        check(&tree);
    }
}

fn count(tree: &Tree, is_wanted: impl Fn(&Content) -> bool) -> u64 {
    let contents = (0..tree.cells()).filter_map(|index| tree.content(index));
    contents.filter(is_wanted).count() as u64
}

#[test]
fn each_key_gets_one_cell_when_two_searches_meet() {
    let root = CellRef::root(Level::Task);
    let start = |function| hash(root.child_key(id(function), Kind::Traced), 31);
    let colliding = (2..).find(|&function| start(function) == start(1)).unwrap();
    for other in [1, colliding] {
        let found = [Cell::new(0), Cell::new(0)];
        let search = |tree: &Tree, function, slot: &Cell<u32>| {
            assert_eq!(tree.cells_of(Table::Tree), 31);
            slot.set(
                tree.child(root, id(function), Kind::Traced)
                    .unwrap()
                    .index(),
            );
        };
        at_every_step(
            |tree| search(tree, 1, &found[0]),
            |tree| search(tree, other, &found[1]),
            |tree| {
                for (index, wanted) in found.iter().zip([id(1), id(other)]) {
                    let content = tree.content(index.get());
                    assert!(
                        matches!(content, Some(Content::Call { function, .. }) if function == wanted)
                    );
                }
                let nodes = count(tree, |it| matches!(it, Content::Call { .. }));
                assert_eq!(nodes, if other == 1 { 1 } else { 2 });
                assert_eq!(tree.counters().unwrap().tree_cells.get(), nodes);
            },
        );
    }
}

/// A function's cell is the only one that a task and an interrupt can share.
fn shared_cell(tree: &Tree) -> CellRef {
    tree.function(id(1), Kind::Traced)
}

#[test]
fn a_function_keeps_every_duration_and_its_extremes() {
    for [own, other] in [[500, 900], [900, 500], [500, 500]] {
        at_every_step(
            |tree| tree.add_duration(shared_cell(tree), own),
            |tree| tree.add_duration(shared_cell(tree), other),
            |tree| {
                let extremes = &tree
                    .cell::<Node>(shared_cell(tree).index())
                    .unwrap()
                    .extremes;
                let extremes = (!extremes.inverted_min.get(), extremes.max.get());
                assert_eq!(extremes, (own.min(other), own.max(other)));
                let is_row =
                    |&index: &u32| matches!(tree.content(index), Some(Content::Row { .. }));
                let rows = (0..tree.cells()).filter(is_row);
                let counts =
                    rows.flat_map(|index| &tree.cell::<HistogramRow>(index).unwrap().counts);
                assert_eq!(counts.map(LocalOps::get).sum::<u64>(), 2);
            },
        );
    }
}

#[test]
fn a_function_keeps_all_its_interrupts_and_the_longest() {
    at_every_step(
        |tree| tree.add_interrupt(shared_cell(tree), 500, Some(NET_RX)),
        |tree| tree.add_interrupt(shared_cell(tree), 900, Some(TIMER)),
        |tree| {
            let details = tree.details(shared_cell(tree)).unwrap();
            assert_eq!(details.interrupted.get(), 1400);
            assert_eq!(
                details.longest_interrupt.get(),
                (900 << 32) | u64::from(TIMER.bits())
            );
            assert_eq!(count(tree, |it| matches!(it, Content::Details { .. })), 1);
        },
    );
}
