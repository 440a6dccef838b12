//! One request of a claim: which of a subscription's waiting chunks it takes.

use super::chunk::JobChunk;
use super::claim::{Allowance, Claim, ClaimedChunk, Cutter, Request};
use super::limits::{Limits, TenantUsage};
use super::state::JobState;
use super::turns::{self, Line, Turn};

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

/// A request, with what decides how much it gets.
#[derive(Clone, Copy)]
pub(crate) struct Demand<'c> {
    pub claim: &'c Claim,
    pub request: &'c Request,
    pub limits: Limits,
    pub now: i64,
}

pub(crate) struct Taken {
    pub chunks: Vec<ClaimedChunk>,
    pub takes_turns: bool,
}

impl<'c> Demand<'c> {
    pub fn allowance(&self) -> Allowance {
        self.limits.allow(self.request, self.now)
    }

    pub(super) fn cutter(&self, allowed: Allowance) -> Cutter<'c> {
        Cutter::new(self.claim, self.request, self.limits.is_limited(), allowed)
    }

    /// Takes in turn once there are tenants or priorities, and until then the oldest first.
    pub async fn take_from<B: Backlog>(&self, backlog: &mut B) -> Result<Taken, B::Error> {
        if self.limits.has_tenant_rules() || backlog.has_turns().await? {
            return Ok(Taken { chunks: turns::take(self, backlog).await?, takes_turns: true });
        }
        let mut allowed = self.allowance();
        if self.request.passes_over("") {
            allowed.jobs = 0;
        } else if self.request.is_for_spare_slots() {
            allowed.jobs = allowed.jobs.min(self.cutter(allowed).jobs_per_turn());
        }
        Ok(Taken { chunks: cut(backlog, None, self.cutter(allowed)).await?, takes_turns: false })
    }
}

/// Cuts due chunks until the cutter has enough, and returns those that now run.
pub(super) async fn cut<B: Backlog>(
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
