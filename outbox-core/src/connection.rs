//! The supported databases, and the handles to them with the database's type erased.

use std::fmt;

#[cfg(any(feature = "postgres", feature = "sqlite"))]
use sqlx::Connection as _;
#[cfg(feature = "postgres")]
use sqlx::{PgConnection, Postgres};
use sqlx::{Pool, Transaction};
#[cfg(feature = "sqlite")]
use sqlx::{Sqlite, SqliteConnection};

use crate::PublishError;

/// A database that can hold an outbox: `sqlx::Postgres` or `sqlx::Sqlite`. Sealed.
pub trait Database: sealed::Database {}

/// What [`publish`](crate::publish) writes through: a `sqlx::Transaction`, the `PgConnection`
/// or `SqliteConnection` inside one, or a [`CurrentTx`](crate::CurrentTx). Sealed.
#[diagnostic::on_unimplemented(
    message = "an event is published in a transaction of sqlx 0.9, and `{Self}` is not one",
    label = "not a transaction of sqlx 0.9",
    note = "write `let mut tx = pool.begin().await?;` and pass `&mut tx`",
    note = "with another version of sqlx, or another library, run \
            `outbox_core::statement(&event)` in its transaction"
)]
pub trait OpenTransaction: sealed::Connect + Send {}

pub(crate) mod sealed {
    use super::{AnyConnection, AnyPool, AnyTransaction, DatabaseKind, Pool, Transaction};

    pub trait Database: sqlx::Database {
        const KIND: DatabaseKind;
        /// Begins a transaction that is going to write.
        const BEGIN: &'static str;
        fn erase_connection(connection: &mut Self::Connection) -> AnyConnection<'_>;
        fn erase_pool(pool: Pool<Self>) -> AnyPool;
        fn recover_transaction(tx: AnyTransaction<'_>) -> Option<&mut Transaction<'static, Self>>;
    }

    pub trait Connect {
        fn connection(&mut self) -> AnyConnection<'_>;
    }
}

/// Which of the supported databases this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub enum DatabaseKind {
    #[cfg(feature = "postgres")]
    Postgres,
    #[cfg(feature = "sqlite")]
    Sqlite,
}

impl fmt::Display for DatabaseKind {
    #[cfg_attr(not(any(feature = "postgres", feature = "sqlite")), allow(unreachable_code))]
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match *self {
            #[cfg(feature = "postgres")]
            Self::Postgres => "Postgres",
            #[cfg(feature = "sqlite")]
            Self::Sqlite => "SQLite",
        })
    }
}

/// A pool of either database.
#[derive(Clone)]
#[doc(hidden)]
pub enum AnyPool {
    #[cfg(feature = "postgres")]
    Postgres(Pool<Postgres>),
    #[cfg(feature = "sqlite")]
    Sqlite(Pool<Sqlite>),
}

#[doc(hidden)]
impl AnyPool {
    pub fn new<DB: Database>(pool: Pool<DB>) -> Self {
        DB::erase_pool(pool)
    }

    pub fn kind(&self) -> DatabaseKind {
        match *self {
            #[cfg(feature = "postgres")]
            Self::Postgres(_) => DatabaseKind::Postgres,
            #[cfg(feature = "sqlite")]
            Self::Sqlite(_) => DatabaseKind::Sqlite,
        }
    }
}

/// A borrowed transaction of either database.
#[doc(hidden)]
pub enum AnyTransaction<'a> {
    #[cfg(feature = "postgres")]
    Postgres(&'a mut Transaction<'static, Postgres>),
    #[cfg(feature = "sqlite")]
    Sqlite(&'a mut Transaction<'static, Sqlite>),
    #[cfg(not(any(feature = "postgres", feature = "sqlite")))]
    Never(&'a std::convert::Infallible),
}

impl AnyTransaction<'_> {
    pub(crate) fn lend(&mut self) -> AnyTransaction<'_> {
        match self {
            #[cfg(feature = "postgres")]
            Self::Postgres(tx) => AnyTransaction::Postgres(tx),
            #[cfg(feature = "sqlite")]
            Self::Sqlite(tx) => AnyTransaction::Sqlite(tx),
            #[cfg(not(any(feature = "postgres", feature = "sqlite")))]
            Self::Never(never) => match **never {},
        }
    }
}

pub enum AnyConnection<'a> {
    #[cfg(feature = "postgres")]
    Postgres(&'a mut PgConnection),
    #[cfg(feature = "sqlite")]
    Sqlite(&'a mut SqliteConnection),
    #[cfg(not(any(feature = "postgres", feature = "sqlite")))]
    Never(&'a std::convert::Infallible),
}

/// Ends a `match` in a build with no database, where no connection can exist. Unlike an empty
/// `match`, a call does not make the compiler warn that the code after it is unreachable.
#[cfg(not(any(feature = "postgres", feature = "sqlite")))]
pub(crate) fn no_database<T>(never: &std::convert::Infallible) -> T {
    match *never {}
}

impl AnyConnection<'_> {
    pub(crate) fn require_transaction(&self) -> Result<(), PublishError> {
        let is_open = match self {
            #[cfg(feature = "postgres")]
            Self::Postgres(connection) => connection.is_in_transaction(),
            #[cfg(feature = "sqlite")]
            Self::Sqlite(connection) => connection.is_in_transaction(),
            #[cfg(not(any(feature = "postgres", feature = "sqlite")))]
            Self::Never(never) => no_database(never),
        };
        if is_open { Ok(()) } else { Err(PublishError::NoTransaction) }
    }
}

#[cfg(any(feature = "postgres", feature = "sqlite"))]
macro_rules! support {
    ($database:ident, $connection:ident, $begin:literal) => {
        impl Database for $database {}

        impl sealed::Database for $database {
            const KIND: DatabaseKind = DatabaseKind::$database;
            const BEGIN: &'static str = $begin;

            fn erase_connection(connection: &mut $connection) -> AnyConnection<'_> {
                AnyConnection::$database(connection)
            }

            fn erase_pool(pool: Pool<Self>) -> AnyPool {
                AnyPool::$database(pool)
            }

            fn recover_transaction(
                tx: AnyTransaction<'_>,
            ) -> Option<&mut Transaction<'static, Self>> {
                match tx {
                    AnyTransaction::$database(tx) => Some(tx),
                    #[cfg(all(feature = "postgres", feature = "sqlite"))]
                    _ => None,
                }
            }
        }

        support!($database: $connection, Transaction<'_, $database>);
        // A handler's `tx` is already a reference, and `publish(&mut tx, …)` is the habit.
        support!($database: &mut $connection, &mut Transaction<'_, $database>);
    };
    ($database:ident: $($handle:ty),+) => {$(
        #[diagnostic::do_not_recommend]
        impl OpenTransaction for $handle {}

        impl sealed::Connect for $handle {
            fn connection(&mut self) -> AnyConnection<'_> {
                AnyConnection::$database(self)
            }
        }
    )+};
}

#[cfg(feature = "postgres")]
support!(Postgres, PgConnection, "BEGIN");
// A transaction that takes the write lock later fails, rather than waits, if another has written.
#[cfg(feature = "sqlite")]
support!(Sqlite, SqliteConnection, "BEGIN IMMEDIATE");
