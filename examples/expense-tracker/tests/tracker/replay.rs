//! Every handler, with each job delivered twice and in a shuffled order.

use anyhow::Result;
use budgets::ThresholdReached;
use database::{Db, Page, Pool};
use notifications::{Mailer, email, in_app};
use outbox_core::{State, on_domain_event};
use outbox_worker::testing::{TestBuilder, TestOutbox};
use tempfile::TempDir;
use transactions::{Purchase, TransactionCreated};

const POINTS: &str = "CREATE TABLE points (transaction_id BIGINT NOT NULL)";

/// What not to write: it goes through the pool, and nothing stops it from happening twice.
#[on_domain_event("transaction.created", id = "careless.award_points")]
async fn award_points(event: TransactionCreated, State(pool): State<Pool>) -> sqlx::Result<()> {
    sqlx::query("INSERT INTO points VALUES ($1)")
        .bind(event.after.id)
        .execute(&pool)
        .await
        .map(drop)
}

struct Shop {
    outbox: TestOutbox<Db>,
    mail: TempDir,
    #[cfg(feature = "postgres")]
    _storage: crate::support::Storage,
}

impl Shop {
    /// Buys ten things for 9 against a limit of 100, and then runs the handlers.
    async fn buy_ten_of_nine(
        set_up: impl FnOnce(TestBuilder<Db>) -> TestBuilder<Db>,
    ) -> Result<Self> {
        let mail = tempfile::tempdir()?;
        #[cfg(not(feature = "postgres"))]
        let kit = TestOutbox::in_memory();
        #[cfg(feature = "postgres")]
        let _storage = crate::support::Storage::create(mail.path());
        #[cfg(feature = "postgres")]
        let kit = TestOutbox::on(database::connect(&_storage.url).await?);

        let outbox = set_up(kit).state(Mailer::folder(mail.path())?).build().await?;
        let pool = outbox.pool();
        let schemas = [
            transactions::SCHEMA,
            budgets::SCHEMA,
            notifications::SCHEMA,
            activity::SCHEMA,
            POINTS,
        ];
        database::migrate(pool, &schemas).await?;
        budgets::set(pool, "food".parse()?, "100".parse()?).await?;
        for _ in 0..10 {
            let (category, amount) = ("food".parse()?, "9".parse()?);
            transactions::create(pool, Purchase { category, amount, description: <_>::default() })
                .await?;
        }
        outbox.run_until_idle().await?;
        Ok(Self {
            outbox,
            mail,
            #[cfg(feature = "postgres")]
            _storage,
        })
    }

    async fn points(&self) -> Result<i64> {
        Ok(sqlx::query_scalar("SELECT count(*) FROM points").fetch_one(self.outbox.pool()).await?)
    }
}

#[tokio::test]
async fn the_modules_do_everything_once() -> Result<()> {
    for seed in 0..5 {
        let shop = Shop::buy_ten_of_nine(|kit| kit.twice_and_shuffled(seed)).await?;
        let pool = shop.outbox.pool();
        let alerts = shop.outbox.published::<ThresholdReached>().await?;
        assert!(matches!(&alerts[..], [alert] if alert.percent == 80), "seed {seed}: {alerts:?}");
        assert_eq!(in_app::list(pool, Page::ALL).await?.len(), 1, "seed {seed}");
        assert_eq!(email::list(pool, Page::ALL).await?[0].attempts, 1, "seed {seed}");
        assert_eq!(std::fs::read_dir(&shop.mail)?.count(), 1, "seed {seed}");
        assert_eq!(activity::list(pool, Page::ALL).await?.len(), 10, "seed {seed}");
    }
    Ok(())
}

#[tokio::test]
async fn a_handler_that_is_not_idempotent_passes_a_plain_test_and_is_caught_by_this_one()
-> Result<()> {
    let careless = |kit: TestBuilder<Db>| kit.handlers(["careless.award_points"]);
    assert_eq!(Shop::buy_ten_of_nine(careless).await?.points().await?, 10);
    assert_eq!(
        Shop::buy_ten_of_nine(|kit| careless(kit).twice_and_shuffled(0)).await?.points().await?,
        20
    );
    Ok(())
}
