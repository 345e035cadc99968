//! A tensor's place in the graph of a differentiation.

use std::sync::Arc;

use super::RawTensor;
use crate::autodiff::{Origin, Tracked};
use crate::{Result, require};

impl RawTensor {
    /// Whether it is being differentiated: it was computed from a tensor that an open tape watches.
    #[inline]
    pub fn is_tracked(&self) -> bool {
        self.origin.as_ref().is_some_and(Origin::is_tracked)
    }

    /// How many tapes track it, and so the highest order of derivative that can still be taken by it.
    pub fn open_tapes(&self) -> usize {
        self.origin.as_ref().map_or(0, Origin::open_tapes)
    }

    /// The same elements, not tracked.
    #[must_use]
    pub fn detach(&self) -> Self {
        Self { buffer: self.buffer.clone(), origin: None, ..*self }
    }

    /// Changes whenever this library may have written the buffer.
    pub fn version(&self) -> u64 {
        self.buffer.version()
    }

    /// Whether no other tensor shares its buffer.
    pub fn is_sole_view(&self) -> bool {
        Arc::strong_count(&self.buffer) == 1
    }

    /// Refuses a tracked tensor, on behalf of something that has no rule.
    #[inline]
    pub fn require_untracked(&self) -> Result<()> {
        require!(
            !self.is_tracked(),
            "it has no gradient rule, and a tensor of shape {:?} is being differentiated; `detach` that, use an op that \
             is not in place, or give a kernel its rule by `with_rule`",
            self.shape
        );
        Ok(())
    }

    /// Gives a result that was made of this tensor's elements alone the rule of a linear op, which saves nothing.
    #[inline]
    pub fn linear_op(
        &self,
        op: &'static str,
        result: Self,
        transposed: impl Fn(&Self) -> Result<Self> + Send + Sync + 'static,
    ) -> Self {
        if !self.is_tracked() {
            return result;
        }
        Tracked::new(op, &[self]).one(result, move |back| Ok(vec![Some(transposed(back.grad())?)]))
    }

    /// Names the op that made it, in the errors of its rule.
    #[inline]
    pub(crate) fn made_by(self, op: &'static str) -> Self {
        self.origin.iter().for_each(|origin| origin.rename(op));
        self
    }

    pub(crate) fn origin(&self) -> Option<&Origin> {
        self.origin.as_ref()
    }

    pub(crate) fn with_origin(self, origin: Origin) -> Self {
        Self { origin: Some(origin), ..self }
    }
}
