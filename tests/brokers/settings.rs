//! Flags and files, which need no broker.

use anyhow::Result;
use outbox_tests::{Outbox, cases};
use serde_json::{Value, json};

use crate::support::{WORKER, assert_mentions};

cases![
    every case: sqlite_only;
    a_file_as_people_save_it_gives_the_routes_of_the_flags,
    a_mistake_is_refused_with_its_cause_and_no_secret,
    the_catalog_names_each_channel: needs_node,
];

const FILE: &str = r#"brokers = "127.0.0.1:1"

[options]
sasl.password = "sesame"
"linger.ms" = 5

[[send]]
events = ["fixture.*", " order.placed "]
to = "shop.orders"

[[receive]]
from = "payments"
type = "payment.settled"
trust_tenant = true
"#;

async fn a_file_as_people_save_it_gives_the_routes_of_the_flags(outbox: &Outbox) -> Result<()> {
    let catalog = || outbox.command(WORKER).args(["catalog"]);
    let flags = [
        "--kafka",
        "fixture.* = shop.orders, order.placed=shop.orders,",
        "--from-kafka",
        "payments=payment.settled",
    ];
    let expected = catalog().args(flags).run().await?.stdout;
    assert_mentions(&expected, &["shop.orders", "payment.settled"]);
    let utf16 = format!("\u{feff}{FILE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let windows = format!("\u{feff}{}", FILE.replace('\n', " \r\n"));
    let listed = FILE.replace("\"127.0.0.1:1\"", "[\"127.0.0.1:1\", \"127.0.0.1:2\"]");
    assert_mentions(&catalog().args(["--kafka", "a="]).refusal().await?, &["1 to 190 bytes"]);
    for bytes in [FILE.into(), listed.into_bytes(), windows.into_bytes(), utf16] {
        std::fs::write(outbox.folder().join("kafka.toml"), bytes)?;
        assert_eq!(catalog().args(["--kafka-config", "kafka.toml"]).run().await?.stdout, expected);
    }
    Ok(())
}

async fn a_mistake_is_refused_with_its_cause_and_no_secret(outbox: &Outbox) -> Result<()> {
    let refusal = async |flags: &str| {
        let said = outbox.cli(["relay", "--until-idle"]).args(flags.split(' ')).refusal().await?;
        assert!(!said.contains("sesame"), "{said}");
        anyhow::Ok(said)
    };
    let kafka = "--kafka-brokers 127.0.0.1:1 --kafka a=t";
    for (flags, cause) in [
        ("--kafka a=t", "give --kafka-brokers"),
        ("--from-nats S", "give --nats-url"),
        ("--rabbitmq orders", "PATTERN=EXCHANGE"),
        ("--rabbitmq a=amqp://u:sesame@host", "has a URL"),
        ("--nats-config nats://u:sesame@host", "takes a file"),
        ("--kafka-brokers sasl://u:sesame@host --kafka a=t", "HOST:PORT"),
        ("--nats-url nats://u:a/sesame@host --nats a=s", "percent-encode"),
        ("--rabbitmq-url amqp://u:a/sesame@host --rabbitmq a=x", "percent-encode"),
        (
            "--rabbitmq-url amqp://u:sesame@127.0.0.1:1 --rabbitmq a=x --rabbitmq-ca-file ca",
            "amqps://",
        ),
        ("--nats-url 127.0.0.1:1 --nats a=orders.*", "'*'"),
        ("--nats-url 127.0.0.1:1 --nats a=$JS.API.STREAM.PURGE.S", "starts with $"),
        ("--nats-url 127.0.0.1:1 --from-nats S --service a.b", "durable consumer"),
        ("--nats-url 127.0.0.1:1 --nats a=s --nats-ca-file absent", "absent"),
        (&format!("{kafka} --kafka order*=t"), "order*"),
        (&format!("{kafka} --kafka a=tö"), "'ö'"),
        (&format!("{kafka} --from-kafka t=a,t=b"), "two types"),
        (&format!("{kafka} --kafka-trust-tenant t"), "no --from-kafka"),
        (&format!("{kafka} --kafka-option sesame"), "NAME=VALUE"),
        (&format!("{kafka} --kafka-option sasl.pasword=sesame"), "no option sasl.pasword"),
        (&format!("{kafka} --kafka-option security.protocol=sesame"), "that value"),
        (&format!("{kafka} --kafka-option acks=1"), "could be lost"),
        (&format!("{kafka} --kafka-option enable.auto.offset.store=true"), "could be lost"),
    ] {
        assert_mentions(&refusal(flags).await?, &[cause]);
    }
    for (text, cause) in [
        (FILE.replace("\"sesame\"", "sesame"), "line 4"),
        (FILE.replace("\"sesame\"", "1.50"), "in quotes"),
        (FILE.replace("[[send]]", "[send]"), "double brackets"),
        (FILE.replace("trust_tenant", "trust_tenants"), "trust_tenants"),
        ("options = \"sasl.password=sesame\"".into(), "line 1"),
        (" \n".into(), "it is empty"),
        ("#".repeat(2 << 20), "1 MiB"),
    ] {
        std::fs::write(outbox.folder().join("kafka.toml"), text)?;
        assert_mentions(&refusal("--kafka-config kafka.toml").await?, &["kafka.toml", cause]);
    }
    Ok(())
}

async fn the_catalog_names_each_channel(outbox: &Outbox) -> Result<()> {
    let routes = [
        "--kafka=fixture.*=shop.orders",
        "--from-kafka=shop.orders",
        "--from-nats=PAY",
        "--rabbitmq=*=a/b#c",
        "--from-rabbitmq=q:1",
    ];
    let catalog = || outbox.command(WORKER).args(["catalog"]).args(routes);
    std::fs::write(outbox.folder().join("catalog.json"), catalog().run().await?.stdout)?;

    let parsed = outbox.node("asyncapi.js").args(["catalog.json"]).run().await?.stdout;
    let operations = &serde_json::from_str::<Value>(&parsed)?["operations"];
    for (operation, address) in [
        ("kafka.send.shop.orders", "shop.orders"),
        ("kafka.receive.shop.orders", "shop.orders"),
        ("nats.receive.PAY", "PAY"),
        ("rabbitmq.send.a_b_c", "a/b#c"),
        ("rabbitmq.receive.q_1", "q:1"),
    ] {
        assert_eq!(operations[operation], json!([address]));
    }
    let checked: Value = catalog().args(["check", "catalog.json"]).json().await?;
    assert_eq!((&checked["compatible"], &checked["up_to_date"]), (&json!(true), &json!(true)));
    Ok(())
}
