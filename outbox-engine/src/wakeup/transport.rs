//! Carries offers from relays to workers. An offer is only the id of a chunk, so a transport may lose,
//! repeat or reorder whatever it likes.

use std::convert::Infallible;

use async_trait::async_trait;

use crate::store::Store;
use crate::store::roles::{Offer, Offers};
use crate::{Error, ErrorKind};

pub(crate) type TransportError = Box<dyn std::error::Error + Send + Sync>;
pub(crate) type Result<T, E = TransportError> = std::result::Result<T, E>;

/// Every call keeps a deadline of its own, and connects again after a failure.
#[async_trait]
pub(crate) trait Transport: Send + Sync {
    async fn offer(&self, offers: &[Offer]) -> Result<()>;

    /// For each subscription and number of jobs, the chunks on offer that make up about that many.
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

/// Makes a transport for the outbox with this installation id.
type Open = Box<dyn FnOnce(&str) -> Box<dyn Transport> + Send>;

/// A Redis URL that has been checked, with a database whose jobs can be offered there.
pub(crate) struct RedisAddress<'s> {
    offers: &'s dyn Offers,
    open: Open,
}

impl<'s> RedisAddress<'s> {
    pub fn parse(url: &str, store: &'s Store) -> Result<Self, Error> {
        let refuse = |cause: String| Error::new(ErrorKind::Settings, cause);
        let offers = store.offers.as_deref();
        let offers = offers.ok_or_else(|| {
            refuse("Redis goes with Postgres, not SQLite: unset REDIS_URL".into())
        })?;
        Ok(Self { offers, open: parse_url(url).map_err(refuse)? })
    }

    /// Connects to Redis later, so one that is away does not stop a start.
    pub async fn open(self) -> Result<Box<dyn Transport>, Error> {
        Ok((self.open)(&self.offers.installation().await?))
    }
}

#[cfg(all(feature = "redis", feature = "postgres"))]
fn parse_url(url: &str) -> Result<Open, String> {
    let servers = outbox_redis::Servers::parse(url);
    let servers = servers.map_err(|error| format!("the Redis URL is not valid: {error}"))?;
    Ok(Box::new(|installation| Box::new(super::streams::Streams::new(servers, installation))))
}

#[cfg(not(all(feature = "redis", feature = "postgres")))]
fn parse_url(_: &str) -> Result<Open, String> {
    Err("this program was built without Redis: unset REDIS_URL".into())
}
