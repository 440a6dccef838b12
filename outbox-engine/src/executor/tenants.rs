//! A batch never mixes tenants, as its `Context` and its transaction can stand for only one.

use std::collections::HashMap;
use std::sync::Arc;

use outbox_core::engine_api::StoredEvent;

use crate::scheduler::call::Job;

/// By the column, and by the header of that name.
fn tenant_of(event: &StoredEvent) -> [Option<&String>; 2] {
    let header = event.lineage.as_ref().ok().and_then(|lineage| lineage.headers.get("tenant"));
    [event.tenant.as_ref(), header]
}

/// For each job the number of its call, so that each call has one tenant and each key keeps its
/// order. `None` if one call will do.
pub(super) fn separate_calls(jobs: &[Job], events: &[Arc<StoredEvent>]) -> Option<Vec<usize>> {
    if events.windows(2).all(|pair| tenant_of(&pair[0]) == tenant_of(&pair[1])) {
        return None;
    }
    let tenants: HashMap<_, _> =
        events.iter().map(|event| (event.id.row, tenant_of(event))).collect();
    let (mut last_of_tenant, mut last_of_key, mut calls) = (HashMap::new(), HashMap::new(), 0);
    let call_of = |job: &Job| {
        let earliest = last_of_key.get(&job.chunk).copied().unwrap_or(0);
        let call = last_of_tenant.entry(tenants.get(&job.payload.id().row)).or_insert(calls);
        if *call < earliest {
            *call = calls;
        }
        calls = calls.max(*call + 1);
        if job.keyed {
            last_of_key.insert(job.chunk, *call);
        }
        *call
    };
    Some(jobs.iter().map(call_of).collect())
}
