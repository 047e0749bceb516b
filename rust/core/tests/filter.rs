// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The function table, and what the words of a filter select from it.

mod support;

use rftrace_core::{
    config::{
        cpumask::{self, CpuMask},
        filter::Filter,
        input::{self, InputError, WordSplitter, MAX_WORD_BYTES},
        nearest::nearest,
        pattern::Pattern,
        pids::{PidList, MAX_PIDS},
        triggers::Triggers,
    },
    probe::site_set::SiteSet,
    symbols::table::SymbolTable,
    util::{bitmap::Bitmap, local::Local64},
};
use rftrace_format::storage::Heap;
use support::{object, printed, table, FUNCTION_BYTES, TEXT};

const MODULES: u64 = 0xffff_ffff_c000_0000;

fn kernel() -> SymbolTable<Heap> {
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

fn apply(
    filter: &mut Filter<Heap>,
    table: &SymbolTable<Heap>,
    writes: &[&[u8]],
) -> Result<(), InputError> {
    let mut take = |word: &[u8]| filter.apply(&Pattern::parse(word)?, table);
    let mut words = WordSplitter::new(vec![0; MAX_WORD_BYTES]);
    writes
        .iter()
        .try_for_each(|text| words.feed(text, &mut take))?;
    words.finish(take)
}

fn members(filter: &Filter<Heap>, table: &SymbolTable<Heap>) -> String {
    let names = filter.members(table).map(|(loaded, function)| {
        String::from_utf8([loaded.section.module(), b":", function.name].concat()).unwrap()
    });
    names.collect::<Vec<_>>().join(" ")
}

fn select(writes: &[&[u8]]) -> Result<String, InputError> {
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
        ("*e*:mod:!* !vfs*", ":__do_sys_getpid"),
        ("helper:mod:!a", "b:helper"),
        ("1 9 11", ":vfs_read a:helper b:helper"),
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
fn a_rust_path_is_no_command() {
    let symbols = ["_RNvC1a3mod", "_RNvNtC1a7traceon1f", "_RNvC1b1f.site"];
    let table = table([object("m", MODULES, &symbols)]);
    for (word, expected) in [
        ("a::mod", "m:a::mod"),
        ("a::mod:mod:m", "m:a::mod"),
        ("*::f", "m:a::traceon::f m:b::f"),
        ("a::* !a::traceon::*", "m:a::mod"),
    ] {
        let mut filter = Filter::default();
        apply(&mut filter, &table, &[word.as_bytes()]).unwrap();
        assert_eq!(members(&filter, &table), expected, "{word}");
    }
    let pattern = Pattern::parse(b"b::f:traceoff:2").unwrap();
    let (action, count) = pattern.command.unwrap();
    assert_eq!(
        (pattern.name, action.name(), count),
        (&b"b::f"[..], "traceoff", Some(2))
    );
}

#[test]
fn words_that_match_nothing_are_refused() {
    for word in ["vfs", "switc?", "sys_m*", "only_a:mod:b", "!x", "!", "a:b"] {
        let result = select(&[b"vfs_read ", word.as_bytes()]);
        assert!(
            matches!(result, Err(InputError::NoMatch | InputError::Invalid(_))),
            "{word}"
        );
    }
    assert_eq!(select(&[b"notrace_clock"]), Err(InputError::Untraceable));
    assert_eq!(select(&[b"12"]), Err(InputError::NotInRange(1, 11)));
    let too_long = select(&[&[b'x'; MAX_WORD_BYTES + 1]]);
    assert!(matches!(
        too_long,
        Err(InputError::TooMany(_, MAX_WORD_BYTES))
    ));
    let utf16 = select(&[b"\xff\xfev\0f\0s\0"]).unwrap_err();
    assert!(utf16.to_string().contains("UTF-16"));
}

#[test]
fn a_list_saved_on_windows_reads_like_a_clean_one() {
    let writes: [&[u8]; 3] = [b"\xef\xbb", b"\xbfvfs_read  \r\n\r\n\tvfs_wr", b"ite"];
    assert_eq!(select(&writes), select(&[b"vfs_read\nvfs_write\n"]));
    assert_eq!(input::value(b"\xef\xbb\xbf 12 \r\n", 9), Ok(&b"12"[..]));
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
    let name =
        |table: &SymbolTable<Heap>, time| Some(table.name(MODULES + 9, time)?.symbol.to_vec());
    assert_eq!(name(&table, 5), Some(b"helper".into()));
    assert_eq!(name(&table, 15), None);
    assert_eq!(name(&table, 25), Some(b"first".into()));
    assert_eq!(
        name(&table.copy_since(10).unwrap(), 5),
        Some(b"helper".into())
    );
    assert_eq!(name(&table.copy_since(11).unwrap(), 5), None);
    assert_eq!(
        name(&table.without_history().unwrap(), 5),
        Some(b"first".into())
    );
    assert_eq!(name(&table, 5), Some(b"helper".into()));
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
        list.apply(word.as_bytes(), Some).unwrap();
    }
    assert_eq!(list.members(), [0, 10, 30, 4_194_303]);
    for word in ["4194304", "-1", "1x", "!", "99999999999999999999"] {
        assert_eq!(
            list.apply(word.as_bytes(), Some),
            Err(InputError::NotInRange(0, 4_194_303))
        );
    }
    let refused = (100_u32..).find(|pid| list.apply(pid.to_string().as_bytes(), Some).is_err());
    assert_eq!(refused, Some(100 + MAX_PIDS as u32 - 4));
}

#[test]
fn a_bitmap_lists_the_members_of_a_range() {
    let map = Bitmap::new((0..100).map(|_| Local64::new(0)).collect::<Vec<_>>());
    [0, 1, 63, 64, 700, 6399, 6400]
        .into_iter()
        .for_each(|number| assert_eq!(map.set(number, true), number < 6400));
    assert!(map.set(1, false) && !map.set(1, false) && !map.set(0, true));
    assert_eq!(
        map.members(0..9999).collect::<Vec<_>>(),
        [0, 63, 64, 700, 6399]
    );
    assert_eq!(map.members(1..700).collect::<Vec<_>>(), [63, 64]);
    assert!(map.contains(700) && !map.contains(6400));
}

#[test]
fn a_pattern_waits_for_its_module_and_is_used_once() {
    let (mut table, mut filter) = (kernel(), Filter::default());
    apply(
        &mut filter,
        &table,
        &[b"f*:mod:c x:mod:c :mod:d y:mod:e z:mod:e !*:mod:e"],
    )
    .unwrap();
    assert!(!filter.is_clear());
    assert!(apply(&mut filter, &table, &[b"!y:mod:e"]).is_err());

    let mut failed = Vec::new();
    table
        .load(object("c", MODULES + 0x2000, &["first", "second"]), 1)
        .unwrap();
    filter
        .admit_modules(&table, |word, refusal| {
            failed.push((word.to_vec(), refusal))
        })
        .unwrap();
    assert_eq!(members(&filter, &table), "c:first");
    assert_eq!(failed, [(b"x:mod:c".to_vec(), InputError::NoMatch)]);
    assert_eq!(filter.waiting().collect::<Vec<_>>(), [b"*:mod:d"]);
}

#[test]
fn a_word_for_any_module_waits_for_the_first_that_has_its_function() {
    let (mut table, mut filter) = (kernel(), Filter::default());
    apply(&mut filter, &table, &[b"probe:mod:* x:mod:* !x:mod:*"]).unwrap();
    for (name, function, place) in [("c", "other", 0x2000), ("d", "probe", 0x4000)] {
        assert_eq!(filter.waiting().collect::<Vec<_>>(), [b"probe:mod:*"]);
        let object = object(name, MODULES + place, &[function]);
        table.load(object, 1).unwrap();
        let report = |_: &[u8], refusal| panic!("{refusal:?}");
        filter.admit_modules(&table, report).unwrap();
    }
    assert_eq!(members(&filter, &table), "d:probe");
    assert_eq!(filter.waiting().count(), 0);
}

#[test]
fn commands_are_added_replaced_and_removed_and_copies_share_their_counts() {
    let (table, mut commands) = (kernel(), Triggers::<Heap>::default());
    let mut apply = |word: &str| commands.apply(&Pattern::parse(word.as_bytes())?, &table);
    for word in [
        "vfs_*:traceoff",
        "vfs_read:traceoff:count=2",
        "vfs_r*:stacktrace:unlimited",
        "!vfs_w*:traceoff:0",
    ] {
        apply(word).unwrap();
    }
    for word in [
        "!vfs_write:traceoff",
        "vfs_read:dump",
        "vfs_read:traceon:x",
        "absent:traceon",
    ] {
        assert!(apply(word).is_err(), "{word}");
    }
    let at = |commands: &Triggers<Heap>, function: u64| -> Vec<_> {
        let found = commands.at(TEXT + function * FUNCTION_BYTES + 4);
        found
            .map(|command| (command.action.name(), command.take_one()))
            .collect()
    };
    let copy = commands.copy(&table).unwrap();
    assert_eq!(at(&commands, 0), [("stacktrace", true), ("traceoff", true)]);
    assert_eq!(at(&copy, 0), [("stacktrace", true), ("traceoff", true)]);
    assert_eq!(
        at(&commands, 0),
        [("stacktrace", true), ("traceoff", false)]
    );
    assert_eq!(at(&commands, 1), [("stacktrace", true), ("traceoff", true)]);
    assert_eq!(at(&commands, 2), []);
}

#[test]
fn a_slip_of_the_fingers_gets_suggestions() {
    let table = kernel();
    let suggestions = |pattern: &str| {
        let names: Vec<_> = nearest(pattern.as_bytes(), &table)
            .into_iter()
            .flatten()
            .collect();
        String::from_utf8(names.join(&b' ')).unwrap()
    };
    assert_eq!(suggestions("vfs_raed"), "vfs_read vfs_readv");
    assert_eq!(suggestions("helpr"), "helper");
    assert_eq!(suggestions("swich*"), "switch.isra.0 switch.constprop.1");
    assert_eq!(suggestions("nothing_like_it"), "");
}

#[test]
fn a_site_set_has_its_sites_and_no_others() {
    let sites: Vec<_> = (0..5000).map(|index| TEXT + index * 48).collect();
    let set = SiteSet::<Heap>::new(&sites).unwrap();
    assert!((0..16_000)
        .all(|index| set.contains(TEXT + index * 16) == (index % 3 == 0 && index < 15_000)));
    assert!(!SiteSet::<Heap>::new(&[]).unwrap().contains(TEXT));
}

#[test]
fn cpu_masks_read_and_print_as_the_kernels() {
    let echo = |text: &str, limit| {
        let mask = CpuMask::parse(text.as_bytes(), limit).ok()?;
        Some(printed(|out| {
            cpumask::print(out, limit, |cpu| mask.contains(cpu))
        }))
    };
    assert_eq!(echo("2", 2).unwrap(), "2\n");
    assert_eq!(echo("0xA", 8).unwrap(), "0a\n");
    assert_eq!(echo("1f,1", 37).unwrap(), "1f,00000001\n");
    assert_eq!(echo("0,100000002", 64).unwrap(), "00000001,00000002\n");
    for text in ["4", "", "1,", "g", "-1", "1,0"] {
        assert_eq!(echo(text, 2), None, "{text}");
    }
}
