//! Two services with a database each, joined by flags alone.

use std::collections::BTreeMap;

use anyhow::Result;
use outbox_core::publish;
use outbox_rig::BrokerKind;
use outbox_tests::fixture::Script;
use outbox_tests::fixture::events::Keyed;
use outbox_tests::{Outbox, Setup};
use serde_json::json;

use crate::place::Place;
use crate::support::{
    WORKER, cloud_event, column, publish_keyed, wait_for_events, with_second_outbox,
};

broker_cases![
    a_handler_gets_the_other_services_events_in_order_with_all_that_they_carry: postgres_alone,
    no_event_goes_back_to_where_it_came_from_or_round_a_ring: sqlite_only,
];

async fn a_handler_gets_the_other_services_events_in_order_with_all_that_they_carry(
    outbox: &Outbox,
    kind: BrokerKind,
) -> Result<()> {
    let place = Place::new(outbox, kind).await?;
    let (key, tenant, chain) = ("größe 100%", "bäckerei \"7\"", "a b\tc");
    let headers = BTreeMap::from([
        ("traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"),
        ("tracestate", "vendor=a%20b"),
        ("X-Request-Id", "r1"),
        ("id", "mine"),
        ("cc", "Nats-Msg-Id"),
        ("Nats-Expected-Stream", "none"),
        ("naïve name", " two\r\nlines "),
    ]);
    with_second_outbox(Setup::Postgres, async |sender| {
        let mut tx = sender.database().begin().await?;
        for n in 0..10 {
            let event = Keyed { key: key.into(), script: Script::new(n.to_string()) };
            let publishing = publish(tx.open(), &event).tenant(tenant).correlation_id(chain);
            headers
                .iter()
                .fold(publishing, |publishing, (name, value)| publishing.header(*name, *value))
                .await?;
        }
        tx.commit().await?;
        let worker = outbox.worker(WORKER).env("OUTBOX_SERVICE", place.service("ledger"));
        let _worker = worker
            .args([place.server(), place.inbound(""), place.trusted()].concat())
            .start()
            .await?;
        place.relay(sender, "shop").args(place.route("fixture.*")).drain().await?;

        // A backfill sends them again, and they are known for repeats.
        sender.cli(["backfill", "--handler", &place.sink_id(), "--since", "1h"]).run().await?;
        let last = Keyed { key: key.into(), script: Script::new("last") };
        sender.publish(last).await?;
        place.relay(sender, "shop").args(place.route("fixture.*")).drain().await?;
        outbox.journal().wait_for_runs("ordered", 11).await
    })
    .await?;

    let labels = (0..10).map(|n| n.to_string()).chain(["last".into()]);
    assert_eq!(outbox.journal().labels("ordered")?, Vec::from_iter(labels));
    let run = &outbox.journal().runs("ordered")?[0];
    assert_eq!((run.correlation_id.as_str(), json!(run.headers)), (chain, json!(headers)));
    assert_eq!(
        column(outbox, "ordering_key || '|' || tenant").await?[0],
        format!("{key}|{tenant}")
    );
    Ok(())
}

/// Each sends everything to its own place, and receives from both.
async fn no_event_goes_back_to_where_it_came_from_or_round_a_ring(
    outbox: &Outbox,
    kind: BrokerKind,
) -> Result<()> {
    let (ours, theirs) = (Place::new(outbox, kind).await?, Place::new(outbox, kind).await?);
    with_second_outbox(Setup::Sqlite, async |other| {
        // A RabbitMQ queue has one consuming service, so that one reads its own place through the other alone.
        let both = if kind == BrokerKind::RabbitMq { 1 } else { 2 };
        let inbound =
            |places: [&Place<'_>; 2]| places.map(|place| place.inbound(""))[..both].concat();
        let _one = ours
            .relay(outbox, "one")
            .args(ours.route("*"))
            .args(inbound([&theirs, &ours]))
            .start()
            .await?;
        let _two = ours
            .relay(other, "two")
            .args(theirs.route("*"))
            .args(inbound([&ours, &theirs]))
            .start()
            .await?;
        for round in 1..=2 {
            publish_keyed(outbox, "order.placed", [("k", round.to_string())]).await?;
            wait_for_events(other, round).await?;
            other.settled().await?;
        }
        // This comes behind the copies that are on their way back.
        publish_keyed(other, "order.placed", [("k", "3")]).await?;
        wait_for_events(outbox, 3).await?;
        outbox.settled().await?;
        assert_eq!(column(outbox, "payload").await?, ["1", "2", "3"]);
        assert_eq!(column(other, "payload").await?, ["1", "2", "3"]);
        let ids = async |place: &Place<'_>| {
            anyhow::Ok(Vec::from_iter(
                place.read().await?.into_iter().map(|seen| seen.event["id"].clone()),
            ))
        };
        assert_eq!(ids(&ours).await?, ids(&theirs).await?);
        Ok(())
    })
    .await?;

    let shared = Place::new(outbox, kind).await?;
    shared.send(json!([cloud_event("foreign", json!([4]))])).await?;
    let relay =
        shared.relay(outbox, "three").args(shared.route("payment.*")).args(shared.inbound(""));
    let _relay = relay.start().await?;
    wait_for_events(outbox, 4).await?;
    let is_done = async || {
        let open = format!(
            "outbox_jobs JOIN outbox_subscriptions s ON s.id = subscription_id WHERE handler_id = '{}'",
            shared.sink_id()
        );
        let pending = outbox.database().count("outbox_events WHERE status = 'pending'").await?;
        Ok(pending + outbox.database().count(&open).await? == 0)
    };
    outbox_tests::wait_until("its job to be done", is_done).await?;
    assert_eq!(shared.read().await?.len(), 1);
    Ok(())
}
