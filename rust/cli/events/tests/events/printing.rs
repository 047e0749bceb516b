// SPDX-License-Identifier: MIT OR Apache-2.0

//! `print fmt`, by the rules of C and of the kernel's `vsnprintf`.

use crate::properties::{SmallKernel, FUNCTION, STRING};
use rftrace_events::{Constants, Entry, Format, Reference};

pub const LAYOUT: &str = "name: sample
ID: 7
format:
\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;
\tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;

\tfield:int minus;\toffset:8;\tsize:4;\tsigned:1;
\tfield:u16 port;\toffset:12;\tsize:2;\tsigned:0;
\tfield:s8 small;\toffset:14;\tsize:1;\tsigned:1;
\tfield:void * site;\toffset:16;\tsize:8;\tsigned:0;
\tfield:const char * what;\toffset:24;\tsize:8;\tsigned:0;
\tfield:char comm[4];\toffset:32;\tsize:4;\tsigned:0;
\tfield:__data_loc char[] name;\toffset:36;\tsize:4;\tsigned:0;
\tfield:__rel_loc u16[] list;\toffset:40;\tsize:4;\tsigned:0;
\tfield:__u8 peer[sizeof(struct sockaddr_in6)];\toffset:44;\tsize:24;\tsigned:0;

print fmt: ";

const FIELDS: &str = "minus=-2 port=13568 small=-1 site=0xffffffffc0001010 what=constant \
    comm=cat name=eth0 list={1,515} peer={10,0,0,80,127,0,0,1,254,128,0,0,0,0,0,0,0,0,0,0,0,0,0,1}";

pub fn event() -> Vec<u8> {
    [
        &[7, 0, 0, 0, 9, 0, 0, 0][..],
        &(-2_i32).to_le_bytes(),
        &[0, 53, 0xff, 0],
        &(FUNCTION + 0x10).to_le_bytes(),
        &STRING.to_le_bytes(),
        b"cat\0",
        &[68, 0, 5, 0],
        &[29, 0, 4, 0],
        &[10, 0, 0, 80, 127, 0, 0, 1],
        &[0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1],
        b"eth0\0",
        &[1, 0, 3, 2],
    ]
    .concat()
}

fn format(print: &str) -> Format {
    let constants = Constants::from([("KNOWN".into(), -2)]);
    Format::parse("group", &format!("{LAYOUT}{print}\n"), &constants).unwrap()
}

fn text(print: &str) -> String {
    format(print).describe(Entry::new(&event()).unwrap(), &SmallKernel)
}

/// Each line is a `print fmt`, ` => ` and its text.
fn check(cases: &str) {
    for case in cases.trim().lines() {
        let (print, expected) = case.trim().split_once(" => ").unwrap();
        assert_eq!(text(print), expected, "{print}");
    }
}

#[test]
fn integers_have_the_types_of_c() {
    check(
        r#"
        "%d %u %lu %hhx", REC->minus, REC->minus, (u64)REC->minus, REC->minus => -2 4294967294 18446744073709551614 fe
        "%d %d %d", REC->minus < 1, REC->minus < 1U, REC->minus < 1L => 1 0 1
        "%d %u %d", REC->minus >> 1, (unsigned)REC->minus >> 1, (REC)->small / 2 => -1 2147483647 0
        "%d %d %d", 1 + 2 * 3 << 1 | 1, 10 - 3 - 2, -7 % 4 => 15 5 -3
        "%ld %ld", 1 ? REC->minus : 0U, 1 ? REC->minus : 0 => 4294967294 -2
        "%lx %lx %d", ~0xffffffff + 0UL, ~4294967295, (bool)REC->port => 0 ffffffff00000000 1
        "%d %d %c", 0 && 1 / 0, !REC->site || 010 == 8, REC->port ? 'y' : 'n' => 0 1 y
        "%u %zu %zu", __builtin_constant_p(REC->port) ? 0 : __fswab16(REC->port), sizeof(u16), sizeof(REC->comm) => 53 2 4
        "%d %d", REC->peer[3], ((u16 *)__get_rel_dynamic_array(list))[1] => 80 515
        "#,
    );
}

#[test]
fn conversions_are_the_kernels() {
    check(
        r#"
        "%#x %#o %#06x %+d", 0, 8, 255, 3 => 0x0 010 0x00ff +3
        "[%5d|%-5d|%05d|%5.3d|%*d]", -2, -2, -2, -2, -3, 1 => [   -2|-2   |-0002| -002|1  ]
        "[%5s|%-5s|%.2s|%.*s] 100%%", REC->comm, "a" "b", __get_str(name), 1, REC->what => [  cat|ab   |et|c] 100%
        "name="%s", at "%s"", REC->comm, (char *)0 => name="cat", at "(null)"
        "\"%s\"", REC->comm => "cat"
        "nothing",  => nothing
        "#,
    );
}

#[test]
fn pointers_are_shown_by_their_extension() {
    check(
        r#"
        "%pS %ps %pS", REC->site, REC->site, (void *)16 => probe+0x10/0x80 [driver] probe [driver] 0x10
        "%p %pe", (void *)16, (void *)(long)REC->minus => 0000000000000010 -ENOENT
        "%pI4 %pI6c %pISpc", REC->peer + 4, &REC->peer[8], REC->peer => 127.0.0.1 fe80::1 [fe80::1]:80
        "%pM %*phN", REC->peer, 2, &REC->port => 0a:00:00:50:7f:00 0035
        "%pU %pUl", REC->peer, REC->peer => 0a000050-7f00-0001-fe80-000000000000 5000000a-007f-0100-fe80-000000000000
        "#,
    );
    let (format, event) = (
        format(r#""%s %ps %s", REC->comm, REC->site, REC->what"#),
        event(),
    );
    assert_eq!(
        Vec::from_iter(format.references(Entry::new(&event).unwrap())),
        [
            Reference::Symbol(FUNCTION + 0x10),
            Reference::String(STRING)
        ]
    );
}

#[test]
fn helpers_name_numbers_and_list_arrays() {
    check(
        r#"
        "%s", __print_symbolic(REC->minus, { 1, "A" }, { KNOWN, "B" }, { UNKNOWN, "C" }) => B
        "%s", __print_symbolic(5, { 1, "A" }, { -1, ((void *)0) }, { 5, "B" }) => 0x5
        "%s", __print_flags(0x17, "|", { 3, "AB" }, { 1, "A" }, { (gfp_t)1 << 2, "C" }) => AB|C|0x10
        "[%s]", __print_flags(0, "|", { 0, "NONE" }) => []
        "%s", __print_array(__get_rel_dynamic_array(list), __get_rel_dynamic_array_len(list) / 2, 2) => {0x1,0x203}
        "%s %s", __print_hex(REC->comm, 2), __get_rel_cpumask(list) => 63 61 02030001
        "#,
    );
}

#[test]
fn what_cannot_be_known_gives_the_fields() {
    for print in [
        r#""%s", __print_symbolic(REC->minus, { UNKNOWN, "C" }, { -2, "B" })"#,
        r#""%u", jiffies_to_msecs(REC->port)"#,
        r#""%d", (unknown_t) -REC->port"#,
        r#""%p", (struct page *)REC->site + 1"#,
        r#""%d", ({ int x = REC->port; x; })"#,
        r#""%s", (char *)REC->site"#,
        r#""%pD", REC->site"#,
        r#""%d %d", REC->port"#,
        r#""%d", REC->port / 0"#,
        r#""%d", 1 << 32"#,
        r#""%d", REC->comm[4]"#,
        r#""%*d", 100000000, 1"#,
    ] {
        assert_eq!(text(print), FIELDS, "{print}");
    }
    let unknown = format(r#""%d", KNOWN + UNKNOWN"#);
    assert_eq!(unknown.unknown_names(), ["UNKNOWN"]);
}

#[test]
fn a_field_that_a_short_event_lacks_is_unknown() {
    let text = format(r#""%s", __get_str(name)"#)
        .describe(Entry::new(&event()[..40]).unwrap(), &SmallKernel);
    assert!(text.ends_with("comm=cat name=? list=? peer=?"), "{text}");
}
