//! The processes whose lease is good.

use axum::extract::State;
use maud::html;

use crate::App;
use crate::frame::{Answer, page};
use crate::parts::{count_cell, empty, figure_cell, table};
use outbox_engine::phrases::age;

pub(super) async fn show(State(app): State<App>) -> Answer {
    let workers = app.admin.workers().await?;
    let yes_or_no = |label: &str, is: bool| html! { td.quiet[!is] data-label=(label) { (if is { "yes" } else { "no" }) } };
    let rows = html! { @for worker in &workers { tr {
        th scope="row" { (worker.service()) small { (worker.host()) ", process " (worker.pid()) }
            @for trouble in worker.troubles() { small.bad { (trouble) } }
        }
        td.text data-label="Queues" { (Vec::from_iter(worker.queues()).join(", ")) }
        (count_cell("Jobs held", worker.jobs()))
        (yes_or_no("Relays", worker.relays()))
        (yes_or_no("Redis", worker.uses_redis()))
        (figure_cell("Protocol", worker.protocol()))
        (figure_cell("Up for", age(worker.uptime())))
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
