//! A short story, played through the real use cases and handlers in a temporary folder.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use database::{Page, Pool};
use notifications::{Mailer, email, in_app};
use outbox_core::unit_of_work;
use outbox_worker::Worker;
use transactions::Purchase;

pub async fn play() -> Result<()> {
    ensure!(
        !cfg!(feature = "postgres"),
        "the story plays on SQLite: build without `--features postgres`, or use `serve`"
    );
    let folder = tempfile::tempdir()?;
    let pool = crate::open(&format!("sqlite://{}/story.db", folder.path().display())).await?;
    let mail = folder.path().join("mail");

    println!("1. The budget for groceries is 100.");
    budgets::set(&pool, "groceries".parse()?, "100".parse()?).await?;

    println!("2. A purchase of 500 is rolled back, and its event with it.");
    let checkout = unit_of_work(&pool, async {
        transactions::create(&pool, groceries("500", "caviar")?).await?;
        Err::<(), _>(anyhow!("the card was declined"))
    });
    println!("   Its unit of work fails: {}", checkout.await.err().context("it was paid")?);
    run_handlers(&pool, &mail).await?;
    println!("   Alerts so far: {}", in_app::list(&pool, Page::ALL).await?.len());

    println!("3. Purchases of 45.50 and 36.25 pass 80%, while the mail folder is out of order.");
    fs::write(&mail, "a file where the folder should be")?;
    transactions::create(&pool, groceries("45.50", "market")?).await?;
    let bakery = transactions::create(&pool, groceries("36.25", "bakery")?).await?;
    tokio::try_join!(run_handlers(&pool, &mail), mend_mail_once_it_fails(&pool, &mail))?;

    println!("4. The 36.25 turns out to be 63.25, which passes 100%.");
    transactions::update(&pool, bakery.id, groceries("63.25", "bakery")?).await?;
    run_handlers(&pool, &mail).await?;

    read_back(&pool).await?;
    pool.close().await;
    Ok(())
}

fn groceries(amount: &str, note: &str) -> Result<Purchase> {
    let (amount, description) = (amount.parse()?, note.parse()?);
    Ok(Purchase { category: "groceries".parse()?, amount, description })
}

async fn run_handlers(pool: &Pool, mail: &Path) -> Result<()> {
    let worker = Worker::builder(pool.clone()).state(Mailer::folder(mail)?).build().await?;
    Ok(worker.run_until_idle().await?)
}

async fn mend_mail_once_it_fails(pool: &Pool, mail: &Path) -> Result<()> {
    let failure = async {
        loop {
            let deliveries = email::list(pool, Page::ALL).await?;
            if let Some(error) = deliveries.into_iter().find_map(|delivery| delivery.last_error) {
                return anyhow::Ok(error);
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let failure = tokio::time::timeout(Duration::from_secs(60), failure);
    println!("   The email fails: {}", failure.await.context("no email was tried")??);
    fs::remove_file(mail)?;
    println!("   The folder is mended, and only the email is tried again.");
    Ok(())
}

async fn read_back(pool: &Pool) -> Result<()> {
    println!("\nRead back from the database\n\nBudgets");
    for budget in budgets::list(pool, Page::ALL).await? {
        println!("  {}: {} of {}", budget.category, budget.spent, budget.limit);
    }
    println!("Activity");
    for entry in activity::list(pool, Page::ALL).await? {
        println!("  #{} {}", entry.transaction_id, entry.summary);
    }
    println!("Notifications");
    for notification in in_app::list(pool, Page::ALL).await? {
        println!("  {}", notification.message);
    }
    println!("Emails");
    for delivery in email::list(pool, Page::ALL).await? {
        let outcome = if delivery.sent { "sent on" } else { "not sent by" };
        println!("  {} ({outcome} attempt {})", delivery.subject, delivery.attempts);
    }
    Ok(())
}
