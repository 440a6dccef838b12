//! What an operator sees: missing places, backlog and lag, TLS and passwords.

use anyhow::Result;
use outbox_rig::BrokerKind;
use outbox_tests::{Command, Outbox, Setup, dashboard, monitored, wait_for, wait_until};
use serde_json::json;

use crate::place::{Place, shared_broker};
use crate::support::{
    assert_mentions, publish_keyed, wait_for_events, wait_for_lag, with_second_outbox,
};

broker_cases![
    a_missing_place_is_named_everywhere_and_loses_nothing: postgres_alone,
    tls_and_a_password_work_and_no_secret_is_shown: postgres_alone,
];

async fn a_missing_place_is_named_everywhere_and_loses_nothing(
    outbox: &Outbox,
    kind: BrokerKind,
) -> Result<()> {
    let place = Place::missing(outbox, kind).await?;
    let name = &place.name;
    let [no_destination, no_inbound] = match kind {
        BrokerKind::Kafka => [format!("no topic {name}"), format!("no topic {name}")],
        BrokerKind::Nats => [format!("takes the subject {name}"), format!("no stream {name}")],
        BrokerKind::RabbitMq => [format!("no exchange {name}"), format!("no queue {name}")],
    };
    with_second_outbox(Setup::Sqlite, async |receiver| {
        let (mut receiving, metrics) =
            monitored(place.relay(receiver, "ledger").args(place.inbound(""))).await?;
        receiving.wait_for_log(&no_inbound).await?;
        let mut sending = place.relay(outbox, "shop").args(place.route("order.*")).start().await?;
        // That is before there is any event to fail with.
        sending.wait_for_log(&no_destination).await?;
        let examined = outbox.cli(["doctor"]).args(place.server()).output().await?;
        assert_eq!(examined.status.code(), Some(3));
        assert_mentions(&examined.stdout, &[&no_destination]);
        assert_mentions(&outbox.cli(["doctor"]).output().await?.stdout, &[&place.server_flag()]);

        publish_keyed(outbox, "order.placed", (0..5).map(|n| ("k", n.to_string()))).await?;
        let (_dashboard, pages) = dashboard(outbox.cli(["dashboard"])).await?;
        let shown = async || {
            Ok(Some(pages.get("overview").await?.text)
                .filter(|page| page.contains(&no_destination)))
        };
        assert_mentions(
            &wait_for("the dashboard to say why", shown).await?,
            &[&place.sink_id(), "stuck"],
        );
        assert_eq!(outbox.status().await?.jobs.open, 5);
        wait_until("the receiver to be unready", async || {
            Ok(metrics.get("readyz").await?.status == 503)
        })
        .await?;

        place.create(json!({})).await?;
        // An exchange is made before its binding, and what is sent between the two is dead.
        if matches!(kind, BrokerKind::RabbitMq) {
            wait_until("every job to be done", async || {
                let jobs = outbox.status().await?.jobs;
                if jobs.dead > 0 {
                    outbox.cli(["dead", "retry", "--all", "--error", "unroutable"]).run().await?;
                }
                Ok(jobs.open + jobs.dead == 0)
            })
            .await?;
        }
        wait_for_events(receiver, 5).await?;
        assert_eq!(wait_for_lag(receiver, 0).await?["name"], place.source_name());
        let source = place.source_name();
        let counted = format!("outbox_messages_received_total{{source=\"{source}\"}} 5");
        let lag = format!("outbox_source_lag_messages{{source=\"{source}\"}} 0");
        wait_until("the metrics to count them, with no lag", async || {
            let page = metrics.get("metrics").await?.text;
            Ok(page.contains(&counted) && page.contains(&lag))
        })
        .await?;
        assert_mentions(&receiver.cli(["status"]).run().await?.stdout, &["LAG", &source]);
        let (_dashboard, pages) = dashboard(receiver.cli(["dashboard"])).await?;
        assert_mentions(&pages.get("overview").await?.text, &["Messages waiting", &source]);
        wait_until("the receiver to be ready", async || {
            Ok(metrics.get("readyz").await?.status == 200)
        })
        .await?;
        let is_healthy = async || {
            Ok(outbox.cli(["doctor"]).args(place.server()).output().await?.status.success())
        };
        wait_until("`doctor` to pass", is_healthy).await?;
        assert_eq!(outbox.settled().await?.jobs.dead, 0);
        Ok(())
    })
    .await
}

async fn tls_and_a_password_work_and_no_secret_is_shown(
    outbox: &Outbox,
    kind: BrokerKind,
) -> Result<()> {
    let place = Place::new(outbox, kind).await?;
    let (port, authority, user, password) = {
        let broker = shared_broker(kind).await?;
        let (port, login) = broker.secured()?;
        (port, login.certificates.authority.clone(), login.user, login.password)
    };
    let flags = |password: &str, is_trusted: bool| {
        let (name, login) =
            (kind.name(), format!("{user}:{}@127.0.0.1:{port}", password.replace('@', "%40")));
        let (mut flags, trust) = match kind {
            BrokerKind::Kafka => (
                vec![
                    format!("--kafka-brokers=127.0.0.1:{port}"),
                    "--kafka-option=security.protocol=sasl_ssl".into(),
                    "--kafka-option=sasl.mechanism=SCRAM-SHA-512".into(),
                    format!("--kafka-option=sasl.username={user}"),
                    format!("--kafka-option=sasl.password={password}"),
                ],
                format!("--kafka-option=ssl.ca.location={authority}"),
            ),
            BrokerKind::Nats => {
                (vec![format!("--nats-url=tls://{login}")], format!("--{name}-ca-file={authority}"))
            }
            BrokerKind::RabbitMq => (
                vec![format!("--rabbitmq-url=amqps://{login}/")],
                format!("--{name}-ca-file={authority}"),
            ),
        };
        flags.extend(is_trusted.then_some(trust));
        flags
    };
    fn relay<'o>(outbox: &'o Outbox, service: &str) -> Command<'o> {
        outbox
            .cli(["relay", "--lease", "3s", "--service", service])
            .env("RUST_LOG", "debug,sqlx=info")
    }
    let mut shown = String::new();

    publish_keyed(outbox, "order.placed", [("k", "1")]).await?;
    let refused = relay(outbox, "shop")
        .args(flags("wrong@sesame", true))
        .args(place.route("*"))
        .start()
        .await?;
    let said = wait_for("`doctor` to know of the refusal", async || {
        let said = outbox.cli(["doctor"]).output().await?.stdout;
        Ok(Some(said.to_lowercase()).filter(|said| said.contains("auth")))
    });
    shown += &said.await?;
    shown += &outbox.cli(["status", "--json"]).run().await?.stdout;
    let (_dashboard, pages) = dashboard(outbox.cli(["dashboard"])).await?;
    shown += &(pages.get("overview").await?.text + &pages.get("workers").await?.text);
    shown += &refused.stop().await?.stderr;
    let untrusted = outbox.cli(["doctor"]).args(flags(password, false)).output().await?.stdout;
    assert_mentions(&untrusted, &["certificate"]);

    shown += &relay(outbox, "shop")
        .args(flags(password, true))
        .args(place.route("*"))
        .drain()
        .await?
        .stderr;
    with_second_outbox(Setup::Sqlite, async |receiver| {
        let receiving = relay(receiver, &place.service("ledger")).args(flags(password, true));
        let receiving = receiving.args(place.inbound("")).start().await?;
        wait_for_events(receiver, 1).await?;
        shown += &receiving.stop().await?.stderr;
        Ok(())
    })
    .await?;
    assert!(!(shown + &untrusted).contains("sesame"));
    Ok(())
}
