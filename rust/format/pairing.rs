// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The rule that pairs a return with its entry, for the shadow stacks, the text and the readers.
//!
//! An open call is identified by its function and its depth. A call can also end without a record:
//! while tracing is off, or when fgraph drops a frame. The next event at its depth or above reveals
//! that.

/// One task's open calls, from the outermost to the innermost.
pub trait OpenCalls {
    /// Identifies a function.
    type Function: PartialEq;

    /// The innermost call's function and depth.
    fn innermost(&self) -> Option<(Self::Function, u32)>;

    /// Removes the innermost call, which has ended without a record.
    fn abandon(&mut self);

    /// Removes the calls at `depth` and deeper, as an entry there does.
    #[inline(always)]
    fn abandon_from(&mut self, depth: u32) {
        while self.innermost().is_some_and(|(_, open)| open >= depth) {
            self.abandon();
        }
    }

    /// Removes the calls that must have ended before a return at `depth`. Returns whether the
    /// return belongs to the call that is then the innermost. A return without a `function` matches
    /// any call at its depth.
    #[inline(always)]
    fn pair(&mut self, function: Option<Self::Function>, depth: u32) -> bool {
        while let Some((open, open_depth)) = self.innermost().filter(|it| it.1 >= depth) {
            if open_depth == depth && function.as_ref().is_none_or(|it| *it == open) {
                return true;
            }
            self.abandon();
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// So many of `a`, `b` and `c`, at the depths 0, 2 and 4.
    struct Open(usize);

    impl OpenCalls for Open {
        type Function = char;

        fn innermost(&self) -> Option<(char, u32)> {
            [('a', 0), ('b', 2), ('c', 4)][..self.0].last().copied()
        }

        fn abandon(&mut self) {
            self.0 -= 1;
        }
    }

    #[test]
    fn a_return_ends_its_own_call_and_abandons_deeper_ones() {
        let pair = |function, depth| {
            let mut open = Open(3);
            (open.pair(function, depth), open.0)
        };
        assert_eq!(pair(Some('c'), 4), (true, 3));
        assert_eq!(pair(Some('b'), 2), (true, 2));
        assert_eq!(pair(None, 0), (true, 1));
        assert_eq!(pair(Some('c'), 2), (false, 1));
        assert_eq!(pair(Some('c'), 5), (false, 3));
    }
}
