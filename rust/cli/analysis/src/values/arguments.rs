// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Recorded`] is what a trace has of one call's arguments. It chooses which to print.

use super::{formats::Inputs, typed};
use crate::show::escaped;
use rftrace_file::{
    arguments::{Argument, Format, Input, Role},
    Signature, Type,
};
use rftrace_format::fetch::{Label, Value, Values};

/// The name of the code at an address, safe to print.
pub(crate) type CodeNames<'a> = &'a dyn Fn(u64) -> Option<String>;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Recorded<'a> {
    /// Empty if they were not recorded.
    pub(crate) registers: &'a [u64],
    /// The words of its fetched values.
    pub(crate) values: &'a [u64],
}

/// One argument. Both texts are safe to print.
pub(crate) struct Item {
    /// Empty if it has none.
    pub(crate) name: String,
    pub(crate) text: String,
    pub(crate) role: Role,
}

impl Item {
    fn new(name: &str, text: String, role: Role) -> Self {
        let name = escaped(name).into();
        Self { name, text, role }
    }

    fn rest() -> Self {
        Self::new("", "...".into(), Role::Parameter)
    }
}

/// What stands between a call's parentheses. A system call's arguments go without their names.
pub(crate) fn joined(items: impl IntoIterator<Item = Item>) -> String {
    let mut all = String::new();
    for Item { name, text, role } in items {
        if !all.is_empty() {
            all += ", ";
        }
        if !name.is_empty() && role != Role::Syscall {
            all.extend([&name, "="]);
        }
        all += &text;
    }
    all
}

impl<'a> Recorded<'a> {
    pub(crate) fn items(self, signature: Option<&Signature>, code: CodeNames) -> Vec<Item> {
        if self.registers.is_empty() && self.values.is_empty() {
            return Vec::new();
        }
        let described = signature.map_or(&[][..], |it| &it.arguments);
        let fetched = |role| {
            let all = described.iter().filter(move |it| it.role == role);
            all.filter(|it| self.has_value(it) && !self.is_ignored(it))
                .map(|it| self.item(it, code))
        };
        let mut items = Vec::from_iter(fetched(Role::Syscall));
        if items.is_empty() {
            let parameters = described.iter().filter(|it| it.role == Role::Parameter);
            if self.registers.is_empty() {
                // A threshold keeps a call's values, but not its registers.
                items.extend(fetched(Role::Parameter));
                if (1..parameters.count()).contains(&items.len()) {
                    items.push(Item::rest());
                }
            } else {
                items.extend(parameters.map(|it| self.item(it, code)));
            }
        }
        if items.is_empty() && !self.registers.is_empty() {
            items = self.register_items(signature);
        }
        items.extend(fetched(Role::Shown));

        // Those of a program that was written by hand, or by another command.
        let is_described = |label| {
            described
                .iter()
                .any(|it| it.inputs.contains(&Input::Label(label)))
        };
        let others = Values(self.values).filter(|(label, _)| !is_described(*label));
        items.extend(others.map(|(label, value)| {
            let text = Inputs(&[Some(value)]).text(&Format::Untyped, code);
            Item::new(&format!("#{label:x}"), text, Role::Shown)
        }));
        items
    }

    fn register_items(self, signature: Option<&Signature>) -> Vec<Item> {
        let item = |name, text| Item::new(name, text, Role::Parameter);
        // Without BTF, a function can have a signature for the sake of its values alone.
        let is_typed = |it: &&Signature| it.arguments.is_empty() || it.result != Type::Unknown;
        let Some(Signature { parameters, .. }) = signature.filter(is_typed) else {
            return Vec::from_iter(self.registers.iter().map(|it| item("", format!("{it:#x}"))));
        };
        let used = parameters.iter().zip(self.registers);
        let used = used.filter(|(parameter, _)| parameter.kind != Type::Void);
        let mut items =
            Vec::from_iter(used.map(|(it, &register)| item(&it.name, typed(register, &it.kind))));
        if parameters.len() > self.registers.len() && !items.is_empty() {
            items.push(Item::rest());
        }
        items
    }

    fn value(self, label: Label) -> Option<Value<'a>> {
        Values(self.values).find_map(|(it, value)| (it == label).then_some(value))
    }

    fn has_value(self, argument: &Argument) -> bool {
        let is_there =
            |input: &Input| matches!(*input, Input::Label(it) if self.value(it).is_some());
        argument.inputs.iter().any(is_there)
    }

    /// Whether it is a mode that its call does not look at.
    fn is_ignored(self, argument: &Argument) -> bool {
        matches!((&argument.format, &*argument.inputs), (Format::Mode, &[_, Input::Label(is_used)])
            if self.value(is_used) == Some(Value::Integer(0)))
    }

    pub(super) fn item(self, argument: &Argument, code: CodeNames) -> Item {
        let inputs = Vec::from_iter(argument.inputs.iter().map(|input| match *input {
            Input::Register(index) => {
                (self.registers.get(usize::from(index)).copied()).map(Value::Integer)
            }
            Input::Label(label) => self.value(label),
        }));
        let text = Inputs(&inputs).text(&argument.format, code);
        Item::new(&argument.name, text, argument.role)
    }
}
