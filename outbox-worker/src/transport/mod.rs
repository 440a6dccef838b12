//! Carries offers from relays to workers. An offer is only the id of a run: the claim in SQL decides
//! who gets it, so a transport may lose, repeat or reorder whatever it likes.
//!
//! BullMQ is no such carrier, but a place where jobs end. It is here for the Redis commands it needs.

#[cfg(feature = "bullmq")]
pub(crate) mod bullmq;
#[cfg(all(feature = "redis", feature = "postgres"))]
mod redis;
#[cfg(any(all(feature = "redis", feature = "postgres"), feature = "bullmq"))]
mod servers;

use std::convert::Infallible;

use async_trait::async_trait;
use outbox_core::__private::AnyPool;

use crate::Error;
use crate::store::{Offer, Store};

pub(crate) type TransportError = Box<dyn std::error::Error + Send + Sync>;
pub(crate) type Result<T, E = TransportError> = std::result::Result<T, E>;

/// Every call keeps a deadline of its own, and connects again after a failure.
#[async_trait]
pub(crate) trait Transport: Send + Sync {
    async fn offer(&self, offers: &[Offer]) -> Result<()>;

    /// For each subscription and number of jobs, the runs on offer that make up about that many.
    async fn take(&self, wants: &[(i64, usize)]) -> Result<Vec<Vec<i64>>>;

    /// Tells which subscriptions have new offers, for as long as the transport can carry them.
    /// It first names them all, once it is known to work.
    async fn watch(
        &self,
        subscriptions: &[i64],
        hear: &(dyn for<'s> Fn(&'s [i64]) + Sync),
    ) -> Result<Infallible>;

    /// An error unless it takes offers now; else what in its settings may cause trouble, each with
    /// a remedy.
    async fn examine(&self) -> Result<Vec<[String; 2]>>;
}

/// A broker's URL that has been checked.
pub(crate) enum Address {
    #[cfg(all(feature = "redis", feature = "postgres"))]
    Redis(servers::Servers),
}

impl Address {
    #[cfg_attr(not(all(feature = "redis", feature = "postgres")), allow(unused_variables))]
    pub fn parse(url: &str, pool: &AnyPool) -> Result<Self, Error> {
        match *pool {
            #[cfg(all(feature = "redis", feature = "postgres"))]
            AnyPool::Postgres(_) => {
                servers::Servers::parse(url).map(Self::Redis).map_err(|error| {
                    Error::new(
                        crate::ErrorKind::Settings,
                        format!("the Redis URL is not valid: {error}"),
                    )
                })
            }
            #[cfg(all(not(feature = "redis"), feature = "postgres"))]
            AnyPool::Postgres(_) => Err(Error::new(
                crate::ErrorKind::Settings,
                "this program was built without Redis: unset REDIS_URL",
            )),
            #[cfg(feature = "sqlite")]
            AnyPool::Sqlite(_) => Err(Error::new(
                crate::ErrorKind::Settings,
                "Redis goes with Postgres, not SQLite: unset REDIS_URL",
            )),
        }
    }

    /// Connects later, so a broker that is away does not stop a start.
    #[cfg_attr(not(all(feature = "redis", feature = "postgres")), allow(unused_variables))]
    pub async fn open(self, store: &Store) -> Result<Box<dyn Transport>, Error> {
        match self {
            #[cfg(all(feature = "redis", feature = "postgres"))]
            Self::Redis(servers) => {
                Ok(Box::new(redis::Streams::new(servers, &store.installation().await?)))
            }
        }
    }
}
