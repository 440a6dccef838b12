//! The two ways of docs/tenants.md to keep tenants' data apart, with the page's own code.

use crate::support::*;
use crate::tenant_commands::publish_for;

cases![
    every case: postgres_only;
    row_level_security_confines_each_job_to_its_tenants_rows,
    each_job_works_in_its_tenants_schema_or_fails,
];

const NOTES: &str = "CREATE TABLE notes (tenant text, stamps text DEFAULT '');
                     GRANT ALL ON notes, outbox_events TO PUBLIC;";

/// On one connection, so that a setting which outlived its job would reach the next.
async fn drain(outbox: &Outbox, confinement: &str) -> Result<()> {
    let worker = outbox.worker(env!("CARGO_BIN_EXE_fixture-tenants")).args(["--pool-size", "1"]);
    worker.env("FIXTURE_CONFINE", confinement).drain().await.map(drop)
}

async fn row_level_security_confines_each_job_to_its_tenants_rows(outbox: &Outbox) -> Result<()> {
    let (_, rest) =
        include_str!("../../docs/tenants.md").split_once("```sql\n").context("no SQL")?;
    let (policy, _) = rest.split_once("```").context("no end")?;
    let rows = "INSERT INTO notes VALUES (''), ('a'), ('b'), ('c');";
    outbox.database().execute(&format!("{NOTES} {rows} {policy}")).await?;
    publish_for(outbox, "a", [basic("A"), basic("A")]).await?;
    publish_for(outbox, "b", [Chained(Script::new("inherited"))]).await?;
    publish_for(outbox, "c", ["1", "2"].map(|label| keyed("k", Script::new(label)))).await?;
    outbox.publish(basic("nobody's")).await?;
    drain(outbox, "rows").await?;

    let stamps = outbox.database().texts("SELECT stamps FROM notes ORDER BY tenant").await?;
    assert_eq!(stamps.join(",").replace("][", ""), ",AA,inherited,[12]");
    assert_eq!(outbox.status().await?.jobs, JobCounts::NONE);
    Ok(())
}

async fn each_job_works_in_its_tenants_schema_or_fails(outbox: &Outbox) -> Result<()> {
    let database = outbox.database();
    database.execute(&format!("{NOTES} INSERT INTO notes DEFAULT VALUES")).await?;
    // Postgres would cut the name of a longer tenant's schema down to this one's.
    let longest = "x".repeat(56);
    let schemas = ["a", "B, public", &longest, "closed"].map(|name| format!("\"tenant_{name}\""));
    for schema in &schemas {
        let create = format!(
            "CREATE SCHEMA {schema}; CREATE TABLE {schema}.notes AS TABLE notes;
             GRANT USAGE ON SCHEMA {schema} TO PUBLIC; GRANT ALL ON {schema}.notes TO PUBLIC"
        );
        database.execute(&create).await?;
    }
    database.execute("REVOKE USAGE ON SCHEMA tenant_closed FROM PUBLIC").await?;
    publish_for(outbox, "a", [basic("A"), basic("A")]).await?;
    publish_for(outbox, "B, public", [Chained(Script::new("inherited"))]).await?;
    for tenant in ["unknown", "closed", &format!("{longest}x")] {
        publish_for(outbox, tenant, [basic("stray")]).await?;
    }
    outbox.publish(basic("nobody's")).await?;
    drain(outbox, "schema").await?;

    let mut stamps = database.texts("SELECT stamps FROM notes").await?;
    for schema in &schemas {
        stamps.extend(database.texts(&format!("SELECT stamps FROM {schema}.notes")).await?);
    }
    assert_eq!(stamps, ["nobody's", "AA", "inherited", "", ""]);
    let errors: Vec<_> = outbox.dead_jobs().await?.into_iter().map(|job| job.error).collect();
    assert_eq!(errors, ["the tenant has no schema that this role may use"; 3]);
    Ok(())
}
