// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Rust's symbols as paths.

use rftrace_format::demangle::rust_path;

fn path(symbol: &str) -> Option<String> {
    let mut buffer = [0; 256];
    rust_path(symbol.as_bytes(), &mut buffer).map(|path| String::from_utf8_lossy(path).into())
}

#[test]
fn symbols_become_paths() {
    let sample = include_str!("samples/rust-symbols.txt");
    assert!(sample.lines().count() > 10);
    for line in sample.lines() {
        let (expected, symbol) = line.split_once(' ').unwrap();
        assert_eq!(path(symbol).as_deref(), Some(expected), "{symbol}");
    }
}

#[test]
fn other_names_are_left_alone() {
    let deep = format!("_R{}C1a{}", "Nv".repeat(99), "1b".repeat(99));
    let long = format!("_RC300{}", "a".repeat(300));
    // Then: cut short, not in ASCII, with a space, and one that refers to itself.
    let others = [
        "vfs_read",
        "_Reserved",
        "_R",
        "_RNvC1a9b",
        "_RCu3a_b",
        "_RC3a b",
        "_RB_",
    ];
    for name in others.into_iter().chain([&*deep, &*long]) {
        assert_eq!(path(name), None, "{name}");
    }
}
