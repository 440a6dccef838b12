-- The changes mirror those for Postgres, whose migration explains them. None reads the events.
ALTER TABLE outbox_migrations ADD COLUMN oldest_protocol INTEGER;
INSERT INTO outbox_migrations (version, oldest_protocol) VALUES (2, 1);

ALTER TABLE outbox_workers ADD COLUMN protocol INTEGER NOT NULL DEFAULT 1;
-- It stays empty, as the lease file has it.
ALTER TABLE outbox_workers ADD COLUMN trouble TEXT NOT NULL DEFAULT '';

ALTER TABLE outbox_jobs ADD COLUMN call INTEGER;
ALTER TABLE outbox_jobs ADD COLUMN relayed_at INTEGER;

ALTER TABLE outbox_subscriptions ADD COLUMN sink TEXT;
ALTER TABLE outbox_subscriptions ADD COLUMN backoff_list TEXT;

ALTER TABLE outbox_routes ADD COLUMN prefix TEXT;

CREATE VIEW outbox_reserved_types (prefix, unhandled) AS
VALUES ('bullmq:', 'no relay has registered the BullMQ queue '),
       ('outbox:', 'no handler can take the reserved type outbox:');

CREATE INDEX outbox_jobs_wide ON outbox_jobs (last_event) WHERE last_event - first_event > 20000;

CREATE TABLE outbox_streaks (
    subscription_id INTEGER PRIMARY KEY,
    failures        INTEGER NOT NULL,
    began_at        INTEGER NOT NULL,
    reported_at     INTEGER NOT NULL,
    restarted       INTEGER NOT NULL
);

CREATE TABLE outbox_handler_services (
    subscription_id INTEGER NOT NULL,
    service         TEXT NOT NULL,
    function_path   TEXT NOT NULL,
    PRIMARY KEY (subscription_id, service)
) WITHOUT ROWID;
