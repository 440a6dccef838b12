
-- A process is a subscription whose jobs each find an instance, as the engine's `queue/process.rs`
-- explains. Its timers are delayed events. A step of `on_dead` has a further subscription.
ALTER TABLE outbox_subscriptions ADD COLUMN process text;
-- On the process's own subscription: its steps as JSON, for operators to read.
ALTER TABLE outbox_subscriptions ADD COLUMN steps text;

CREATE TABLE outbox_instances (
    process      text COLLATE "C" NOT NULL,
    id           text COLLATE "C" NOT NULL,
    -- waiting (for its start), open, finished or cancelled.
    status       text NOT NULL DEFAULT 'waiting',
    status_since bigint NOT NULL,
    updated_at   bigint NOT NULL,
    -- Of `state`. 0 until it has started.
    version      bigint NOT NULL DEFAULT 0,
    -- Whether events may be in its line, in `outbox_instance_events`.
    has_line     boolean NOT NULL DEFAULT false,
    -- These three are of the event that started it. Before that, the last two are what its early events share.
    start_event  bigint,
    ordering_key text,
    tenant       text,
    outcome      text,
    -- A JSON object with the UUID of each timer's event, by the timer's name.
    timers       text NOT NULL DEFAULT '{}',
    -- A JSON array, of at most 100 entries.
    history      text NOT NULL DEFAULT '[]',
    state        text NOT NULL DEFAULT '',
    PRIMARY KEY (process, id)
) WITH (fillfactor = 85, autovacuum_vacuum_scale_factor = 0.05, vacuum_truncate = false);

-- The predicate keeps the planner from choosing this index to find one instance.
CREATE INDEX outbox_instances_status ON outbox_instances (status, process, status_since, id) WHERE status <> '';
CREATE INDEX outbox_instances_untimed ON outbox_instances (status_since) WHERE status = 'open' AND timers = '{}';
CREATE INDEX outbox_instances_key ON outbox_instances (ordering_key) WHERE ordering_key IS NOT NULL;

-- Which instance a job is for, once it has failed or has had to wait. A row counts only while its job
-- exists, and goes with its event.
CREATE TABLE outbox_instance_events (
    event_id        bigint NOT NULL,
    subscription_id bigint NOT NULL,
    -- Its place in the instance's line: when the event was due. NULL if it is not in the line.
    place           bigint,
    process         text COLLATE "C" NOT NULL,
    instance_id     text COLLATE "C" NOT NULL,
    PRIMARY KEY (event_id, subscription_id)
);
CREATE INDEX outbox_instance_events_line ON outbox_instance_events (process, instance_id, place, event_id);

-- A job that has failed or waits has a chunk to itself. `+ 0` leaves the planner only the index of events.
CREATE VIEW outbox_instance_jobs AS
SELECT link.process, link.instance_id, link.event_id, link.subscription_id, link.place,
       j.id AS chunk, j.state, j.due_at, j.attempts, j.error
FROM outbox_instance_events link CROSS JOIN outbox_jobs j
WHERE j.first_event = link.event_id AND j.last_event = link.event_id
  AND j.subscription_id + 0 = link.subscription_id AND j.size > 0;

-- Locks an instance for a step. If there is none and it `may_make` one, that waits for its start. It
-- soon gives up on a lock, so that one slow instance cannot hold all of a worker's slots.
CREATE FUNCTION outbox_v2_lock_instance(process_name text, instance text, may_make boolean)
RETURNS SETOF outbox_instances LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan SET lock_timeout = 20
AS $$
BEGIN
    LOOP
        RETURN QUERY SELECT * FROM outbox_instances WHERE process = process_name AND id = instance FOR UPDATE;
        EXIT WHEN FOUND OR NOT may_make;
        RETURN QUERY INSERT INTO outbox_instances (process, id, status_since, updated_at)
            VALUES (process_name, instance, outbox_now(), outbox_now()) ON CONFLICT DO NOTHING RETURNING *;
        EXIT WHEN FOUND;
    END LOOP;
END
$$;
