//! The checker passes a faultless run, and flags each way to spoil it.

use std::time::Duration;

use anyhow::Result;
use outbox_chaos::checker::{
    Due, Evidence, Fact, Kind, MAX_IDLE_TICKS, MAX_PASSED_BY, Tick, Violation, check,
};
use outbox_chaos::database::{Connection, TABLES};
use outbox_chaos::events::Doomed;
use outbox_chaos::journal::Handler::{self, *};
use outbox_chaos::journal::Step::{self, *};
use outbox_chaos::journal::{Entry, Journal, Runs};
use outbox_chaos::tenancy::Tenancy;

fn entry(handler: Handler, step: Step, attempt: u32, id: i64) -> Entry {
    Entry { handler, step, attempt, id }
}

/// On account 7, event 4 committed before event 3.
fn faultless() -> Evidence {
    let fact = |id, kind, account, version| Fact { id, kind, account, version };
    Evidence {
        facts: vec![
            fact(1, Kind::Noted, 0, 1),
            fact(2, Kind::Paid, 0, 1),
            fact(3, Kind::Moved, 7, 2),
            fact(4, Kind::Moved, 7, 1),
            fact(5, Kind::Moved, 8, 1),
        ],
        journal: vec![
            entry(Ordered, Started, 1, 5),
            entry(Ordered, Started, 1, 4),
            entry(Ordered, Succeeded, 1, 4),
            entry(Ordered, Started, 1, 3),
            entry(Ordered, Succeeded, 1, 3),
            entry(Ordered, Succeeded, 1, 5),
            entry(Plain, Succeeded, 1, 1),
            entry(Flaky, Failed, 1, 1),
            entry(Flaky, Succeeded, 2, 1),
            entry(Batch, Succeeded, 1, 1),
            entry(Book, Started, 1, 2),
            entry(Book, Succeeded, 1, 2),
            entry(Receipt, Started, 1, 2),
            entry(Receipt, Succeeded, 1, 2),
        ],
        bookings: vec![2],
        receipts: vec![2],
        stored_events: 6,
        ..Evidence::default()
    }
}

/// Adds a pattern handler that was recorded before any event committed.
fn audit(run: &mut Evidence) {
    run.before_audit = Some([].into());
    run.journal.extend([1, 2, 5, 4, 3].map(|id| entry(Audit, Succeeded, 1, id)));
    run.journal.push(entry(AuditFollowUp, Succeeded, 1, 2));
}

#[track_caller]
fn flags(expected: &[Violation], spoil: impl FnOnce(&mut Evidence)) {
    let mut evidence = faultless();
    spoil(&mut evidence);
    assert_eq!(check(&evidence).violations.into_keys().collect::<Vec<_>>(), expected);
}

#[test]
fn repeats_are_counted_and_allowed() {
    let mut evidence = faultless();
    evidence.journal.extend([
        entry(Plain, Succeeded, 1, 1),
        entry(Ordered, Started, 1, 4),
        entry(Ordered, Succeeded, 1, 4),
        entry(Book, Started, 1, 2),
    ]);
    let verdict = check(&evidence);
    assert!(verdict.violations.is_empty(), "{verdict:?}");
    assert_eq!((verdict.jobs, verdict.runs, verdict.repeats), (8, 10, 2));
    assert_eq!((verdict.planned_failures, verdict.undone_transactions), (1, 1));
}

#[test]
fn a_job_that_never_succeeded_is_flagged_for_every_handler() {
    for handler in [Plain, Flaky, Batch, Ordered, Book, Receipt, Audit, AuditFollowUp] {
        let is_lost =
            |entry: &Entry| entry.handler == handler && entry.step == Succeeded && entry.id != 4;
        flags(&[Violation::NeverRan], |run| {
            audit(run);
            run.journal.retain(|entry| !is_lost(entry));
        });
    }
}

#[test]
fn a_pattern_handler_may_miss_only_what_committed_before_it_was_recorded() {
    flags(&[], audit);
    let miss_event_4 = |run: &mut Evidence| {
        audit(run);
        run.journal.retain(|entry| (entry.handler, entry.id) != (Audit, 4));
    };
    flags(&[Violation::NeverRan, Violation::OutOfOrder], miss_event_4);
    flags(&[], |run| {
        miss_event_4(run);
        run.before_audit = Some([4, 5].into());
    });
    flags(&[Violation::NeverCommitted], |run| run.journal.push(entry(Audit, Succeeded, 1, 1)));
}

#[test]
fn a_pattern_handler_keeps_the_order_of_all_that_it_gets() {
    for before_audit in [&[][..], &[3, 4]] {
        flags(&[Violation::OutOfOrder], |run| {
            run.journal.push(entry(Audit, Started, 1, 3));
            audit(run);
            run.before_audit = Some(before_audit.iter().copied().collect());
        });
    }
}

#[test]
fn successes_are_counted_by_release() -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    let entries = [entry(Flaky, Failed, 1, 1), entry(Flaky, Succeeded, 2, 1)];
    Journal::open(file.path())?.append(entries)?;
    Journal::open(file.path())?.of_new_release().append(entries.repeat(2))?;
    assert_eq!(Journal::count_runs(file.path())?, Runs { old: 1, new: 2 });
    assert_eq!(Journal::read(file.path())?, entries.repeat(3));
    Ok(())
}

#[test]
fn a_trace_of_an_event_that_did_not_commit_is_flagged() {
    flags(&[Violation::NeverCommitted], |run| run.journal.push(entry(Flaky, Failed, 1, 99)));
    flags(&[Violation::NeverCommitted], |run| run.receipts.push(99));
    flags(&[Violation::EventCount], |run| run.stored_events += 1);
}

#[test]
fn an_effect_must_be_there_exactly_once() {
    flags(&[Violation::EffectMissing], |run| run.receipts.clear());
    flags(&[Violation::EffectDoubled], |run| run.receipts.push(2));
    flags(&[Violation::EffectMissing, Violation::EventCount], |run| run.bookings.clear());
    flags(&[Violation::EffectDoubled, Violation::EventCount], |run| run.bookings.push(2));
}

#[test]
fn starting_before_the_event_ahead_succeeded_is_flagged() {
    flags(&[Violation::OutOfOrder], |run| run.journal.swap(2, 3));
    flags(&[Violation::OutOfOrder], |run| run.facts[3].version = 3);
    // In one transaction, the lower id was published first.
    flags(&[Violation::OutOfOrder], |run| run.facts[3].version = 2);
    flags(&[Violation::NeverRan, Violation::OutOfOrder], |run| _ = run.journal.remove(2));
}

#[test]
fn an_attempt_spent_without_a_failure_is_flagged() {
    flags(&[Violation::AttemptSpent], |run| run.journal.push(entry(Plain, Succeeded, 2, 1)));
    flags(&[Violation::AttemptSpent], |run| run.journal.push(entry(Flaky, Succeeded, 3, 1)));
}

#[test]
fn each_statement_that_postgres_cancelled_may_cost_one_attempt() {
    let retry = |attempt| [entry(Book, Cancelled, 1, 2), entry(Book, Started, attempt, 2)];
    flags(&[], |run| run.journal.extend(retry(2)));
    flags(&[Violation::AttemptSpent], |run| run.journal.extend(retry(3)));
}

/// Adds an event of each mixed kind, and what its handlers do.
fn mix(run: &mut Evidence) {
    for (kind, id) in Kind::MIXED.into_iter().zip(10..) {
        run.facts.push(Fact { id, kind, account: 0, version: 2 });
        run.stored_events += 1;
        if kind == Kind::Doomed {
            run.reactions.extend(outbox_chaos::checker::REACTIONS.map(|name| (name.into(), id)));
        }
        let step = if kind == Kind::Doomed { Failed } else { Succeeded };
        run.journal.extend(kind.handlers().iter().map(|&handler| entry(handler, step, 1, id)));
    }
    run.dead.push(Doomed::ERROR.into());
}

#[test]
fn each_death_and_nothing_else_has_one_reaction() {
    let spoilers: [fn(&mut Evidence); 3] = [
        |run| drop(run.reactions.pop()),
        |run| run.reactions.extend_from_within(..1),
        |run| run.reactions.push(("refund".into(), 1)),
    ];
    for spoil in spoilers {
        flags(&[Violation::ReactionCount], |run| {
            mix(run);
            spoil(run);
        });
    }
}

#[test]
fn every_mixed_handler_must_run_and_only_the_failing_one_must_die() {
    flags(&[], mix);
    for handler in [Limited, Grouped, Large, Hanging, Failing, Gated, Parallel] {
        flags(&[Violation::NeverRan], |run| {
            mix(run);
            run.journal.retain(|entry| entry.handler != handler);
        });
    }
    for deaths in [0, 2] {
        flags(&[Violation::DeathCount], |run| {
            mix(run);
            run.dead = vec![Doomed::ERROR.into(); deaths];
        });
    }
}

/// Adds an event that is due throughout some ticks, and handled only after them. `meanwhile` is
/// what happens in each.
fn wait(
    run: &mut Evidence,
    kind: Kind,
    (ticks, has_fault): (usize, bool),
    meanwhile: fn(&mut Evidence),
) {
    let id = add_fact(run, kind);
    run.timeline.ticks.push(Tick { lines: run.journal.len(), has_fault, scene: "before" });
    run.timeline.due.push(Due { tick: run.timeline.ticks.len(), kind, id });
    for _ in 0..ticks {
        meanwhile(run);
        run.timeline.ticks.push(Tick { lines: run.journal.len(), has_fault, scene: "meanwhile" });
    }
    run.journal.push(entry(kind.handlers()[0], Succeeded, 1, id));
}

fn add_fact(run: &mut Evidence, kind: Kind) -> i64 {
    let id = 100 + run.facts.len() as i64;
    run.facts.push(Fact { id, kind, account: id, version: 1 });
    run.stored_events += 1;
    id
}

fn handle_one(run: &mut Evidence, kind: Kind) {
    let id = add_fact(run, kind);
    run.journal.push(entry(kind.handlers()[0], Succeeded, 1, id));
}

const CALM: (usize, bool) = (MAX_IDLE_TICKS, false);
const FAULTY: (usize, bool) = (MAX_IDLE_TICKS, true);

#[test]
fn a_healthy_handler_that_stands_still_without_a_fault_is_flagged() {
    flags(&[Violation::Stalled], |run| wait(run, Kind::Moved, CALM, |_| ()));
    flags(&[], |run| wait(run, Kind::Gated, CALM, |_| ()));
    flags(&[], |run| {
        wait(run, Kind::Moved, CALM, |_| ());
        run.timeline.due.clear();
    });
    // Each wait is counted afresh.
    flags(&[], |run| {
        (0..2).for_each(|_| wait(run, Kind::Moved, (MAX_IDLE_TICKS - 1, false), |_| ()));
    });
}

#[test]
fn a_fault_excuses_a_handler_only_while_the_others_stand_still_too() {
    flags(&[], |run| wait(run, Kind::Moved, FAULTY, |_| ()));
    flags(&[Violation::Stalled], |run| {
        wait(run, Kind::Moved, FAULTY, |run| handle_one(run, Kind::Padded));
    });
}

#[test]
fn any_first_success_is_progress_but_a_repeat_is_not() {
    flags(&[], |run| wait(run, Kind::Moved, CALM, |run| handle_one(run, Kind::Moved)));
    flags(&[Violation::Stalled], |run| {
        wait(run, Kind::Moved, CALM, |run| run.journal.push(entry(Ordered, Succeeded, 1, 5)));
    });
}

#[test]
fn a_job_with_another_tenant_is_flagged_unless_the_last_release_may_have_published_it() {
    flags(&[Violation::WrongTenant], |run| run.journal.push(entry(Receipt, WrongTenant, 1, 2)));
    flags(&[Violation::MixedBatch], |run| run.journal.push(entry(Batch, WrongTenant, 1, 1)));
    for (handler, expected) in [(Receipt, &[][..]), (Book, &[Violation::WrongTenant])] {
        flags(expected, |run| {
            audit(run);
            run.journal.push(entry(handler, WrongTenant, 1, 2));
        });
    }
}

/// Adds events for the handlers that tenants share, which are due from the start.
fn share(run: &mut Evidence, tenant: i64, priority: i64, count: usize) -> Vec<i64> {
    let add = |_| {
        let (id, kind) =
            (Tenancy { tenant, priority }.mark(100 + run.facts.len() as i64), Kind::Shared);
        assert_eq!(Tenancy::of(id), Tenancy { tenant, priority });
        run.facts.push(Fact { id, kind, account: 0, version: 1 });
        run.timeline.due.push(Due { tick: 0, kind, id });
        run.stored_events += 1;
        id
    };
    (0..count).map(add).collect()
}

/// Runs these events, so many at once and so many milliseconds apart.
fn run_shared(run: &mut Evidence, ids: &[i64], at_once: usize, gap_ms: u32) {
    for ids in ids.chunks(at_once) {
        for (handler, step) in [(Capped, Started), (Capped, Succeeded), (Crowded, Succeeded)] {
            run.journal.extend(ids.iter().map(|&id| entry(handler, step, 1, id)));
        }
    }
    let times = (0..).map(|n| Duration::from_millis(1) * gap_ms * n);
    run.start_times.extend(ids.iter().copied().zip(times));
}

#[test]
fn a_tenant_over_a_limit_is_flagged_unless_a_worker_had_lost_its_claim() {
    use Violation::{OverTenantConcurrency, OverTenantRate};
    for (at_once, gap_ms, second_tenant, repeated, expected) in [
        (2, 40, 1, 0, &[][..]),
        (3, 40, 1, 0, &[OverTenantConcurrency]),
        (2, 20, 1, 0, &[OverTenantRate]),
        (4, 20, 2, 0, &[]),
        (3, 20, 1, 8, &[]),
    ] {
        flags(expected, |run| {
            let pair = |_| [share(run, 1, 0, 1), share(run, second_tenant, -1, 1)].concat();
            let ids: Vec<_> = (0..5).flat_map(pair).collect();
            run_shared(run, &ids, at_once, gap_ms);
            run.journal.extend(ids[..repeated].iter().map(|&id| entry(Capped, Started, 1, id)));
        });
    }
}

#[test]
fn a_tenant_or_priority_that_very_many_jobs_pass_is_flagged() {
    for (tenant, priority, waiting, passing, expected) in [
        (2, 0, 3, MAX_PASSED_BY, &[Violation::Starved][..]),
        (1, -1, 3, MAX_PASSED_BY, &[Violation::Starved]),
        (2, 0, 3, MAX_PASSED_BY - 1, &[]),
        (2, 0, 2, MAX_PASSED_BY, &[]),
    ] {
        flags(expected, |run| {
            run.timeline.ticks.push(Tick { lines: 0, has_fault: true, scene: "start" });
            let ids = [share(run, 1, 0, passing), share(run, tenant, priority, waiting)].concat();
            run_shared(run, &ids, 1, 40);
        });
    }
}

#[test]
fn an_erased_tenant_keeps_no_event_and_only_its_unfinished_jobs_need_not_run() {
    let erase = |run: &mut Evidence, is_withdrawn: bool, events_gone: usize| {
        let ids = share(run, Tenancy::ERASED, 0, 1);
        run.withdrawn.extend(ids.into_iter().filter(|_| is_withdrawn));
        run.stored_events -= events_gone;
    };
    flags(&[], |run| erase(run, true, 1));
    flags(&[Violation::NeverRan], |run| erase(run, false, 1));
    flags(&[Violation::EventCount], |run| erase(run, true, 0));
}

#[tokio::test]
async fn dead_and_open_rows_are_read_from_the_tables_and_flagged() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let url = format!("sqlite://{}?mode=rwc", folder.path().join("db").display());
    outbox_core::migrate(&sqlx::SqlitePool::connect(&url).await?).await?;
    let mut database = Connection::open(&url).await?;
    database.execute(TABLES).await?;
    let rows = "
        INSERT INTO outbox_events (event_type, payload, status, last_error)
        VALUES ('a', '1', 'dead', 'unhandled'), ('a', '1', 'pending', NULL);
        INSERT INTO outbox_jobs (subscription_id, due_at, first_event, last_event, state, error, events)
        VALUES (1, 0, 1, 1, 'dead', 'failed', '[1]'), (1, 0, 1, 2, 'ready', NULL, '[1, 2]')";
    database.execute(rows).await?;
    let journal = folder.path().join("journal");
    Journal::open(&journal)?;

    let violations = check(&Evidence::gather(&mut database, &journal).await?).violations;
    assert_eq!(violations[&Violation::Dead].examples, ["unhandled", "failed"]);
    assert_eq!(violations[&Violation::Stuck].examples, ["1 pending", "2 ready"]);
    Ok(())
}

#[test]
fn the_journal_reads_back_and_damage_is_an_error() -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    Journal::open(file.path())?.append(faultless().journal)?;
    assert_eq!(Journal::read(file.path())?, faultless().journal);
    assert_eq!(Journal::read_after(file.path(), 3)?, faultless().journal[3..]);

    file.as_file().set_len(20)?;
    let error = Journal::read(file.path()).unwrap_err();
    assert_eq!(error.to_string(), "line 2 of the journal is damaged");
    Ok(())
}
