//! Every instance of the process ends as its events dictate, with each effect once.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{Verdict, Violation};
use crate::database::Connection;
use crate::orders::PLANS;

/// The evidence of the process.
#[derive(Clone, Debug, Default)]
pub struct Orders {
    /// Each order that committed, with the place of its plan.
    pub plans: Vec<(i64, i64)>,
    /// Each instance's id, with its outcome, or else its status.
    pub ends: Vec<(String, String)>,
    /// The rows that the steps wrote.
    pub effects: Vec<(i64, String)>,
}

impl Orders {
    pub(super) async fn gather(database: &mut Connection) -> Result<Self> {
        Ok(Self {
            plans: database.rows("SELECT id, plan FROM orders").await?,
            ends: database
                .rows("SELECT id, coalesce(outcome, status) FROM outbox_instances")
                .await?,
            effects: database.rows("SELECT id, effect FROM order_effects").await?,
        })
    }
}

impl Verdict {
    pub(super) fn check_orders(&mut self, orders: &Orders) {
        let mut found = BTreeMap::<String, (&str, Vec<&str>)>::new();
        orders.ends.iter().for_each(|(id, end)| found.entry(id.clone()).or_default().0 = end);
        orders
            .effects
            .iter()
            .for_each(|(id, effect)| found.entry(id.to_string()).or_default().1.push(effect));
        self.instances = orders.plans.len();
        for &(id, plan) in &orders.plans {
            let (end, mut effects) = found.remove(&id.to_string()).unwrap_or_default();
            effects.sort_unstable();
            let due = usize::try_from(plan).ok().and_then(|plan| PLANS.get(plan));
            if due.is_none_or(|due| due.outcome != end || due.effects != effects) {
                self.flag(Violation::InstanceEnd, || {
                    format!("{id} of plan {plan} is {end:?} with {effects:?}")
                });
            }
        }
        for id in found.into_keys() {
            self.flag(Violation::NeverCommitted, || format!("the instance {id}"));
        }
    }
}
