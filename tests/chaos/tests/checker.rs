//! The checker passes a faultless run, and flags each way to spoil it.

use anyhow::Result;
use outbox_chaos::checker::{Evidence, Fact, Kind, Violation, check};
use outbox_chaos::database::{Connection, TABLES};
use outbox_chaos::journal::Handler::{self, *};
use outbox_chaos::journal::Step::{self, *};
use outbox_chaos::journal::{Entry, Journal, Runs};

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
    for handler in Handler::ALL {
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

    file.as_file().set_len(20)?;
    let error = Journal::read(file.path()).unwrap_err();
    assert_eq!(error.to_string(), "line 2 of the journal is damaged");
    Ok(())
}
