//! One tenant's status, and the list of paused tenants.

use super::{Admin, Page, PausedTenant, Pending, Result, TenantStatus, invalid_input};
use crate::store::admin::Precision;

const MAX_TENANT_BYTES: usize = 512;

/// Reads a [`TenantStatus`] when awaited. Made by [`Admin::tenant_status`].
#[derive(Debug)]
#[must_use = "it does nothing until it is awaited"]
pub struct TenantQuery {
    admin: Admin,
    tenant: String,
    precision: Precision,
}

impl Admin {
    /// Counts one tenant's events, and its jobs by handler, all as of one moment. Tenants are not
    /// registered, so one that has nothing is no error.
    pub fn tenant_status(&self, tenant: impl Into<String>) -> TenantQuery {
        TenantQuery { admin: self.clone(), tenant: tenant.into(), precision: Precision::Quick }
    }

    /// A page of the pauses of tenants, by tenant.
    pub async fn paused_tenants(&self, page: Page) -> Result<Vec<PausedTenant>> {
        Ok(self.store().await?.paused_tenants(page).await?)
    }
}

impl TenantQuery {
    /// Whether to count every event. By default, if the whole outbox keeps over a million, the count
    /// of dispatched ones comes from a sample.
    pub fn exact(self, exact: bool) -> Self {
        Self { precision: if exact { Precision::Exact } else { Precision::Quick }, ..self }
    }
}

impl IntoFuture for TenantQuery {
    type Output = Result<TenantStatus>;
    type IntoFuture = Pending<'static, TenantStatus>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { admin, tenant, precision } = self;
        Box::pin(async move {
            check_tenant(&tenant)?;
            Ok(admin.store().await?.tenant_status(&tenant, precision).await?)
        })
    }
}

/// Refuses what no event can have as its tenant. An empty one would match the jobs that have none.
pub(super) fn check_tenant(tenant: &str) -> Result<()> {
    let flaw = match tenant.len() {
        0 => "be empty".into(),
        bytes if bytes > MAX_TENANT_BYTES => {
            format!("have {bytes} bytes: the limit is {MAX_TENANT_BYTES}")
        }
        _ if tenant.contains('\0') => "hold NUL".into(),
        _ => return Ok(()),
    };
    Err(invalid_input(format!("a tenant cannot {flaw}")))
}
