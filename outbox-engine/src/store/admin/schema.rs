//! The schema's version, and the protocols that it serves.

use serde::{Deserialize, Serialize};

use super::AdminStore;
use super::record::record;
use crate::store::Result;
use crate::store::sql::{Access, Tx};

record! {
    /// Which release the outbox's tables are for.
    #[derive(Clone, Debug, Deserialize, Serialize)]
    pub struct SchemaInfo {
        /// The number of the last migration.
        version: u32 => u32,
        /// Workers of an older protocol than this are refused.
        oldest_protocol: u32 => u32,
    }
}

impl AdminStore {
    /// An error if there is no schema. Unlike [`schema`](Self::schema), it reads one of any version.
    pub async fn schema_version(&self) -> Result<i64> {
        self.sql.scalar("SELECT coalesce(max(version), 0) FROM outbox_migrations", &[]).await
    }

    pub async fn schema(&self) -> Result<SchemaInfo> {
        let mut tx = self.sql.begin(Access::Read).await?;
        let schema = read_schema(&mut tx).await?;
        tx.commit().await?;
        Ok(schema)
    }
}

pub(super) async fn read_schema(tx: &mut Tx<'_>) -> Result<SchemaInfo> {
    let schema = "SELECT coalesce(max(version), 0) AS version, coalesce({oldest_protocol}, 0) AS oldest_protocol
                  FROM outbox_migrations";
    tx.one(schema, &[]).await
}
