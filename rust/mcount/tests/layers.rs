// SPDX-License-Identifier: MIT OR Apache-2.0

//! The runtime's modules form layers, with no cycle, and with all assembly in the lowest.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

/// The lowest first.
const LAYERS: [&[&str]; 7] = [
    &["arch"],
    &["sys"],
    &["shared"],
    &["edges", "writer", "shadow_stack", "values"],
    &["tracker"],
    &["thread"],
    &["hooks"],
];

/// A path from the crate's root.
type Module = Vec<String>;
type Sources = BTreeMap<Module, String>;

fn read_sources(folder: &Path, parent: &[String], sources: &mut Sources) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let module = [parent, &[name.into()]].concat();
        if path.is_dir() {
            // `arch` re-exports the modules of its CPU's folder.
            let parent = if parent == ["arch"] { parent } else { &module };
            read_sources(&path, parent, sources);
        } else if path.extension().unwrap() == "rs" && module != ["lib"] {
            sources.insert(module, fs::read_to_string(path).unwrap());
        }
    }
}

/// Lists each word and each `a::b` path, with `a::{b, c}` taken apart, inside macros too.
fn collect_paths(tokens: TokenStream, prefix: &[String], paths: &mut Vec<Vec<String>>) {
    let (mut path, mut colons) = (prefix.to_vec(), 0);
    for token in tokens {
        match token {
            TokenTree::Punct(punct) if punct.as_char() == ':' => {
                colons += 1;
                continue;
            }
            TokenTree::Ident(word) => {
                if colons != 2 && path != prefix {
                    paths.push(path.clone());
                    path.truncate(prefix.len());
                }
                path.push(word.to_string());
            }
            TokenTree::Group(list) if colons == 2 && list.delimiter() == Delimiter::Brace => {
                collect_paths(list.stream(), &path, paths);
                path.truncate(prefix.len());
            }
            TokenTree::Group(group) => collect_paths(group.stream(), &[], paths),
            _ => {}
        }
        colons = 0;
    }
    paths.extend((path != prefix).then_some(path));
}

/// The file that a path in `module` leads into, unless it leads out of the crate.
fn resolve<'a>(path: &[String], module: &[String], sources: &'a Sources) -> Option<&'a Module> {
    let absolute = match path {
        [first, rest @ ..] if first == "crate" => rest.to_vec(),
        [first, rest @ ..] if first == "self" => [module, rest].concat(),
        [first, ..] if first == "super" => {
            let levels = path.iter().take_while(|word| *word == "super").count();
            [&module[..module.len() - levels], &path[levels..]].concat()
        }
        // A lone word may be the name in `mod name;`, which imports nothing.
        [_] => return None,
        _ => [module, path].concat(),
    };
    let files = sources.keys().filter(|file| absolute.starts_with(file));
    files.max_by_key(|file| file.len())
}

fn layer(module: &Module) -> usize {
    let found = LAYERS.iter().position(|it| it.contains(&&*module[0]));
    found.unwrap_or_else(|| panic!("{} is in no layer", module[0]))
}

fn violations(sources: &Sources) -> BTreeSet<String> {
    let (mut found, mut imports) = (BTreeSet::new(), BTreeSet::new());
    for (module, text) in sources {
        let (name, mut paths) = (module.join("::"), Vec::new());
        collect_paths(text.parse().unwrap(), &[], &mut paths);
        for path in paths {
            let is_cpu_specific =
                |word: &String| ["asm", "global_asm", "x86_64"].contains(&&**word);
            if layer(module) > 0 && path.iter().any(is_cpu_specific) {
                found.insert(format!("{name} depends on the CPU"));
            }
            if let Some(used) = resolve(&path, module, sources).filter(|&used| used != module) {
                if layer(used) > layer(module) {
                    found.insert(format!("{name} uses {}, above it", used.join("::")));
                }
                imports.insert((module, used));
            }
        }
    }
    // An import is in no cycle if nothing uses its user, or if what it uses uses nothing.
    loop {
        let (users, used): (BTreeSet<_>, BTreeSet<_>) = imports.iter().copied().unzip();
        let count = imports.len();
        imports.retain(|(from, to)| used.contains(from) && users.contains(to));
        if imports.len() == count {
            let name = |user: &&Module| format!("{} is in a cycle", user.join("::"));
            found.extend(users.iter().map(name));
            return found;
        }
    }
}

#[test]
fn the_runtime_is_layered() {
    let mut sources = Sources::new();
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    read_sources(&root, &[], &mut sources);
    for name in LAYERS.concat() {
        assert!(sources.contains_key(&vec![name.into()]), "{name}");
    }
    assert_eq!(violations(&sources), BTreeSet::new());
}

#[test]
fn the_check_finds_each_kind_of_violation() {
    let check = |files: &[(&str, &str)]| {
        let module = |name: &str| name.split("::").map(String::from).collect();
        let sources = files
            .iter()
            .map(|&(name, text)| (module(name), text.into()));
        Vec::from_iter(violations(&sources.collect()))
    };
    for text in [
        "use crate::{arch::x, thread::{self, Thread}};",
        "fn f() { crate::thread::start() }",
        "macro_rules! m { () => { $crate::thread::start() } }",
        "use super::thread::start;",
    ] {
        let found = check(&[("arch", ""), ("sys", text), ("thread", "")]);
        assert_eq!(found, ["sys uses thread, above it"], "{text}");
    }
    for text in [
        "use super::*;",
        "use super::Tracker;",
        "use crate::tracker::Tracker;",
    ] {
        let found = check(&[("tracker", "mod a; use a::A;"), ("tracker::a", text)]);
        assert_eq!(
            found,
            ["tracker is in a cycle", "tracker::a is in a cycle"],
            "{text}"
        );
        assert!(check(&[("tracker", "mod a;"), ("tracker::a", text)]).is_empty());
    }
    let found = check(&[("sys", "use core::arch::asm;")]);
    assert_eq!(found, ["sys depends on the CPU"]);
}
