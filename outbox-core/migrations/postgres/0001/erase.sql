
-- Deletes the events of an ordering key, and takes them out of their runs. A handler that calls it
-- in its own transaction names its jobs, which stay for that transaction's commit to finish.
CREATE FUNCTION outbox_erase(erased_key text, own_job text, own_events bigint[])
RETURNS bigint LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    own bigint[] := ARRAY(SELECT id FROM outbox_subscriptions WHERE job_name = own_job);
    sees_all boolean := current_setting('transaction_isolation') = 'read committed';
    gone bigint[];
    lowest bigint;
    highest bigint;
    runs bigint[];
BEGIN
    PERFORM outbox_lock_order();
    WITH deleted AS (DELETE FROM outbox_events WHERE ordering_key = erased_key RETURNING id)
    SELECT array_agg(id), min(id), max(id) INTO gone, lowest, highest FROM deleted;

    -- A claim or a settlement may move jobs to new runs meanwhile, so it goes on until it finds none.
    LOOP
        runs := ARRAY(
            SELECT id FROM outbox_jobs WHERE first_event <= highest AND last_event >= lowest AND EXISTS (
                -- `IS TRUE` makes it a lookup in a hash table, where a join might be a nested loop.
                SELECT FROM unnest(events) AS member
                WHERE (member IN (SELECT unnest(gone))) IS TRUE
                  AND NOT (subscription_id = ANY (own) AND member = ANY (own_events))));
        EXIT WHEN runs = '{}';
        -- In the order in which settlements lock them.
        PERFORM FROM outbox_jobs WHERE id = ANY (runs) ORDER BY id FOR UPDATE;
        UPDATE outbox_jobs SET events = ARRAY(
            SELECT member FROM unnest(events) AS member
            WHERE member NOT IN (SELECT unnest(gone))
               OR subscription_id = ANY (own) AND member = ANY (own_events))
        WHERE id = ANY (runs);
        -- An old snapshot may not show the runs that wait behind a key's first. So that one stays,
        -- empty, for a worker to settle.
        DELETE FROM outbox_jobs WHERE id = ANY (runs) AND size = 0 AND owner IS NULL
          AND (sees_all OR ordering_key IS NULL OR state = 'blocked');
        UPDATE outbox_jobs SET state = 'ready', due_at = outbox_now(), needs = NULL
        WHERE id = ANY (runs) AND size = 0 AND owner IS NULL;
        -- An empty run that a worker holds keeps its key's place, until the worker settles it.
        UPDATE outbox_jobs SET error = NULL WHERE id = ANY (runs) AND size = 0;
    END LOOP;
    RETURN coalesce(cardinality(gone), 0);
END
$$;
