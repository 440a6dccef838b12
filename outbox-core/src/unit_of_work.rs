//! A transaction that code reaches without being handed it.

use std::any::Any;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, ptr};

use sqlx::{Pool, Transaction};

use crate::connection::{AnyConnection, sealed};
use crate::handler::running;
use crate::{Database, OpenTransaction};

tokio::task_local! {
    /// A `Unit<DB>`.
    static UNIT: Arc<dyn Any + Send + Sync>;
}

struct Unit<DB: Database> {
    pool: Pool<DB>,
    state: Mutex<UnitState<DB>>,
}

struct UnitState<DB: Database> {
    /// `None` while it is borrowed.
    transaction: Option<Transaction<'static, DB>>,
    /// Nested units that began and have not succeeded, so an error, a panic and a drop count alike.
    unfinished: usize,
}

impl<DB: Database> Unit<DB> {
    fn current() -> Result<Arc<Self>, UnitOfWorkError> {
        let unit = UNIT.try_with(Arc::clone).map_err(|_| UnitOfWorkError::Outside)?;
        unit.downcast().map_err(|_| UnitOfWorkError::OtherDatabase)
    }

    fn state(&self) -> MutexGuard<'_, UnitState<DB>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Runs `work` in one transaction, which any code that it awaits reaches with [`current_tx`].
///
/// `Ok` commits. An error, a panic or dropping the future rolls back.
///
/// ```
/// # #[derive(serde::Serialize, outbox_core::DomainEvent)]
/// # #[domain_event("user.registered")]
/// # struct UserRegistered;
/// use outbox_core::{current_tx, publish, unit_of_work};
/// use sqlx::{PgPool, Postgres};
///
/// async fn add_user(name: &str) -> sqlx::Result<()> {
///     let mut tx = current_tx::<Postgres>()?;
///     sqlx::query("INSERT INTO users VALUES ($1)").bind(name).execute(&mut *tx).await.map(drop)
/// }
///
/// async fn register(pool: &PgPool, name: &str) -> anyhow::Result<()> {
///     unit_of_work(pool, async {
///         add_user(name).await?;
///         publish(&mut current_tx::<Postgres>()?, &UserRegistered).await?;
///         Ok(())
///     })
///     .await
/// }
/// ```
///
/// A unit inside another joins it: nothing commits until the outermost ends, and that one rolls
/// back if any inner one failed, even if the error was caught. A spawned task is outside the unit.
/// The statements run under your pool's own timeouts.
pub async fn unit_of_work<DB, T, E>(
    pool: &Pool<DB>,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, E>
where
    DB: Database,
    E: From<UnitOfWorkError>,
{
    match Unit::<DB>::current() {
        Err(UnitOfWorkError::Outside) => {}
        // A pool's clones share their options.
        Ok(outer) if ptr::eq(outer.pool.options(), pool.options()) => {
            outer.state().unfinished += 1;
            let value = work.await?;
            outer.state().unfinished -= 1;
            return Ok(value);
        }
        _ => return Err(UnitOfWorkError::OtherDatabase.into()),
    }
    if running::transactional_jobs().is_some() {
        return Err(UnitOfWorkError::InsideHandlerTransaction.into());
    }
    let transaction = pool.begin_with(DB::BEGIN).await.map_err(UnitOfWorkError::from)?;
    let state = Mutex::new(UnitState { transaction: Some(transaction), unfinished: 0 });
    let unit = Arc::new(Unit { pool: pool.clone(), state });
    let value = UNIT.scope(Arc::clone(&unit) as _, work).await?;
    commit(&unit).await?;
    Ok(value)
}

async fn commit<DB: Database>(unit: &Unit<DB>) -> Result<(), UnitOfWorkError> {
    if unit.state().unfinished > 0 {
        return Err(UnitOfWorkError::NestedFailed);
    }
    let mut transaction = unit.state().transaction.take().ok_or(UnitOfWorkError::InUse)?;
    match DB::erase_connection(&mut transaction) {
        // After a failed statement Postgres answers COMMIT by rolling back, without an error.
        #[cfg(feature = "postgres")]
        AnyConnection::Postgres(connection) => {
            _ = sqlx::Executor::execute(connection, "SELECT").await?
        }
        #[cfg(feature = "sqlite")]
        AnyConnection::Sqlite(_) => {}
        #[cfg(not(any(feature = "postgres", feature = "sqlite")))]
        AnyConnection::Never(never) => crate::connection::no_database(never),
    }
    Ok(transaction.commit().await?)
}

/// Borrows the transaction of the [`unit_of_work`] that this code runs in.
///
/// There is one borrower at a time, and a second gets [`UnitOfWorkError::InUse`] instead of a wait
/// that could never end. So drop it before calling code that borrows it too.
pub fn current_tx<DB: Database>() -> Result<CurrentTx<DB>, UnitOfWorkError> {
    let unit = Unit::<DB>::current()?;
    let transaction = unit.state().transaction.take().ok_or(UnitOfWorkError::InUse)?;
    Ok(CurrentTx { unit, transaction: Some(transaction) })
}

/// The transaction of a unit of work, on loan. Run queries on `&mut *tx` and publish on `&mut tx`.
pub struct CurrentTx<DB: Database> {
    unit: Arc<Unit<DB>>,
    transaction: Option<Transaction<'static, DB>>,
}

const HELD: &str = "the transaction is held until the drop";

impl<DB: Database> Deref for CurrentTx<DB> {
    type Target = DB::Connection;

    fn deref(&self) -> &DB::Connection {
        self.transaction.as_ref().expect(HELD)
    }
}

impl<DB: Database> DerefMut for CurrentTx<DB> {
    fn deref_mut(&mut self) -> &mut DB::Connection {
        self.transaction.as_mut().expect(HELD)
    }
}

impl<DB: Database> Drop for CurrentTx<DB> {
    fn drop(&mut self) {
        self.unit.state().transaction = self.transaction.take();
    }
}

#[diagnostic::do_not_recommend]
impl<DB: Database> OpenTransaction for CurrentTx<DB> {}

impl<DB: Database> sealed::Connect for CurrentTx<DB> {
    fn connection(&mut self) -> AnyConnection<'_> {
        DB::erase_connection(self)
    }
}

impl<DB: Database> fmt::Debug for CurrentTx<DB> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("CurrentTx").field(&DB::KIND).finish()
    }
}

/// Why a [`unit_of_work`] did not begin or commit, or its transaction could not be borrowed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum UnitOfWorkError {
    /// This code runs in no unit of work. A spawned task does not inherit one.
    #[error(
        "this code runs outside a unit of work: call it inside `unit_of_work`, in the same task"
    )]
    Outside,

    /// A [`CurrentTx`] is still alive.
    #[error("the unit of work's transaction is already borrowed: drop that `CurrentTx` first")]
    InUse,

    /// The unit of work around this code is on another pool, or another kind of database.
    #[error("the unit of work around this code is on another pool or database")]
    OtherDatabase,

    /// A unit inside this one failed, so this one was rolled back.
    #[error("a nested unit of work failed, so the whole unit was rolled back")]
    NestedFailed,

    /// A handler that takes `tx` began a unit, which could wait for ever on that `tx`'s locks.
    #[error("a handler that takes `tx` cannot begin a unit of work: write through its `tx`")]
    InsideHandlerTransaction,

    /// The database failed to begin or to commit.
    #[error("the unit of work's transaction failed: {0}")]
    Database(#[from] sqlx::Error),
}

/// Lets a repository that returns `sqlx::Result` use `?` on [`current_tx`].
impl From<UnitOfWorkError> for sqlx::Error {
    fn from(error: UnitOfWorkError) -> Self {
        match error {
            UnitOfWorkError::Database(error) => error,
            misuse => Self::InvalidArgument(misuse.to_string()),
        }
    }
}
