//! The ambient transaction.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use outbox_core::{Database, UnitOfWorkError, current_tx, publish, unit_of_work};
use sqlx::{Pool, Postgres, Sqlite};

use crate::support::*;

cases![
    only_success_commits,
    a_nested_unit_joins_and_its_failure_dooms_the_whole,
    misuse_is_an_error_and_never_a_wait,
    a_swallowed_sql_error_does_not_pass_for_a_commit: postgres_alone,
];

async fn announce<DB: Database>(_: &Pool<DB>, label: &str) -> Result<()> {
    publish(&mut current_tx::<DB>()?, &basic(label)).await?;
    Ok(())
}

async fn committed(outbox: &Outbox) -> Result<Vec<String>> {
    outbox.worker(WORKER).drain().await?;
    outbox.journal().successes("basic")
}

fn misuse<T>(result: Result<T>) -> Result<UnitOfWorkError> {
    result.err().context("it succeeded")?.downcast()
}

async fn only_success_commits(outbox: &Outbox) -> Result<()> {
    async fn end_each_way<DB: Database>(pool: &Pool<DB>) -> Result<()> {
        let failing = unit_of_work(pool, async {
            announce(pool, "error").await?;
            Err::<(), _>(anyhow::anyhow!("no"))
        });
        assert_eq!(failing.await.unwrap_err().to_string(), "no");

        let panicking = unit_of_work::<_, (), anyhow::Error>(pool, async {
            announce(pool, "panic").await?;
            std::panic::resume_unwind(Box::new(()))
        });
        assert!(AssertUnwindSafe(panicking).catch_unwind().await.is_err());

        let (reached, is_reached) = tokio::sync::oneshot::channel::<()>();
        let hanging = unit_of_work(pool, async {
            announce(pool, "dropped").await?;
            drop(reached);
            std::future::pending::<Result<()>>().await
        });
        tokio::select! {
            ended = hanging => ended?,
            _ = is_reached => {}
        }

        // Spawning shows that the future is `Send`.
        let pool = pool.clone();
        tokio::spawn(async move { unit_of_work(&pool, announce(&pool, "ok")).await }).await?
    }
    on_pool!(outbox.database(), pool => end_each_way(pool).await)?;
    assert_eq!(committed(outbox).await?, ["ok"]);
    Ok(())
}

async fn a_nested_unit_joins_and_its_failure_dooms_the_whole(outbox: &Outbox) -> Result<()> {
    async fn nest<DB: Database>(pool: &Pool<DB>) -> Result<()> {
        let both = unit_of_work(pool, async {
            unit_of_work(&pool.clone(), announce(pool, "inner")).await?;
            announce(pool, "outer").await
        });
        both.await?;

        let outer_fails = unit_of_work(pool, async {
            unit_of_work(pool, announce(pool, "inner of a failure")).await?;
            Err::<(), _>(anyhow::anyhow!("no"))
        });
        assert!(outer_fails.await.is_err());

        let inner_fails = unit_of_work(pool, async {
            assert!(
                unit_of_work(pool, async { Err::<(), _>(anyhow::anyhow!("no")) }).await.is_err()
            );
            announce(pool, "outer of a failure").await
        });
        assert!(matches!(misuse(inner_fails.await)?, UnitOfWorkError::NestedFailed));
        Ok(())
    }
    on_pool!(outbox.database(), pool => nest(pool).await)?;
    assert_eq!(committed(outbox).await?, ["inner", "outer"]);
    Ok(())
}

async fn misuse_is_an_error_and_never_a_wait(outbox: &Outbox) -> Result<()> {
    async fn try_each<DB: Database>(pool: &Pool<DB>) -> Result<()> {
        use UnitOfWorkError::{InUse, OtherDatabase, Outside};
        assert!(matches!(misuse(announce(pool, "outside").await)?, Outside));
        let unit = unit_of_work(pool, async {
            let own = pool.clone();
            let spawned = tokio::spawn(async move { announce(&own, "spawned").await });
            assert!(matches!(misuse(spawned.await?)?, Outside));

            let borrowed = current_tx::<DB>()?;
            assert!(matches!(misuse(announce(pool, "second borrower").await)?, InUse));
            drop(borrowed);

            let other = Pool::<DB>::connect_lazy_with((*pool.connect_options()).clone());
            assert!(matches!(
                misuse(unit_of_work(&other, announce(pool, "other")).await)?,
                OtherDatabase
            ));
            assert!(current_tx::<Postgres>().is_ok() != current_tx::<Sqlite>().is_ok());
            announce(pool, "fine").await
        });
        unit.await?;

        let escaping = unit_of_work(pool, async {
            announce(pool, "escaped").await?;
            anyhow::Ok(current_tx::<DB>()?)
        });
        assert!(matches!(misuse(escaping.await)?, InUse));
        Ok(())
    }
    on_pool!(outbox.database(), pool => try_each(pool).await)?;
    assert_eq!(committed(outbox).await?, ["fine"]);
    Ok(())
}

async fn a_swallowed_sql_error_does_not_pass_for_a_commit(outbox: &Outbox) -> Result<()> {
    let outbox_tests::Pool::Postgres(pool) = outbox.database().pool() else { unreachable!() };
    let unit = unit_of_work(pool, async {
        announce(pool, "lost").await?;
        assert!(
            sqlx::query("SELECT 1 / 0").execute(&mut *current_tx::<Postgres>()?).await.is_err()
        );
        anyhow::Ok(())
    });
    assert!(matches!(misuse(unit.await)?, UnitOfWorkError::Database(_)));
    assert!(event_statuses(outbox).await?.is_empty());
    Ok(())
}
