//! Publishing as the last release can: with neither tenant nor priority.

use anyhow::Result;
use outbox_core::{DomainEvent, OpenTransaction, publish, publish_all};
use serde::Serialize;

use crate::business::Business;

pub async fn send<E: DomainEvent + Serialize>(
    tx: &mut impl OpenTransaction,
    business: &Business,
    events: Vec<E>,
) -> Result<()> {
    if business.in_bulk {
        publish_all(tx, &events).await?;
    } else {
        for event in events {
            publish(tx, &event).await?;
        }
    }
    Ok(())
}
