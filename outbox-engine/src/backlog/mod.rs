//! The steps of one request of a claim, which apply the rules of `crate::queue` to a [`Backlog`].
//!
//! SQLite takes these steps. `outbox_v2_claim` takes the same on Postgres, and `store/rule_tests` holds
//! both to a backlog in memory.

mod in_turn;
#[cfg(test)]
pub(crate) mod memory;

use crate::queue::chunk::JobChunk;
use crate::queue::claim::{ClaimedChunk, Cutter};
use crate::queue::demand::Demand;
use crate::queue::limits::TenantUsage;
use crate::queue::state::JobState;
use crate::queue::turns::{Line, Turn};

/// How many waiting chunks are read at a time.
const PAGE: usize = 32;

/// The chunks and turns of one subscription, as one request sees them at one moment. Its chunks are
/// the ready ones, or the suspects that it asks for.
pub(crate) trait Backlog {
    type Error;

    /// The first chunks that are due, of one line or of all, by `due_at` and `id`.
    async fn due_chunks(
        &mut self,
        line: Option<Line<'_>>,
        most: usize,
    ) -> Result<Vec<JobChunk>, Self::Error>;

    /// Stores the chunks, each in place of any with its id.
    async fn write(&mut self, chunks: &[JobChunk]) -> Result<(), Self::Error>;

    async fn has_turns(&mut self) -> Result<bool, Self::Error>;

    /// Gives a turn to the ready chunks with neither tenant nor priority, if none stands for them.
    /// Nothing else does, so that programs which use neither pay nothing.
    async fn add_plain_turn(&mut self) -> Result<(), Self::Error>;

    /// The tenants of the first turns of this priority that are due, in order and with repeats.
    /// Suspects have no turns, so there it is the tenants of the first chunks.
    async fn due_tenants(&mut self, priority: i64, most: usize)
    -> Result<Vec<String>, Self::Error>;

    async fn usage(&mut self, tenant: &str) -> Result<TenantUsage, Self::Error>;

    /// Deletes the line's turns, and returns when its first ready chunk is due.
    async fn end_turns(&mut self, line: Line<'_>) -> Result<Option<i64>, Self::Error>;

    async fn add_turn(&mut self, line: Line<'_>, turn: Turn) -> Result<(), Self::Error>;
}

pub(crate) struct Taken {
    pub chunks: Vec<ClaimedChunk>,
    pub takes_turns: bool,
}

/// Takes in turn once there are tenants or priorities, and until then the oldest first.
pub(crate) async fn take<B: Backlog>(
    demand: &Demand<'_>,
    backlog: &mut B,
) -> Result<Taken, B::Error> {
    let takes_turns = demand.limits.has_tenant_rules() || backlog.has_turns().await?;
    let chunks = match takes_turns {
        true => in_turn::take(demand, backlog).await?,
        false => cut(backlog, None, demand.cutter(demand.allowance_without_turns())).await?,
    };
    Ok(Taken { chunks, takes_turns })
}

/// Cuts due chunks until the cutter has enough, and returns those that now run.
async fn cut<B: Backlog>(
    backlog: &mut B,
    line: Option<Line<'_>>,
    mut cutter: Cutter<'_>,
) -> Result<Vec<ClaimedChunk>, B::Error> {
    let mut claimed = Vec::new();
    while cutter.jobs_wanted() > 0 {
        let page = cutter.jobs_wanted().min(PAGE);
        let due = backlog.due_chunks(line, page).await?;
        let is_last_page = due.len() < page;
        let pieces: Vec<_> = due.into_iter().flat_map(|waiting| cutter.cut(waiting)).collect();
        backlog.write(&pieces).await?;
        let running = pieces.iter().filter(|piece| piece.state == JobState::Running);
        claimed.extend(running.map(ClaimedChunk::of));
        if is_last_page {
            break;
        }
    }
    Ok(claimed)
}

pub(crate) fn count_jobs(chunks: &[ClaimedChunk]) -> usize {
    chunks.iter().map(|chunk| chunk.events.len()).sum()
}
