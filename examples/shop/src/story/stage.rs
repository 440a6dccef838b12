//! What the story does to the running shop, and what it waits for.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::http::{Method, Request};
use base64::prelude::{BASE64_STANDARD, Engine};
use outbox_worker::Admin;
use outbox_worker::admin::{InstanceStatus, Page};
use serde_json::{Value, json};

use super::peer::{Call, PATIENCE};
use super::world::{PASSWORD, World};
use crate::database::Pool;
use crate::{client, stock};

/// The price of everything.
pub const CENTS: i64 = 1200;

pub struct Stage {
    pub world: World,
    pub url: String,
    pub pool: Pool,
    pub admin: Admin,
}

impl Stage {
    pub async fn offer(
        &self,
        tenant: &str,
        sku: &str,
        count: u32,
        hold_seconds: u32,
    ) -> Result<()> {
        let product = json!({ "cents": CENTS, "available": count, "hold_seconds": hold_seconds });
        self.request(Method::PUT, &format!("products/{tenant}/{sku}"), product).await
    }

    pub async fn order(&self, order: i64, tenant: &str, sku: &str, card: &str) -> Result<()> {
        let body =
            json!({ "order": order, "tenant": tenant, "sku": sku, "quantity": 1, "card": card });
        self.request(Method::POST, "orders", body).await
    }

    pub async fn settle(&self, order: i64) -> Result<()> {
        self.world.settle(&self.url, order, CENTS).await
    }

    pub async fn charged(&self, order: i64) -> Result<()> {
        let is_charge = |call: &Call| call.path == "/charges" && call.json["order"] == order;
        self.world.provider.wait_for("charge", is_charge).await.map(drop)
    }

    /// Waits until an event has reached a checkout that has not started.
    pub async fn waiting(&self, order: i64) -> Result<()> {
        let waiting = self.admin.instances().id(order.to_string()).status(InstanceStatus::Waiting);
        let mut poll = tokio::time::interval(Duration::from_millis(20));
        let found = async {
            while waiting.list(Page::new(0, 1)).await?.is_empty() {
                poll.tick().await;
            }
            Ok(())
        };
        tokio::time::timeout(PATIENCE, found).await.context("no checkout is waiting")?
    }

    /// Waits until the tenant has taken the order's webhook, and prints that with the stock.
    pub async fn report(&self, order: i64, tenant: &str, sku: &str) -> Result<()> {
        let endpoint = if tenant == "acme" { &self.world.acme } else { &self.world.globex };
        let is_taken = |call: &Call| call.accepted && call.json["data"]["order"] == order;
        let call = endpoint.wait_for("webhook", is_taken).await?;
        let outcome = call.json["data"]["outcome"].as_str().context("it has no outcome")?;
        let left = stock::available(&self.pool, tenant, sku).await?.context("no such product")?;
        println!("   {tenant} hears that order {order} is {outcome}. Stock of {sku}: {left}.");
        Ok(())
    }

    async fn request(&self, method: Method, path: &str, body: Value) -> Result<()> {
        let login = BASE64_STANDARD.encode(format!("admin:{PASSWORD}"));
        let request = Request::builder()
            .method(method)
            .uri(format!("{}/{path}", self.url))
            .header("authorization", format!("Basic {login}"))
            .body(body.to_string())?;
        let status = client::send(request).await?.status;
        ensure!(status.is_success(), "the shop answered /{path} with {status}");
        Ok(())
    }
}
