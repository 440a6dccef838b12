
-- No change reads the events, so the cost does not follow their number. Two indexes read the chunks.

-- The schema serves workers from protocol `max(coalesce(oldest_protocol, version))` on.
ALTER TABLE outbox_migrations ADD COLUMN oldest_protocol bigint;
INSERT INTO outbox_migrations (version, oldest_protocol) VALUES (2, 1);

ALTER TABLE outbox_workers ADD COLUMN protocol bigint NOT NULL DEFAULT 1;
-- What kept the worker from working at its last renewal, one cause to a line.
ALTER TABLE outbox_workers ADD COLUMN trouble text NOT NULL DEFAULT '';

-- An owner's running chunks with the same `call` are one batch, and count as one against `concurrency`.
ALTER TABLE outbox_jobs ADD COLUMN call bigint;
-- The latest `processed_at` of the chunk's events when it was made. An event that has been relayed
-- since then, or not at all, is another that has come to have the same id.
ALTER TABLE outbox_jobs ADD COLUMN relayed_at bigint;

-- The name of the system that a sink hands this subscription's jobs to. NULL for a handler.
ALTER TABLE outbox_subscriptions ADD COLUMN sink text;
-- The waits of `backoff = [..]`, as a JSON array of milliseconds. Protocol 1 goes by `backoff_ms`, the first.
ALTER TABLE outbox_subscriptions ADD COLUMN backoff_list text;

-- Set for a pattern, which takes every type that starts so: 'order.' for 'order.*', and '' for '*'.
ALTER TABLE outbox_routes ADD COLUMN prefix text;
CREATE INDEX outbox_routes_patterns ON outbox_routes (prefix) WHERE prefix IS NOT NULL;

-- Types that are addressed to one receiver, so that no pattern matches them. If that receiver is not
-- recorded, the event's error is `unhandled` and the rest of its type.
CREATE VIEW outbox_reserved_types (prefix, unhandled) AS
VALUES ('bullmq:', 'no relay has registered the BullMQ queue '),
       ('outbox:', 'no handler can take the reserved type outbox:');

-- This index only speeds up `erase`, so it is left out where building it would keep publishers
-- waiting. `doctor` then says how to add it.
DO $$ BEGIN
    IF pg_relation_size('outbox_jobs') < 32 << 20 THEN
        CREATE INDEX outbox_jobs_wide ON outbox_jobs (last_event) WHERE last_event - first_event > 20000;
    END IF;
END $$;

-- How many attempts of each handler have failed since its last success, as far as workers have reported.
CREATE TABLE outbox_streaks (
    subscription_id bigint PRIMARY KEY,
    failures        bigint NOT NULL,
    began_at        bigint NOT NULL,
    reported_at     bigint NOT NULL,
    -- Whether the last report had a success.
    restarted       boolean NOT NULL
) WITH (fillfactor = 50);

-- The services that have each handler, and the path of the function that each has under its id.
CREATE TABLE outbox_handler_services (
    subscription_id bigint NOT NULL,
    service         text NOT NULL,
    function_path   text NOT NULL,
    PRIMARY KEY (subscription_id, service)
);
