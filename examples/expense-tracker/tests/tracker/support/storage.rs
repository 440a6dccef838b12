use std::path::Path;

use sqlx::AssertSqlSafe;

/// An empty database that lasts for one test.
pub struct Storage {
    pub url: String,
    #[cfg(feature = "postgres")]
    name: String,
}

impl Storage {
    #[cfg(not(feature = "postgres"))]
    pub fn create(folder: &Path) -> Self {
        Self { url: format!("sqlite://{}/tracker.db", folder.display()) }
    }

    #[cfg(feature = "postgres")]
    pub fn create(_folder: &Path) -> Self {
        let server = super::server_url("TEST_DATABASE_URL");
        let name = format!("expense_tracker_{:016x}", fastrand::u64(..));
        execute(&server, &format!("CREATE DATABASE {name}")).unwrap();
        let mut url = url::Url::parse(&server).unwrap();
        url.set_path(&name);
        Self { url: url.into(), name }
    }

    pub fn execute(&self, sql: &str) {
        execute(&self.url, sql).unwrap();
    }
}

#[cfg(feature = "postgres")]
impl Drop for Storage {
    fn drop(&mut self) {
        let drop = format!("DROP DATABASE {} WITH (FORCE)", self.name);
        if let Err(error) = execute(&super::server_url("TEST_DATABASE_URL"), &drop) {
            eprintln!("cannot drop {}: {error:#}", self.name);
        }
    }
}

/// On a thread of its own, so that tests can call it inside a runtime too.
fn execute(url: &str, sql: &str) -> anyhow::Result<()> {
    std::thread::scope(|scope| scope.spawn(|| execute_here(url, sql)).join().unwrap())
}

#[tokio::main(flavor = "current_thread")]
async fn execute_here(url: &str, sql: &str) -> anyhow::Result<()> {
    let pool = database::connect(url).await?;
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(&pool).await?;
    pool.close().await;
    Ok(())
}
