// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Names`] resolves the ids in records to functions. An id stands for a *site*, of which a
//! function can have many: one for each load of its module, or for each place that calls it.

mod cache;
mod lines;
mod role;

pub(crate) use cache::LoadEpoch;
pub use lines::ShownLines;
pub(crate) use role::Role;

use crate::{
    demangled,
    muting::{MutedFunctions, MutedSpan},
    show::escaped,
    trace_events::EventFormats,
    values::{self, Value},
};
use rftrace_file::{CallSite, Cost, Object, Signature, Source, Space, Symbol};
use rftrace_format::{
    address::TextBase,
    demangle::{rust_path, PathBuffer},
    record::ReturnAddress,
};
use rustc_hash::FxHashMap;
use std::{collections::BTreeMap, ops::Range, rc::Rc};

/// What tells one function from another.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Identity {
    pub(crate) name: String,
    /// Its module, program or library; empty for the kernel itself.
    pub(crate) object: String,
    pub(crate) source: Option<Source>,
    pub(crate) is_user: bool,
}

pub(crate) struct Function {
    pub(crate) identity: Identity,
    /// The name with its module, or in its short form, safe to print.
    pub(crate) label: Rc<str>,
    pub(crate) muted: Option<MutedSpan>,
}

#[derive(Clone, Default)]
pub(crate) struct Site {
    pub(crate) signature: Option<Signature>,
    pub(crate) called_from: Option<CallSite>,
    /// For a call in the kernel, its return address and where that lies in the source.
    from: Option<ReturnAddress>,
    pub(crate) place: Option<Rc<rftrace_debuginfo::CallSite>>,
}

/// A resolved id: its site and its function, as indexes into [`Names`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct FunctionRef {
    pub(crate) site: u32,
    pub(crate) function: u32,
    pub(crate) role: Role,
    /// For [`Names::cost`].
    cost: u8,
    /// The id in its record.
    pub(crate) id: u32,
}

impl FunctionRef {
    /// A placeholder. No record has its id.
    pub(crate) const NONE: Self = Self {
        site: 0,
        function: 0,
        role: Role::Ordinary,
        cost: u8::MAX,
        id: 1,
    };
}

/// The functions seen so far, numbered from 0, and the symbols to find more in.
#[derive(Default)]
pub(crate) struct Names {
    pub(crate) functions: Vec<Function>,
    pub(crate) sites: Vec<Site>,
    pub(crate) muted_functions: MutedFunctions,
    pub(crate) trace_events: EventFormats,
    /// Whether the trace tells sleep and interrupts by itself, as the scheduler's records, captured
    /// trees and a call graph do. If not, they are guessed from names. Set it before the first
    /// look-up.
    pub(crate) has_time_parts: bool,
    /// Whether a program's streams tell its sleep.
    pub(crate) has_sleep_records: bool,
    /// The different costs of a program's calls, unless those are left in.
    costs: Vec<Cost>,
    short_forms: FxHashMap<String, String>,
    /// Whether a function that [`Role::Sleeps`] has been seen.
    pub(crate) has_scheduler: bool,
    /// What turns the kernel's ids into addresses.
    pub(crate) text_base: TextBase,
    objects: BTreeMap<(Space, u64, String), Object>,
    /// When objects came and went, in order. Between two of these an address keeps its name.
    changes: Vec<u64>,
    cache: cache::IdCache,
    lines: Option<Box<lines::Lines>>,
    by_address: FxHashMap<(Space, u64), (FunctionRef, Range<u64>)>,
    by_identity: FxHashMap<Identity, u32>,
    by_text: FxHashMap<String, FunctionRef>,
}

impl Names {
    /// Takes a piece of an object. [`Self::sort`] must follow the last.
    pub(crate) fn add(&mut self, mut piece: Object) {
        self.changes
            .extend([Some(piece.since), piece.until].into_iter().flatten());
        if let (Space::KERNEL, Some(base)) = (piece.space, piece.text_base) {
            self.text_base = TextBase(base);
        }
        let key = (piece.space, piece.since, piece.name.clone());
        if let Some(mut earlier) = self.objects.remove(&key) {
            earlier.symbols.append(&mut piece.symbols);
            piece.symbols = earlier.symbols;
            piece.until = piece.until.or(earlier.until);
            piece.text_address = piece.text_address.or(earlier.text_address);
            piece.debug_package = piece.debug_package.or(earlier.debug_package);
            if piece.build_id.is_empty() {
                piece.build_id = earlier.build_id;
            }
        }
        self.objects.insert(key, piece);
    }

    pub(crate) fn sort(&mut self) {
        self.changes.sort_unstable();
        self.changes.dedup();
        for object in self.objects.values_mut() {
            object.symbols.sort_by_key(|symbol| symbol.address);
        }
    }

    fn user_symbols(&self) -> impl Iterator<Item = &Symbol> {
        let objects = self.objects.values().filter(|it| it.space != Space::KERNEL);
        objects.flat_map(|object| &object.symbols)
    }

    /// Gives a program's functions short labels. Call it before the first look-up.
    pub(crate) fn shorten(&mut self) {
        let callers = self
            .user_symbols()
            .filter_map(|it| Some(&*it.called_from.as_ref()?.function));
        let names = self.user_symbols().map(|it| &*it.name).chain(callers);
        self.short_forms = demangled::distinct_short_forms(names);
    }

    /// The name of a program's function as it is shown.
    pub(crate) fn shown<'a>(&'a self, name: &'a str) -> &'a str {
        self.short_forms.get(name).map_or(name, |short| short)
    }

    /// Notes the costs of a program's calls, unless they are left in, and says whether it has any. Call
    /// it before the first look-up.
    pub(crate) fn find_costs(&mut self, is_raw: bool) -> bool {
        let mut costs = Vec::new();
        for cost in self.user_symbols().filter_map(|it| it.cost) {
            if costs.len() < u8::MAX.into() && !costs.contains(&cost) {
                costs.push(cost);
            }
        }
        let has_any = !costs.is_empty();
        self.costs = if is_raw { Vec::new() } else { costs };
        has_any
    }

    /// What tracing adds to a call of a program's function.
    #[inline(always)]
    pub(crate) fn cost(&self, func: FunctionRef) -> Cost {
        self.costs
            .get(usize::from(func.cost))
            .copied()
            .unwrap_or_default()
    }

    /// Whether the trace tells sleep, and which part of that was spent waiting for a CPU.
    pub(crate) fn knows_sleep_parts(&self) -> bool {
        self.has_time_parts || self.has_sleep_records
    }

    /// The kernel itself, without its modules.
    pub(crate) fn kernel(&mut self) -> Option<&mut Object> {
        let mut objects = self.objects.values_mut();
        objects.find(|object| object.space == Space::KERNEL && object.name.is_empty())
    }

    pub(crate) fn function(&self, function: u32) -> &Function {
        &self.functions[function as usize]
    }

    pub(crate) fn site(&self, site: u32) -> &Site {
        &self.sites[site as usize]
    }

    /// What a call of `func` returned in `register`, or as the `fetched` words.
    pub(crate) fn result(
        &self,
        func: FunctionRef,
        register: u64,
        fetched: Option<&[u64]>,
    ) -> Option<Value> {
        let (identity, signature) = (
            &self.function(func.function).identity,
            self.site(func.site).signature.as_ref(),
        );
        if identity.is_user {
            values::result_in_program(register, fetched.unwrap_or_default(), signature?)
        } else {
            values::result_of(&identity.name, register, signature)
        }
    }

    /// What was at `address` at `time`.
    #[inline]
    pub(crate) fn at(&mut self, space: Space, address: u64, time: u64) -> FunctionRef {
        match self.by_address.get(&(space, address)) {
            Some((func, valid)) if valid.contains(&time) => *func,
            _ => self.look_up(space, address, time),
        }
    }

    /// The kernel function that ftrace prints as `name` or `name [module]`.
    pub(crate) fn of_text(&mut self, text: &str) -> FunctionRef {
        if let Some(func) = self.by_text.get(text) {
            return *func;
        }
        let with_module = text
            .strip_suffix(']')
            .and_then(|text| text.rsplit_once(" ["));
        let (name, module) = with_module.unwrap_or((text, ""));
        let func = self.new_site(Space::KERNEL, module.into(), Symbol::new(0, 0, name));
        self.by_text.insert(text.into(), func);
        func
    }

    /// Each function's label, with its file or object added where several have the same.
    pub(crate) fn distinct_labels(&self) -> Vec<String> {
        let mut uses = FxHashMap::<&str, u32>::default();
        for function in &self.functions {
            *uses.entry(&function.label).or_default() += 1;
        }
        let label = |Function {
                         identity, label, ..
                     }: &Function| match &identity.source {
            _ if uses[&**label] == 1 || !identity.is_user => label.to_string(),
            Some(source) => format!("{label} [{}]", file_and_line(source)),
            None => format!("{label} [{}]", escaped(&identity.object)),
        };
        self.functions.iter().map(label).collect()
    }

    /// [`Self::distinct_labels`], with when each function was muted, for formats that have no other
    /// place to say that.
    pub(crate) fn labels_with_muting(&self) -> Vec<String> {
        let label = |(label, function): (String, &Function)| match function.muted {
            Some(span) => format!("{label} [{span}]"),
            None => label,
        };
        let labels = self.distinct_labels().into_iter();
        labels.zip(&self.functions).map(label).collect()
    }

    /// The symbol that `address` lay in at `time`, and its object.
    pub(crate) fn symbol(
        &self,
        space: Space,
        address: u64,
        time: u64,
    ) -> Option<(&Object, &Symbol)> {
        let loaded = self
            .objects
            .range((space, 0, String::new())..)
            .map(|(_, object)| object);
        loaded
            .take_while(|object| object.space == space && object.since <= time)
            .filter(|object| object.until.is_none_or(|until| time < until))
            .filter_map(|object| Some((object, symbol_at(object, address)?)))
            .last()
    }

    /// The label of the kernel function that began at `address` at `time`.
    pub(crate) fn of_function_pointer(&self, address: u64, time: u64) -> Option<String> {
        let (object, symbol) = self.symbol(Space::KERNEL, address, time)?;
        (symbol.address == address).then(|| label(&symbol.name, &object.name, false))
    }

    #[cold]
    fn look_up(&mut self, space: Space, address: u64, time: u64) -> FunctionRef {
        let (object, symbol) = match self.symbol(space, address, time) {
            Some((object, symbol)) => (object.name.clone(), symbol.clone()),
            None => (
                String::new(),
                Symbol::new(address, 1, format!("{address:#x}")),
            ),
        };
        let next = self.changes.partition_point(|&change| change <= time);
        let since = next.checked_sub(1).map_or(0, |last| self.changes[last]);
        let until = self.changes.get(next).copied().unwrap_or(u64::MAX);

        let earlier = self
            .by_address
            .get(&(space, address))
            .map(|(func, _)| *func);
        let mut func = self.new_site(space, object, symbol);
        if let Some(same) = earlier.filter(|earlier| earlier.function == func.function) {
            self.sites.pop();
            func = same;
        }
        self.by_address
            .insert((space, address), (func, since..until));
        func
    }

    fn new_site(&mut self, space: Space, object: String, symbol: Symbol) -> FunctionRef {
        let Symbol {
            name,
            source,
            called_from,
            signature,
            cost,
            ..
        } = symbol;
        let is_user = space != Space::KERNEL;
        // Callers in a file, and all in ftrace's text, are named as the kernel names them.
        let name = match rust_path(name.as_bytes(), &mut [0; size_of::<PathBuffer>()]) {
            Some(path) if !is_user => String::from_utf8_lossy(path).into(),
            _ => name,
        };
        let role = if is_user {
            Role::Ordinary
        } else {
            Role::of(&name, self.has_time_parts)
        };
        self.has_scheduler |= role == Role::Sleeps;
        let identity = Identity {
            name,
            object,
            source,
            is_user,
        };
        let name = self
            .short_forms
            .get(&identity.name)
            .filter(|_| is_user)
            .cloned();
        let function = *self
            .by_identity
            .entry(identity)
            .or_insert_with_key(|identity| {
                self.functions.push(Function {
                    identity: identity.clone(),
                    label: label(
                        name.as_ref().unwrap_or(&identity.name),
                        &identity.object,
                        is_user,
                    )
                    .into(),
                    muted: self.muted_functions.of(identity),
                });
                self.functions.len() as u32 - 1
            });
        self.sites.push(Site {
            signature,
            called_from,
            ..Site::default()
        });
        FunctionRef {
            site: self.sites.len() as u32 - 1,
            function,
            role,
            cost: self
                .costs
                .iter()
                .position(|&it| Some(it) == cost)
                .map_or(u8::MAX, |it| it as u8),
            ..FunctionRef::NONE
        }
    }
}

/// A function's name, with its module if it is in one, safe to print.
pub(crate) fn label(name: &str, object: &str, is_user: bool) -> String {
    if is_user || object.is_empty() {
        escaped(name).into()
    } else {
        format!("{} [{}]", escaped(name), escaped(object))
    }
}

fn symbol_at(object: &Object, address: u64) -> Option<&Symbol> {
    let after = object
        .symbols
        .partition_point(|symbol| symbol.address <= address);
    let symbol = object.symbols[..after].last()?;
    (address - symbol.address < symbol.size).then_some(symbol)
}

/// `file:line`, safe to print.
pub(crate) fn file_and_line(source: &Source) -> String {
    match source.line {
        0 => escaped(&source.file).into(),
        line => format!("{}:{line}", escaped(&source.file)),
    }
}
