//! Runs every case on every set-up, behind the command line of an ordinary Rust test binary.

use std::collections::BTreeSet;
use std::env;
use std::panic::AssertUnwindSafe;
use std::process::ExitCode;
use std::sync::RwLock;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use libtest_mimic::{Arguments, Trial};
use outbox_rig::Postgres;

use crate::program::{Program, newest_postgres};
use crate::wait::PATIENCE;
use crate::{Outbox, Setup};

/// Cases mostly wait, so more run at once than a small machine has cores.
const PARALLEL_CASES: usize = 10;
const CASE_DEADLINE: Duration = PATIENCE.saturating_mul(5);

/// Read by each running case that is not [heavy](Case::heavy).
static LIGHT_CASES: RwLock<()> = RwLock::new(());

type Body = for<'a> fn(&'a Outbox) -> LocalBoxFuture<'a, Result<()>>;

/// One test, to be run on each set-up. Made by [`cases!`](crate::cases).
#[derive(Clone, Copy, Debug)]
pub struct Case {
    module: &'static str,
    name: &'static str,
    body: Body,
    setups: &'static [Setup],
    migrated: bool,
    heavy: bool,
    needs: Option<Program>,
}

/// Lists a module's cases, each with any methods of [`Case`]: `cases![one, other: unmigrated]`.
#[macro_export]
macro_rules! cases {
    ($($name:ident $(: $($option:ident)+)?),+ $(,)?) => {
        pub const CASES: &[$crate::Case] = &[$(
            $crate::Case::new(module_path!(), stringify!($name), |outbox| Box::pin($name(outbox)))
                $($(.$option())+)?
        ),+];
    };
}

impl Case {
    /// A case that starts from a migrated database, on all three set-ups.
    pub const fn new(module: &'static str, name: &'static str, body: Body) -> Self {
        Self { module, name, body, setups: &Setup::ALL, migrated: true, heavy: false, needs: None }
    }

    /// Starts from a database without tables.
    pub const fn unmigrated(self) -> Self {
        Self { migrated: false, ..self }
    }

    /// For what keeps a core busy. Such a case and the light ones would starve each other on a small
    /// machine, so it waits for them to end.
    pub const fn heavy(self) -> Self {
        Self { heavy: true, ..self }
    }

    /// For what SQLite does not have, such as schemas or two writers at once.
    pub const fn postgres_only(self) -> Self {
        Self { setups: &[Setup::Postgres, Setup::Redis], ..self }
    }

    /// For what needs Redis.
    pub const fn redis_only(self) -> Self {
        Self { setups: &[Setup::Redis], ..self }
    }

    /// For what only SQLite has.
    pub const fn sqlite_only(self) -> Self {
        Self { setups: &[Setup::Sqlite], ..self }
    }

    /// For what is costly, and no different with Redis.
    pub const fn postgres_alone(self) -> Self {
        Self { setups: &[Setup::Postgres], ..self }
    }

    /// Runs on a Postgres server that it may break: [`Outbox::own_postgres`].
    pub const fn own_postgres(self) -> Self {
        Self { needs: Some(Program::Postgres), ..self.postgres_only() }
    }

    /// Starts Redis servers of its own.
    pub const fn own_redis(self) -> Self {
        Self { needs: Some(Program::Redis), ..self.redis_only() }
    }

    /// Runs on a server of its own, of the newest Postgres.
    pub const fn newest_postgres(self) -> Self {
        Self { needs: Some(Program::NewestPostgres), ..self.postgres_only() }
    }

    /// Starts a Valkey of its own.
    pub const fn own_valkey(self) -> Self {
        Self { needs: Some(Program::Valkey), ..self.redis_only() }
    }

    /// Runs `faketime`.
    pub const fn needs_faketime(self) -> Self {
        Self { needs: Some(Program::Faketime), ..self }
    }

    /// Runs `pgbouncer`, 1.21 or later.
    pub const fn needs_pgbouncer(self) -> Self {
        Self { needs: Some(Program::PgBouncer), ..self }
    }

    /// Runs a script of `tests/node`.
    pub const fn needs_node(self) -> Self {
        Self { needs: Some(Program::Node), ..self }
    }

    /// Runs a script of `tests/node` that drives Chromium.
    pub const fn needs_chromium(self) -> Self {
        Self { needs: Some(Program::Chromium), ..self.heavy() }
    }

    fn trial(self, setup: Setup, standalone: &'static str) -> Trial {
        let module = self.module.split_once("::").map_or(self.module, |(_crate, rest)| rest);
        Trial::test(format!("{module}::{}::{}", self.name, setup.name()), move || {
            let _running = if self.heavy {
                drop(LIGHT_CASES.write()?);
                None
            } else {
                Some(LIGHT_CASES.read()?)
            };
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            Ok(runtime
                .block_on(self.run(setup, standalone))
                .map_err(|error| format!("{error:#}"))?)
        })
    }

    async fn run(self, setup: Setup, standalone: &str) -> Result<()> {
        self.needs.map_or(Ok(()), Program::check)?;
        let own_postgres = match self.needs {
            Some(Program::Postgres) => Some(Postgres::start(&["fsync=off"]).await?),
            Some(Program::NewestPostgres) => {
                Some(Postgres::start_from(&newest_postgres()?, &["fsync=off"]).await?)
            }
            _ => None,
        };
        let outbox = Outbox::create_on(own_postgres, setup, standalone.into()).await?;
        let body = AssertUnwindSafe(async {
            if self.migrated {
                outbox.database().migrate().await?;
            }
            (self.body)(&outbox).await
        });
        let outcome = match tokio::time::timeout(CASE_DEADLINE, body.catch_unwind()).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(panic)) => {
                let message = panic.downcast_ref::<String>().map(String::as_str);
                Err(anyhow!("{}", message.or(panic.downcast_ref().copied()).unwrap_or("panicked")))
            }
            Err(_) => Err(anyhow!("the case did not end within {CASE_DEADLINE:?}")),
        };
        let outcome = outcome.map_err(|error| anyhow!("{error:#}\n\n{}", outbox.logs()));
        outcome.and(outbox.destroy().await)
    }
}

/// The `main` of a test binary. `standalone` is the path of the `outbox-worker` program.
///
/// A set-up whose server was not given is reported as ignored, with the reason. With
/// `TEST_REQUIRE_SERVERS`, which `scripts/test` sets, its tests fail instead. The same goes for a
/// case whose program is missing.
pub fn run_suite(standalone: &'static str, modules: &[&[Case]]) -> ExitCode {
    let mut arguments = Arguments::from_args();
    let threads = env::var("RUST_TEST_THREADS").ok().and_then(|threads| threads.parse().ok());
    arguments.test_threads = arguments.test_threads.or(threads).or(Some(PARALLEL_CASES));

    let servers_required = env::var_os("TEST_REQUIRE_SERVERS").is_some();
    let reason_to_leave_out = |setup: Setup| {
        setup.postgres_url().and(setup.redis_url()).err().filter(|_| !servers_required)
    };
    let mut trials = Vec::new();
    let mut missing_programs = BTreeSet::new();
    let mut cases = modules.concat();
    cases.sort_by_key(|case| case.heavy);
    for case in cases {
        let optional = case.needs.filter(|program| !program.is_required());
        let missing = optional.and_then(|program| program.check().err());
        missing_programs.extend(missing.as_ref().map(ToString::to_string));
        for &setup in case.setups {
            let left_out = missing.is_some() || reason_to_leave_out(setup).is_some();
            trials.push(case.trial(setup, standalone).with_ignored_flag(left_out));
        }
    }

    let conclusion = libtest_mimic::run(&arguments, trials);
    for setup in Setup::ALL.into_iter().filter(|_| conclusion.num_ignored > 0) {
        if let Some(reason) = reason_to_leave_out(setup) {
            let name = setup.name();
            eprintln!("left out every `::{name}` test, as {reason}; scripts/test runs them all");
        }
    }
    for reason in missing_programs.iter().filter(|_| conclusion.num_ignored > 0) {
        eprintln!("left out the tests that need a program, as {reason}; see tests/README.md");
    }
    conclusion.exit_code()
}
