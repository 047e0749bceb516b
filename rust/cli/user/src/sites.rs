// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`NewSites`] goes through the sites as the program adds them.

use crate::shared::SessionMemory;
use rftrace_file::Cost;
use rftrace_format::record::FunctionId;
use rftrace_session::{CallPath, CodeAddress, Site, ID_STEP, RUNTIME_SITE};
use std::{mem, sync::atomic::Ordering::*};

pub struct NewSites {
    next: u32,
    /// Those that had been handed out, but not filled in, when they were last looked at.
    unfilled: Vec<u32>,
}

impl NewSites {
    pub fn new() -> Self {
        Self {
            next: RUNTIME_SITE + 1,
            unfilled: Vec::new(),
        }
    }

    /// Each site since the last call, with its index and its function.
    pub fn take<'a>(&mut self, memory: &'a SessionMemory) -> Vec<(u32, CodeAddress, &'a Site)> {
        let sites = memory.sites();
        let count = memory
            .session()
            .site_count
            .load(Relaxed)
            .clamp(self.next, sites.len() as u32);
        let pending = mem::take(&mut self.unfilled)
            .into_iter()
            .chain(mem::replace(&mut self.next, count)..count);
        let filled =
            pending.filter_map(|index| match sites[index as usize].function.load(Acquire) {
                0 => {
                    self.unfilled.push(index);
                    None
                }
                function => Some((index, CodeAddress(function), &sites[index as usize])),
            });
        filled.collect()
    }
}

/// The site that a record's id stands for.
pub fn site_of(memory: &SessionMemory, id: FunctionId) -> Option<&Site> {
    let index = Some(id.bits() / ID_STEP).filter(|&index| index > RUNTIME_SITE)?;
    memory.sites().get(index as usize)
}

/// What tracing adds to a call from `site`, once the runtime has measured that.
pub fn cost(memory: &SessionMemory, site: &Site) -> Option<Cost> {
    let session = memory.session();
    let path = if site.hook.load(Relaxed) == 0 {
        CallPath::Fast
    } else {
        CallPath::Instrumented
    };
    let is_calibrated = session.is_calibrated.load(Acquire) != 0;
    let [inside, outside] = session.cost(path);
    is_calibrated.then_some(Cost { inside, outside })
}
