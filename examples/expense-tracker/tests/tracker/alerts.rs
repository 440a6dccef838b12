//! In each test every change commits before any handler runs.

use std::thread;

use crate::support::{App, Process};

const AT_81: &str = "food reached 80% of its budget: 81.00 of 100.00";

fn with_food_budget_of_100() -> App {
    let app = App::start();
    app.api.set_budget("food", "100");
    app
}

fn buy_ten_of_nine(app: &App) {
    for _ in 0..10 {
        app.api.create("food", "9");
    }
}

#[track_caller]
fn assert_alerts(app: &App, expected: &[&str]) {
    app.run_handlers();
    assert_eq!(app.alerts(), expected);
    assert_eq!(app.emails(), expected);
}

#[test]
fn ten_purchases_of_nine_give_one_alert() {
    let app = with_food_budget_of_100();
    buy_ten_of_nine(&app);
    assert_alerts(&app, &[AT_81]);
}

#[test]
fn purchases_made_and_handled_at_once_give_one_alert() {
    let app = with_food_budget_of_100();
    thread::scope(|scope| {
        for _ in 0..10 {
            scope.spawn(|| app.api.create("food", "9"));
        }
    });
    let workers = [(); 3].map(|()| Process::spawn(&mut app.worker(&["run", "--until-idle"])));
    workers.into_iter().for_each(Process::succeed);
    assert_alerts(&app, &[AT_81]);
}

#[test]
fn events_handled_twice_change_nothing() {
    let app = with_food_budget_of_100();
    buy_ten_of_nine(&app);
    assert_alerts(&app, &[AT_81]);
    let emails = app.api.list("/emails");

    // Shows that the handlers do run again.
    app.storage.execute("DELETE FROM activity WHERE transaction_id = 1");
    app.storage.execute("UPDATE outbox_events SET status = 'pending'");
    assert_alerts(&app, &[AT_81]);
    assert_eq!(app.api.list("/activity").len(), 10);
    assert_eq!(app.api.list("/emails"), emails);
}

#[test]
fn events_handled_newest_first_give_the_same_alerts_and_activity() {
    let app = with_food_budget_of_100();
    let id = app.api.create("food", "81");
    app.api.update(id, "food", "100");
    app.api.delete(id);

    app.storage.execute("CREATE TABLE held AS SELECT event_type, payload FROM outbox_events");
    app.storage.execute("DELETE FROM outbox_events");
    for change in ["deleted", "updated", "created"] {
        app.storage.execute(&format!(
            "INSERT INTO outbox_events (event_type, payload)
             SELECT event_type, payload FROM held WHERE event_type = 'transaction.{change}'"
        ));
        app.run_handlers();
    }
    assert_alerts(&app, &["food reached 100% of its budget: 100.00 of 100.00", AT_81]);
    assert_eq!(
        app.api.column("/activity", "summary"),
        [
            "added 81.00 in food",
            "changed 81.00 in food to 100.00 in food",
            "deleted 100.00 in food"
        ]
    );
}

#[test]
fn falling_is_silent_and_rising_again_alerts_again() {
    let app = with_food_budget_of_100();
    let first = app.api.create("food", "81");
    app.api.update(first, "food", "10");
    let second = app.api.create("food", "71");
    app.api.delete(second);
    app.api.update(first, "food", "81");
    assert_alerts(&app, &[AT_81; 3]);
}

#[test]
fn crossing_both_thresholds_gives_only_the_higher() {
    let app = with_food_budget_of_100();
    let id = app.api.create("food", "120");
    // Falls through 100% and stays above 80%.
    app.api.update(id, "food", "90");
    assert_alerts(&app, &["food reached 100% of its budget: 120.00 of 100.00"]);
}

#[test]
fn an_edit_that_stays_above_a_threshold_is_silent() {
    let app = with_food_budget_of_100();
    let id = app.api.create("food", "81");
    app.api.update(id, "food", "81");
    app.api.update(id, "food", "95");
    assert_alerts(&app, &[AT_81]);
}

#[test]
fn a_move_raises_one_category_and_lowers_the_other() {
    let app = with_food_budget_of_100();
    app.api.set_budget("travel", "50");
    let id = app.api.create("food", "81");
    app.api.update(id, "travel", "81");
    assert_eq!(app.api.column("/budgets", "spent"), ["0.00", "81.00"]);
    app.api.update(id, "unbudgeted", "81");
    app.api.update(id, "food", "81");
    assert_alerts(&app, &[AT_81, AT_81, "travel reached 100% of its budget: 81.00 of 50.00"]);
}

#[test]
fn thresholds_are_exact_to_the_cent() {
    let app = App::start();
    app.api.set_budget("food", "1");
    // As floats, 0.7 + 0.1 is less than 0.8.
    for amount in ["0.70", "0.10", "0.19", "0.01", "0.01"] {
        app.api.create("food", amount);
    }
    assert_alerts(
        &app,
        &[
            "food reached 100% of its budget: 1.00 of 1.00",
            "food reached 80% of its budget: 0.80 of 1.00",
        ],
    );
}

#[test]
fn moves_and_edits_that_race_keep_the_totals_right() {
    let app = with_food_budget_of_100();
    app.api.set_budget("travel", "100");
    let ids = [app.api.create("food", "1"), app.api.create("travel", "1")];
    thread::scope(|scope| {
        for id in ids.repeat(2) {
            let api = &app.api;
            scope.spawn(move || {
                for category in ["travel", "food"].repeat(20) {
                    api.update(id, category, "2");
                }
            });
        }
    });
    assert_eq!(app.api.column("/budgets", "spent"), ["4.00", "0.00"]);
    app.run_handlers();
    assert_eq!(app.api.list("/activity").len(), 2 + 4 * 40);
}
