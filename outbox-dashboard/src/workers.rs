//! The processes whose lease is good.

use axum::extract::State;
use maud::html;

use super::App;
use super::page::{Answer, count_cell, empty, page, table};
use outbox_engine::phrases::age;

pub(super) async fn show(State(app): State<App>) -> Answer {
    let workers = app.admin.workers().await?;
    let yes_or_no = |is: bool| html! { td.quiet[!is] { (if is { "yes" } else { "no" }) } };
    let rows = html! { @for worker in &workers { tr {
        th scope="row" { (worker.service()) small { (worker.host()) ", process " (worker.pid()) } }
        td.text { (Vec::from_iter(worker.queues()).join(", ")) }
        (count_cell(worker.jobs()))
        (yes_or_no(worker.relays()))
        (yes_or_no(worker.uses_redis()))
        td.number { (worker.protocol()) }
        td.number { (age(worker.uptime())) }
    } } };
    let content = html! {
        h1 { "Live workers" }
        @if workers.is_empty() {
            (empty("No worker is running", "Events and jobs wait, and none is lost. Start a worker with its run command."))
        } @else {
            (table("Workers", &["Service", "Queues", ">Jobs held", "Relays", "Redis", ">Protocol", ">Up for"], rows))
        }
    };
    Ok(page("workers", "Workers", content))
}
