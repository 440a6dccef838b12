//! The shop's handlers and the operator's commands: `shop-worker process show checkout 1`.

outbox_worker::main!(shop; state: shop::config::Config::from_env()?);
