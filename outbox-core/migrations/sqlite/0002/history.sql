
CREATE TABLE outbox_failures (
    event_id        INTEGER NOT NULL,
    subscription_id INTEGER NOT NULL,
    failures        TEXT NOT NULL,
    PRIMARY KEY (event_id, subscription_id)
);

CREATE TABLE outbox_handler_activity (
    minute          INTEGER NOT NULL,
    subscription_id INTEGER NOT NULL,
    done            INTEGER NOT NULL,
    failed          INTEGER NOT NULL,
    calls           INTEGER NOT NULL,
    run_us          INTEGER NOT NULL,
    claimed         INTEGER NOT NULL,
    wait_ms         INTEGER NOT NULL,
    max_wait_ms     INTEGER NOT NULL,
    PRIMARY KEY (minute, subscription_id)
) WITHOUT ROWID;
