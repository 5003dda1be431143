//! What `timehist` and `analyze` read.

use super::trace::StackNamer;
use crate::events::Source;
use crate::schedule::TaskScope;

pub struct Recording {
    pub source: Box<dyn Source>,
    pub scope: TaskScope,
    pub cpus: Cpus,
    pub stacks: StackNamer,
}

/// The CPUs of `-C` in ascending order, or `None` for all of them.
pub struct Cpus(pub Option<Vec<u32>>);

impl Cpus {
    #[inline]
    pub fn contains(&self, cpu: u32) -> bool {
        self.0.as_ref().is_none_or(|cpus| cpus.binary_search(&cpu).is_ok())
    }
}
