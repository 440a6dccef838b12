//! The API: each route checks its input, and calls one use case.

use axum::extract::rejection::{JsonRejection, PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::routing::{MethodRouter, get, put};
use axum::{Json, Router};
use budgets::Budget;
use database::{Page, Pool};
use notifications::{email, in_app};
use serde::{Deserialize, Serialize};
use transactions::{Amount, Category, Purchase, Transaction};

use super::error::ApiError;

const DEFAULT_PAGE_SIZE: u32 = 100;
const LARGEST_PAGE_SIZE: u32 = 1000;

// Taking the rejection lets `?` answer it in the API's own format.
type Body<T> = Result<Json<T>, JsonRejection>;
type Segment<T> = Result<Path<T>, PathRejection>;

pub fn router(pool: Pool) -> Router {
    let transactions = listing(|pool, page| async move { transactions::list(&pool, page).await });
    Router::new()
        .route("/transactions", transactions.post(create))
        .route("/transactions/{id}", put(update).delete(delete))
        .route("/budgets", listing(|pool, page| async move { budgets::list(&pool, page).await }))
        .route("/budgets/{category}", put(set_budget))
        .route("/activity", listing(|pool, page| async move { activity::list(&pool, page).await }))
        .route("/emails", listing(|pool, page| async move { email::list(&pool, page).await }))
        .route(
            "/notifications",
            listing(|pool, page| async move { in_app::list(&pool, page).await }),
        )
        .fallback(async || ApiError::new(StatusCode::NOT_FOUND, "there is no such path"))
        .method_not_allowed_fallback(async || {
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "this path does not take that method")
        })
        .with_state(pool)
}

async fn create(
    State(pool): State<Pool>,
    body: Body<Purchase>,
) -> Result<(StatusCode, Json<Transaction>), ApiError> {
    let Json(purchase) = body?;
    let created = transactions::create(&pool, purchase).await?;
    Ok((StatusCode::CREATED, Json(created)))
}

async fn update(
    State(pool): State<Pool>,
    id: Segment<i64>,
    body: Body<Purchase>,
) -> Result<Json<Transaction>, ApiError> {
    let (Path(id), Json(purchase)) = (id?, body?);
    let updated = transactions::update(&pool, id, purchase).await?;
    found(id, updated)
}

async fn delete(State(pool): State<Pool>, id: Segment<i64>) -> Result<Json<Transaction>, ApiError> {
    let Path(id) = id?;
    let deleted = transactions::delete(&pool, id).await?;
    found(id, deleted)
}

fn found(id: i64, transaction: Option<Transaction>) -> Result<Json<Transaction>, ApiError> {
    let missing = || ApiError::new(StatusCode::NOT_FOUND, format!("there is no transaction {id}"));
    transaction.map(Json).ok_or_else(missing)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewBudget {
    limit: Amount,
}

async fn set_budget(
    State(pool): State<Pool>,
    category: Segment<Category>,
    body: Body<NewBudget>,
) -> Result<Json<Budget>, ApiError> {
    let (Path(category), Json(budget)) = (category?, body?);
    Ok(Json(budgets::set(&pool, category, budget.limit).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Paging {
    limit: Option<u32>,
    #[serde(default)]
    offset: u32,
}

/// A `GET` route that answers with one page of a list.
fn listing<T, E, F>(list: fn(Pool, Page) -> F) -> MethodRouter<Pool>
where
    T: Serialize + 'static,
    F: Future<Output = Result<T, E>> + Send + 'static,
    E: Into<ApiError>,
{
    get(move |State(pool), paging: Result<Query<Paging>, QueryRejection>| async move {
        Ok::<_, ApiError>(Json(list(pool, page(paging)?).await.map_err(E::into)?))
    })
}

fn page(paging: Result<Query<Paging>, QueryRejection>) -> Result<Page, ApiError> {
    let Query(paging) = paging?;
    match paging.limit.unwrap_or(DEFAULT_PAGE_SIZE) {
        limit @ 1..=LARGEST_PAGE_SIZE => {
            Ok(Page { limit: limit.into(), offset: paging.offset.into() })
        }
        _ => {
            let message = format!("limit must be from 1 to {LARGEST_PAGE_SIZE}");
            Err(ApiError::new(StatusCode::BAD_REQUEST, message))
        }
    }
}
