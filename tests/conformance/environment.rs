//! A variable that a deployment's template left empty is unset.

use crate::support::*;

cases![
    every case: sqlite_only;
    every_variable_may_be_empty,
    an_empty_token_is_refused,
];

/// Every variable that a command's help names.
async fn variables(outbox: &Outbox, command: &str) -> Result<Vec<String>> {
    let help = outbox.command(WORKER).args([command, "--help"]).run().await?.stdout;
    let names = help.split("[env: ").skip(1).filter_map(|rest| rest.split(['=', ']']).next());
    Ok(names.map(str::to_owned).collect())
}

async fn every_variable_may_be_empty(outbox: &Outbox) -> Result<()> {
    let mut names = variables(outbox, "relay").await?;
    for command in ["run", "dashboard"] {
        names.extend(variables(outbox, command).await?);
    }
    assert_mentions(
        &names.join(" "),
        &["OUTBOX_CONCURRENCY", "OUTBOX_BULLMQ_CONFIG", "OUTBOX_LISTEN"],
    );
    names.retain(|name| name != "OUTBOX_TOKEN");
    let url = outbox.database().url();
    for blank in ["", " "] {
        let with_blanks = |program, args: &[&str]| {
            let command = outbox.command(program).args(args).args(["--database-url", url]);
            names.iter().fold(command, |command, name| command.env(name, blank))
        };
        outbox.publish(basic("runs")).await?;
        with_blanks(WORKER, &["run", "--queue", "default"]).drain().await?;
        with_blanks(STANDALONE, &["relay"]).drain().await?;
        with_blanks(STANDALONE, &["doctor"]).run().await?;
        dashboard(with_blanks(STANDALONE, &["dashboard"])).await?.0.stop().await?;
    }
    assert_eq!(outbox.journal().successes("basic")?, ["runs"; 2]);
    Ok(())
}

async fn an_empty_token_is_refused(outbox: &Outbox) -> Result<()> {
    let dashboard = || outbox.cli(["dashboard", "--listen", "127.0.0.1:0"]);
    for blank in ["", "  "] {
        for command in
            [dashboard().env("OUTBOX_TOKEN", blank), dashboard().args(["--token", blank])]
        {
            assert_mentions(&command.refusal().await?, &["OUTBOX_TOKEN", "empty"]);
        }
    }
    Ok(())
}
