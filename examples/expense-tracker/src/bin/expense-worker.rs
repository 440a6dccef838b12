//! Runs the expense tracker's handlers: `expense-worker run`.

outbox_worker::main!(activity, budgets, notifications; state: notifications::Mailer::from_env()?);
