//! `/api/v1/cpus`: how full each CPU was and who held it, and the node's headroom.

use serde::Serialize;

use super::Api;
use super::query::{Key, Page, Query};
use crate::explain::{self, Cpu, Headroom};
use crate::groups::GroupId;
use crate::history::{Coverage, Past};
use crate::model::Moment;
use crate::web::refusal::Refusal;

/// An answer has about so many steps at most, for all CPUs together.
const MOST_STEPS: usize = 32_768;

#[derive(Serialize)]
pub struct Cpus {
    #[serde(flatten)]
    page: Page<Item>,
    #[serde(flatten)]
    coverage: Coverage,
    headroom: Option<Headroom>,
}

#[derive(Serialize)]
struct Item {
    #[serde(flatten)]
    cpu: Cpu,
    /// The oldest first. Only a span has them.
    steps: Vec<Step>,
}

#[derive(Serialize)]
struct Step {
    start: Moment,
    seconds: f64,
    busy: Option<f64>,
    queue: f64,
}

pub fn answer(api: &Api, mut query: Query) -> Result<Cpus, Refusal> {
    let (filter, span, points) = (query.groups(api)?, query.span()?, query.points()?);
    let mut pager = query.finish_paged(true)?;
    let Past { coverage, window } = api.past(span)?;
    let cpus = explain::cpus(&window);
    let points = points.min(MOST_STEPS / cpus.len().max(1));
    let series = span.map(|span| Ok::<_, Refusal>(api.history()?.series(span, None, points)?.1));
    let series = series.transpose()?.unwrap_or_default();
    for mut cpu in cpus {
        cpu.holders.retain(|it| filter.admits(GroupId::of(&it.group.labels), &it.group.labels));
        pager.offer(Key::Number(cpu.cpu.into()), 0, cpu);
    }
    let page = pager.page(api.monitor.latest().at, |cpu| {
        let steps = series.iter().filter_map(|step| {
            let load = &step.node.load;
            let one = load.cpus.iter().find(|it| it.number == cpu.cpu)?;
            let (busy, queue) = (one.busy(), one.queue(load.span));
            Some(Step { start: step.period.start, seconds: step.seconds(), busy, queue })
        });
        Item { steps: steps.collect(), cpu }
    });
    Ok(Cpus { page, coverage, headroom: explain::headroom(&window) })
}
