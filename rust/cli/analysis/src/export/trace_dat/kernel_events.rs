// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`KernelEvents`] has what the header needs for the kernel's own trace events, which are copied
//! as they are.

use super::{
    formats::{Format, LAST_ID, SWITCH, WAKING},
    ring::MAX_EVENT_BYTES,
};
use crate::{names::Names, show::escaped, trace_events::TraceEvent};
use std::collections::BTreeMap;

const SCHED: &str = "sched";

#[derive(Default)]
pub(super) struct KernelEvents {
    /// Whether the kernel's `sched_switch` and `sched_waking` stand in place of the export's own.
    pub(super) has_switches: bool,
    pub(super) has_wakings: bool,
    /// Whether the export writes its own, where they do not.
    has_sched_records: bool,
    /// The functions that the events name, and their ends, by their real addresses.
    pub(super) symbols: BTreeMap<u64, Option<String>>,
}

fn is(format: &rftrace_events::Format, own: &Format) -> bool {
    format.group == SCHED && format.name == own.name
}

impl KernelEvents {
    /// The kernel's scheduler events cover all tasks. But once some are left out, the rest would
    /// give CPUs to tasks that have left them. So they are taken only if `is_everything` is selected.
    pub(super) fn new(names: &Names, has_sched_records: bool, is_everything: bool) -> Self {
        let has = |own| is_everything && names.trace_events.formats().any(|it| is(it, own));
        Self {
            has_switches: has(&SWITCH),
            has_wakings: has(&WAKING),
            has_sched_records,
            symbols: BTreeMap::new(),
        }
    }

    /// Whether the file can hold `event` as it is.
    pub(super) fn admit(&mut self, event: TraceEvent, names: &Names) -> bool {
        if !self.has_format(event.format) || event.entry.bytes().len() > MAX_EVENT_BYTES {
            return false;
        }
        for symbol in event.symbols(names) {
            let name = self.symbols.entry(symbol.address).or_default();
            name.get_or_insert_with(|| escaped(symbol.name).into());
            let end = symbol.address.saturating_add(symbol.size);
            self.symbols.entry(end).or_default();
        }
        true
    }

    /// The texts of the formats, by their systems.
    pub(super) fn systems(&self, names: &Names) -> BTreeMap<String, Vec<String>> {
        let formats = names.trace_events.formats();
        let formats = formats.filter(|format| self.has_format(format));
        let formats = formats.map(|format| (escaped(&format.group).into(), format.text.clone()));
        // KernelShark's plugin needs both formats, whether there are such events or not.
        let own = [(SWITCH, self.has_switches), (WAKING, self.has_wakings)].into_iter();
        let own = own.filter(|&(_, is_replaced)| self.has_sched_records && !is_replaced);
        let mut systems = BTreeMap::<String, Vec<_>>::new();
        for (system, text) in formats.chain(own.map(|(it, _)| (SCHED.into(), it.text()))) {
            systems.entry(system).or_default().push(text);
        }
        systems
    }

    fn has_format(&self, format: &rftrace_events::Format) -> bool {
        let is_doubled = (is(format, &SWITCH) && !self.has_switches)
            || (is(format, &WAKING) && !self.has_wakings);
        format.id > LAST_ID && !(is_doubled && self.has_sched_records)
    }
}

/// The constant strings that events point to, as in `printk_formats`.
pub(super) fn strings(names: &Names) -> String {
    (names.trace_events.strings()).fold(String::new(), |lines, (address, text)| {
        lines + &format!("{address:#x} : \"{}\"\n", escaped(text))
    })
}
