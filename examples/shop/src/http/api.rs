//! What a storefront calls.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde_json::{Value, json};

use super::App;
use super::error::{ApiError, check_name};
use crate::events::OrderPlaced;
use crate::orders;
use crate::stock::{self, Product};

pub async fn put_product(
    State(app): State<App>,
    Path((tenant, sku)): Path<(String, String)>,
    Json(product): Json<Product>,
) -> Result<StatusCode, ApiError> {
    check_names(&app, &tenant, &sku)?;
    product.check().map_err(ApiError::invalid)?;
    stock::put(&app.pool, &tenant, &sku, &product).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn get_product(
    State(app): State<App>,
    Path((tenant, sku)): Path<(String, String)>,
) -> Result<Json<Value>, ApiError> {
    Ok(Json(json!({ "available": available(&app, &tenant, &sku).await? })))
}

pub async fn place_order(
    State(app): State<App>,
    Json(order): Json<OrderPlaced>,
) -> Result<StatusCode, ApiError> {
    check_name("card", &order.card)?;
    if order.quantity == 0 {
        return Err(ApiError::invalid("quantity is at least 1"));
    }
    // The product has to exist. Whether enough are left is for the checkout to find.
    available(&app, &order.tenant, &order.sku).await?;
    if !orders::place(&app.pool, &order).await? {
        return Err(ApiError::new(StatusCode::CONFLICT, "that order has been placed already"));
    }
    Ok(StatusCode::ACCEPTED)
}

pub async fn get_order(
    State(app): State<App>,
    Path(order): Path<i64>,
) -> Result<Json<Value>, ApiError> {
    let status = orders::status(&app.pool, order).await?;
    Ok(Json(json!({ "status": status.ok_or_else(|| ApiError::not_found("order"))? })))
}

async fn available(app: &App, tenant: &str, sku: &str) -> Result<i64, ApiError> {
    check_names(app, tenant, sku)?;
    stock::available(&app.pool, tenant, sku).await?.ok_or_else(|| ApiError::not_found("product"))
}

fn check_names(app: &App, tenant: &str, sku: &str) -> Result<(), ApiError> {
    if !app.config.tenants.contains_key(tenant) {
        return Err(ApiError::not_found("tenant"));
    }
    check_name("sku", sku)
}
