// SPDX-License-Identifier: GPL-2.0-only

//! [`Attachment`]: the tracer's registration with ftrace or fgraph, and replacing it.

use super::{growth::Growth, shadow_stacks, CallGraphState, Control, Instance};
use crate::{
    storage::Kernel,
    symbols,
    tracers::{Consumer, FunctionTracer, GraphTracer},
};
use core::slice;
use kernel::{prelude::*, sync::Arc};
use rftrace_core::config::{
    plan::Effects,
    selection::Selection,
    settings::{Config, Tracer},
};
use rftrace_core::probe::flags::TraceFlags;
use rftrace_ffi::cpu;
use rftrace_ffi::hooks::{
    calibration,
    fgraph::{self, GraphSites},
    ftrace::Sites,
    trampoline::{function, Obstacle},
};

/// A tracer that the kernel is calling. Dropping it stops that.
pub(super) enum Attachment {
    Function(function::Registration<FunctionTracer>),
    Graph(fgraph::Registration<GraphTracer>),
}

/// A tracer that is ready to start, and knows of no open call.
pub(super) struct NewTracer {
    graph: Option<Arc<GraphTracer>>,
    growth: Option<Growth>,
}

impl Control {
    pub(super) fn tracer(&self) -> Tracer {
        self.settings.config.current_tracer
    }

    pub(super) fn graph_registration(&self) -> Option<&fgraph::Registration<GraphTracer>> {
        match &self.attachment {
            Some(Attachment::Graph(registration)) => Some(registration),
            _ => None,
        }
    }
}

impl Instance {
    pub(super) fn new_tracer(
        &self,
        control: &Control,
        config: &Config,
        effects: Effects,
    ) -> Result<NewTracer> {
        let kept = match config.current_tracer {
            Tracer::CallGraph if !effects.resets_call_graph => {
                control.call_graph.graph.clone().map(Consumer::CallGraph)
            }
            Tracer::Capture => control.capture_stats.clone().map(Consumer::Capture),
            _ => None,
        };
        let consumer =
            kept.map_or_else(|| shadow_stacks::new_consumer(config), |it| Ok(Some(it)))?;
        let stacks = self.new_shadow_stacks(&self.recorder, consumer, config)?;
        let growth = stacks
            .clone()
            .map(|it| Growth::start(it, config))
            .transpose()?;
        let graph = || {
            let tracer =
                GraphTracer::new(self.recorder.clone(), self.global.new_generation(), stacks);
            Arc::new(tracer, GFP_KERNEL)
        };
        let graph = config
            .current_tracer
            .uses_fgraph()
            .then(graph)
            .transpose()?;
        Ok(NewTracer { graph, growth })
    }

    /// The sites that call `tracer`, unless none does. To ftrace an empty list means all, so a graph
    /// tracer gets a placeholder: it is calibrated before its first call, and calls in flight return
    /// to it after its last.
    pub(super) fn sites_for<'a>(
        &'a self,
        tracer: Tracer,
        selection: &'a Selection<Kernel>,
    ) -> Option<Sites<'a>> {
        let placeholder = Sites::Only(slice::from_ref(&self.global.placeholder_site));
        match selection.traced.as_deref() {
            _ if tracer == Tracer::Nop => None,
            None => Some(Sites::All),
            Some([]) => tracer.uses_fgraph().then_some(placeholder),
            Some(sites) => Some(Sites::Only(sites)),
        }
    }

    /// Brings in a `new` tracer or a new `selection`, or changes nothing. The old tracer stops only
    /// once the new one runs, since starting it again could fail too.
    pub(super) fn attach(
        &self,
        control: &mut Control,
        tracer: Tracer,
        new: Option<&NewTracer>,
        selection: Option<&Selection<Kernel>>,
    ) -> Result {
        let old_sites = self.sites_for(control.tracer(), &control.selection);
        let sites = self.sites_for(tracer, selection.unwrap_or(&control.selection));
        let (symbols, graph) = (&self.global.symbols, new.and_then(|new| new.graph.as_ref()));
        // Shadow stacks must be told of every switch for as long as they are told of calls. So new
        // ones get the scheduler probe first, and the last ones lose it last.
        if graph.is_some_and(|graph| graph.stacks().is_some()) {
            self.sched_probe.tracer.replace(graph);
        }
        // A calibration that could not take its own sites away again has left this flag set.
        let are_sites_right =
            sites == old_sites && !self.recorder.flags.has(TraceFlags::CALIBRATING);

        let result = match (&mut control.attachment, graph, sites) {
            (attachment, _, None) => {
                *attachment = None;
                Ok(())
            }
            // From one graph tracer to another, the sites stay and nothing is patched.
            (Some(Attachment::Graph(old)), Some(graph), _) => {
                old.replace(GraphTracer::clone(graph))
            }
            (attachment, Some(graph), Some(sites)) => fgraph::Registration::new(
                symbols,
                self.recorder.slot,
                &self.recorder,
                GraphTracer::clone(graph),
                GraphSites {
                    traced: sites,
                    placeholder: self.global.placeholder_site,
                },
            )
            .map(|new| *attachment = Some(Attachment::Graph(new))),
            _ if new.is_none() && are_sites_right => Ok(()),
            (Some(Attachment::Graph(old)), _, Some(sites)) if new.is_none() => old.set_sites(sites),
            (Some(Attachment::Function(old)), _, Some(sites)) => old.set_sites(sites),
            (attachment, _, Some(sites)) => function::Registration::new(
                symbols,
                &self.recorder,
                FunctionTracer(self.recorder.clone()),
                sites,
            )
            .map(|new| *attachment = Some(Attachment::Function(new))),
        };
        let is_replaced = new.is_some() && result.is_ok();
        self.sched_probe.tracer.replace(if is_replaced {
            graph
        } else {
            control.graph_tracer.as_ref()
        });
        result?;
        if graph.is_none() {
            self.recorder.flags.set(TraceFlags::CALIBRATING, false);
        }
        Ok(())
    }

    /// Tells the graph tracer's trampoline which calls have programs, and which matter outside the roots.
    pub(super) fn commit_roots(&self, control: &mut Control) {
        if let (Some(Attachment::Graph(registration)), Some(programs)) =
            (&mut control.attachment, &control.resources.programs)
        {
            registration.set_programs(programs.sites());
        }
        let (Some(Attachment::Graph(registration)), (Some(roots), notrace)) =
            (&mut control.attachment, control.selection.graph_lists())
        else {
            return;
        };
        // These two are a stand-in's roots.
        let calibrated = [calibration::OUTER, calibration::INNER]
            .map(|name| symbols::site_of(&self.table(), name));
        let listed = [roots, notrace.unwrap_or_default()]
            .into_iter()
            .flatten()
            .copied();
        registration.set_roots(Iterator::chain(listed, calibrated.into_iter().flatten()));
    }

    /// Why `function` and the graph tracers do not use rftrace's trampolines, or would not now.
    pub(crate) fn trampoline_obstacles(&self) -> [Option<Obstacle>; 2] {
        match &self.control.lock().attachment {
            Some(Attachment::Function(it)) => [it.obstacle(), fgraph::entry::obstacle()],
            Some(Attachment::Graph(it)) => [function::obstacle(), it.obstacle()],
            None => [function::obstacle(), fgraph::entry::obstacle()],
        }
    }

    /// Takes over what a `new` tracer fills, and shows it the tasks that are already inside calls.
    pub(super) fn commit_tracer(
        &self,
        control: &mut Control,
        new: Option<NewTracer>,
        effects: Effects,
    ) {
        if effects.resets_call_graph {
            control.call_graph = CallGraphState::empty(self.overhead());
        }
        let Some(new) = new else {
            return;
        };
        control.capture_stats = None;
        match new
            .graph
            .as_ref()
            .and_then(|graph| graph.stacks())
            .map(|it| &it.consumer)
        {
            Some(Consumer::CallGraph(graph)) => control.call_graph.graph = Some(graph.clone()),
            Some(Consumer::Capture(stats)) => control.capture_stats = Some(stats.clone()),
            None => {}
        }
        control.graph_tracer = new.graph;
        *self.growth.lock() = new.growth;
        if control.tracer().has_shadow_stacks() {
            // A CPU may have come online since the trees were made.
            cpu::online().for_each(|cpu| self.prepare_call_graph(cpu));
            self.visit_tasks(control, false);
        }
    }
}
