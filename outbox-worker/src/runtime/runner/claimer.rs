//! Asks the database for jobs, directly or by way of offers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::timeout_at;

use super::intake::Intake;
use super::payloads;
use super::reconciler::Reconciler;
use crate::runtime::Shared;
use crate::store::{Claim, Request, Result};

pub(in crate::runtime) async fn claim(shared: Arc<Shared>) {
    if shared.board.routes.is_empty() {
        return;
    }
    let reconciler = Reconciler::default();
    tokio::select! {
        () = keep_claiming(&shared, &reconciler) => {}
        () = reconciler.run(&shared) => {}
    }
}

async fn keep_claiming(shared: &Shared, reconciler: &Reconciler) {
    let board = &shared.board;
    let mut trouble = shared.trouble("claiming jobs");
    let mut generation = 0;
    loop {
        shared.beat("the claimer");
        match board.intake() {
            Intake::Stop => return,
            Intake::Wait(until) => {
                let next_beat = Instant::now() + shared.settings.lease / 2;
                let until = until.map_or(next_beat, |until| until.min(next_beat));
                timeout_at(until.into(), board.claim_due.notified()).await.ok();
            }
            Intake::Ask(worker, requests) => {
                let asked: Vec<i64> = requests.iter().map(|request| request.subscription).collect();
                generation += 1;
                let claim =
                    Claim { worker, generation, requests: with_offers(shared, requests).await };
                let failed = trouble.check(take(shared, &claim).await).await.is_none();
                reconciler.claim_ended(generation, failed);
                if failed {
                    board.expect(asked.into_iter().map(|id| (id, Duration::ZERO)));
                }
            }
        }
    }
}

/// With a broker, narrows the requests to the runs on offer.
async fn with_offers(shared: &Shared, requests: Vec<Request>) -> Vec<Request> {
    let Some(broker) = shared.broker.as_ref().filter(|broker| broker.works()) else {
        return requests;
    };
    let (mut ordinary, suspects): (Vec<_>, Vec<_>) =
        requests.into_iter().partition(|request| request.suspect.is_none());
    let wants: Vec<_> =
        ordinary.iter().map(|request| (request.subscription, request.want)).collect();
    if !wants.is_empty() {
        match broker.transport.take(&wants).await {
            Ok(offers) => {
                ordinary
                    .iter_mut()
                    .zip(offers)
                    .for_each(|(request, runs)| request.offers = Some(runs));
                ordinary
                    .retain(|request| request.offers.as_ref().is_some_and(|runs| !runs.is_empty()));
            }
            Err(error) => _ = broker.failed(shared, error),
        }
    }
    ordinary.extend(suspects);
    ordinary
}

async fn take(shared: &Shared, claim: &Claim) -> Result<()> {
    if claim.requests.is_empty() {
        return Ok(());
    }
    let mut grants = shared.store.claim(claim).await?;
    let came_along = grants.iter_mut().flat_map(|grant| std::mem::take(&mut grant.events));
    let mut events: Vec<_> = came_along.filter(|loaded| loaded.event.is_some()).collect();
    let runs = grants.iter().flat_map(|grant| &grant.runs);
    let mut rows: Vec<i64> = runs.flat_map(|run| &run.events).copied().collect();
    rows.sort_unstable();
    rows.dedup();
    rows.retain(|&row| events.iter().all(|event| event.id.row != row));
    if !rows.is_empty() {
        let bytes_held = shared.board.state.lock().ledger.bytes;
        events.extend(
            shared.store.load(&rows, payloads::small_enough(rows.len(), bytes_held)).await?,
        );
    }
    let left_some = grants.iter().any(|grant| grant.offer_again);
    shared.board.admit(claim, grants, &payloads::by_row(events));
    if left_some {
        shared.jobs_due(&[]);
    }
    Ok(())
}
