-- The tables mirror those for Postgres, whose migration explains the columns. What publishers run
-- here is plain enough for the older SQLite libraries of other languages.
CREATE TABLE outbox_migrations (
    version    INTEGER PRIMARY KEY,
    applied_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP
);
INSERT INTO outbox_migrations (version) VALUES (1);

CREATE TABLE outbox_events (
    id              INTEGER PRIMARY KEY AUTOINCREMENT,
    nonce           INTEGER NOT NULL DEFAULT (random() & 0xfffffffffffffff),
    created_at      TEXT NOT NULL DEFAULT (strftime('%Y-%m-%d %H:%M:%f', 'now')),
    -- ISO 8601 text, in UTC unless it names an offset, or seconds since 1970.
    available_at    NUMERIC,
    due_ms          INTEGER GENERATED ALWAYS AS (CAST(round((max(
                        julianday(created_at),
                        CASE typeof(available_at) WHEN 'null' THEN 0
                                                  WHEN 'text' THEN julianday(available_at)
                                                  ELSE julianday(available_at, 'unixepoch') END
                    ) - 2440587.5) * 86400000) AS INTEGER)) STORED,
    processed_at    TEXT,
    version         INTEGER NOT NULL DEFAULT 1,
    allow_unhandled INTEGER NOT NULL DEFAULT 0,
    status          TEXT NOT NULL DEFAULT 'pending',
    event_type      TEXT NOT NULL,
    dedupe_key      TEXT,
    ordering_key    TEXT,
    correlation_id  TEXT,
    causation_id    TEXT,
    headers         TEXT,
    last_error      TEXT,
    payload         TEXT NOT NULL,
    CONSTRAINT available_at_is_iso_8601_or_unix_seconds CHECK (due_ms IS NOT NULL),
    CONSTRAINT event_type_is_text CHECK (typeof(event_type) = 'text'),
    CONSTRAINT version_is_an_integer CHECK (typeof(version) = 'integer'),
    CONSTRAINT outbox_key_is_at_most_512_bytes CHECK (
        length(CAST(event_type AS BLOB)) <= 512
        AND length(CAST(dedupe_key AS BLOB)) <= 512
        AND length(CAST(correlation_id AS BLOB)) <= 512
        AND length(CAST(causation_id AS BLOB)) <= 512
        AND length(CAST(ordering_key AS BLOB)) <= 512)
);

CREATE INDEX outbox_events_pending ON outbox_events (due_ms, id) WHERE status = 'pending';
CREATE INDEX outbox_events_dead ON outbox_events (event_type, processed_at) WHERE status = 'dead';
CREATE UNIQUE INDEX outbox_events_dedupe ON outbox_events (dedupe_key, event_type)
    WHERE dedupe_key IS NOT NULL;
CREATE INDEX outbox_events_key ON outbox_events (ordering_key) WHERE ordering_key IS NOT NULL;
CREATE INDEX outbox_events_cause ON outbox_events (causation_id) WHERE causation_id IS NOT NULL;

CREATE TABLE outbox_subscriptions (
    id            INTEGER PRIMARY KEY AUTOINCREMENT,
    handler_id    TEXT NOT NULL,
    job_name      TEXT NOT NULL,
    service       TEXT NOT NULL,
    queue         TEXT NOT NULL,
    attempts      INTEGER NOT NULL,
    backoff_ms    INTEGER NOT NULL,
    timeout_ms    INTEGER NOT NULL,
    ordered       INTEGER NOT NULL,
    concurrency   INTEGER,
    rate_step_ns  INTEGER,
    rate_next_ns  INTEGER NOT NULL DEFAULT 0,
    schedule      TEXT,
    time_zone     TEXT,
    last_tick     INTEGER,
    paused        INTEGER NOT NULL DEFAULT 0,
    served        INTEGER NOT NULL DEFAULT 0,
    absent_since  INTEGER,
    missing_since INTEGER,
    retired       INTEGER NOT NULL DEFAULT 0,
    successor_id  INTEGER
);

CREATE TABLE outbox_paused_queues (queue TEXT PRIMARY KEY) WITHOUT ROWID;

CREATE VIEW outbox_paused AS
SELECT id FROM outbox_subscriptions WHERE paused OR queue IN (SELECT queue FROM outbox_paused_queues);

CREATE TABLE outbox_backfills (
    subscription_id INTEGER PRIMARY KEY,
    span_ms         INTEGER NOT NULL,
    started_at      INTEGER NOT NULL,
    after_event     INTEGER NOT NULL
);

CREATE TABLE outbox_handler_names (
    name            TEXT PRIMARY KEY,
    subscription_id INTEGER NOT NULL
) WITHOUT ROWID;

CREATE TABLE outbox_routes (
    event_type      TEXT NOT NULL,
    subscription_id INTEGER NOT NULL,
    since           INTEGER NOT NULL,
    backfilled_from INTEGER,
    dropped         INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (event_type, subscription_id)
) WITHOUT ROWID;

CREATE TABLE outbox_workers (
    id         INTEGER PRIMARY KEY,
    service    TEXT NOT NULL,
    host       TEXT NOT NULL,
    pid        INTEGER NOT NULL,
    relays     INTEGER NOT NULL,
    uses_redis INTEGER NOT NULL,
    lease_ms   INTEGER NOT NULL,
    started_at INTEGER NOT NULL,
    seen_at    INTEGER NOT NULL
);

CREATE TABLE outbox_worker_handlers (
    worker_id       INTEGER NOT NULL REFERENCES outbox_workers ON DELETE CASCADE,
    subscription_id INTEGER NOT NULL,
    event_type      TEXT NOT NULL,
    version         INTEGER NOT NULL,
    serves          INTEGER NOT NULL,
    PRIMARY KEY (subscription_id, event_type, worker_id)
) WITHOUT ROWID;
CREATE INDEX outbox_worker_handlers_worker ON outbox_worker_handlers (worker_id);

CREATE TABLE outbox_jobs (
    id              INTEGER PRIMARY KEY,
    subscription_id INTEGER NOT NULL,
    due_at          INTEGER NOT NULL,
    first_event     INTEGER NOT NULL,
    last_event      INTEGER NOT NULL,
    attempts        INTEGER NOT NULL DEFAULT 0,
    crashes         INTEGER NOT NULL DEFAULT 0,
    owner           INTEGER,
    generation      INTEGER,
    offered_at      INTEGER,
    needs_version   INTEGER,
    replay          INTEGER,
    size            INTEGER GENERATED ALWAYS AS (json_array_length(events)) STORED,
    state           TEXT NOT NULL,
    ordering_key    TEXT,
    needs           TEXT,
    error           TEXT,
    -- A JSON array of event ids.
    events          TEXT NOT NULL
);

CREATE INDEX outbox_jobs_state ON outbox_jobs (state, subscription_id, due_at, id);
CREATE INDEX outbox_jobs_events ON outbox_jobs (first_event, last_event);
CREATE INDEX outbox_jobs_key ON outbox_jobs (ordering_key, subscription_id, id)
    WHERE ordering_key IS NOT NULL;

CREATE TABLE outbox_discards (
    event_id        INTEGER NOT NULL,
    subscription_id INTEGER NOT NULL,
    PRIMARY KEY (event_id, subscription_id)
) WITHOUT ROWID;

CREATE TABLE outbox_activity (
    minute   INTEGER NOT NULL,
    reporter INTEGER NOT NULL,
    done     INTEGER NOT NULL,
    failed   INTEGER NOT NULL,
    lag_ms   INTEGER NOT NULL,
    PRIMARY KEY (minute, reporter)
) WITHOUT ROWID;

CREATE TABLE outbox_emissions (
    subscription_id INTEGER NOT NULL,
    event_type      TEXT NOT NULL,
    seen_at         INTEGER NOT NULL,
    PRIMARY KEY (subscription_id, event_type)
) WITHOUT ROWID;
