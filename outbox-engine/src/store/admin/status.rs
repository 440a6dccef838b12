//! The outbox as a whole, in one snapshot.

use std::collections::BTreeMap;

use serde::Serialize;

use super::event_counts::count_events;
use super::handlers::read_handlers;
use super::processes::read_processes;
use super::record::record;
use super::schema::read_schema;
use super::sources::read_sources;
use super::tenant_pauses::{count_pauses, read_pauses};
use super::tenants::largest_backlogs;
use super::{
    AdminStore, EventCounts, HandlerInfo, Page, PausedTenant, Precision, ProcessInfo, SchemaInfo,
    SourceInfo, TenantBacklog, WorkerInfo,
};
use crate::store::Result;
use crate::store::sql::Access;

const PAUSES_LISTED: Page = Page::new(0, 20);

record! {
    /// The outbox at one moment. It serializes as `status --json` prints it.
    #[derive(Clone, Debug, Serialize)]
    pub struct Status {
        /// The schema's version, and the protocols that it serves.
        schema: SchemaInfo => &SchemaInfo,
        /// The kept events, by status.
        events: EventCounts => &EventCounts,
        /// The jobs of all handlers.
        jobs: JobCounts => &JobCounts,
        /// Every handler, and each retired one that still has jobs, by id.
        handlers: Vec<HandlerInfo> => &[HandlerInfo],
        /// Every process, by name.
        processes: Vec<ProcessInfo> => &[ProcessInfo],
        /// Every source, by name.
        sources: Vec<SourceInfo> => &[SourceInfo],
        /// The live workers.
        workers: Vec<WorkerInfo> => &[WorkerInfo],
        /// The ten tenants with the largest backlog, of those that have open or dead jobs.
        tenants: Vec<TenantBacklog> => &[TenantBacklog],
        /// The first twenty pauses of tenants, by tenant.
        paused_tenants: Vec<PausedTenant> => &[PausedTenant],
        /// How many such pauses there are.
        paused_tenants_total: i64 => u64,
    }
}

record! {
    /// How many jobs there are. A job that is done is not kept.
    #[derive(Clone, Debug, Serialize)]
    pub struct JobCounts {
        /// Jobs that wait or run.
        open: i64 => u64,
        /// Jobs that wait for someone to retry or discard them.
        dead: i64 => u64,
    }
}

impl Status {
    /// Each protocol that live workers have, oldest first, with the number of those workers.
    pub fn workers_by_protocol(&self) -> impl Iterator<Item = (u32, u64)> + use<> {
        let mut counts = BTreeMap::new();
        self.workers.iter().for_each(|worker| *counts.entry(worker.protocol).or_default() += 1);
        counts.into_iter()
    }
}

impl AdminStore {
    pub async fn status(&self, precision: Precision) -> Result<Status> {
        let mut tx = self.sql.begin(Access::Snapshot).await?;
        let workers = self.live_workers(&mut tx).await?;
        let handlers = read_handlers(&mut tx, &workers).await?;
        let events = count_events(&mut tx, precision).await?;
        let schema = read_schema(&mut tx).await?;
        let sources = read_sources(&mut tx).await?;
        let tenants = match handlers.iter().any(|handler| handler.has_tenants) {
            true => largest_backlogs(&mut tx).await?,
            false => Vec::new(),
        };
        let processes = match handlers.iter().any(|handler| handler.process.is_some()) {
            true => read_processes(&mut tx).await?,
            false => Vec::new(),
        };
        let paused_tenants = read_pauses(&mut tx, PAUSES_LISTED).await?;
        let paused_tenants_total =
            if paused_tenants.is_empty() { 0 } else { count_pauses(&mut tx).await? };
        tx.commit().await?;
        let sum = |count: fn(&HandlerInfo) -> i64| handlers.iter().map(count).sum();
        let jobs = JobCounts { open: sum(|one| one.backlog), dead: sum(|one| one.dead) };
        Ok(Status {
            schema,
            events,
            jobs,
            handlers,
            processes,
            sources,
            workers,
            tenants,
            paused_tenants,
            paused_tenants_total,
        })
    }
}
