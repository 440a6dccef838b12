//! The command line of every binary made with `main!`, and of `outbox-worker`.

mod arguments;
mod backfill;
mod database;
mod dead;
mod erase;
mod inspect;
mod output;
mod pause;
mod run;

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, FromArgMatches};
use outbox_core::__private::BoxedMiddleware;
use outbox_core::Middleware;
use tracing_subscriber::EnvFilter;

use crate::provisions::Provisions;
use arguments::{Arguments, Command};
use database::Missing;
use output::Output;

/// Makes this program a worker, with all the commands of one. It is a whole `main.rs`.
///
/// The linker drops a crate that nothing mentions, and its handlers with it, so name each crate that
/// has handlers. Those in the binary's own crate need no naming.
///
/// ```no_run
/// # use std as budgets; use core as notifications;
/// outbox_worker::main!(budgets, notifications);
/// ```
///
/// Values for `State` follow a semicolon. They are made only for `run`, and may use `?` and `.await`:
///
/// ```no_run
/// # use std as notifications;
/// # #[derive(Clone)] struct Mailer;
/// # impl Mailer { async fn connect() -> std::io::Result<Self> { Ok(Self) } }
/// outbox_worker::main!(notifications; state: Mailer::connect().await?);
/// ```
///
/// They can be built on the worker's pool:
///
/// ```no_run
/// # #[derive(Clone)] struct Accounts(sqlx::PgPool);
/// outbox_worker::main!(; state(pool: sqlx::PgPool): Accounts(pool.clone()));
/// ```
///
/// [Middleware](outbox_core::Job) comes last, the outermost first:
///
/// ```no_run
/// # use std as notifications;
/// # async fn set_tenant(mut job: outbox_core::Job<'_>) -> outbox_core::HandlerResult { job.run().await }
/// outbox_worker::main!(notifications; middleware: set_tenant);
/// ```
#[macro_export]
macro_rules! main {
    (
        $($handlers:path),* $(,)?
        $(; state $(($pool:ident: $pool_type:ty))?: $($state:expr),+ $(,)?)?
        $(; middleware: $($middleware:expr),+ $(,)?)?
    ) => {
        $(
            #[allow(unused_imports)]
            use $handlers as _;
        )*

        fn main() -> ::std::process::ExitCode {
            $crate::__private::worker_main(async |_setup: &mut $crate::__private::Setup| {
                $(
                    $(let $pool: $pool_type = _setup.pool()?;)?
                    $(_setup.state($state);)+
                )?
                $($(_setup.middleware($middleware);)+)?
                ::core::result::Result::Ok(())
            })
        }
    };
}

/// What `main!` hands its state to.
#[doc(hidden)]
pub struct Setup(Provisions);

#[doc(hidden)]
impl Setup {
    pub fn state<T: Clone + Send + Sync + 'static>(&mut self, value: T) {
        self.0.states.insert(value);
    }

    pub fn middleware(&mut self, middleware: impl Middleware) {
        self.0.middleware.push(BoxedMiddleware::new(middleware));
    }

    pub fn pool<P: Clone + 'static>(&self) -> anyhow::Result<P> {
        let wanted = std::any::type_name::<P>();
        self.0
            .states
            .get()
            .cloned()
            .with_context(|| format!("DATABASE_URL does not lead to a `{wanted}`"))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Worker,
    Relay,
}

#[doc(hidden)]
pub fn worker_main(
    setup: impl AsyncFnOnce(&mut Setup) -> anyhow::Result<()> + 'static,
) -> ExitCode {
    main(Role::Worker, Box::new(|states| Box::pin(setup(states))))
}

#[doc(hidden)]
pub fn relay_main() -> ExitCode {
    main(Role::Relay, Box::new(|_| Box::pin(async { Ok(()) })))
}

/// Boxed, so that the commands are compiled here and not again in every binary.
type SetupFn = Box<
    dyn for<'s> FnOnce(
        &'s mut Setup,
    ) -> std::pin::Pin<Box<dyn Future<Output = anyhow::Result<()>> + 's>>,
>;

fn main(role: Role, setup: SetupFn) -> ExitCode {
    let arguments = match parse(role) {
        Ok(arguments) => arguments,
        Err(error) => return output::usage(&error),
    };
    let filter =
        EnvFilter::builder().with_default_directive(tracing::Level::INFO.into()).from_env_lossy();
    // A subscriber that the program's own constructors installed stays.
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .try_init()
        .ok();

    // With few cores, one handler that blocks would otherwise hold up all the others.
    let threads = std::thread::available_parallelism().map_or(1, usize::from).max(4);
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build();
    let result = runtime.context("cannot start the runtime").and_then(|runtime| {
        let result = runtime.block_on(dispatch(role, arguments, setup));
        // A handler that never yields must not keep the process alive.
        runtime.shutdown_background();
        result
    });
    result.map_or_else(|error| output::failure(&error), |()| ExitCode::SUCCESS)
}

fn parse(role: Role) -> Result<Arguments, clap::Error> {
    let other = if role == Role::Worker { "relay" } else { "run" };
    let command = Arguments::command().mut_subcommand(other, |command| command.hide(true));
    Arguments::from_arg_matches(&command.try_get_matches()?)
}

async fn dispatch(role: Role, arguments: Arguments, setup: SetupFn) -> anyhow::Result<()> {
    let Arguments { database, json, command } = arguments;
    let output = Output { json };
    match (command, role) {
        (Command::Run(options), Role::Worker) => run::work(&database, options, setup).await,
        (Command::Relay(options), Role::Relay) => run::relay(&database, options).await,
        (Command::Run(_), Role::Relay) => {
            anyhow::bail!("this binary has no handlers to run: use `relay`")
        }
        (Command::Relay(_), Role::Worker) => {
            anyhow::bail!("`run` relays too; to only relay, use the outbox-worker binary")
        }
        (Command::Migrate { print: true, from, .. }, _) => run::print_migrations(&database, from),
        (Command::Migrate { service, .. }, _) => {
            run::migrate(database.connect(Missing::Create, 1).await?, role, service, output).await
        }
        (Command::Status, _) => inspect::status(&database.store().await?, output).await,
        (Command::Handlers { action: None }, _) => {
            inspect::handlers(&database.store().await?, output).await
        }
        (Command::Handlers { action: Some(retire) }, _) => {
            dead::retire(&database.store().await?, retire, output).await
        }
        (Command::Dead(action), _) => dead::act(&database.store().await?, action, output).await,
        (Command::Pause(target), _) => {
            pause::set(&database.store().await?, target, true, output).await
        }
        (Command::Resume(target), _) => {
            pause::set(&database.store().await?, target, false, output).await
        }
        (Command::Backfill(options), _) => {
            backfill::run(&database.store().await?, options, output).await
        }
        (Command::Erase { key, yes }, _) => erase::run(&database, &key, yes, output).await,
    }
}
