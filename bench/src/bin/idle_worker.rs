//! A worker with 200 handlers, for measuring what it costs to wait.

use outbox_core::{DomainEvent, on_domain_event};

#[derive(serde::Deserialize, DomainEvent)]
#[domain_event("nothing.happened")]
struct NothingHappened;

macro_rules! handlers {
    ([$($module:ident)+] $functions:tt) => { $(handlers!($module $functions);)+ };
    ($module:ident [$($function:ident)+]) => {
        mod $module {$(
            #[super::on_domain_event("nothing.happened")]
            async fn $function(_: super::NothingHappened) {}
        )+}
    };
}

handlers!([a b c d e f g h i j k l m n o p q r s t] [a b c d e f g h i j]);

outbox_worker::main!();
