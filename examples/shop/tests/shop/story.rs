use serde_json::Value;

use crate::programs::{SHOP, WORKER, command, printed};

const STORY: &str = include_str!("story.txt");

#[cfg(not(feature = "postgres"))]
#[test]
fn the_story_plays_with_no_arguments() {
    assert_eq!(printed(&mut command(SHOP), 0), STORY);
}

#[cfg(not(feature = "postgres"))]
#[test]
fn the_story_can_be_looked_at_afterwards() {
    let folder = tempfile::tempdir().unwrap();
    play_and_look(&format!("sqlite://{}/shop.db", folder.path().display()));
}

#[cfg(feature = "postgres")]
#[tokio::test]
async fn the_story_plays_on_postgres() {
    use sqlx::{AssertSqlSafe, PgPool};

    let mut url = std::env::var("TEST_DATABASE_URL").expect("run this under scripts/test");
    let server = PgPool::connect(&url).await.unwrap();
    let execute = async |sql: String| sqlx::raw_sql(AssertSqlSafe(sql)).execute(&server).await;
    let name = format!("shop_{}", std::process::id());
    execute(format!("CREATE DATABASE {name}")).await.unwrap();

    url += &format!("{}dbname={name}", if url.contains('?') { '&' } else { '?' });
    let played = tokio::task::spawn_blocking(move || play_and_look(&url)).await;
    execute(format!("DROP DATABASE {name} WITH (FORCE)")).await.unwrap();
    played.unwrap();
}

fn play_and_look(url: &str) {
    assert_eq!(printed(command(SHOP).args(["story", url]), 0), STORY);

    let mut show = command(WORKER);
    show.args(["process", "show", "checkout", "1", "--json"]).env("DATABASE_URL", url);
    let checkout: Value = serde_json::from_str(&printed(&mut show, 0)).unwrap();
    assert_eq!(checkout["outcome"], "paid");
    assert_eq!(checkout["state"]["paid_by"], "pay_1");

    let dead =
        printed(command(WORKER).args(["dead", "list", "--json"]).env("DATABASE_URL", url), 0);
    assert!(!dead.contains("payments.charge"), "{dead}");

    // A second play would find its order numbers taken.
    assert_eq!(printed(command(SHOP).args(["story", url]), 1), "");
}
