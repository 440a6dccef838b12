//! Runs each case on its set-ups, behind the command line of an ordinary Rust test binary.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::panic::AssertUnwindSafe;
use std::process::ExitCode;
use std::sync::RwLock;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use libtest_mimic::{Arguments, Trial};
use outbox_rig::{BrokerKind, Postgres};

use crate::program::{Program, newest_postgres, oldest_postgres};
use crate::tier::Tier;
use crate::wait::PATIENCE;
use crate::{Outbox, Setup};

/// Cases mostly wait, so more run at once than a small machine has cores.
const PARALLEL_CASES: usize = 10;
const CASE_DEADLINE: Duration = PATIENCE.saturating_mul(5);

/// Read by each running case that is not [heavy](Case::heavy).
static LIGHT_CASES: RwLock<()> = RwLock::new(());

type Body = for<'a> fn(&'a Outbox) -> LocalBoxFuture<'a, Result<()>>;

/// One test, to be run on each of its set-ups. Made by [`cases!`](crate::cases).
#[derive(Clone, Copy, Debug)]
pub struct Case {
    module: &'static str,
    name: &'static str,
    body: Body,
    /// Where it can run.
    setups: &'static [Setup],
    /// Whether Redis, where it can run, would show anything that Postgres alone does not.
    dispatch: bool,
    tier: Tier,
    migrated: bool,
    heavy: bool,
    own_postgres: bool,
    needs: Option<Program>,
}

/// Lists a module's cases, each with any methods of [`Case`]: `cases![one, other: unmigrated]`.
///
/// Methods for the whole module go first: `cases![every case: dispatch; one, other: slow]`.
#[macro_export]
macro_rules! cases {
    (every case: $($shared:ident)*; $($name:ident $(: $($option:ident)+)?),+ $(,)?) => {
        pub const CASES: &[$crate::Case] = {
            const fn with_shared_options(case: $crate::Case) -> $crate::Case {
                case$(.$shared())*
            }
            &[$(
                with_shared_options($crate::Case::new(module_path!(), stringify!($name), |outbox| {
                    Box::pin($name(outbox))
                }))
                $($(.$option())+)?
            ),+]
        };
    };
    ($($cases:tt)+) => {
        $crate::cases![every case: ; $($cases)+];
    };
}

impl Case {
    /// A quick case that starts from a migrated database, on SQLite and on Postgres.
    pub const fn new(module: &'static str, name: &'static str, body: Body) -> Self {
        Self {
            module,
            name,
            body,
            setups: &Setup::ALL,
            dispatch: false,
            tier: Tier::Quick,
            migrated: true,
            heavy: false,
            own_postgres: false,
            needs: None,
        }
    }

    /// Runs on Redis too. For what depends on how a job reaches a worker: claiming, order, limits,
    /// retries, pausing, shutdown and faults.
    pub const fn dispatch(self) -> Self {
        Self { dispatch: true, ..self }
    }

    /// Leaves it out of `scripts/test quick`. For what takes more than about five seconds, or
    /// varies what a quick case already shows.
    pub const fn slow(self) -> Self {
        match self.tier {
            Tier::Quick => Self { tier: Tier::Ordinary, ..self },
            Tier::Ordinary | Tier::Release => self,
        }
    }

    /// Leaves it to `scripts/check-release`. For what takes minutes.
    pub const fn release_only(self) -> Self {
        Self { tier: Tier::Release, ..self }
    }

    /// Starts from a database without tables.
    pub const fn unmigrated(self) -> Self {
        Self { migrated: false, ..self }
    }

    /// For what keeps a core busy. Such a case and the light ones would starve each other on a small
    /// machine, so it waits for them to end. It is also [slow](Self::slow).
    pub const fn heavy(self) -> Self {
        Self { heavy: true, ..self.slow() }
    }

    /// For what SQLite does not have, such as schemas or two writers at once.
    pub const fn postgres_only(self) -> Self {
        Self { setups: &[Setup::Postgres, Setup::Redis], ..self }
    }

    /// For what needs Redis.
    pub const fn redis_only(self) -> Self {
        Self { setups: &[Setup::Redis], ..self.dispatch() }
    }

    /// For what only SQLite has.
    pub const fn sqlite_only(self) -> Self {
        Self { setups: &[Setup::Sqlite], ..self }
    }

    /// On Postgres without Redis, even in a module of [dispatch](Self::dispatch) cases.
    pub const fn postgres_alone(self) -> Self {
        Self { setups: &[Setup::Postgres], ..self }
    }

    /// Runs on a Postgres server that it may break: [`Outbox::own_postgres`].
    pub const fn own_postgres(self) -> Self {
        Self { own_postgres: true, needs: Some(Program::Postgres), ..self.postgres_only() }
    }

    /// Starts Redis servers of its own.
    pub const fn own_redis(self) -> Self {
        Self { needs: Some(Program::Redis), ..self.redis_only() }
    }

    /// Runs on a server of its own, of the newest Postgres.
    pub const fn newest_postgres(self) -> Self {
        Self { needs: Some(Program::NewestPostgres), ..self.postgres_only() }
    }

    /// Runs on a server of its own, of the oldest Postgres that works.
    pub const fn oldest_postgres(self) -> Self {
        Self { needs: Some(Program::OldestPostgres), ..self.postgres_only() }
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

    /// Runs this broker, and Node. It is [slow](Self::slow).
    pub const fn needs_broker(self, kind: BrokerKind) -> Self {
        Self { needs: Some(Program::Broker(kind)), ..self.slow() }
    }

    fn setups(self) -> impl Iterator<Item = Setup> {
        self.setups.iter().copied().filter(move |&setup| self.dispatch || setup != Setup::Redis)
    }

    fn trial(self, setup: Setup, standalone: &'static str) -> Trial {
        let module = self.module.split_once("::").map_or(self.module, |(_crate, rest)| rest);
        let name = format!("{module}::{}::{}", self.name, setup.name());
        Trial::test(name.clone(), move || {
            let _running = if self.heavy {
                drop(LIGHT_CASES.write()?);
                None
            } else {
                Some(LIGHT_CASES.read()?)
            };
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let started = Instant::now();
            let outcome = runtime.block_on(self.run(setup, standalone));
            if env::var_os("TEST_TIMES").is_some() {
                eprintln!("{:.2} s: {name}", started.elapsed().as_secs_f64());
            }
            Ok(outcome.map_err(|error| format!("{error:#}"))?)
        })
    }

    async fn run(self, setup: Setup, standalone: &str) -> Result<()> {
        self.needs.map_or(Ok(()), Program::check)?;
        let own_postgres = match self.needs {
            _ if self.own_postgres => Some(Postgres::start(&["fsync=off"]).await?),
            Some(Program::NewestPostgres) => {
                Some(Postgres::start_from(&newest_postgres()?, &["fsync=off"]).await?)
            }
            Some(Program::OldestPostgres) => {
                Some(Postgres::start_from(&oldest_postgres()?, &["fsync=off"]).await?)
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
/// case whose program is missing. A case above the tier in `TEST_TIER` is reported as ignored too.
pub fn run_suite(standalone: &'static str, modules: &[&[Case]]) -> ExitCode {
    let tier = match Tier::from_env() {
        Ok(tier) => tier,
        Err(error) => {
            eprintln!("{error}");
            return ExitCode::FAILURE;
        }
    };
    let mut arguments = Arguments::from_args();
    let threads = env::var("RUST_TEST_THREADS").ok().and_then(|threads| threads.parse().ok());
    arguments.test_threads = arguments.test_threads.or(threads).or(Some(PARALLEL_CASES));

    let servers_required = env::var_os("TEST_REQUIRE_SERVERS").is_some();
    let reason_to_leave_out = |setup: Setup| {
        setup.postgres_url().and(setup.redis_url()).err().filter(|_| !servers_required)
    };
    let mut trials = Vec::new();
    let mut missing_programs = BTreeSet::new();
    let mut above_tier = BTreeMap::<Tier, usize>::new();
    let mut cases = modules.concat();
    // The slow ones start first, so that the quick ones run beside them.
    cases.sort_by_key(|case| (case.heavy, Reverse(case.tier)));
    for case in cases {
        let optional = case.needs.filter(|program| !program.is_required());
        let missing = optional.and_then(|program| program.check().err());
        missing_programs.extend(missing.as_ref().map(ToString::to_string));
        for setup in case.setups() {
            let left_out =
                case.tier > tier || missing.is_some() || reason_to_leave_out(setup).is_some();
            let trial = case.trial(setup, standalone).with_ignored_flag(left_out);
            if case.tier > tier
                && arguments.is_ignored(&trial)
                && !arguments.is_filtered_out(&trial)
            {
                *above_tier.entry(case.tier).or_default() += 1;
            }
            trials.push(trial);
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
    for (tier, count) in above_tier.iter().filter(|_| conclusion.num_ignored > 0) {
        eprintln!("left out {count} tests of the {tier} tier; `{}` runs them", tier.command());
    }
    conclusion.exit_code()
}
