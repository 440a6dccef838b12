//! LISTEN, on a connection of its own.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use sqlx::postgres::{PgListener, PgNotification};
use sqlx::{Executor, PgPool};
use tokio::time::timeout;

use super::connecting::with_cause;
use crate::store::connections::single_use;
use crate::store::error::{Result, within};
use crate::store::roles::Notification;

pub(super) async fn listen(
    template: &PgPool,
    sender: i64,
    deadline: Duration,
    hear: &(dyn Fn(Notification) + Sync),
) -> Result<Infallible> {
    let pool = single_use(template, (*template.connect_options()).clone());
    let mut listener = within(deadline, async {
        let mut listener =
            with_cause(&pool.connect_options(), deadline, PgListener::connect_with(&pool)).await?;
        listener.eager_reconnect(false);
        listener.listen_all(["outbox_events", "outbox_jobs"]).await?;
        Ok(listener)
    })
    .await?;
    hear(Notification::Anything);

    loop {
        match timeout(deadline, listener.try_recv()).await {
            Ok(received) => {
                let closed = || sqlx::Error::Io(io::ErrorKind::ConnectionAborted.into());
                if let Some(notification) = parse(&received?.ok_or_else(closed)?, sender) {
                    hear(notification);
                }
            }
            // Silence is also what a connection that has been cut off sounds like.
            Err(_) => {
                within(deadline, async { Ok(listener.execute("SELECT").await.map(drop)?) }).await?
            }
        }
    }
}

/// `None` for one that this process has sent itself.
fn parse(notification: &PgNotification, own_sender: i64) -> Option<Notification> {
    if notification.channel() == "outbox_events" {
        return Some(Notification::Events);
    }
    let (sender, subscriptions) = notification.payload().split_once(':')?;
    if sender.parse() == Ok(own_sender) {
        return None;
    }
    let subscriptions =
        subscriptions.split(',').map(str::parse).collect::<std::result::Result<_, _>>();
    Some(subscriptions.map_or(Notification::Anything, Notification::Jobs))
}
