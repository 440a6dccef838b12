//! The symmetric signatures of [Standard Webhooks](https://www.standardwebhooks.com), in and out.

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use axum::http::HeaderMap;
use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use serde::Deserialize;
use sha2::Sha256;
use subtle::ConstantTimeEq;

/// A webhook that is older, or further ahead, may be a replay.
const TOLERANCE_SECONDS: u64 = 300;

/// A key, written as `whsec_` and 24 to 64 bytes in base64.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Secret(Hmac<Sha256>);

impl TryFrom<String> for Secret {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        let encoded = text.strip_prefix("whsec_").context("a secret starts with whsec_")?;
        let key = BASE64_STANDARD.decode(encoded).ok().context("a secret is in base64")?;
        ensure!((24..=64).contains(&key.len()), "a secret has 24 to 64 bytes");
        Ok(Self(Hmac::new_from_slice(&key)?))
    }
}

impl Secret {
    /// The three headers of a webhook that is sent at this time.
    pub fn sign(&self, id: &str, at: SystemTime, body: &str) -> Result<HeaderMap> {
        let timestamp = at.duration_since(UNIX_EPOCH)?.as_secs();
        let mut headers = HeaderMap::new();
        headers.insert("webhook-id", id.parse()?);
        headers.insert("webhook-timestamp", timestamp.into());
        headers.insert("webhook-signature", self.signature(id, timestamp, body).parse()?);
        Ok(headers)
    }

    /// Checks that a webhook is recent, and was signed with this key.
    pub fn verify(&self, headers: &HeaderMap, body: &str) -> Result<()> {
        let header = |name: &str| {
            anyhow::Ok(headers.get(name).with_context(|| format!("{name} is missing"))?.to_str()?)
        };
        let timestamp: u64 =
            header("webhook-timestamp")?.parse().context("webhook-timestamp is no number")?;
        let now = UNIX_EPOCH.elapsed()?.as_secs();
        ensure!(now.abs_diff(timestamp) <= TOLERANCE_SECONDS, "webhook-timestamp is not recent");

        let expected = self.signature(header("webhook-id")?, timestamp, body);
        // A sender that is changing its key signs with both.
        let mut given = header("webhook-signature")?.split(' ');
        let is_signed = given.any(|given| given.as_bytes().ct_eq(expected.as_bytes()).into());
        ensure!(is_signed, "webhook-signature does not match");
        Ok(())
    }

    fn signature(&self, id: &str, timestamp: u64, body: &str) -> String {
        let mac = self.0.clone().chain_update(format!("{id}.{timestamp}.{body}"));
        format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes()))
    }
}
