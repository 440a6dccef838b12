//! `dead list`'s causes, filters and pages.

use serde_json::{Value, json};

use crate::support::*;

cases![
    errors_that_differ_only_in_numbers_share_a_cause,
    pages_list_every_job_once: slow,
    a_filter_narrows_the_list_and_the_remedy: slow,
];

/// Seven jobs of `once` for a missing account, two for the bank, and one of `basic`.
async fn kill_ten_jobs(outbox: &Outbox) -> Result<()> {
    let missing = |n| Once(Script::new("a").then(Step::Fail(format!("No account acct-{n}7"))));
    outbox.publish_all((0..7).map(missing)).await?;
    outbox.publish_all(vec![Once(Script::new("b").then(fail())); 2]).await?;
    outbox.publish(Basic(Script::new("c").then(fail()))).await?;
    outbox.worker(WORKER).drain().await.map(drop)
}

async fn list(outbox: &Outbox, args: &[&str]) -> Result<Vec<Value>> {
    outbox.cli(["dead", "list"]).args(args).json().await
}

async fn errors_that_differ_only_in_numbers_share_a_cause(outbox: &Outbox) -> Result<()> {
    kill_ten_jobs(outbox).await?;
    let causes = list(outbox, &["--causes"]).await?;
    let causes =
        causes.iter().map(|cause| json!([cause["jobs"], cause["handler_id"], cause["cause"]]));
    assert_eq!(
        causes.collect::<Value>(),
        json!([
            [7, "once", "No account #"],
            [2, "once", "the bank is closed"],
            [1, "basic", "the bank is closed"]
        ])
    );
    Ok(())
}

async fn pages_list_every_job_once(outbox: &Outbox) -> Result<()> {
    kill_ten_jobs(outbox).await?;
    let mut paged = Vec::new();
    for (page, length) in [("1", 4), ("2", 4), ("3", 2), ("4", 0)] {
        let jobs = list(outbox, &["--limit", "4", "--page", page]).await?;
        assert_eq!(jobs.len(), length);
        paged.extend(jobs);
    }
    assert_eq!(paged, list(outbox, &[]).await?);
    let text = outbox.cli(["dead", "list", "--limit", "4", "--page", "2"]).run().await?.stdout;
    assert_mentions(&text, &["No account #", "5 to 8 of 10", "--page 3"]);
    Ok(())
}

async fn a_filter_narrows_the_list_and_the_remedy(outbox: &Outbox) -> Result<()> {
    kill_ten_jobs(outbox).await?;
    for (filter, jobs) in [
        (&["--error", "BANK"][..], 3),
        (&["--error", "bank", "--handler", "once"], 2),
        (&["--error", "no account #"], 7),
        (&["--error", "%"], 0),
        (&["--since", "1h"], 10),
        (&["--since", "1ms"], 0),
    ] {
        assert_eq!(list(outbox, filter).await?.len(), jobs, "{filter:?}");
    }
    let retry = outbox.cli(["dead", "retry", "--all", "--error", "bank"]);
    assert_eq!(retry.json::<Value>().await?, json!({ "retried": 3 }));
    outbox.cli(["dead", "discard", "--handler", "once", "--error", "acct-37"]).run().await?;
    assert_eq!(outbox.status().await?.jobs, JobCounts { open: 3, dead: 6 });
    Ok(())
}
