//! Jobs that are relayed to a paused BullMQ queue run when it is resumed, on versions 5 and 6.

use outbox_core::enqueue;
use outbox_rig::Redis;
use outbox_tests::Command;
use serde_json::Value;

use crate::support::*;

cases![
    every case: sqlite_only needs_node slow;
    version_5_runs_them_in_order,
    version_6_runs_them_in_order,
    a_queue_that_was_paused_empty_keeps_them,
    either_version_can_resume_what_the_other_paused,
    a_resume_in_the_middle_of_a_send_loses_none,
    a_job_that_is_sent_again_is_queued_once,
];

const V5: &str = "bullmq5";
const V6: &str = "bullmq";

/// The queue `mail`, on a Redis of its own.
struct Mail<'o> {
    outbox: &'o Outbox,
    redis: Redis,
}

impl<'o> Mail<'o> {
    async fn start(outbox: &'o Outbox) -> Result<Self> {
        Ok(Self { outbox, redis: Redis::start().await? })
    }

    fn node(&self, script: &str, package: &str) -> Command<'o> {
        self.outbox.node(script).env("BULLMQ_URL", self.redis.url()).env("BULLMQ_PACKAGE", package)
    }

    /// Returns how many jobs BullMQ then counts as waiting.
    async fn steps(&self, package: &str, steps: &[&str]) -> Result<usize> {
        let script = self.node("bullmq_steps.js", package).args(["mail"]).args(steps);
        Ok(script.run().await?.stdout.trim().parse()?)
    }

    async fn enqueue(&self, names: &[&str]) -> Result<()> {
        let mut tx = self.outbox.database().begin().await?;
        for name in names {
            let job = enqueue(tx.open(), "mail", name, &()).lifo(name.starts_with("lifo"));
            job.priority(name.starts_with("low").into()).await?;
        }
        Ok(tx.commit().await?)
    }

    fn relay(&self) -> Command<'o> {
        self.outbox.cli(["relay", "--bullmq", "mail", "--bullmq-url", &self.redis.url()])
    }

    async fn send(&self, names: &[&str]) -> Result<()> {
        self.enqueue(names).await?;
        self.relay().drain().await.map(drop)
    }

    async fn run(&self, package: &str) -> Result<Vec<String>> {
        let output = self.node("bullmq.js", package).args(["bull", "mail"]).run().await?;
        let report: Value = serde_json::from_str(&output.stdout)?;
        let ran = report["ran"].as_array().into_iter().flatten();
        Ok(ran.filter_map(|job| Some(job["name"].as_str()?.to_owned())).collect())
    }
}

async fn runs_them_in_order(outbox: &Outbox, package: &str) -> Result<()> {
    let mail = Mail::start(outbox).await?;
    mail.steps(package, &["before", "pause"]).await?;
    mail.send(&["low", "a", "lifo 1", "b", "lifo 2", "c"]).await?;
    assert_eq!(mail.steps(package, &["after"]).await?, 8);
    mail.steps(package, &["resume"]).await?;
    assert_eq!(
        mail.run(package).await?,
        ["lifo 2", "lifo 1", "before", "a", "b", "c", "after", "low"]
    );
    Ok(())
}

async fn version_5_runs_them_in_order(outbox: &Outbox) -> Result<()> {
    runs_them_in_order(outbox, V5).await
}

async fn version_6_runs_them_in_order(outbox: &Outbox) -> Result<()> {
    runs_them_in_order(outbox, V6).await
}

async fn a_queue_that_was_paused_empty_keeps_them(outbox: &Outbox) -> Result<()> {
    let mail = Mail::start(outbox).await?;
    mail.steps(V5, &["pause"]).await?;
    mail.send(&["a", "b"]).await?;
    mail.steps(V5, &["after", "resume"]).await?;
    assert_eq!(mail.run(V5).await?, ["a", "b", "after"]);
    Ok(())
}

async fn either_version_can_resume_what_the_other_paused(outbox: &Outbox) -> Result<()> {
    let mail = Mail::start(outbox).await?;
    for (pauses, resumes) in [(V5, V6), (V6, V5)] {
        mail.steps(pauses, &["before", "pause"]).await?;
        mail.send(&["a", "b"]).await?;
        mail.steps(resumes, &["resume"]).await?;
        assert_eq!(mail.run(resumes).await?, ["before", "a", "b"], "resumed by {resumes}");
    }
    Ok(())
}

async fn a_resume_in_the_middle_of_a_send_loses_none(outbox: &Outbox) -> Result<()> {
    let mail = Mail::start(outbox).await?;
    mail.steps(V5, &["before", "pause"]).await?;
    // Without this command, the relay adds the jobs and cannot move them.
    mail.redis.command(&["ACL", "SETUSER", "default", "-rpoplpush"]).await?;
    mail.enqueue(&["a", "b", "c"]).await?;
    let relay = mail.relay().start().await?;
    let are_added = async || Ok(mail.redis.command(&["LLEN", "bull:mail:wait"]).await? == "3");
    wait_until("the jobs to be added", are_added).await?;
    relay.stop().await?;
    assert_eq!(mail.steps(V5, &["resume"]).await?, 1);

    mail.redis.command(&["ACL", "SETUSER", "default", "+rpoplpush"]).await?;
    mail.relay().drain().await?;
    let mut ran = mail.run(V5).await?;
    ran.sort();
    assert_eq!(ran, ["a", "b", "before", "c"]);
    Ok(())
}

async fn a_job_that_is_sent_again_is_queued_once(outbox: &Outbox) -> Result<()> {
    let mail = Mail::start(outbox).await?;
    mail.send(&["done"]).await?;
    assert_eq!(mail.run(V6).await?, ["done"]);
    // More than the relay looks at first, from both ends of the list.
    mail.send(&["waits"; 2500]).await?;
    outbox.database().execute("UPDATE outbox_events SET status = 'pending'").await?;
    mail.relay().drain().await?;

    assert_eq!(event_statuses(outbox).await?, vec!["dispatched"; 2501]);
    assert_eq!(mail.steps(V6, &[]).await?, 2500);
    Ok(())
}
