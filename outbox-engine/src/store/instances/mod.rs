//! The instances of processes, read and written in the transaction of a job.

mod line;
mod timers;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use outbox_core::engine_api::AnyTransaction;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::error::{Result, within};
use super::roles::{JobTransaction, Plan};
use super::sql::{Row, Sql, Value, decode, flag, json, spell_out, values};
use crate::convert::millis;
use crate::queue::instance::{Entry, Instance};
use crate::queue::process::InstanceStatus;

#[derive(Clone)]
pub(crate) struct Instances {
    sql: Sql,
}

/// A job of a process, and the instance that it is for.
#[derive(Clone, Debug)]
pub(crate) struct InstanceJob {
    pub process: &'static str,
    pub instance: String,
    pub subscription: i64,
    pub event: i64,
}

/// A job's transaction, while it works on its instance.
pub(crate) struct InstanceTx<'t> {
    sql: &'t Sql,
    tx: &'t mut dyn JobTransaction,
    job: &'t InstanceJob,
    /// The database's time as the instance was locked, and this process's.
    locked_at: (i64, Instant),
}

#[derive(Deserialize)]
struct Locked {
    status: InstanceStatus,
    version: u32,
    state: String,
    outcome: Option<String>,
    #[serde(deserialize_with = "json")]
    timers: BTreeMap<String, String>,
    #[serde(deserialize_with = "json")]
    history: Vec<Entry>,
    #[serde(deserialize_with = "flag")]
    has_line: bool,
    start_event: Option<i64>,
    ordering_key: Option<String>,
    tenant: Option<String>,
    now: i64,
}

impl Instances {
    pub(super) fn new(sql: Sql) -> Self {
        Self { sql }
    }

    pub fn within<'t>(
        &'t self,
        tx: &'t mut dyn JobTransaction,
        job: &'t InstanceJob,
    ) -> InstanceTx<'t> {
        InstanceTx { sql: &self.sql, tx, job, locked_at: (0, Instant::now()) }
    }

    /// Records which instance a job that has failed is for. The job's own transaction cannot, as it
    /// is rolled back.
    pub async fn link(&self, job: &InstanceJob) -> Result<()> {
        let link =
            "INSERT INTO outbox_instance_events (event_id, subscription_id, process, instance_id)
                    SELECT id, $2, $3, $4 FROM outbox_events WHERE id = $1 ON CONFLICT DO NOTHING";
        let InstanceJob { process, instance, subscription, event } = job;
        self.sql
            .write(link, values![*event, *subscription, *process, instance.as_str()])
            .await
            .map(drop)
    }
}

impl InstanceTx<'_> {
    pub fn lend(&mut self) -> AnyTransaction<'_> {
        self.tx.lend()
    }

    /// Call it between the user's code and any write. Deferred constraints run now, so it has their time.
    pub async fn take_back(&mut self, timeout: Duration) -> Result<()> {
        within(self.sql.deadline.max(timeout), self.tx.take_back()).await
    }

    /// The database's time, in milliseconds since 1970.
    pub fn now(&self) -> i64 {
        self.locked_at.0 + millis(self.locked_at.1.elapsed())
    }

    /// Locks the instance until the transaction ends. If there is none, it `may_make` one that waits.
    pub async fn lock(&mut self, may_make: bool) -> Result<Option<Instance>> {
        let values = values![self.job.process, self.job.instance.as_str(), may_make];
        let Some(row) = self.fetch::<Locked>("{lock_instance}", values, Plan::Kept).await?.pop()
        else {
            return Ok(None);
        };
        self.locked_at = (row.now, Instant::now());
        let Locked { status, version, state, outcome, timers, history, has_line, .. } = row;
        let Locked { start_event, ordering_key, tenant, .. } = row;
        Ok(Some(Instance {
            status,
            version,
            state,
            outcome,
            timers,
            history,
            has_line,
            start_event,
            ordering_key,
            tenant,
        }))
    }

    /// Does nothing if the step has erased its own instance.
    pub async fn save(&mut self, instance: &Instance) -> Result<()> {
        let save = "
            UPDATE outbox_instances
            SET status_since = CASE WHEN status = $3 THEN status_since ELSE $4 END, status = $3, updated_at = $4,
                version = $5, state = $6, outcome = $7, timers = $8, history = $9, has_line = $10,
                start_event = $11, ordering_key = $12, tenant = $13
            WHERE process = $1 AND id = $2";
        let values = values![
            self.job.process,
            self.job.instance.as_str(),
            instance.status.as_str(),
            self.now(),
            i64::from(instance.version),
            instance.state.as_str(),
            instance.outcome.as_deref(),
            serde_json::to_string(&instance.timers)?.as_str(),
            serde_json::to_string(&instance.history)?.as_str(),
            instance.has_line,
            instance.start_event,
            instance.ordering_key.as_deref(),
            instance.tenant.as_deref(),
        ];
        self.run(save, values, Plan::Kept).await.map(drop)
    }

    async fn run(&mut self, sql: &'static str, values: &[Value], plan: Plan) -> Result<Vec<Row>> {
        let sql = spell_out(&*self.sql.dialect, sql);
        within(self.sql.deadline, self.tx.run(sql, values, plan)).await
    }

    async fn fetch<T>(&mut self, sql: &'static str, values: &[Value], plan: Plan) -> Result<Vec<T>>
    where
        T: DeserializeOwned,
    {
        decode(self.run(sql, values, plan).await?)
    }
}
