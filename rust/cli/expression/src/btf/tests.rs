// SPDX-License-Identifier: MIT OR Apache-2.0

//! The types come from gcc and pahole, as a kernel's do.

use super::*;
use rftrace_file::Parameter;
use std::{path::Path, process::Command};
use tempfile::TempDir;

const SHARED: &str = "
    typedef long ssize_t; struct file { int fd; };
    enum mode { OFF = -1, ON = 1 }; enum wide { HUGE = 1ul << 40 };
    struct pair { long a, b; }; struct big { long a[3]; };";

const KERNEL: &str = "
    ssize_t vfs_read(const struct file *file, volatile unsigned char count, _Bool wait) { return 0; }
    void set(enum mode mode, enum wide wide, ...) {}
    struct big spread(struct pair pair, struct big big, int c, int d, struct pair late, short e, int f) { return big; }
    typedef union { struct pair halves; unsigned __int128 whole; } quad;
    void aligned(int a, quad quad, int b, struct pair pair, struct pair late, int c) {}
    int helper(void) { return 0; }";

const MODULE: &str = "
    struct own { int x; };
    ssize_t helper(struct own *own, enum mode mode) { return 0; }";

fn run(folder: &Path, line: &str) {
    let words: Vec<_> = line.split(' ').collect();
    let status = Command::new(words[0])
        .args(&words[1..])
        .current_dir(folder)
        .status();
    assert!(status.expect(line).success(), "{line}");
}

fn compiled() -> TempDir {
    let folder = TempDir::new().unwrap();
    let path = folder.path();
    fs::write(path.join("kernel.c"), [SHARED, KERNEL].concat()).unwrap();
    fs::write(path.join("module.c"), [SHARED, MODULE].concat()).unwrap();
    run(path, "gcc -g -c kernel.c module.c");
    run(path, "pahole --btf_encode_detached=vmlinux kernel.o");
    run(
        path,
        "pahole --btf_encode_detached=ext4 --btf_base=vmlinux module.o",
    );
    folder
}

fn signature(parameters: &[(&str, Type)], result: Type) -> Option<Signature> {
    let parameters = parameters.iter().cloned().map(|(name, kind)| Parameter {
        name: name.into(),
        kind,
    });
    Some(Signature {
        parameters: parameters.collect(),
        result,
        ..Signature::default()
    })
}

fn mode() -> Type {
    Type::Enum {
        bits: 32,
        values: vec![("OFF".into(), -1), ("ON".into(), 1)],
    }
}

const INT: Type = Type::Signed { bits: 32 };
const LONG: Type = Type::Signed { bits: 64 };

#[test]
fn each_register_has_its_type() {
    let folder = compiled();
    let mut types = Types::load_from(folder.path().into(), Architecture::X86_64);
    let read = [
        ("file", Type::Pointer),
        ("count", Type::Unsigned { bits: 8 }),
        ("wait", Type::Bool),
    ];
    assert_eq!(types.signature("", "vfs_read"), signature(&read, LONG));

    let wide = Type::Enum {
        bits: 64,
        values: vec![("HUGE".into(), 1 << 40)],
    };
    assert_eq!(
        types.signature("", "set"),
        signature(&[("mode", mode()), ("wide", wide)], Type::Void)
    );

    let spread = [
        ("result", Type::Pointer),
        ("pair", Type::Struct),
        ("pair", Type::Struct),
        ("c", INT),
        ("d", INT),
        ("e", Type::Signed { bits: 16 }),
    ];
    assert_eq!(
        types.signature("", "spread"),
        signature(&spread, Type::Struct)
    );
}

/// The expected registers are those that `aarch64-linux-gnu-gcc -S` reads the parameters from.
#[test]
fn arm64_has_its_own_convention() {
    let folder = compiled();
    let mut types = Types::load_from(folder.path().into(), Architecture::Arm64);
    let (pair, late, quad) = (
        ("pair", Type::Struct),
        ("late", Type::Struct),
        ("quad", Type::Struct),
    );
    let spread = [
        pair.clone(),
        pair.clone(),
        ("big", Type::Pointer),
        ("c", INT),
        ("d", INT),
        late.clone(),
        late,
        ("e", Type::Signed { bits: 16 }),
    ];
    assert_eq!(
        types.signature("", "spread"),
        signature(&spread, Type::Struct)
    );
    let aligned = [
        ("a", INT),
        ("", Type::Void),
        quad.clone(),
        quad,
        ("b", INT),
        pair.clone(),
        pair,
    ];
    assert_eq!(
        types.signature("", "aligned"),
        signature(&aligned, Type::Void)
    );
}

#[test]
fn a_module_has_its_own_functions_and_the_kernels_types() {
    let folder = compiled();
    let mut types = Types::load_from(folder.path().into(), Architecture::X86_64);
    assert_eq!(types.signature("", "helper"), signature(&[], INT));
    assert_eq!(
        types.signature("ext4", "helper"),
        signature(&[("own", Type::Pointer), ("mode", mode())], LONG)
    );
    assert_eq!(types.signature("ext4", "vfs_read"), None);
    assert_eq!(types.signature("no_btf", "helper"), None);
}

#[test]
fn of_a_clone_only_a_missing_result_is_certain() {
    let folder = compiled();
    let mut types = Types::load_from(folder.path().into(), Architecture::X86_64);
    assert_eq!(types.signature("", "vfs_read.isra.0"), None);
    assert_eq!(
        types.signature("", "set.part.0"),
        signature(&[], Type::Void)
    );
}

#[test]
fn damage_never_panics_and_a_short_file_is_refused() {
    let folder = compiled();
    let whole = fs::read(folder.path().join("vmlinux")).unwrap();
    for at in 0..whole.len() {
        assert!(Section::parse(whole[..at].to_vec(), None).is_none());
        for byte in [0, 1, 8, 0xff] {
            let mut bytes = whole.clone();
            bytes[at] = byte;
            let mut types = Types::new(PathBuf::new(), Architecture::Arm64, Some(bytes));
            for name in ["vfs_read", "set", "spread", "aligned"] {
                let registers = types
                    .signature("", name)
                    .map_or(0, |found| found.parameters.len());
                assert!(registers <= 8);
            }
            let mut signatures = crate::Signatures::from(types);
            let spread = signatures.signature("", "spread").unwrap_or_default();
            assert!(spread.arguments.len() <= whole.len());
        }
    }
}
