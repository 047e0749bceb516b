// SPDX-License-Identifier: MIT OR Apache-2.0

//! The calls that were open when a signal killed their task.

use crate::{
    calls::{CallEnd, EndReason, OpenCall, TaskContext, Visitor},
    names::file_and_line,
    show::counted,
};

const MAX_FRAMES: u64 = 64;

/// Collects backtraces as text. A task's open calls all end at once, the innermost first.
#[derive(Default)]
pub(crate) struct Backtraces {
    pub(crate) text: String,
    frames: u64,
    /// The previous frame's call site, which is the current line of the next frame.
    position: Option<String>,
}

impl Visitor for Backtraces {
    #[inline]
    fn leave(&mut self, cx: TaskContext, frame: &OpenCall, _: Option<&OpenCall>, ending: &CallEnd) {
        if let EndReason::Killed(signal) = ending.reason {
            self.add(cx, frame, signal);
        }
    }

    fn task_ended(&mut self, _: TaskContext) {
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
    fn add(&mut self, TaskContext { task, names }: TaskContext, frame: &OpenCall, signal: i32) {
        if self.frames == 0 {
            self.text += &format!(
                "# {} was killed by signal {signal}. Backtrace:\n",
                task.label()
            );
        }
        if self.frames < MAX_FRAMES {
            let function = names.function(frame.func.function);
            let call = names.site(frame.func.site).called_from.as_ref();
            let call = call
                .and_then(|call| call.source.as_ref())
                .map(file_and_line);
            let position = std::mem::replace(&mut self.position, call);
            let position = position.or(function.identity.source.as_ref().map(file_and_line));
            let position = position.map_or(String::new(), |position| format!(" at {position}"));
            self.text += &format!("#   {:>2}  {}{position}\n", self.frames, function.label);
        }
        self.frames += 1;
    }
}
