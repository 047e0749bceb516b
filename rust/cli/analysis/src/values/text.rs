// SPDX-License-Identifier: MIT OR Apache-2.0

//! Captured bytes as text. They can end neither their own delimiters nor a comment around them, and
//! cannot steer a terminal.

use crate::show::is_unsafe;
use rftrace_format::fetch::Cut;
use std::fmt::Write;

/// `"text"`, with `...` outside the quotes on the side where it was cut.
pub(super) fn quoted(bytes: &[u8], cut: Cut) -> String {
    marked(format!("\"{}\"", escape(bytes, &[])), cut)
}

/// `<text>`, with `...` inside the brackets on the side where it was cut.
pub(super) fn bracketed(bytes: &[u8], cut: Cut, suffix: &str) -> String {
    format!("<{}{suffix}>", marked(escape(bytes, &['<', '>']), cut))
}

fn marked(text: String, cut: Cut) -> String {
    match cut {
        Cut::Nothing => text,
        Cut::Start => format!("...{text}"),
        Cut::End => format!("{text}..."),
    }
}

fn escape(bytes: &[u8], delimiters: &[char]) -> String {
    let mut text = String::new();
    let add_bytes = |text: &mut String, bytes: &[u8]| {
        for byte in bytes {
            let _ = write!(text, "\\x{byte:02x}");
        }
    };
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                '"' | '\\' => text.extend(['\\', c]),
                '\n' => text += "\\n",
                '\t' => text += "\\t",
                _ if is_unsafe(c)
                    || delimiters.contains(&c)
                    || (c == '/' && text.ends_with('*')) =>
                {
                    add_bytes(&mut text, c.encode_utf8(&mut [0; 4]).as_bytes())
                }
                _ => text.push(c),
            }
        }
        add_bytes(&mut text, chunk.invalid());
    }
    text
}

#[test]
fn captured_text_stays_text() {
    let hostile = b"a\"\\\n\x1b[2J*/<\xff\xc3\xa9\xe2\x80\xae>";
    assert_eq!(
        quoted(hostile, Cut::End),
        r#""a\"\\\n\x1b[2J*\x2f<\xffé\xe2\x80\xae>"..."#
    );
    assert_eq!(bracketed(b"/<a>", Cut::Start, "-1"), r"<.../\x3ca\x3e-1>");
}
