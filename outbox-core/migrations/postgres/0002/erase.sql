
-- Erasing has two parts. The events are deleted at once, which locks nothing but their own rows. Their
-- jobs share chunks with those of other keys, so they are taken out only as the transaction commits.

-- What a transaction has erased so far. No row outlives its transaction.
CREATE TABLE outbox_erasures (
    transaction_id xid8 NOT NULL DEFAULT pg_current_xact_id(),
    first_event    bigint NOT NULL,
    events         bigint[] NOT NULL,
    ordering_key   text NOT NULL,
    own_job        text,
    own_events     bigint[],
    role           text NOT NULL DEFAULT current_setting('role'),
    PRIMARY KEY (transaction_id, first_event)
);

-- Deletes the events and instances of an ordering key. A handler that calls it in its own transaction names its
-- jobs, which stay for that transaction's commit to finish.
CREATE OR REPLACE FUNCTION outbox_erase(erased_key text, own_job text, own_events bigint[])
RETURNS bigint LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    gone bigint[];
BEGIN
    -- First, as this waits for a running step, which may set a timer.
    DELETE FROM outbox_instances WHERE ordering_key = erased_key;
    WITH deleted AS (DELETE FROM outbox_events WHERE ordering_key = erased_key RETURNING id)
    SELECT array_agg(id) INTO gone FROM deleted;
    IF gone IS NULL THEN
        RETURN 0;
    END IF;
    -- The caller may have made all constraints immediate.
    SET CONSTRAINTS outbox_erase_jobs DEFERRED;
    INSERT INTO outbox_erasures (first_event, events, ordering_key, own_job, own_events)
    VALUES (gone[1], gone, erased_key, own_job, own_events);
    RETURN cardinality(gone);
END
$$;

-- The chunks whose bounds admit one of these events. A chunk that spans at most 20,000 ids starts
-- near its events, and the few wider ones have an index of their own.
CREATE FUNCTION outbox_v2_chunks_near(ids bigint[]) RETURNS bigint[] LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    RETURN ARRAY(
        SELECT near.id
        FROM (SELECT min(id) AS lowest, max(id) AS highest FROM unnest(ids) AS id GROUP BY id / 1024) AS bucket,
             LATERAL (SELECT id FROM outbox_jobs
                      WHERE first_event BETWEEN lowest - 20000 AND highest AND last_event >= lowest
                      OFFSET 0) AS near
        UNION
        -- `+ 0` leaves the planner only the index of wide chunks.
        SELECT id FROM outbox_jobs
        WHERE last_event - first_event > 20000
          AND first_event + 0 <= (SELECT max(id) FROM unnest(ids) AS id)
          AND last_event + 0 >= (SELECT min(id) FROM unnest(ids) AS id));
END
$$;

-- Takes the `gone` events out of their chunks, but for the `own_events` of the `own` subscriptions.
CREATE FUNCTION outbox_v2_remove_jobs(gone bigint[], own bigint[], own_events bigint[])
RETURNS void LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    sees_all boolean := current_setting('transaction_isolation') = 'read committed';
    chunks bigint[];
    with_keys bigint[];
    emptied record;
BEGIN
    -- A claim or a settlement may move jobs to new chunks meanwhile, so it goes on until it finds none.
    LOOP
        -- One statement, so that the chunks are found and read in one snapshot.
        SELECT array_agg(id), array_agg(subscription_id) FILTER (WHERE ordering_key IS NOT NULL OR state = 'held')
        INTO chunks, with_keys FROM outbox_jobs
        WHERE id = ANY (ARRAY(SELECT unnest(outbox_v2_chunks_near(gone)))) AND EXISTS (
            -- `IS TRUE` makes it a lookup in a hash table, where a join might be a nested loop.
            SELECT FROM unnest(events) AS member
            WHERE (member IN (SELECT unnest(gone))) IS TRUE
              AND NOT (subscription_id = ANY (own) AND member = ANY (own_events)));
        EXIT WHEN chunks IS NULL;
        PERFORM outbox_v2_lock_keys(with_keys);
        -- In the order in which settlements lock them.
        PERFORM FROM outbox_jobs WHERE id = ANY (chunks) ORDER BY id FOR UPDATE;
        UPDATE outbox_jobs SET events = ARRAY(
            SELECT member FROM unnest(events) AS member
            WHERE member NOT IN (SELECT unnest(gone))
               OR subscription_id = ANY (own) AND member = ANY (own_events))
        WHERE id = ANY (chunks);

        -- An old snapshot may not show the chunks that wait behind a key's first. So that one stays,
        -- empty, for a worker to settle.
        FOR emptied IN
            WITH deleted AS (
                DELETE FROM outbox_jobs WHERE id = ANY (chunks) AND size = 0 AND owner IS NULL
                  AND (sees_all OR ordering_key IS NULL OR state || '' = 'blocked')
                RETURNING subscription_id, ordering_key)
            SELECT DISTINCT * FROM deleted WHERE sees_all AND ordering_key IS NOT NULL
        LOOP
            -- The key may have got new events since the old ones were deleted.
            UPDATE outbox_jobs
            SET state = CASE WHEN crashes >= 2 THEN 'suspect' ELSE 'ready' END, due_at = outbox_now()
            WHERE ctid = (SELECT ctid FROM outbox_jobs
                          WHERE ordering_key = emptied.ordering_key
                            AND subscription_id BETWEEN emptied.subscription_id AND emptied.subscription_id
                          ORDER BY subscription_id, id LIMIT 1)
              AND state || '' = 'blocked';
        END LOOP;
        UPDATE outbox_jobs SET state = 'ready', due_at = outbox_now(), needs = NULL
        WHERE id = ANY (chunks) AND size = 0 AND owner IS NULL;
        -- An empty chunk that a worker holds keeps its key's place, until the worker settles it.
        UPDATE outbox_jobs SET error = NULL WHERE id = ANY (chunks) AND size = 0;
    END LOOP;
    -- Last, as a job may have died while this waited for its chunk.
    DELETE FROM outbox_deaths WHERE event_id = ANY (gone);
    DELETE FROM outbox_failures WHERE event_id = ANY (gone);
    DELETE FROM outbox_instance_events WHERE event_id = ANY (gone);
END
$$;

-- The first call deals with all of the transaction's erasures, so that their locks are taken in one
-- order. The transaction may have changed its role or its search path since it erased.
CREATE FUNCTION outbox_erase_jobs() RETURNS trigger LANGUAGE plpgsql
SET search_path = pg_catalog SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    callers_role text := current_setting('role');
    gone bigint[];
    own bigint[];
    spared bigint[];
    erased_keys text[];
BEGIN
    PERFORM set_config('search_path', quote_ident(TG_TABLE_SCHEMA), true);
    PERFORM set_config('role', NEW.role, true) WHERE NEW.role <> callers_role;
    WITH taken AS (DELETE FROM outbox_erasures WHERE transaction_id = NEW.transaction_id RETURNING *)
    SELECT ARRAY(SELECT unnest(events) FROM taken),
           ARRAY(SELECT id FROM outbox_subscriptions WHERE job_name IN (SELECT own_job FROM taken)),
           ARRAY(SELECT DISTINCT unnest(own_events) FROM taken), ARRAY(SELECT ordering_key FROM taken)
    INTO gone, own, spared, erased_keys;
    IF gone <> '{}' THEN
        PERFORM outbox_v2_remove_jobs(gone, own, spared);
        -- One of the events may have started an instance since it was deleted.
        DELETE FROM outbox_instances WHERE ordering_key = ANY (erased_keys) AND start_event = ANY (gone);
    END IF;
    PERFORM set_config('role', callers_role, true) WHERE NEW.role <> callers_role;
    RETURN NULL;
END
$$;

CREATE CONSTRAINT TRIGGER outbox_erase_jobs AFTER INSERT ON outbox_erasures
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION outbox_erase_jobs();
ALTER TABLE outbox_erasures ENABLE ALWAYS TRIGGER outbox_erase_jobs;
