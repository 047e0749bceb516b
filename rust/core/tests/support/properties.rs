// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What must hold for any bytes given to a parser or to the decoder. The property tests and the
//! fuzz targets both call these.

use super::support::{object, options, printed, style, table, TableNames, TEXT};
use rftrace_core::{
    config::{
        conditions::{Conditions, StagedConditions},
        cpumask::{self, CpuMask},
        filter::Filter,
        input::{self, InputError, WordSplitter},
        nearest::nearest,
        options::TraceOption,
        pattern::Pattern,
        pids::PidList,
        triggers::Triggers,
    },
    read::{
        text::{self, Layout},
        trace_iter::{LineKind, TraceLine},
    },
};
use rftrace_format::{
    demangle::rust_path,
    errno::Returns,
    glob,
    page::{Decoder, PAGE_WORDS},
    record::Body,
    storage::Heap,
    tree::{Step, Tree, Walk},
};
use std::collections::BTreeSet;

fn words_of(writes: &mut dyn Iterator<Item = &[u8]>) -> Result<Vec<Vec<u8>>, InputError> {
    let (mut words, mut found) = (WordSplitter::new(vec![0; 12]), Vec::new());
    let mut take = |word: &[u8]| {
        found.push(word.to_vec());
        Ok(())
    };
    for text in writes {
        words.feed(text, &mut take)?;
    }
    words.finish(take).map(|()| found)
}

/// Words do not depend on where the writes end.
pub fn words(bytes: &[u8]) {
    let whole = words_of(&mut [bytes].into_iter());
    for size in [1, 2, 5] {
        assert_eq!(words_of(&mut bytes.chunks(size)), whole);
    }
    for word in whole.iter().flatten() {
        assert!(!word.is_empty() && !word.iter().any(u8::is_ascii_whitespace));
    }
}

/// A value is trimmed, and is a number only if it is written as one.
pub fn value(bytes: &[u8]) {
    let Ok(value) = input::value(bytes, 64) else {
        return;
    };
    assert_eq!(value, value.trim_ascii());
    if let Some((switch, _)) = TraceOption::parse(value) {
        assert!(value.ends_with(switch.name().as_bytes()));
    }
    if let Ok(number) = input::number(value, 1..=500) {
        assert!((1..=500).contains(&number));
        let digits = std::str::from_utf8(value).unwrap();
        assert_eq!(digits.trim_start_matches(['+', '0']), number.to_string());
    }
}

/// By the definition, which can take exponential time. `pattern` has no class.
fn matches_slowly(pattern: &[u8], text: &[u8]) -> bool {
    match (pattern, text) {
        ([], _) => text.is_empty(),
        ([b'*', rest @ ..], _) => (0..=text.len()).any(|at| matches_slowly(rest, &text[at..])),
        (_, []) => false,
        ([b'?', rest @ ..], [_, text @ ..]) => matches_slowly(rest, text),
        ([b'\\', literal, rest @ ..] | [literal, rest @ ..], [byte, text @ ..]) => {
            literal == byte && matches_slowly(rest, text)
        }
    }
}

/// The first half is a pattern, and the second a text.
pub fn glob(bytes: &[u8]) {
    let (pattern, text) = bytes.split_at(bytes.len() / 2);
    let is_match = glob::matches(pattern, text);
    if bytes.len() < 20 && !pattern.contains(&b'[') {
        assert_eq!(is_match, matches_slowly(pattern, text));
    }
    assert!(!is_match || glob::matches(&[b"*", pattern].concat(), &[b"x", text].concat()));
    let escaped: Vec<u8> = text.iter().flat_map(|&byte| [b'\\', byte]).collect();
    assert!(glob::matches(&escaped, text));
}

/// A word that is accepted selects something, and `!` before it takes just that away again.
pub fn filter(word: &[u8]) {
    let table = table([
        object("", TEXT, &["a", "ab", "b.isra.0", "__x64_sys_a"]),
        object("a", TEXT + 0x1000, &["a", "ba"]),
    ]);
    let mut filter = Filter::<Heap>::default();
    let apply =
        |filter: &mut Filter<Heap>, word: &[u8]| filter.apply(&Pattern::parse(word)?, &table);
    if apply(&mut filter, word).is_ok() && !word.starts_with(b"!") {
        assert_ne!(filter.members(&table).count() + filter.waiting().count(), 0);
        apply(&mut filter, &[b"!", word].concat()).unwrap();
        assert!(!filter.is_clear());
    }
    assert_eq!(filter.members(&table).count() + filter.waiting().count(), 0);

    let mut commands = Triggers::<Heap>::default();
    let mut apply = |word: &[u8]| commands.apply(&Pattern::parse(word)?, &table);
    if apply(word).is_ok() {
        apply(&[b"!", word].concat()).unwrap();
    }
    assert!(commands.all().is_empty());
    assert!(nearest(word, &table).is_sorted_by_key(Option::is_none));
}

/// The path of a symbol is a word that stands for itself in a filter.
pub fn demangle(bytes: &[u8]) {
    if let Some(path) = rust_path(&[b"_R", bytes].concat(), &mut [0; 256]) {
        assert_eq!(Pattern::parse(path).unwrap().name, path);
        assert!(!glob::is_pattern(path) && path.iter().all(u8::is_ascii_graphic));
    }
}

/// A mask that is accepted prints as one that means the same.
pub fn cpumask(bytes: &[u8]) {
    let Ok(mask) = CpuMask::parse(bytes, 70) else {
        return;
    };
    let text = printed(|out| cpumask::print(out, 70, |cpu| mask.contains(cpu)));
    let again = CpuMask::parse(text.trim_end().as_bytes(), 70).unwrap();
    assert!((0..200).all(|cpu| mask.contains(cpu) == again.contains(cpu)));
}

/// A list of pids behaves as a set.
pub fn pids(bytes: &[u8]) {
    let (mut list, mut model) = (PidList::<Heap>::default(), BTreeSet::new());
    for word in bytes.split(|&byte| byte == b' ') {
        if list.apply(word, Some).is_ok() {
            let word = std::str::from_utf8(word).unwrap();
            match word.strip_prefix('!') {
                Some(pid) => model.remove(&pid.parse::<u32>().unwrap()),
                None => model.insert(word.parse().unwrap()),
            };
        }
        assert!(list.members().iter().eq(&model));
    }
}

/// Conditions that are accepted print as words that mean the same, and `!` takes each away.
pub fn conditions(bytes: &[u8]) {
    let parse = |start: Conditions, text: &[u8]| {
        let mut staged = StagedConditions::new(start);
        let mut words = text.split(|&byte| byte == b' ').filter(|w| !w.is_empty());
        words.try_for_each(|word| staged.apply(word))?;
        staged.finish().cloned()
    };
    let Ok(conditions) = parse(Conditions::default(), bytes) else {
        return;
    };
    let text = |sign| -> String {
        let words = conditions.lines().map(|line| format!("{sign}{line}"));
        words.collect::<Vec<_>>().join(" ")
    };
    let again = parse(Conditions::default(), text("").as_bytes());
    assert_eq!(again.as_ref(), Ok(&conditions));
    let none = parse(conditions.clone(), text("!").as_bytes()).unwrap();
    assert!(none.is_empty() && !none.keep(u64::MAX, rftrace_format::errno::Errno::new(1)));
}

/// A walk through any cells ends, and closes all that it opens.
fn tree(cells: &[u64]) {
    let (tree, mut walk) = (Tree::new(cells), Walk::<Heap>::new().unwrap());
    tree.error_origin(|_| Returns::Unknown);
    tree.summary();
    walk.start(tree);
    let mut open = 0_usize;
    for _ in 0..=cells.len() {
        match walk.next(tree) {
            Some(Step::Open(_)) => open += 1,
            Some(Step::Close(_)) => open -= 1,
            Some(_) => {}
            None => return assert_eq!(open, 0),
        }
    }
    panic!("more steps than words");
}

/// The decoder ends on any page, and each event that it finds prints as one line, or a stack
/// as one more for each frame.
pub fn page(bytes: &[u8]) {
    let mut page = [0; PAGE_WORDS];
    for (word, bytes) in page.iter_mut().zip(bytes.chunks_exact(8)) {
        *word = u64::from_le_bytes(bytes.try_into().unwrap());
    }
    let Ok(mut decoder) = Decoder::new(&page) else {
        return;
    };
    let table = table([object("", TEXT, &["a"])]);
    for _ in 0..PAGE_WORDS {
        let (mut fast, mut slow) = (decoder, decoder);
        fast.each_call(&page, u64::MAX, |time, body| {
            let event = slow.next(&page).unwrap().unwrap();
            assert_eq!((event.time, event.body), (time, body));
            true
        });
        assert_eq!(fast.offset(), slow.offset());
        let Ok(Some(event)) = decoder.next(&page) else {
            return;
        };
        let kind = match event.body {
            Body::Function(call) => LineKind::Function(call),
            Body::Entry(call) => LineKind::Open(call),
            Body::Exit(call) => LineKind::Leaf(call, Default::default()),
            Body::Return(call, outcome) => LineKind::Leaf(call, outcome),
            Body::Marker(context, length) => LineKind::Marker {
                context,
                length,
                depth: 0,
            },
            Body::TraceEvent(context, id) => LineKind::TraceEvent {
                context,
                id,
                depth: 0,
            },
            Body::Stack(context) | Body::Callers(context) => LineKind::Stack(context),
            Body::Skipped(calls) => LineKind::Skipped(calls),
            Body::TreePart(_) => {
                tree(decoder.payload(&page));
                continue;
            }
            _ => continue,
        };
        let line = TraceLine {
            cpu: decoder.header().cpu,
            time: event.time,
            task: event.task,
            previous_task: None,
            call_context: decoder.call_context(&page),
            return_address: decoder.return_address(&page),
            next_time: 0,
            kind,
        };
        let (payload, style) = (
            decoder.payload(&page),
            style(Layout::Flat, options("funcgraph-retval")),
        );
        let text = printed(|out| text::line(out, &line, payload, &style, &mut TableNames(&table)));
        let frames = if matches!(kind, LineKind::Stack(_)) {
            payload.len()
        } else {
            0
        };
        assert_eq!(
            text.matches(char::is_control).collect::<String>(),
            "\n".repeat(1 + frames)
        );
    }
    panic!("more events than words");
}

/// Escaped text has no control characters, and plain text is left alone.
pub fn escaped(bytes: &[u8]) {
    let text = printed(|out| out.escaped(bytes));
    assert!(!text.contains(char::is_control));
    assert_eq!(printed(|out| out.escaped(text.as_bytes())), text);
}
