//! Feeds a server transactions while two workers run, and recomputes what should result.

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use crate::support::{App, Client, Process, wait_until};

const SHOPPERS: u64 = 4;
const CATEGORIES_EACH: usize = 20;

/// All shoppers spend 1.00 at a time here, so the alerts are the same in any order of commits.
const SHARED: &str = "shared";

/// How many transactions: `TEST_THOUSANDS` thousand, or else three.
fn thousands() -> i64 {
    std::env::var("TEST_THOUSANDS").map_or(3, |thousands| thousands.parse().unwrap())
}

#[cfg(not(feature = "postgres"))]
#[test]
fn on_sqlite() {
    feed_and_compare(None);
}

#[cfg(feature = "postgres")]
#[test]
fn on_postgres() {
    feed_and_compare(None);
}

#[cfg(feature = "postgres")]
#[test]
fn on_postgres_with_redis() {
    feed_and_compare(Some(&crate::support::server_url("TEST_REDIS_URL")));
}

fn feed_and_compare(redis_url: Option<&str>) {
    let app = App::start();
    let mut workers = [(); 2].map(|()| {
        Process::spawn(app.worker(&["run"]).envs(redis_url.map(|url| ("REDIS_URL", url))))
    });
    let limit = thousands() * 5_000;
    app.api.set_budget(SHARED, &money(limit));

    let api = &app.api;
    let shoppers: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> =
            (0..SHOPPERS).map(|seed| scope.spawn(move || Shopper::shop(api, seed))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    wait_until("all work is done", Duration::from_millis(500), || {
        assert!(workers.iter_mut().all(Process::is_running));
        app.is_idle()
    });

    let log = workers[0].log();
    assert!(log.contains(&format!("redis={}", redis_url.is_some())), "{log}");

    let mut alerts =
        vec![alert(SHARED, 80, limit / 5 * 4, limit), alert(SHARED, 100, limit, limit)];
    let mut activity = BTreeMap::new();
    for shopper in shoppers {
        alerts.extend(shopper.alerts);
        activity.extend(shopper.activity);
    }
    alerts.sort();
    assert_eq!(activity.len() as i64, thousands() * 1000);
    assert!(alerts.len() > 2 * SHOPPERS as usize * CATEGORIES_EACH, "no line was crossed again");

    assert_eq!(app.alerts(), alerts);
    assert_eq!(app.emails(), alerts);
    let mut entries = app.api.list("/activity").into_iter();
    for (id, summaries) in activity {
        for summary in summaries {
            let entry = entries.next().expect("an activity entry is missing");
            assert!(entry["transaction_id"] == id && entry["summary"] == summary, "{entry}");
        }
    }
    assert_eq!(entries.next(), None);
}

#[derive(Clone, Copy)]
struct Purchase {
    category: usize,
    cents: i64,
}

/// Spends in categories of its own, so it knows the order of their changes and what they cause.
struct Shopper {
    categories: Vec<(String, i64)>,
    purchases: BTreeMap<i64, Purchase>,
    spent: [i64; CATEGORIES_EACH],
    alerts: Vec<String>,
    activity: BTreeMap<i64, Vec<String>>,
}

impl Shopper {
    fn shop(api: &Client, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let categories: Vec<_> = (0..CATEGORIES_EACH)
            .map(|index| (format!("c{seed}-{index}"), random.i64(5_000..thousands() * 20_000)))
            .collect();
        for (name, limit) in &categories {
            api.set_budget(name, &money(*limit));
        }
        let (purchases, spent, alerts, activity) = Default::default();
        let mut shopper = Self { categories, purchases, spent, alerts, activity };

        for count in 0..thousands() * 1000 / SHOPPERS as i64 {
            if count % 10 == 0 {
                let id = api.create(SHARED, "1");
                shopper.activity.insert(id, vec![format!("added 1.00 in {SHARED}")]);
                continue;
            }
            let mut pick = || Purchase {
                category: random.usize(..CATEGORIES_EACH),
                cents: random.i64(1..5_000),
            };
            let (purchase, edit) = (pick(), pick());
            let id = api.create(shopper.name(purchase), &money(purchase.cents));
            let alerted = shopper.record(id, Some(purchase));

            // Often undoes what raised an alert, so that lines are crossed in both directions.
            let edit = match random.u8(..if alerted { 5 } else { 60 }) {
                0 => None,
                1 => Some(edit),
                2 => Some(Purchase { category: purchase.category, ..edit }),
                _ => continue,
            };
            match edit {
                Some(edit) => api.update(id, shopper.name(edit), &money(edit.cents)),
                None => api.delete(id),
            }
            shopper.record(id, edit);
        }
        shopper
    }

    /// Notes a change and what it should cause. Returns whether that includes an alert.
    fn record(&mut self, id: i64, after: Option<Purchase>) -> bool {
        let spent_before = self.spent;
        let before = match after {
            Some(after) => self.purchases.insert(id, after),
            None => self.purchases.remove(&id),
        };
        if let Some(before) = before {
            self.spent[before.category] -= before.cents;
        }
        if let Some(after) = after {
            self.spent[after.category] += after.cents;
        }

        let describe =
            |purchase: Purchase| format!("{} in {}", money(purchase.cents), self.name(purchase));
        let summary = match (before.map(describe), after.map(describe)) {
            (Some(before), Some(after)) => format!("changed {before} to {after}"),
            (Some(before), None) => format!("deleted {before}"),
            (None, after) => format!("added {}", after.unwrap()),
        };
        self.activity.entry(id).or_default().push(summary);

        let Some(after) = after else { return false };
        let (name, limit) = &self.categories[after.category];
        let (spent_before, spent) = (spent_before[after.category], self.spent[after.category]);
        let level = |spent: i64| match spent * 100 / limit {
            100.. => 100,
            80.. => 80,
            _ => 0,
        };
        let rose = level(spent) > level(spent_before);
        if rose {
            self.alerts.push(alert(name, level(spent), spent, *limit));
        }
        rose
    }

    fn name(&self, purchase: Purchase) -> &str {
        &self.categories[purchase.category].0
    }
}

fn alert(category: &str, percent: u8, spent: i64, limit: i64) -> String {
    format!("{category} reached {percent}% of its budget: {} of {}", money(spent), money(limit))
}

fn money(cents: i64) -> String {
    format!("{}.{:02}", cents / 100, cents % 100)
}
