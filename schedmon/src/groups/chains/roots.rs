//! The groups in trouble that one group's chains have led to.

use std::cmp::Reverse;
use std::sync::Arc;

use schedmon_common::{Nanos, State};

use crate::chains::Credit;
use crate::groups::Labels;

const MOST_ROOTS: usize = 12;

/// The sum of the [`Credit`]s for one group and state.
#[derive(Clone, Debug, PartialEq)]
pub struct Root {
    pub labels: Arc<Labels>,
    pub state: State,
    pub waited: Nanos,
    pub wall: Nanos,
    pub blocked: Nanos,
}

impl Root {
    pub fn new(labels: Arc<Labels>, credit: &Credit) -> Self {
        let Credit { state, waited, wall, blocked, .. } = *credit;
        Self { labels, state, waited, wall, blocked }
    }
}

/// Those that were added to last come first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Roots {
    pub all: Vec<Root>,
}

impl Roots {
    /// Past the limit, the one that has not grown for longest is forgotten.
    pub fn add(&mut self, root: &Root) {
        self.add_unbounded(root);
        self.all.truncate(MOST_ROOTS);
    }

    fn add_unbounded(&mut self, root: &Root) {
        let mut sum = root.clone();
        if let Some(known) = self.position(root).map(|at| self.all.remove(at)) {
            (sum.waited, sum.wall) = (sum.waited + known.waited, sum.wall + known.wall);
            sum.blocked += known.blocked;
        }
        self.all.insert(0, sum);
    }

    /// For sums over two stretches of time. Past the limit, the smallest are forgotten.
    pub fn merge(&mut self, other: &Self) {
        other.all.iter().for_each(|root| self.add_unbounded(root));
        self.all.sort_by_key(|root| Reverse(root.wall));
        self.all.truncate(MOST_ROOTS);
    }

    pub fn since(&self, earlier: Option<&Self>) -> Self {
        let growth = |root: &Root| {
            let before = earlier.and_then(|earlier| Some(&earlier.all[earlier.position(root)?]));
            // One that was forgotten and came back starts from zero.
            let before = before.filter(|it| it.waited <= root.waited && it.wall <= root.wall);
            let (waited, wall) = before.map_or((0, 0), |it| (it.waited, it.wall));
            let blocked = root.blocked.saturating_sub(before.map_or(0, |it| it.blocked));
            Root { waited: root.waited - waited, wall: root.wall - wall, blocked, ..root.clone() }
        };
        Self { all: self.all.iter().map(growth).filter(|root| root.waited > 0).collect() }
    }

    fn position(&self, root: &Root) -> Option<usize> {
        self.all.iter().position(|it| it.state == root.state && it.labels == root.labels)
    }
}
