-- The changes mirror those for Postgres, whose migration explains them. None reads the events.
ALTER TABLE outbox_migrations ADD COLUMN oldest_protocol INTEGER;
INSERT INTO outbox_migrations (version, oldest_protocol) VALUES (2, 1);

ALTER TABLE outbox_workers ADD COLUMN protocol INTEGER NOT NULL DEFAULT 1;
-- It stays empty, as the lease file has it.
ALTER TABLE outbox_workers ADD COLUMN trouble TEXT NOT NULL DEFAULT '';

ALTER TABLE outbox_jobs ADD COLUMN call INTEGER;

ALTER TABLE outbox_events ADD COLUMN tenant TEXT;

ALTER TABLE outbox_subscriptions ADD COLUMN sink TEXT;

ALTER TABLE outbox_routes ADD COLUMN prefix TEXT;

CREATE VIEW outbox_reserved_types (prefix, unhandled) AS
VALUES ('bullmq:', 'no relay has registered the BullMQ queue '),
       ('outbox:', 'no handler can take the reserved type outbox:');

CREATE TABLE outbox_handler_services (
    subscription_id INTEGER NOT NULL,
    service         TEXT NOT NULL,
    function_path   TEXT NOT NULL,
    PRIMARY KEY (subscription_id, service)
) WITHOUT ROWID;
