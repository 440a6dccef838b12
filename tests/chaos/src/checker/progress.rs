//! The second question: did every healthy handler keep making progress?
//!
//! Time is counted in the driver's ticks, which stretch on a slow machine. A tick counts against a
//! handler only if the handler had work, finished none, and had no excuse: either no fault was on,
//! or another handler finished work all the same.

use std::collections::BTreeMap;

use super::{Histories, Kind, Verdict, Violation};
use crate::journal::Handler;

/// So many ticks against a handler, with no progress between them, are a stall. Getting over any one
/// fault takes a few leases, of ten ticks each.
pub const MAX_IDLE_TICKS: usize = 200;

/// What the driver saw as time passed.
#[derive(Clone, Debug, Default)]
pub struct Timeline {
    /// Oldest first.
    pub ticks: Vec<Tick>,
    /// The events that nothing should hold back.
    pub due: Vec<Due>,
}

/// At least a tenth of a second.
#[derive(Clone, Copy, Debug)]
pub struct Tick {
    /// The length of the journal at its end.
    pub lines: usize,
    /// Whether a fault was on that may stop every handler.
    pub has_fault: bool,
    /// The part of the run.
    pub scene: &'static str,
}

/// An event whose commit was acknowledged.
#[derive(Clone, Copy, Debug)]
pub struct Due {
    /// The number of ticks that had ended by then.
    pub tick: usize,
    /// Its type.
    pub kind: Kind,
    /// Its id in `facts`.
    pub id: i64,
}

/// What happened to one handler's jobs in one tick.
#[derive(Clone, Copy, Default)]
struct Flow {
    came: usize,
    /// Those of the jobs that came which first succeeded in this tick, or before their commit's answer.
    went: usize,
    /// Any job counts, but no repeat of one.
    has_progress: bool,
}

/// For each healthy handler a flow for each tick, and a last one for what came after them.
fn flows(
    Timeline { ticks, due }: &Timeline,
    histories: &Histories,
) -> BTreeMap<Handler, Vec<Flow>> {
    let healthy = Handler::ALL.into_iter().filter(|handler| handler.is_healthy());
    let mut flows: BTreeMap<_, _> =
        healthy.map(|handler| (handler, vec![Flow::default(); ticks.len() + 1])).collect();
    let tick_of = |line| ticks.partition_point(|tick| tick.lines <= line);
    for ((handler, _), history) in histories {
        if let (Some(flows), Some(line)) = (flows.get_mut(handler), history.first_success) {
            flows[tick_of(line)].has_progress = true;
        }
    }
    for &Due { tick, kind, id } in due {
        for &handler in kind.handlers() {
            let Some(flows) = flows.get_mut(&handler) else { continue };
            let success = histories.get(&(handler, id)).and_then(|history| history.first_success);
            flows[tick].came += 1;
            flows[success.map_or(ticks.len(), tick_of).max(tick)].went += 1;
        }
    }
    flows
}

impl Verdict {
    pub(super) fn check_progress(&mut self, timeline: &Timeline, histories: &Histories) {
        let flows = flows(timeline, histories);
        let anyone_has_progress =
            |tick: usize| flows.values().any(|flows| flows[tick].has_progress);
        for (handler, flows) in &flows {
            let (mut waiting, mut idle_ticks) = (0, 0);
            for (number, (tick, flow)) in timeline.ticks.iter().zip(flows).enumerate() {
                waiting = waiting + flow.came - flow.went;
                if waiting == 0 || flow.has_progress {
                    idle_ticks = 0;
                } else if !tick.has_fault || anyone_has_progress(number) {
                    idle_ticks += 1;
                    if idle_ticks > self.longest_idle.0 {
                        self.longest_idle = (idle_ticks, Some((*handler, tick.scene)));
                    }
                    if idle_ticks == MAX_IDLE_TICKS {
                        let example = || format!("{handler:?} with {waiting} jobs, {}", tick.scene);
                        self.flag(Violation::Stalled, example);
                    }
                }
            }
        }
    }
}
