//! Random early, late, repeated and cancelled cases, held to a model that knows nothing of jobs.

use std::collections::BTreeMap;

use fastrand::Rng;
use outbox_core::Database;
use outbox_worker::testing::TestOutbox;

use crate::process_support::{Gate, PROCESS, Scripted, keyed, send};
use crate::support::*;

cases![instances_end_as_the_model_says: heavy];

const SEEDS: u64 = 2;
const MOVES: usize = 96;
/// Seconds. No wait is a multiple of it, so nothing is due just as the clock stops, or with another.
const TICK: u64 = 420;
const EARLY: u64 = 3600;
const SCRIPTS: [&str; 6] =
    ["plain", "set a 600", "set b 1200", "set a 600, set b 1200", "stop b", "finish"];

#[derive(Debug, Default)]
struct Model {
    status: Option<&'static str>,
    log: Vec<String>,
    timers: BTreeMap<String, u64>,
    /// Each with when it gives up.
    early: Vec<(&'static str, u64)>,
    expired: usize,
}

impl Model {
    fn take(&mut self, kind: &str, script: &'static str, now: u64) {
        match (kind, self.status) {
            ("opened", None) => {
                self.status = Some("open");
                self.play(script, now);
                for (script, _) in std::mem::take(&mut self.early) {
                    self.take("noted", script, now);
                }
            }
            ("noted", None) => self.early.push((script, now + EARLY)),
            ("noted", Some("open")) => self.play(script, now),
            ("noted", _) => self.log.push(format!("late {script}")),
            ("hinted", Some("open")) => self.log.push(script.into()),
            _ => {}
        }
    }

    fn play(&mut self, script: &str, now: u64) {
        self.log.push(script.into());
        for command in script.split(", ") {
            match Vec::from_iter(command.split(' '))[..] {
                ["set", name, after] => {
                    _ = self.timers.insert(name.into(), now + after.parse().unwrap_or(0))
                }
                ["stop", name] => _ = self.timers.remove(name),
                ["finish"] => self.end("finished"),
                _ => {}
            }
        }
    }

    fn end(&mut self, status: &'static str) {
        self.status = Some(status);
        self.timers.clear();
    }

    fn advance(&mut self, now: u64) {
        self.expired += self.early.extract_if(.., |(_, until)| *until <= now).count();
        while let Some((due, name)) =
            self.timers.iter().map(|(name, due)| (*due, name.clone())).min()
            && due <= now
        {
            self.timers.remove(&name);
            self.log.push(format!("timer {name}"));
            if name == "b" {
                self.end("finished");
            }
        }
    }
}

async fn instances_end_as_the_model_says(outbox: &Outbox) -> Result<()> {
    for seed in 0..SEEDS {
        on_pool!(outbox.database(), pool => {
            let kit = TestOutbox::on(pool.clone()).handlers([PROCESS]).state(Gate::default());
            walk(outbox, &kit.twice_and_shuffled(seed).build().await?, seed).await
        })
        .with_context(|| format!("with the seed {seed}"))?;
        outbox.database().execute("DELETE FROM outbox_jobs; DELETE FROM outbox_events").await?;
    }
    Ok(())
}

async fn walk<DB: Database>(outbox: &Outbox, kit: &TestOutbox<DB>, seed: u64) -> Result<()> {
    let (mut random, mut now, mut dead) = (Rng::with_seed(seed), 0, 0);
    let mut models: BTreeMap<String, Model> = BTreeMap::new();
    let mut run = async || kit.run_allowing_failures().await.map(|failures| dead += failures.len());
    for number in 0..MOVES {
        let id = format!("{seed}.{}", number / 12 + random.usize(..3));
        let model = models.entry(id.clone()).or_default();
        match random.u8(..12) {
            0 if model.status == Some("open") => {
                // A request to cancel has no key, and so no place in the order.
                run().await?;
                kit.cancel_instance::<Scripted>(&id).await?;
                run().await?;
                model.log.push("cancelled".into());
                model.end("cancelled");
            }
            1 => {
                run().await?;
                let by = TICK * random.u64(1..7);
                now += by;
                kit.advance(Duration::from_secs(by)).await?;
                run().await?;
                models.values_mut().for_each(|model| model.advance(now));
            }
            _ => {
                let kind = ["opened", "noted", "noted", "noted", "hinted"][random.usize(..5)];
                let script = SCRIPTS[random.usize(..SCRIPTS.len())];
                send(outbox, [keyed(kind, &id, script)]).await?;
                model.take(kind, script, now);
            }
        }
    }
    run().await?;

    for (id, model) in &models {
        let found = kit.instance::<Scripted>(id).await?;
        assert_eq!(found.as_ref().map(|found| found.status().as_str()), model.status, "{id}");
        let Some(found) = found else { continue };
        assert_eq!(found.state().log, model.log, "{id}");
        let mut timers = found.timers();
        timers.sort_unstable();
        assert_eq!(timers, Vec::from_iter(model.timers.keys()), "{id}");
    }
    assert_eq!(dead, models.values().map(|model| model.expired).sum::<usize>());
    Ok(())
}
