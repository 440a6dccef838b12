
-- A reaction is a handler of `#[on_dead]`. It has no routes: the triggers below make its jobs, so that
-- no way of dying can leave one out, not even under a worker of protocol 1.
CREATE TABLE outbox_reactions (
    subscription_id bigint NOT NULL,
    -- One row for each type that it takes, or '*' for any.
    event_type      text NOT NULL,
    -- An id or alias of the handler whose dead jobs it takes.
    target          text NOT NULL,
    discards        boolean NOT NULL,
    PRIMARY KEY (subscription_id, event_type)
);

-- The reactions that get jobs, each with every subscription of its target.
CREATE VIEW outbox_active_reactions AS
SELECT r.subscription_id, r.event_type, s.ordered, t.id AS target_id
FROM outbox_reactions r
JOIN outbox_subscriptions s ON s.id = r.subscription_id AND NOT s.retired
JOIN outbox_handler_ids n ON n.name = r.target
JOIN outbox_subscriptions t ON coalesce(t.successor_id, t.id) = n.subscription_id;

-- The latest death that each reaction was given for an event. It is kept for as long as the event,
-- since the dead job may be retried or discarded before the reaction runs.
CREATE TABLE outbox_deaths (
    event_id        bigint NOT NULL,
    subscription_id bigint NOT NULL,
    -- The dead job's subscription and chunk.
    target_id       bigint NOT NULL,
    chunk           bigint NOT NULL,
    attempts        bigint NOT NULL,
    error           text NOT NULL,
    PRIMARY KEY (event_id, subscription_id)
);

-- Gives each reaction a chunk of one job for each job of a chunk that has died.
CREATE FUNCTION outbox_react() RETURNS trigger LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    job record;
    made bigint;
BEGIN
    IF NOT EXISTS (SELECT FROM outbox_active_reactions WHERE target_id = NEW.subscription_id) THEN
        RETURN NULL;
    END IF;
    -- A piece that is cut from a dead chunk is no new death.
    IF TG_OP = 'INSERT' AND EXISTS (SELECT FROM outbox_jobs WHERE id BETWEEN NEW.id / 256 * 256 AND NEW.id - 1
                                      AND state || '' = 'dead' AND due_at + 0 = NEW.due_at) THEN
        RETURN NULL;
    END IF;
    -- Workers of protocol 2 have taken these already, in the order that `advisory.sql` asks for.
    PERFORM outbox_v2_lock_keys(ARRAY(
        SELECT subscription_id FROM outbox_active_reactions WHERE target_id = NEW.subscription_id AND ordered));

    FOR job IN
        SELECT r.subscription_id AS reaction, e.id AS event, CASE WHEN r.ordered THEN e.ordering_key::text END AS key,
               coalesce(e.tenant, '') AS tenant, coalesce(e.priority, 0) AS priority,
               outbox_ms(least(greatest(e.processed_at, 'epoch'), '9999-01-01')) AS relayed_at
        FROM outbox_events e JOIN outbox_active_reactions r ON r.event_type IN (e.event_type, '*')
        WHERE e.id = ANY (NEW.events) AND r.target_id = NEW.subscription_id
        ORDER BY array_position(NEW.events, e.id), r.subscription_id
    LOOP
        INSERT INTO outbox_deaths (event_id, subscription_id, target_id, chunk, attempts, error)
        VALUES (job.event, job.reaction, NEW.subscription_id, NEW.id, NEW.attempts, coalesce(NEW.error, ''))
        ON CONFLICT (event_id, subscription_id) DO UPDATE
        SET target_id = excluded.target_id, chunk = excluded.chunk, attempts = excluded.attempts, error = excluded.error;
        DELETE FROM outbox_discards WHERE event_id = job.event AND subscription_id = job.reaction;

        INSERT INTO outbox_jobs (subscription_id, events, first_event, last_event, due_at, relayed_at, replay,
                                 tenant, priority, ordering_key, state)
        VALUES (job.reaction, ARRAY[job.event], job.event, job.event, outbox_ms(clock_timestamp()),
                coalesce(NEW.relayed_at, job.relayed_at), NEW.replay, job.tenant, job.priority, job.key,
                CASE WHEN (SELECT true FROM outbox_jobs
                           WHERE ordering_key = job.key AND subscription_id BETWEEN job.reaction AND job.reaction
                           ORDER BY subscription_id DESC, id DESC LIMIT 1) THEN 'blocked' ELSE 'ready' END)
        RETURNING id INTO made;
        IF job.tenant <> '' OR job.priority <> 0 THEN
            -- Setting `due_at` gives its line a turn.
            UPDATE outbox_jobs SET due_at = due_at WHERE id = made;
        END IF;
        -- The sender 0 is nobody, so the worker that has caused this hears it too.
        PERFORM pg_notify('outbox_jobs', '0:' || job.reaction);
    END LOOP;
    RETURN NULL;
END
$$;

CREATE TRIGGER outbox_react_to_new AFTER INSERT ON outbox_jobs
    FOR EACH ROW WHEN (NEW.state = 'dead') EXECUTE FUNCTION outbox_react();

-- Whatever makes a stored chunk dead also sets its `error`. A claim does not, and pays nothing for this.
CREATE TRIGGER outbox_react AFTER UPDATE OF error ON outbox_jobs
    FOR EACH ROW WHEN (NEW.state = 'dead' AND OLD.state <> 'dead') EXECUTE FUNCTION outbox_react();
