//! The settings, from a JSON file. Every address that the shop calls is here, and none comes from a request.

use std::collections::BTreeMap;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use axum::http::Uri;
use serde::Deserialize;

use crate::signature::Secret;

/// All settings. `shop.example.json` shows the file.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// For the API and the dashboard, with the user name `admin`.
    pub password: String,
    /// Who takes the payments.
    pub provider: Provider,
    /// The tenants, by name.
    pub tenants: BTreeMap<String, Tenant>,
}

/// The payment provider.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Provider {
    /// What `/charges` and `/refunds` are appended to.
    pub url: String,
    /// The shop's bearer token there.
    pub api_key: String,
    /// What it signs its webhooks with.
    pub webhook_secret: Secret,
}

/// A merchant who sells through the shop.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tenant {
    /// Where it hears of its orders.
    pub webhook_url: String,
    /// What the shop signs those webhooks with.
    pub webhook_secret: Secret,
}

impl Config {
    /// Reads the file that `SHOP_CONFIG` names.
    pub fn from_env() -> Result<Self> {
        let path = env::var("SHOP_CONFIG").context("set SHOP_CONFIG to the settings' file")?;
        let json = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
        Self::from_json(&json).with_context(|| format!("cannot use {path}"))
    }

    /// Parses and checks the settings.
    pub fn from_json(json: &str) -> Result<Self> {
        let config: Self = serde_json::from_str(json)?;
        ensure!(config.password.len() >= 16, "the password needs at least 16 characters");
        check_url(&config.provider.url).context("the provider's url")?;
        for (name, tenant) in &config.tenants {
            ensure!(!name.is_empty(), "a tenant has no name");
            check_url(&tenant.webhook_url).with_context(|| format!("the webhook_url of {name}"))?;
        }
        Ok(config)
    }
}

fn check_url(url: &str) -> Result<()> {
    match url.parse::<Uri>()?.scheme_str() {
        Some("https") if cfg!(not(feature = "https")) => {
            bail!("https:// needs the feature `https`")
        }
        Some("http" | "https") => Ok(()),
        _ => bail!("it has to start with http:// or https://"),
    }
}
