//! Publishing with today's library, with the tenant and priority that the transaction's ids have.

use anyhow::Result;
use outbox_chaos::tenancy::Tenancy;
use outbox_core::{DomainEvent, OpenTransaction, Priority, publish, publish_all};
use serde::Serialize;

use crate::business::Business;

/// Sets only what is not the default, as a program does that knows neither.
macro_rules! with_tenancy {
    ($publish:expr, $tenancy:expr) => {{
        let mut publish = $publish;
        if let Some(tenant) = $tenancy.name() {
            publish = publish.tenant(tenant);
        }
        match $tenancy.priority {
            1 => publish.priority(Priority::High),
            -1 => publish.priority(Priority::Low),
            _ => publish,
        }
    }};
}

pub async fn send<E: DomainEvent + Serialize>(
    tx: &mut impl OpenTransaction,
    business: &Business,
    events: Vec<E>,
) -> Result<()> {
    let tenancy = business.events.first().map(|(_, task)| Tenancy::of(task.id)).unwrap_or_default();
    if business.in_bulk {
        with_tenancy!(publish_all(tx, &events), tenancy).await?;
    } else {
        for event in events {
            with_tenancy!(publish(tx, &event), tenancy).await?;
        }
    }
    Ok(())
}
