
ALTER TABLE outbox_subscriptions ADD COLUMN process TEXT;
ALTER TABLE outbox_subscriptions ADD COLUMN steps TEXT;

CREATE TABLE outbox_instances (
    process      TEXT NOT NULL,
    id           TEXT NOT NULL,
    status       TEXT NOT NULL DEFAULT 'waiting',
    status_since INTEGER NOT NULL,
    updated_at   INTEGER NOT NULL,
    version      INTEGER NOT NULL DEFAULT 0,
    has_line     INTEGER NOT NULL DEFAULT 0,
    start_event  INTEGER,
    ordering_key TEXT,
    tenant       TEXT,
    outcome      TEXT,
    timers       TEXT NOT NULL DEFAULT '{}',
    history      TEXT NOT NULL DEFAULT '[]',
    state        TEXT NOT NULL DEFAULT '',
    PRIMARY KEY (process, id)
);
CREATE INDEX outbox_instances_status ON outbox_instances (status, process, status_since, id) WHERE status <> '';
CREATE INDEX outbox_instances_untimed ON outbox_instances (status_since) WHERE status = 'open' AND timers = '{}';
CREATE INDEX outbox_instances_key ON outbox_instances (ordering_key) WHERE ordering_key IS NOT NULL;

CREATE TABLE outbox_instance_events (
    event_id        INTEGER NOT NULL,
    subscription_id INTEGER NOT NULL,
    place           INTEGER,
    process         TEXT NOT NULL,
    instance_id     TEXT NOT NULL,
    PRIMARY KEY (event_id, subscription_id)
);
CREATE INDEX outbox_instance_events_line ON outbox_instance_events (process, instance_id, place, event_id);

CREATE VIEW outbox_instance_jobs AS
SELECT link.process, link.instance_id, link.event_id, link.subscription_id, link.place,
       j.id AS chunk, j.state, j.due_at, j.attempts, j.error
FROM outbox_instance_events link CROSS JOIN outbox_jobs j
WHERE j.first_event = link.event_id AND j.last_event = link.event_id
  AND j.subscription_id + 0 = link.subscription_id AND j.size > 0;
