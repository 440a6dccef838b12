//! An instance's stored state: its versions, erasure and retention.

use outbox_core::process;
use serde::{Deserialize, Serialize};

use crate::in_process::{Running, admin, builder};
use crate::process_support::{keyed, *};
use crate::support::*;

cases![
    a_newer_state_waits_for_a_worker_and_an_older_is_upgraded,
    erasure_and_retention_reach_instances,
];

#[derive(Deserialize)]
struct First(u32);
#[derive(Deserialize)]
struct Second(String);
#[derive(Serialize, Deserialize)]
struct Third(Vec<String>);

impl TryFrom<First> for Second {
    type Error = &'static str;

    fn try_from(First(number): First) -> Result<Self, &'static str> {
        if number == 0 { Err("zero") } else { Ok(Self(number.to_string())) }
    }
}

impl From<Second> for Third {
    fn from(Second(text): Second) -> Self {
        Self(vec![text])
    }
}

#[process("versioned", version = 4, upgrade_from = [First, Second])]
impl Third {
    #[start("scripted.opened", by = id)]
    async fn opened(_: Begun) -> Self {
        Self(Vec::new())
    }

    #[on("scripted.noted", by = id)]
    async fn noted(&mut self, event: Noted) {
        self.0.push(event.script);
    }
}

async fn a_newer_state_waits_for_a_worker_and_an_older_is_upgraded(outbox: &Outbox) -> Result<()> {
    let stored = [
        ("1", 1, "7"),
        ("2", 2, "7"),
        ("2 zero", 2, "0"),
        ("3", 3, r#""seven""#),
        ("4", 4, "[]"),
        ("5", 5, "{}"),
    ];
    for (id, version, state) in stored {
        let insert = format!(
            "INSERT INTO outbox_instances (process, id, status, status_since, updated_at, version, state)
             VALUES ('versioned', '{id}', 'open', 0, 0, {version}, '{state}')"
        );
        outbox.database().execute(&insert).await?;
    }
    send(outbox, stored.map(|(id, ..)| keyed("noted", id, "more"))).await?;
    builder(outbox, &["versioned"]).build().await?.run_until_idle().await?;

    let states = outbox
        .database()
        .texts("SELECT version || ' ' || state FROM outbox_instances ORDER BY id")
        .await?;
    assert_eq!(
        states,
        ["1 7", r#"4 ["7","more"]"#, "2 0", r#"4 ["seven","more"]"#, r#"4 ["more"]"#, "5 {}"]
    );
    let errors = String::from_iter(outbox.dead_jobs().await?.into_iter().map(|job| job.error));
    assert_mentions(
        &errors,
        &["has version 1, for which `upgrade_from` names no type", "does not upgrade: zero"],
    );
    assert_eq!(
        outbox.database().count("outbox_jobs WHERE state = 'parked' AND needs_version = 5").await?,
        1
    );
    Ok(())
}

async fn erasure_and_retention_reach_instances(outbox: &Outbox) -> Result<()> {
    let (gate, database) = (Gate::default(), outbox.database());
    let of = |tenant, id| Sent { tenant: Some(tenant), ..keyed("opened", id, "set a 3600") };
    send(
        outbox,
        [of("acme", "by key"), of("gone", "by tenant"), of("acme", "by both"), of("acme", "open")],
    )
    .await?;
    send(
        outbox,
        [
            keyed("opened", "finished", "finish"),
            keyed("noted", "early", ""),
            keyed("noted", "erased early", ""),
            Sent { key: Some("erased early"), ..keyed("noted", "early", "") },
            Sent { tenant: Some("gone"), ..keyless("noted", "early of a tenant", "") },
        ],
    )
    .await?;
    drain(outbox, &gate).await?;
    for key in ["by key", "erased early"] {
        admin(outbox).erase(key).await?;
    }
    admin(outbox).erase_tenant("gone").await?;
    admin(outbox).erase("by both").tenant("acme").await?;
    admin(outbox).erase("open").tenant("another").await?;
    assert_eq!(database.count("outbox_events WHERE status = 'pending'").await?, 1);

    let ids = async || database.texts("SELECT id FROM outbox_instances ORDER BY id").await;
    assert_eq!(ids().await?, ["early", "finished", "open"]);
    let running = Running::start(worker(outbox, &gate).retention(Duration::from_millis(1))).await?;
    wait_until("the pruner", async || Ok(database.count("outbox_instances").await? == 2)).await?;
    assert_eq!(ids().await?, ["early", "open"]);
    send(outbox, [keyed("opened", "early", "start")]).await?;
    wait_until("the early event", async || Ok(log(outbox, "early").await? == ["start", ""]))
        .await?;
    assert_eq!(database.count("outbox_instance_events").await?, 0);
    running.stop().await
}
