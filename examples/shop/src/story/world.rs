//! All that is around the shop: a payment provider, and the endpoints of two tenants.

use std::time::SystemTime;

use anyhow::{Result, ensure};
use axum::http::{Request, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::peer::{Call, Peer};
use crate::client;
use crate::config::Config;
use crate::signature::Secret;

/// The shop's password.
pub const PASSWORD: &str = "only-for-the-story";
/// What the provider signs with.
pub const PROVIDER_SECRET: &str = "whsec_cHJvdmlkZXIgcHJvdmlkZXIgcHJvdmlkZXIg";
/// What webhooks to acme are signed with.
pub const ACME_SECRET: &str = "whsec_YWNtZSBhY21lIGFjbWUgYWNtZSBhY21lIGFj";
/// What webhooks to globex are signed with.
pub const GLOBEX_SECRET: &str = "whsec_Z2xvYmV4IGdsb2JleCBnbG9iZXggZ2xvYmV4";

const API_KEY: &str = "the-shop's-key";

/// The other systems, each on a port of its own.
pub struct World {
    /// Takes every charge but that of the card `stolen`. It sends a webhook only when [told to](Self::settle).
    pub provider: Peer,
    /// A tenant's endpoint that works.
    pub acme: Peer,
    /// A tenant's endpoint that fails its first call.
    pub globex: Peer,
}

impl World {
    /// Starts them all.
    pub async fn start() -> Result<Self> {
        Ok(Self {
            provider: Peer::start(provider).await?,
            acme: Peer::start(|call, _| endpoint(ACME_SECRET, call)).await?,
            globex: Peer::start(|call, earlier| match earlier {
                0 => (StatusCode::SERVICE_UNAVAILABLE, [("retry-after", "1")]).into_response(),
                _ => endpoint(GLOBEX_SECRET, call),
            })
            .await?,
        })
    }

    /// The settings of a shop in this world, as its file has them.
    pub fn settings(&self) -> Value {
        let provider = self.provider.url();
        json!({
            "password": PASSWORD,
            "provider": { "url": provider, "api_key": API_KEY, "webhook_secret": PROVIDER_SECRET },
            "tenants": {
                "acme": { "webhook_url": self.acme.url(), "webhook_secret": ACME_SECRET },
                "globex": { "webhook_url": self.globex.url(), "webhook_secret": GLOBEX_SECRET },
            },
        })
    }

    /// The same settings, parsed.
    pub fn config(&self) -> Result<Config> {
        Config::from_json(&self.settings().to_string())
    }

    /// Sends the provider's webhook for an order's payment to the shop.
    pub async fn settle(&self, shop_url: &str, order: i64, cents: i64) -> Result<()> {
        let body = json!({ "order": order, "payment": format!("pay_{order}"), "cents": cents });
        let url = format!("{shop_url}/webhooks/provider");
        let mut request = Request::post(url).body(body.to_string())?;
        let secret = Secret::try_from(PROVIDER_SECRET.to_owned())?;
        *request.headers_mut() =
            secret.sign(&format!("msg_{order}"), SystemTime::now(), request.body())?;
        let status = client::send(request).await?.status;
        ensure!(status.is_success(), "the shop answered the provider with {status}");
        Ok(())
    }
}

fn provider(call: &Call, _: usize) -> Response {
    let status = if call
        .headers
        .get("authorization")
        .is_none_or(|key| *key != format!("Bearer {API_KEY}"))
    {
        StatusCode::UNAUTHORIZED
    } else if call.json["card"] == "stolen" {
        StatusCode::PAYMENT_REQUIRED
    } else {
        StatusCode::ACCEPTED
    };
    status.into_response()
}

fn endpoint(secret: &str, call: &Call) -> Response {
    let secret = Secret::try_from(secret.to_owned());
    match secret.and_then(|secret| secret.verify(&call.headers, &call.body)) {
        Ok(()) => StatusCode::NO_CONTENT.into_response(),
        Err(cause) => (StatusCode::UNAUTHORIZED, cause.to_string()).into_response(),
    }
}
