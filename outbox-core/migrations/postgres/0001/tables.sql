DO $$ BEGIN
    IF current_setting('server_encoding') NOT IN ('UTF8', 'SQL_ASCII') THEN
        RAISE 'the outbox needs a UTF8 database, and this one is %', current_setting('server_encoding');
    END IF;
END $$;

CREATE TABLE outbox_migrations (
    version    bigint PRIMARY KEY,
    applied_at timestamptz NOT NULL DEFAULT now()
);
INSERT INTO outbox_migrations (version) VALUES (1);

-- One row. It keeps apart the databases that share a Redis.
CREATE TABLE outbox_installation (id uuid PRIMARY KEY DEFAULT gen_random_uuid());
INSERT INTO outbox_installation DEFAULT VALUES;

-- A domain, because Postgres caches its check but prepares a table's anew for every INSERT.
CREATE DOMAIN outbox_key AS text
    CONSTRAINT outbox_key_is_at_most_512_bytes CHECK (octet_length(VALUE) <= 512);

CREATE TABLE outbox_events (
    id              bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    -- With `id`, it makes the event's UUID.
    nonce           bigint NOT NULL DEFAULT trunc(random() * 4503599627370496::float8),
    created_at      timestamptz NOT NULL DEFAULT clock_timestamp(),
    available_at    timestamptz,
    processed_at    timestamptz,
    version         integer NOT NULL DEFAULT 1,
    allow_unhandled boolean NOT NULL DEFAULT false,
    status          text NOT NULL DEFAULT 'pending',
    event_type      outbox_key NOT NULL,
    dedupe_key      outbox_key,
    ordering_key    outbox_key,
    -- NULL for the first event of a chain, whose own UUID it is.
    correlation_id  outbox_key,
    causation_id    outbox_key,
    -- A JSON object of strings.
    headers         text,
    last_error      text,
    -- JSON as text: it arrives byte for byte, and its size is known without reading it.
    payload         text NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.05, vacuum_truncate = false);

CREATE INDEX outbox_events_pending ON outbox_events (greatest(available_at, created_at), id)
    WHERE status = 'pending';
CREATE INDEX outbox_events_dead ON outbox_events (event_type, processed_at) WHERE status = 'dead';
CREATE UNIQUE INDEX outbox_events_dedupe ON outbox_events (dedupe_key, event_type)
    WHERE dedupe_key IS NOT NULL;
CREATE INDEX outbox_events_key ON outbox_events (ordering_key, id) WHERE ordering_key IS NOT NULL;
CREATE INDEX outbox_events_cause ON outbox_events (causation_id, id) WHERE causation_id IS NOT NULL;

-- From here on, times are milliseconds since 1970 by the database's clock.
CREATE TABLE outbox_subscriptions (
    id             bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    handler_id     text NOT NULL,
    -- The first id it had. Job ids are made of this.
    job_name       text NOT NULL,
    service        text NOT NULL,
    queue          text NOT NULL,
    attempts       bigint NOT NULL,
    backoff_ms     bigint NOT NULL,
    timeout_ms     bigint NOT NULL,
    ordered        boolean NOT NULL,
    concurrency    bigint,
    rate_step_ns   bigint,
    rate_next_ns   bigint NOT NULL DEFAULT 0,
    -- A cron expression, and the last of its times that has been dealt with.
    schedule       text,
    time_zone      text,
    last_tick      bigint,
    paused         boolean NOT NULL DEFAULT false,
    served         boolean NOT NULL DEFAULT false,
    absent_since   bigint,
    missing_since  bigint,
    retired        boolean NOT NULL DEFAULT false,
    -- Set when an alias showed this and another subscription to be one handler.
    successor_id   bigint
);

CREATE TABLE outbox_paused_queues (queue text PRIMARY KEY);

CREATE VIEW outbox_paused AS
SELECT id FROM outbox_subscriptions WHERE paused OR queue IN (SELECT queue FROM outbox_paused_queues);

-- A backfill that has not finished. It has been through the events up to `after_event`.
CREATE TABLE outbox_backfills (
    subscription_id bigint PRIMARY KEY,
    span_ms         bigint NOT NULL,
    started_at      bigint NOT NULL,
    after_event     bigint NOT NULL
);

-- Every id and alias that was ever recorded.
CREATE TABLE outbox_handler_names (
    name            text PRIMARY KEY,
    subscription_id bigint NOT NULL
);

CREATE TABLE outbox_routes (
    event_type      text NOT NULL,
    subscription_id bigint NOT NULL,
    since           bigint NOT NULL,
    -- How far back a finished backfill has reached.
    backfilled_from bigint,
    -- Left out of the last record, and kept while a live worker still takes it.
    dropped         boolean NOT NULL DEFAULT false,
    PRIMARY KEY (event_type, subscription_id)
);

CREATE TABLE outbox_workers (
    id         bigint PRIMARY KEY,
    service    text NOT NULL,
    host       text NOT NULL,
    pid        bigint NOT NULL,
    relays     boolean NOT NULL,
    uses_redis boolean NOT NULL,
    lease_ms   bigint NOT NULL,
    started_at bigint NOT NULL,
    seen_at    bigint NOT NULL
) WITH (fillfactor = 20);

CREATE TABLE outbox_worker_handlers (
    worker_id       bigint NOT NULL REFERENCES outbox_workers ON DELETE CASCADE,
    subscription_id bigint NOT NULL,
    event_type      text NOT NULL,
    version         bigint NOT NULL,
    serves          boolean NOT NULL,
    PRIMARY KEY (subscription_id, event_type, worker_id)
);
CREATE INDEX outbox_worker_handlers_worker ON outbox_worker_handlers (worker_id);

-- A row is a run: up to 200 jobs of one subscription that share a state. Ids are 256 apart, so a
-- piece cut from a run takes `id + offset` and keeps its place in the order.
CREATE TABLE outbox_jobs (
    id              bigint GENERATED BY DEFAULT AS IDENTITY (START 256 INCREMENT 256) PRIMARY KEY,
    subscription_id bigint NOT NULL,
    due_at          bigint NOT NULL,
    -- Bounds on `events`, to find an event's jobs without indexing each.
    first_event     bigint NOT NULL,
    last_event      bigint NOT NULL,
    attempts        bigint NOT NULL DEFAULT 0,
    crashes         bigint NOT NULL DEFAULT 0,
    owner           bigint,
    generation      bigint,
    offered_at      bigint,
    needs_version   bigint,
    size            bigint GENERATED ALWAYS AS (cardinality(events)) STORED,
    -- When the backfill that made it began.
    replay          bigint,
    -- ready, running, blocked (behind its key), suspect (of ending its process),
    -- parked (until a worker has what it `needs`), dead, or missing (dead for want of a handler).
    state           text NOT NULL,
    ordering_key    text,
    needs           text,
    error           text,
    events          bigint[] NOT NULL
) WITH (fillfactor = 80, autovacuum_vacuum_scale_factor = 0.02,
        autovacuum_vacuum_threshold = 1000, vacuum_truncate = false);

-- Statistics taken of an empty queue make every index look equally cheap, even one that would be read
-- from end to end. So a lookup must have only one to choose. This predicate, true of every row, keeps
-- out those that name no state. Those by key give their subscription as a range and sort by it, which
-- the primary key cannot serve.
CREATE INDEX outbox_jobs_state ON outbox_jobs (state, subscription_id, due_at, id) WHERE state <> '';
CREATE INDEX outbox_jobs_events ON outbox_jobs (first_event, last_event);
CREATE INDEX outbox_jobs_key ON outbox_jobs (ordering_key, subscription_id, id)
    WHERE ordering_key IS NOT NULL;

-- A job that is done leaves no row, so this tells those that a person discarded from it.
CREATE TABLE outbox_discards (
    event_id        bigint NOT NULL,
    subscription_id bigint NOT NULL,
    PRIMARY KEY (event_id, subscription_id)
);

-- What each process did in each minute of the last day, and the longest wait that it saw.
CREATE TABLE outbox_activity (
    minute   bigint NOT NULL,
    reporter bigint NOT NULL,
    done     bigint NOT NULL,
    failed   bigint NOT NULL,
    lag_ms   bigint NOT NULL,
    PRIMARY KEY (minute, reporter)
);

-- The event types that each handler was seen to publish.
CREATE TABLE outbox_emissions (
    subscription_id bigint NOT NULL,
    event_type      text NOT NULL,
    seen_at         bigint NOT NULL,
    PRIMARY KEY (subscription_id, event_type)
);

