// SPDX-License-Identifier: MIT OR Apache-2.0

//! The calls that were open when a signal killed their task.

use crate::{
    calls::{Ending, Fate, Frame, Scene, Visitor},
    names::place,
    show::counted,
};

const MAX_FRAMES: u64 = 64;

/// Collects backtraces as text. A task's open calls end together, the innermost first.
#[derive(Default)]
pub(crate) struct Backtraces {
    pub(crate) text: String,
    frames: u64,
    /// The line that called the previous frame, which is where this one had come to.
    position: Option<String>,
}

impl Visitor for Backtraces {
    #[inline]
    fn leave(&mut self, scene: Scene, frame: &Frame, _: Option<&Frame>, ending: &Ending) {
        if let Fate::Killed(signal) = ending.fate {
            self.add(scene, frame, signal);
        }
    }

    fn task_ended(&mut self, _: Scene) {
        if self.frames > MAX_FRAMES {
            self.text += &format!(
                "#   and {}\n",
                counted(self.frames - MAX_FRAMES, "more call")
            );
        }
        (self.frames, self.position) = (0, None);
    }
}

impl Backtraces {
    fn add(&mut self, Scene { task, names }: Scene, frame: &Frame, signal: i32) {
        if self.frames == 0 {
            self.text += &format!(
                "# {} was killed by signal {signal}. Backtrace:\n",
                task.label()
            );
        }
        if self.frames < MAX_FRAMES {
            let function = names.function(frame.named.function);
            let call = names.site(frame.named.site).called_from.as_ref();
            let call = call.and_then(|call| call.source.as_ref()).map(place);
            let position = std::mem::replace(&mut self.position, call);
            let position = position.or(function.identity.source.as_ref().map(place));
            let position = position.map_or(String::new(), |position| format!(" at {position}"));
            self.text += &format!("#   {:>2}  {}{position}\n", self.frames, function.label);
        }
        self.frames += 1;
    }
}
