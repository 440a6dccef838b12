//! The checks of debouncing and of dedupe keys pass a sound run, and name each way to spoil it.

use outbox_chaos::checker::{Alert, Edit, Evidence, Violation, Windows, check};

fn sound() -> Windows {
    let edit = |id, is_draft| Edit { id, document: 0, is_draft };
    let alert = |id, is_written, at| Alert {
        id,
        topic: 0,
        life_ms: 100,
        is_written,
        during_ms: (at, at + 1),
    };
    Windows {
        edits: vec![edit(1, true), edit(2, false), edit(3, false), edit(4, false)],
        alerts: vec![alert(5, true, 0), alert(6, false, 50), alert(7, true, 150)],
        runs: vec![2, 5, 4, 2, 7],
    }
}

#[test]
fn each_way_to_spoil_a_sound_run_is_its_own_violation() {
    let violations = |spoil: fn(&mut Windows)| {
        let mut windows = sound();
        spoil(&mut windows);
        Vec::from_iter(check(&Evidence { windows, ..Evidence::default() }).violations.into_keys())
    };
    assert_eq!(violations(|_| ()), []);
    assert_eq!(violations(|run| run.runs.retain(|&id| id != 4)), [Violation::LastDropped]);
    assert_eq!(violations(|run| run.runs.push(1)), [Violation::NotDebounced]);
    assert_eq!(violations(|run| run.runs.push(3)), [Violation::OutOfOrder]);
    assert_eq!(violations(|run| run.runs.push(6)), [Violation::NeverCommitted]);
    assert_eq!(violations(|run| run.runs.retain(|&id| id != 7)), [Violation::NeverRan]);
    assert_eq!(violations(|run| run.alerts[2].during_ms = (80, 81)), [Violation::DedupeLife]);
    assert_eq!(violations(|run| run.alerts[1].during_ms = (120, 121)), [Violation::DedupeLife]);
}
