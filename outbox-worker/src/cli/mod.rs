//! The command line of every binary made with `main!`, and of `outbox-worker`.

mod arguments;
mod backfill;
#[cfg(feature = "__brokers")]
mod brokers;
#[cfg(feature = "bullmq")]
mod bullmq;
#[cfg(feature = "catalog")]
mod catalog;
#[cfg(feature = "dashboard")]
mod dashboard;
mod database;
mod dead;
mod dead_list;
mod dead_options;
mod doctor;
mod environment;
mod erase;
mod event;
mod handler;
#[cfg(any(feature = "dashboard", feature = "telemetry"))]
mod http;
mod inspect;
mod logging;
mod output;
mod pause;
#[cfg(feature = "postgres")]
mod postgres_url;
mod process;
mod run;
mod run_options;
mod sources;
#[cfg(feature = "telemetry")]
mod telemetry;
mod tenants;
#[cfg(any(feature = "bullmq", feature = "__brokers", feature = "catalog"))]
mod text_file;

use std::any::Any;
use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, FromArgMatches};
use outbox_core::Middleware;
use outbox_core::engine_api::BoxedMiddleware;

use arguments::{Arguments, Command, HandlersAction};
use outbox_engine::worker_api::{Config, Settings};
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
///
/// `init` comes before those, and is evaluated first thing in `run`, inside the runtime. It is the
/// place to start Sentry or to install a `tracing` subscriber of your own. Its value is kept until the
/// worker has stopped:
///
/// ```no_run
/// # use std as notifications;
/// # fn start_tracing() -> std::io::Result<()> { Ok(()) }
/// outbox_worker::main!(notifications; init: start_tracing()?);
/// ```
#[macro_export]
macro_rules! main {
    (
        $($handlers:path),* $(,)?
        $(; init: $init:expr)?
        $(; state $(($pool:ident: $pool_type:ty))?: $($state:expr),+ $(,)?)?
        $(; middleware: $($middleware:expr),+ $(,)?)?
    ) => {
        $(
            #[allow(unused_imports)]
            use $handlers as _;
        )*

        fn main() -> ::std::process::ExitCode {
            let init: $crate::__private::Init = || ::core::result::Result::Ok(::std::boxed::Box::new(($($init,)?)));
            $crate::__private::worker_main(init, async |_setup: &mut $crate::__private::Setup| {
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
pub struct Setup(Config);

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
    init: Init,
    setup: impl AsyncFnOnce(&mut Setup) -> anyhow::Result<()> + 'static,
) -> ExitCode {
    main(Role::Worker, init, Box::new(|states| Box::pin(setup(states))))
}

#[doc(hidden)]
pub fn relay_main() -> ExitCode {
    main(Role::Relay, || Ok(Box::new(())), Box::new(|_| Box::pin(async { Ok(()) })))
}

#[doc(hidden)]
pub type Init = fn() -> anyhow::Result<Box<dyn Any>>;

/// Boxed, so that the commands are compiled here and not again in every binary.
type SetupFn = Box<
    dyn for<'s> FnOnce(
        &'s mut Setup,
    ) -> std::pin::Pin<Box<dyn Future<Output = anyhow::Result<()>> + 's>>,
>;

fn main(role: Role, init: Init, setup: SetupFn) -> ExitCode {
    let matches = environment::ignore_empty_variables(commands(role)).try_get_matches();
    let parsed = matches.and_then(|matches| Arguments::from_arg_matches(&matches));
    let arguments = match parsed {
        Ok(arguments) => arguments,
        Err(error) => return output::usage(&error),
    };
    let log_format = arguments.log_format;
    logging::log_panics(log_format);

    // With few cores, one handler that blocks would otherwise hold up all the others.
    let threads = std::thread::available_parallelism().map_or(1, usize::from).max(4);
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build();
    let result = runtime.context("cannot start the runtime").and_then(|runtime| {
        let entered = runtime.enter();
        let is_run = matches!(arguments.command, Command::Run(_));
        let guard = is_run.then(init).transpose().context("cannot initialise the worker")?;
        logging::start(log_format);
        let result = runtime.block_on(dispatch(role, arguments, setup));
        drop((guard, entered));
        // A handler that never yields must not keep the process alive.
        runtime.shutdown_background();
        result
    });
    result.map_or_else(|error| output::failure(&error, log_format), |()| ExitCode::SUCCESS)
}

fn commands(role: Role) -> clap::Command {
    let other = if role == Role::Worker { "relay" } else { "run" };
    Arguments::command().mut_subcommand(other, |command| command.hide(true))
}

fn print_completions(role: Role, shell: clap_complete::Shell) -> anyhow::Result<()> {
    let (mut script, binary) = (Vec::new(), Settings::default().service);
    clap_complete::generate(shell, &mut commands(role), binary, &mut script);
    output::print(&String::from_utf8(script)?)
}

async fn dispatch(role: Role, arguments: Arguments, setup: SetupFn) -> anyhow::Result<()> {
    let Arguments { database, json, command, .. } = arguments;
    let output = Output { json };
    // `doctor` has them among its findings.
    if !matches!(command, Command::Doctor(_) | Command::Completions { .. }) {
        database.log_ignored_parameters("DATABASE_URL");
    }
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
            run::migrate(&database, role, &service, output).await
        }
        (Command::Status { exact, tenant: Some(tenant) }, _) => {
            tenants::status(&database.admin().await?, &tenant, exact, output).await
        }
        (Command::Status { exact, tenant: None }, _) => {
            inspect::status(&database.admin().await?, exact, output).await
        }
        (Command::Doctor(options), _) => doctor::run(&database, options, output).await,
        (Command::Event(action), _) => event::act(&database.admin().await?, action, output).await,
        (Command::Process(action), _) => {
            process::act(&database.admin().await?, action, output).await
        }
        #[cfg(feature = "dashboard")]
        (Command::Dashboard(options), _) => dashboard::serve(&database, options, output).await,
        #[cfg(feature = "catalog")]
        (Command::Catalog(options), Role::Worker) => catalog::run(options, output),
        #[cfg(feature = "catalog")]
        (Command::Catalog(_), Role::Relay) => {
            anyhow::bail!(
                "this binary has no events or handlers: ask your own worker for its catalog"
            )
        }
        (Command::Completions { shell }, _) => print_completions(role, shell),
        (Command::Handlers { action: None }, _) => {
            inspect::handlers(&database.admin().await?, output).await
        }
        (Command::Handlers { action: Some(action) }, _) => {
            let admin = database.admin().await?;
            match action {
                HandlersAction::Show { id } => handler::show(&admin, &id, output).await,
                HandlersAction::Jobs(options) => handler::jobs(&admin, options, output).await,
                HandlersAction::Retire { id, discard_jobs, keep_jobs } => {
                    let discards = (discard_jobs || keep_jobs).then_some(discard_jobs);
                    dead::retire(&admin, &id, discards, output).await
                }
            }
        }
        (Command::Dead(action), _) => dead::act(&database.admin().await?, action, output).await,
        (Command::Pause(target), _) => {
            pause::set(&database.admin().await?, target, true, output).await
        }
        (Command::Resume(target), _) => {
            pause::set(&database.admin().await?, target, false, output).await
        }
        (Command::Backfill(options), _) => {
            backfill::run(&database.admin().await?, options, output).await
        }
        (Command::Erase(options), _) => erase::run(&database.admin().await?, options, output).await,
    }
}
