// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Symbolizer`] answers the runtime's questions about code, and names the call sites.

mod objects;

use crate::{
    binary::{Binary, Function},
    options::Run,
    shared::{self, SessionMemory},
    sites::{self, NewSites},
    stream_writer::SPACE,
    values,
};
use anyhow::{Context, Result};
use objects::Objects;
use rftrace_analysis::{
    demangled,
    show::{escaped, listed},
};
use rftrace_file::{CallSite, Note, Signature, Source, Symbol};
use rftrace_session::{Boundary, CodeAddress, Session, Site, Span, RUNTIME_SITE};
use std::{
    collections::{hash_map::Entry, BTreeMap, BTreeSet, HashMap},
    path::Path,
    sync::atomic::Ordering::*,
};

const RUNTIME_NAME: &str = "[rftrace]";
/// The object of a function that is known only as an import.
const LIBRARY_NAME: &str = "[library]";
/// How many functions a warning names.
const MAX_NAMED: usize = 5;
pub const ID_STEP: u64 = rftrace_session::ID_STEP as u64;

/// Hands out [`Session::words`].
struct Answers<'a> {
    session: &'a Session,
    used: usize,
}

impl Answers<'_> {
    fn room(&self) -> usize {
        self.session.words.len() - self.used
    }

    /// Gives the index of the first.
    fn add(&mut self, words: &[u64]) -> Result<u32> {
        let free = self.session.words.get(self.used..self.used + words.len());
        let free = free.context("the options name too many separate functions")?;
        free.iter()
            .zip(words)
            .for_each(|(to, &word)| to.store(word, Relaxed));
        self.used += words.len();
        Ok((self.used - words.len()) as u32)
    }

    fn fill(&mut self, span: &Span, words: &[u64]) -> Result<()> {
        span.first.store(self.add(words)?, Relaxed);
        span.count.store(words.len() as u32, Relaxed);
        Ok(())
    }
}

pub struct Symbolizer<'a> {
    memory: &'a SessionMemory,
    options: &'a Run,
    answers: Answers<'a>,
    objects: Objects<'a>,
    unplanned: NewSites,
    unnamed: NewSites,
    /// By function: the index of its plan and its signature, if it has a type.
    plans: HashMap<u64, Option<(u32, Signature)>>,
    /// The functions whose values are wanted and not recorded: for lack of DWARF, and for their hooks.
    untyped: BTreeSet<String>,
    with_exit_hooks: BTreeSet<String>,
    /// The patterns that match no function that has been called.
    pub unmatched: Vec<&'a String>,
}

impl<'a> Symbolizer<'a> {
    pub fn new(memory: &'a SessionMemory, options: &'a Run) -> Self {
        let session = memory.session();
        session.words[0].store(Boundary::new(0, options.filter.rule(None)).0, Relaxed);
        Self {
            memory,
            options,
            answers: Answers { session, used: 1 },
            objects: Objects::new(session, options),
            unplanned: NewSites::new(),
            unnamed: NewSites::new(),
            plans: HashMap::new(),
            untyped: BTreeSet::new(),
            with_exit_hooks: BTreeSet::new(),
            unmatched: options.filter.patterns().collect(),
        }
    }

    /// Whether any instrumented function has been called.
    pub fn has_sites(&self) -> bool {
        self.memory.session().site_count.load(Relaxed) > RUNTIME_SITE + 1
    }

    /// Answers the threads that wait for an object or for a plan.
    pub fn answer_requests(&mut self) -> Result<()> {
        self.objects.answer(&mut self.answers)?;
        if self.options.records_values() {
            let new = self.unplanned.take(self.memory);
            new.into_iter()
                .try_for_each(|(_, function, site)| self.answer_site(function, site))?;
        }
        Ok(())
    }

    fn answer_site(&mut self, function: CodeAddress, site: &Site) -> Result<()> {
        if site.plan.load(Relaxed) == Site::PLAN_ASKED {
            site.plan.store(self.plan(function, site)?, Release);
            shared::wake(&site.plan);
        }
        Ok(())
    }

    /// The index of the function's plan, or 0.
    fn plan(&mut self, function: CodeAddress, site: &Site) -> Result<u32> {
        let location = Location::of(&self.objects, function, 0);
        if site.hook.load(Relaxed) != 0 {
            self.with_exit_hooks.insert(location.name());
            return Ok(0);
        }
        if let Entry::Vacant(entry) = self.plans.entry(function.0) {
            let prototype = location
                .binary
                .zip(location.function)
                .and_then(|(binary, it)| Some((binary.prototype(it)?, binary.code(it))));
            self.untyped
                .extend(prototype.is_none().then(|| location.name()));
            let described =
                prototype.map(|(it, code)| values::describe(&it, code, self.options.args));
            let plan = described
                .map(|(words, signature)| anyhow::Ok((self.answers.add(&words)?, signature)));
            entry.insert(plan.transpose()?);
        }
        Ok(self.plans[&function.0].as_ref().map_or(0, |plan| plan.0))
    }

    /// What the options have asked for, and the trace lacks.
    pub fn warnings(&self) -> Vec<String> {
        let warning = |names: &BTreeSet<String>, before: &str, after: &str| {
            let named = listed(names.iter().map(|it| escaped(it)), MAX_NAMED);
            (!names.is_empty()).then(|| format!("{before} {named}{after}"))
        };
        let warnings = [
            warning(
                &self.untyped,
                "no values were recorded for",
                ": the debug information has no types for them; build with -g",
            ),
            warning(
                &self.with_exit_hooks,
                "no values were recorded for",
                ": -finstrument-functions hides them; build with -pg",
            ),
            warning(
                &self.objects.pointed_to,
                "the program takes the address of",
                "; calls through such a pointer are not shown",
            ),
        ];
        warnings.into_iter().flatten().collect()
    }

    /// The symbols of the sites that are new since the last call.
    pub fn new_symbols(&mut self) -> Result<Vec<Note>> {
        let mut by_object = BTreeMap::<_, Vec<_>>::new();
        for (index, function, site) in self.unnamed.take(self.memory) {
            // It may have come since the last answers, and its symbol needs its signature.
            self.answer_site(function, site)?;
            let (object, symbol) = self.symbol(index, function, site);
            (self.unmatched).retain(|pattern| !demangled::matches(pattern, &symbol.name));
            by_object.entry(object).or_default().push(symbol);
        }
        let notes = by_object.into_iter().map(|((name, index), symbols)| {
            let binary = self
                .objects
                .get(index)
                .and_then(|file| file.binary.as_ref());
            let build_id = binary.map(Binary::build_id).unwrap_or_default();
            Note::Object(rftrace_file::Object {
                space: SPACE,
                name,
                build_id,
                symbols,
                ..Default::default()
            })
        });
        Ok(notes.collect())
    }

    /// The names of a function's object, and of the function.
    pub fn function_names(&self, function: CodeAddress) -> (String, String) {
        let location = Location::of(&self.objects, function, 0);
        (location.object_name(), location.name())
    }

    /// With the name and the index of its object.
    fn symbol(
        &self,
        index: u32,
        function: CodeAddress,
        site: &Site,
    ) -> ((String, Option<usize>), Symbol) {
        let at = |address, back| Location::of(&self.objects, address, back);
        let location = at(function, 0);
        let [caller, tail_caller, hook] =
            [&site.caller, &site.tail_caller, &site.hook].map(|it| CodeAddress(it.load(Relaxed)));
        // A return address may be the first byte of the next line, or of the next function.
        let (host, caller) = (at(hook, 1), at(caller, 1));
        let is_inlined = host.function.is_some() && host.base_name() != location.base_name();
        let (calling, source) = if tail_caller != CodeAddress(0) {
            (at(tail_caller, 0).name(), None)
        } else if is_inlined {
            (host.name(), None)
        } else {
            (caller.name(), caller.source(caller.address))
        };
        let start = location
            .function
            .map_or(location.address, |it| it.addresses.start);
        let plan = self.plans.get(&function.0).and_then(Option::as_ref);
        let symbol = Symbol {
            source: location.source(start),
            called_from: Some(CallSite {
                function: calling,
                source,
            }),
            signature: plan.map(|it| it.1.clone()),
            cost: sites::cost(self.memory, site),
            ..Symbol::new(u64::from(index) * ID_STEP, ID_STEP, location.name())
        };
        (
            (
                location.object_name(),
                function.object().filter(|_| !location.is_import()),
            ),
            symbol,
        )
    }
}

/// The symbol under which the runtime records its own slow work.
pub fn runtime_symbol() -> Note {
    let id = u64::from(RUNTIME_SITE) * ID_STEP;
    Note::Object(rftrace_file::Object {
        space: SPACE,
        name: RUNTIME_NAME.into(),
        symbols: vec![Symbol::new(id, ID_STEP, RUNTIME_NAME)],
        ..Default::default()
    })
}

/// As much as is known of an instruction.
struct Location<'a> {
    path: Option<&'a Path>,
    binary: Option<&'a Binary>,
    function: Option<&'a Function>,
    address: u64,
}

impl<'a> Location<'a> {
    /// The instruction `back` bytes before an address.
    fn of(objects: &'a Objects, at: CodeAddress, back: u64) -> Self {
        let file = objects.get(at.object());
        let binary = file.and_then(|file| file.binary.as_ref());
        let offset = at.offset().saturating_sub(back);
        let address = binary.and_then(|it| it.address(offset)).unwrap_or(offset);
        Self {
            path: file.map(|file| file.path.as_path()),
            binary,
            function: binary.and_then(|binary| binary.function_at(address)),
            address,
        }
    }

    fn is_import(&self) -> bool {
        self.function.is_some_and(|it| it.is_import)
    }

    fn object_name(&self) -> String {
        match self.path {
            _ if self.is_import() => LIBRARY_NAME.into(),
            Some(path) => path.to_string_lossy().into(),
            None => "[anonymous]".into(),
        }
    }

    fn name(&self) -> String {
        match (self.function, self.path.and_then(Path::file_name)) {
            (Some(function), _) => function.name().into(),
            (None, Some(file)) => format!("{}+{:#x}", file.to_string_lossy(), self.address),
            (None, None) => format!("{:#x}", self.address),
        }
    }

    /// Without the suffix of a compiler's clone.
    fn base_name(&self) -> Option<&[u8]> {
        self.function?.mangled.split(|&byte| byte == b'.').next()
    }

    fn source(&self, address: u64) -> Option<Source> {
        self.binary?.source(address)
    }
}
