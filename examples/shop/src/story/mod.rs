//! The story, played over HTTP against the real server, with the other systems on loopback.

pub mod peer;
mod scenes;
mod stage;
pub mod world;

use anyhow::{Result, ensure};
use outbox_worker::Admin;
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use self::stage::Stage;
use self::world::World;
use crate::{database, server};

/// Plays it in a database that has no orders yet, and prints what happens.
pub async fn play(database_url: &str) -> Result<()> {
    let pool = database::open(database_url).await?;
    let orders: i64 = sqlx::query_scalar("SELECT count(*) FROM orders").fetch_one(&pool).await?;
    ensure!(orders == 0, "the story needs a database that has no orders");

    let world = World::start().await?;
    let config = world.config()?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let stage = Stage { world, url, pool: pool.clone(), admin: Admin::new(pool.clone()) };

    let (mut story_ended, story_alive) = oneshot::channel::<()>();
    let stop = async move { story_ended.closed().await };
    let story = async {
        scenes::play(&stage).await?;
        drop(story_alive);
        Ok(())
    };
    tokio::try_join!(server::run(pool.clone(), config, listener, stop), story)?;
    pool.close().await;
    Ok(())
}
