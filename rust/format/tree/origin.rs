// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Finding the call in which a tree's error arose.

use super::{Captured, Entry, Tree};
use crate::{
    errno::{Errno, Returns},
    record::FunctionId,
};

/// The last of a call's children that returned its error.
enum LastFailure {
    None,
    Call(Captured),
    /// That child may be among folded calls.
    Unknown,
}

impl Tree<'_> {
    /// Where the root's error seems to have arisen: from the root, follow the last child that
    /// returned the same error. A function that `returns` nothing only passes on what its children
    /// left in the register. There is no answer if calls that the tree lacks could change it.
    pub fn error_origin(self, returns: impl Fn(FunctionId) -> Returns) -> Option<Captured> {
        let mut origin = self.root()?;
        let errno = Errno::returned(origin.value?, returns(origin.function))?;
        loop {
            if origin.omitted > 0 {
                return None;
            }
            match self.last_failure_below(&origin, errno, &returns) {
                LastFailure::None => return Some(origin),
                LastFailure::Call(child) => origin = child,
                LastFailure::Unknown => return None,
            }
        }
    }

    /// Finds the last child of `parent` that returned `errno`. The children of a void child count
    /// as `parent`'s own.
    fn last_failure_below(
        self,
        parent: &Captured,
        errno: Errno,
        returns: impl Fn(FunctionId) -> Returns,
    ) -> LastFailure {
        let mut found = LastFailure::None;
        let mut visible_depth = parent.depth.saturating_add(1);
        for entry in self.inside(parent) {
            if entry.depth() > visible_depth {
                continue;
            }
            visible_depth = entry.depth();
            match entry {
                Entry::Folded(folded) if folded.hides_failure => found = LastFailure::Unknown,
                Entry::Call(call) => {
                    let returns = returns(call.function);
                    if returns == Returns::Void && call.errno() == Some(errno) {
                        visible_depth = visible_depth.saturating_add(1);
                    } else if call.value.and_then(|it| Errno::returned(it, returns)) == Some(errno)
                    {
                        found = LastFailure::Call(call);
                    }
                }
                _ => {}
            }
        }
        found
    }
}
