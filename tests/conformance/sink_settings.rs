//! A sink's options, and a sink as an operator meets it.

use outbox_worker::ErrorKind;
use outbox_worker::admin::{HandlerState, Target};
use outbox_worker::connect::SinkOptions;
use serde_json::Value;

use crate::in_process::{Running, admin};
use crate::sink_support::*;
use crate::support::*;

cases![
    a_sink_is_listed_paused_and_backfilled_like_a_handler,
    bad_options_are_refused_with_the_cause: sqlite_only,
];

async fn a_sink_is_listed_paused_and_backfilled_like_a_handler(outbox: &Outbox) -> Result<()> {
    let (admin, broker) = (admin(outbox), Broker::willing());
    let options = SinkOptions::new(ID, [ITEM, "order.*"]).system("Pigeon").queue("exports");
    let worker = Running::start(sending(outbox, options, &broker)).await?;
    let is_working = async || Ok(listed(outbox).await?.state() == HandlerState::Working);
    wait_until("the sink to be served", is_working).await?;
    let sink = listed(outbox).await?;
    assert_eq!((sink.sink(), sink.queue(), sink.service()), (Some("Pigeon"), "exports", "server"));
    assert_eq!(Vec::from_iter(sink.event_types()), ["order.*", ITEM]);

    admin.pause(Target::queue("exports")).await?;
    publish(outbox, ["one"]).await?;
    outbox.wait_for_status("the job", |status| status.jobs.open == 1).await?;
    let status: Value = outbox.cli(["status"]).json().await?;
    let row = element(&status["handlers"], "id", ID)?;
    assert_eq!((row["paused"].as_bool(), row["backlog"].as_u64()), (Some(true), Some(1)));
    assert!(broker.calls().is_empty());
    admin.resume(Target::queue("exports")).await?;
    outbox.settled().await?;

    admin.backfill(ID, Duration::from_secs(3600)).await?;
    wait_until("the replay", async || Ok(broker.taken() == ["one", "one"])).await?;
    let replays = broker.calls().concat().into_iter().map(|message| message.replay().is_some());
    assert_eq!(Vec::from_iter(replays), [false, true]);
    worker.stop().await?;
    assert_eq!(listed(outbox).await?.state(), HandlerState::NoWorker);
    Ok(())
}

async fn bad_options_are_refused_with_the_cause(outbox: &Outbox) -> Result<()> {
    let broker = Broker::willing();
    let taking = |name: &str| SinkOptions::new(ID, [name]);
    for (options, cause) in [
        (SinkOptions::new("", [ITEM]), "as its id"),
        (SinkOptions::new("x".repeat(1025), [ITEM]), "as its id"),
        (options().queue("two\nlines"), "as its queue"),
        (options().system(" Pigeon"), "as its system"),
        (SinkOptions::new(ID, [""; 0]), "takes no event"),
        (taking(""), "cannot take \"\""),
        (taking("order*"), "cannot take \"order*\""),
        (taking("*.placed"), "cannot take \"*.placed\""),
        (taking("order.*.*"), "cannot take \"order.*.*\""),
        (taking(&"x".repeat(513)), "up to 512 bytes"),
        (options().batch_size(0), "1 to 10000, not 0"),
        (options().batch_size(10_001), "1 to 10000, not 10001"),
    ] {
        let error = sending(outbox, options, &broker).build().await.err().context(cause)?;
        assert_eq!(error.kind(), ErrorKind::Settings, "{error}");
        assert_mentions(&error.to_string(), &["the sink", cause]);
    }
    let twice = sending(outbox, options(), &broker).sink(options(), broker.clone());
    let error = twice.build().await.err().context("two sinks share an id")?;
    assert_mentions(&error.to_string(), &["duplicate", ID]);
    assert!(outbox.handlers().await?.is_empty());
    Ok(())
}
