// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The function table, and what the words of a filter select from it.

mod support;

use rftrace_core::{
    filter::{Filter, Pattern},
    input::{self, Refusal, Words, MAX_WORD_BYTES},
    pids::{PidList, PidMap, MAP_WORDS, MAX_PIDS},
    storage::Heap,
    table::Table,
    word::Word,
};
use support::{object, table, FUNCTION_BYTES, TEXT};

const MODULES: u64 = 0xffff_ffff_c000_0000;

fn kernel() -> Table<Heap> {
    let functions = [
        "vfs_read",
        "vfs_readv",
        "vfs_write",
        "vfs_write.part.0",
        "switch.isra.0",
        "switch.constprop.1",
        "notrace_clock",
        "__x64_sys_mount",
        "__do_sys_getpid=__x64_sys_getpid",
    ];
    table([
        object("", TEXT, &functions),
        object("a", MODULES, &["helper", "only_a"]),
        object("b", MODULES + 0x1000, &["helper"]),
    ])
}

fn apply(filter: &mut Filter<Heap>, table: &Table<Heap>, writes: &[&[u8]]) -> Result<(), Refusal> {
    let mut take = |word: &[u8]| filter.apply(&Pattern::parse(word)?, table);
    let mut words = Words::new(vec![0; MAX_WORD_BYTES]);
    writes
        .iter()
        .try_for_each(|text| words.feed(text, &mut take))?;
    words.finish(take)
}

fn members(filter: &Filter<Heap>, table: &Table<Heap>) -> String {
    let names = filter.members(table).map(|(object, function)| {
        String::from_utf8([object.module(), b":", function.name].concat()).unwrap()
    });
    names.collect::<Vec<_>>().join(" ")
}

fn select(writes: &[&[u8]]) -> Result<String, Refusal> {
    let (table, mut filter) = (kernel(), Filter::default());
    apply(&mut filter, &table, writes).map(|()| members(&filter, &table))
}

#[test]
fn words_select_what_they_name() {
    for (words, expected) in [
        ("vfs_read", ":vfs_read"),
        ("vfs_write", ":vfs_write"),
        ("vfs_read*", ":vfs_read :vfs_readv"),
        ("vfs_* !*read? !vfs_write", ":vfs_read :vfs_write.part.0"),
        ("switch", ":switch.isra.0 :switch.constprop.1"),
        ("switch.isra", ":switch.isra.0"),
        ("sys_mount", ":__x64_sys_mount"),
        ("sys_getpid", ":__do_sys_getpid"),
        ("helper", "a:helper b:helper"),
        ("helper:mod:b", "b:helper"),
        (":mod:a", "a:helper a:only_a"),
        ("*:mod:* !h*:mod:a", "a:only_a b:helper"),
    ] {
        assert_eq!(
            select(&[words.as_bytes()]).as_deref(),
            Ok(expected),
            "{words}"
        );
    }
}

#[test]
fn words_that_match_nothing_are_refused() {
    for word in [
        "vfs",
        "notrace_clock",
        "switc?",
        "sys_m*",
        "only_a:mod:b",
        "!x",
        "!",
        "a:b",
    ] {
        let result = select(&[b"vfs_read ", word.as_bytes()]);
        assert!(matches!(result, Err(Refusal::Invalid(_))), "{word}");
    }
    let too_long = select(&[&[b'x'; MAX_WORD_BYTES + 1]]);
    assert!(matches!(too_long, Err(Refusal::TooMany(_, MAX_WORD_BYTES))));
    let utf16 = select(&[b"\xff\xfev\0f\0s\0"]).unwrap_err();
    assert!(utf16.to_string().contains("UTF-16"));
}

#[test]
fn a_list_saved_on_windows_reads_like_a_clean_one() {
    let writes: [&[u8]; 3] = [b"\xef\xbb", b"\xbfvfs_read  \r\n\r\n\tvfs_wr", b"ite"];
    assert_eq!(select(&writes), select(&[b"vfs_read\nvfs_write\n"]));
    assert_eq!(input::value(b"\xef\xbb\xbf 12 \r\n"), Ok(&b"12"[..]));
}

#[test]
fn a_filter_that_loses_its_members_selects_nothing() {
    let (mut table, mut filter) = (kernel(), Filter::default());
    apply(&mut filter, &table, &[b"!vfs_read"]).unwrap();
    assert!(filter.is_clear());
    apply(&mut filter, &table, &[b"vfs_read only_a !vfs_read"]).unwrap();

    table.unload(&(MODULES..MODULES + 2 * FUNCTION_BYTES), 10);
    table
        .load(object("c", MODULES, &["first", "only_a"]), 20)
        .unwrap();
    assert!(!filter.is_clear());
    assert_eq!(members(&filter, &table), "");
}

#[test]
fn an_address_has_the_name_that_it_had_at_the_time() {
    let mut table = kernel();
    table.unload(&(MODULES..MODULES + 2 * FUNCTION_BYTES), 10);
    table.load(object("c", MODULES, &["first"]), 20).unwrap();
    let name = |table: &Table<Heap>, time| Some(table.name(MODULES + 9, time)?.symbol.to_vec());
    assert_eq!(name(&table, 5), Some(b"helper".into()));
    assert_eq!(name(&table, 15), None);
    assert_eq!(name(&table, 25), Some(b"first".into()));
    assert_eq!(
        name(&table.copy_since(10).unwrap(), 5),
        Some(b"helper".into())
    );
    assert_eq!(name(&table.copy_since(11).unwrap(), 5), None);
}

#[test]
fn a_loop_of_module_loads_cannot_grow_the_table_for_ever() {
    let mut table = kernel();
    let start = MODULES + 0x2000;
    for time in 1..=1500 {
        table = table.copy_since(0).unwrap();
        table.load(object("c", start, &["first"]), time).unwrap();
        table.unload(&(start..start + FUNCTION_BYTES), time);
    }
    assert!(table.name(start, 400).is_none());
    assert!(table.name(start, 600).is_some());
    assert_eq!(table.live().count(), 3);
}

#[test]
fn pids_are_kept_sorted_once_each_and_within_limits() {
    let mut list = PidList::<Heap>::default();
    for word in ["30", "10", "20", "10", "!20", "!99", "4194303", "0"] {
        list.apply(word.as_bytes()).unwrap();
    }
    assert_eq!(list.members(), [0, 10, 30, 4_194_303]);
    for word in ["4194304", "-1", "1x", "!", "99999999999999999999"] {
        assert_eq!(
            list.apply(word.as_bytes()),
            Err(Refusal::NotInRange(0, 4_194_303))
        );
    }
    let refused = (100_u32..).find(|pid| list.apply(pid.to_string().as_bytes()).is_err());
    assert_eq!(refused, Some(100 + MAX_PIDS as u32 - 4));
}

#[test]
fn the_pid_map_follows_its_list() {
    let map = PidMap::new((0..MAP_WORDS).map(|_| Word::new(0)).collect::<Vec<_>>());
    map.replace(&[], &[1, 63, 64]);
    map.replace(&[1, 63, 64], &[63, 4_194_303]);
    let members: Vec<_> = (0..=4_194_400).filter(|&pid| map.contains(pid)).collect();
    assert_eq!(members, [63, 4_194_303]);
}
