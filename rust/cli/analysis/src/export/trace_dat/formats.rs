// SPDX-License-Identifier: MIT OR Apache-2.0

//! Each event's [`Format`], and how an [`Event`] is stored by that.

use crate::show::escaped;

const COMM_BYTES: usize = 16;
const MAX_TEXT_BYTES: usize = 2048;

/// The layout of an event, after the fields that all have.
pub(super) struct Format {
    pub(super) name: &'static str,
    id: u16,
    fields: &'static [(&'static str, usize)],
    print: &'static str,
}

const COMMON: [(&str, usize); 4] = [
    ("unsigned short common_type", 2),
    ("unsigned char common_flags", 1),
    ("unsigned char common_preempt_count", 1),
    ("int common_pid", 4),
];
pub(super) const FUNCTION: Format = Format {
    name: "function",
    id: 1,
    fields: &[("unsigned long ip", 8), ("unsigned long parent_ip", 8)],
    print: r#"" %ps <-- %ps", (void *)REC->ip, (void *)REC->parent_ip"#,
};
pub(super) const MARKER: Format = Format {
    name: "print",
    id: 5,
    fields: &[("unsigned long ip", 8), ("char buf[]", 0)],
    print: r#""%ps: %s", (void *)REC->ip, REC->buf"#,
};
pub(super) const EXIT: Format = Format {
    name: "funcgraph_exit",
    id: 10,
    fields: &[
        ("unsigned long func", 8),
        ("int depth", 4),
        ("unsigned int overrun", 4),
        ("unsigned long long calltime", 8),
        ("unsigned long long rettime", 8),
    ],
    print: r#""<-- %ps (%d)", (void *)REC->func, REC->depth"#,
};
pub(super) const ENTRY: Format = Format {
    name: "funcgraph_entry",
    id: 11,
    fields: &[("unsigned long func", 8), ("int depth", 4)],
    print: r#""--> %ps (%d)", (void *)REC->func, REC->depth"#,
};
pub(super) const STACK: Format = Format {
    name: "kernel_stack",
    id: 4,
    fields: &[("unsigned long caller[]", 0)],
    print: r#""=> %ps", (void *)REC->caller[0]"#,
};
/// KernelShark reads `next_pid`, `next_comm` and `prev_state`. trace-cmd finds a state by its place
/// in the list.
pub(super) const SWITCH: Format = Format {
    name: "sched_switch",
    id: 12,
    fields: &[
        ("pid_t prev_pid", 4),
        ("pid_t next_pid", 4),
        ("long prev_state", 8),
        ("int prev_prio", 4),
        ("int next_prio", 4),
        ("char prev_comm[16]", COMM_BYTES),
        ("char next_comm[16]", COMM_BYTES),
    ],
    print: concat!(
        r#""prev_comm=%s prev_pid=%d prev_state=%s ==> next_comm=%s next_pid=%d", "#,
        "REC->prev_comm, REC->prev_pid, REC->prev_state ? __print_flags(REC->prev_state, ",
        r#""|", { 1, "S" }, { 2, "D" }, { 4, "T" }, { 8, "t" }, { 16, "X" }) : "R", "#,
        "REC->next_comm, REC->next_pid",
    ),
};
pub(super) const WAKING: Format = Format {
    name: "sched_waking",
    id: 13,
    fields: &[
        ("pid_t pid", 4),
        ("char comm[16]", COMM_BYTES),
        ("char waker[]", 0),
    ],
    print: r#""comm=%s pid=%d waker=%s", REC->comm, REC->pid, REC->waker"#,
};

/// The kernel keeps these ids for ftrace's own events, so none of its trace events has one.
pub(super) const LAST_ID: u16 = WAKING.id;

/// An event without its time.
pub(super) struct Event<'a> {
    pub(super) format: &'a Format,
    pub(super) flags: u8,
    pub(super) tid: u32,
    /// The format's first fields, which are numbers, and the bytes of the others.
    pub(super) values: &'a [u64],
    pub(super) tail: &'a [u8],
}

impl<'a> Event<'a> {
    pub(super) fn new(format: &'a Format, tid: u32, values: &'a [u64]) -> Self {
        Self {
            format,
            flags: 0,
            tid,
            values,
            tail: &[],
        }
    }

    pub(super) fn append_to(&self, bytes: &mut Vec<u8>) {
        let common = [self.format.id.into(), self.flags.into(), 0, self.tid.into()];
        let fields = COMMON.iter().chain(self.format.fields);
        for (value, (_, size)) in common.iter().chain(self.values).zip(fields) {
            bytes.extend(&value.to_le_bytes()[..*size]);
        }
        bytes.extend(self.tail);
    }
}

/// A task's name as a field.
pub(super) fn comm(name: &str) -> [u8; COMM_BYTES] {
    let (name, mut field) = (escaped(name), [0; COMM_BYTES]);
    let name = cut(&name, COMM_BYTES - 1);
    field[..name.len()].copy_from_slice(name);
    field
}

/// The start of `text` that fits an event.
pub(super) fn text(text: &str) -> &[u8] {
    cut(text, MAX_TEXT_BYTES)
}

fn cut(text: &str, limit: usize) -> &[u8] {
    let length = (0..=limit.min(text.len())).rfind(|&it| text.is_char_boundary(it));
    &text.as_bytes()[..length.unwrap_or(0)]
}

impl Format {
    pub(super) fn text(&self) -> String {
        let (common, own) = (fields(&COMMON, 0), fields(self.fields, 8));
        format!(
            "name: {}\nID: {}\nformat:\n{common}\n{own}\nprint fmt: {}\n",
            self.name, self.id, self.print
        )
    }
}

fn fields(list: &[(&str, usize)], mut offset: usize) -> String {
    let mut text = String::new();
    for (field, size) in list {
        let signed = u8::from(
            ["int ", "pid_t ", "long "]
                .iter()
                .any(|it| field.starts_with(it)),
        );
        text += &format!("\tfield:{field};\toffset:{offset};\tsize:{size};\tsigned:{signed};\n");
        offset += size;
    }
    text
}
