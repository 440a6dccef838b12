
-- Records what became of a worker's jobs, by the rules of the engine's `queue/settle.rs`.
-- `settlements` has, for each chunk: the jobs `leaving` it (all, if absent), those of them that are
-- `requeued` as chunks of their own, whether this is the `last` word on the chunk, and whether its
-- handler is `limited`.
-- A chunk that is no longer the worker's is left alone, and saying the same twice changes nothing.
-- `returned_to` is the earliest due time of the jobs that went back to their old places.
CREATE FUNCTION outbox_v2_settle(sender bigint, worker bigint, settlements jsonb, OUT returned_to bigint)
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan SET lock_timeout = 5000
AS $$
DECLARE
    settlement record;
    requeue record;
    chunk outbox_jobs;
    members bigint[];
    place integer;
    first_ready bigint;
    woken bigint[] := '{}';
    freed_keys text[];
    freed_subscriptions bigint[];
    has_deaths boolean := settlements @> '[{"requeued": [{"state": "dead"}]}]';
BEGIN
    IF has_deaths OR settlements @> '[{"keyed": true}]' THEN
        -- A death may add to the keys of a reaction, as `reactions.sql` says.
        PERFORM outbox_v2_lock_keys(ARRAY(
            SELECT subscription_id FROM outbox_jobs WHERE id = ANY (ARRAY(
                SELECT s.chunk FROM jsonb_to_recordset(settlements) AS s (chunk bigint, keyed boolean)
                WHERE s.keyed))
            UNION ALL SELECT subscription_id FROM outbox_active_reactions WHERE has_deaths AND ordered));
    END IF;

    FOR settlement IN
        SELECT * FROM jsonb_to_recordset(settlements)
            AS s (chunk bigint, generation bigint, leaving bigint[], last boolean, limited boolean, requeued jsonb)
    LOOP
        DELETE FROM outbox_jobs
        WHERE id = settlement.chunk AND owner = worker AND generation = settlement.generation
          AND settlement.last AND (settlement.leaving IS NULL OR events <@ settlement.leaving)
        RETURNING * INTO chunk;
        IF NOT FOUND THEN
            SELECT * INTO chunk FROM outbox_jobs
            WHERE id = settlement.chunk AND owner = worker AND generation = settlement.generation
            FOR UPDATE;
            CONTINUE WHEN NOT FOUND;
            IF settlement.last THEN
                -- A job is unaccounted for, so an earlier write was undone.
                UPDATE outbox_jobs SET state = 'ready', due_at = due_at, owner = NULL, generation = NULL
                WHERE id = chunk.id;
                returned_to := least(returned_to, chunk.due_at);
                CONTINUE;
            END IF;
            UPDATE outbox_jobs SET events = ARRAY(
                SELECT member FROM unnest(events) AS member
                WHERE member NOT IN (SELECT unnest(settlement.leaving)))
            WHERE id = chunk.id;
        END IF;

        IF settlement.requeued IS NOT NULL THEN
            place := 0;
            first_ready := NULL;
            FOR requeue IN
                SELECT * FROM jsonb_to_recordset(settlement.requeued) AS r (
                    events bigint[], state text, attempts bigint, crashes bigint, delay_ms bigint,
                    error text, needs text, needs_version bigint)
            LOOP
                members := ARRAY(SELECT member FROM unnest(requeue.events) AS member
                                 WHERE member = ANY (chunk.events));
                CONTINUE WHEN members = '{}';
                INSERT INTO outbox_jobs (id, subscription_id, events, first_event, last_event, due_at,
                                         attempts, crashes, ordering_key, state, error, needs,
                                         needs_version, replay, relayed_at, tenant, priority)
                SELECT CASE WHEN chunk.ordering_key IS NOT NULL THEN chunk.id + place
                            ELSE nextval('outbox_jobs_id_seq') END,
                       chunk.subscription_id, members, min(member), max(member),
                       coalesce(outbox_now() + requeue.delay_ms, chunk.due_at), requeue.attempts,
                       requeue.crashes, chunk.ordering_key,
                       CASE WHEN chunk.ordering_key IS NOT NULL AND place > 0 THEN 'blocked'
                            ELSE requeue.state END,
                       coalesce(requeue.error, chunk.error), requeue.needs, requeue.needs_version,
                       chunk.replay, chunk.relayed_at, chunk.tenant, chunk.priority
                FROM unnest(members) AS member;
                IF requeue.attempts > chunk.attempts AND requeue.error IS NOT NULL THEN
                    INSERT INTO outbox_failures AS kept (event_id, subscription_id, failures)
                    SELECT member, chunk.subscription_id,
                           jsonb_build_array(jsonb_build_array(requeue.attempts, outbox_now(), requeue.error))
                    FROM (SELECT DISTINCT unnest(members) AS member) AS failed
                    ON CONFLICT (event_id, subscription_id) DO UPDATE
                    SET failures = CASE WHEN jsonb_array_length(kept.failures) < 5 THEN kept.failures
                                        ELSE kept.failures - 0 END || excluded.failures;
                END IF;
                place := place + 1;
                IF requeue.state = 'ready' THEN
                    first_ready := least(first_ready, coalesce(outbox_now() + requeue.delay_ms, chunk.due_at));
                END IF;
                IF requeue.delay_ms IS NULL THEN
                    returned_to := least(returned_to, chunk.due_at);
                END IF;
            END LOOP;
            IF first_ready IS NOT NULL AND (chunk.tenant <> '' OR chunk.priority <> 0) THEN
                INSERT INTO outbox_turns (subscription_id, tenant, priority, due_at, first_due)
                VALUES (chunk.subscription_id, chunk.tenant, chunk.priority,
                        greatest(first_ready, outbox_now()), first_ready);
            END IF;
            woken := array_remove(woken, chunk.subscription_id) || chunk.subscription_id;
        END IF;

        IF settlement.limited AND settlement.last THEN
            -- The tenant may have been at its `tenant_concurrency`, so its lines get a turn now.
            INSERT INTO outbox_turns (subscription_id, tenant, priority, due_at)
            SELECT chunk.subscription_id, chunk.tenant, level, outbox_now()
            FROM unnest(ARRAY[1, 0, -1]::smallint[]) AS level
            WHERE (SELECT tenant_concurrency IS NOT NULL FROM outbox_subscriptions WHERE id = chunk.subscription_id)
              AND (SELECT true FROM outbox_turns
                   WHERE subscription_id = chunk.subscription_id AND tenant = chunk.tenant AND priority = level
                     AND due_at > outbox_now() - 2000 LIMIT 1);
        END IF;

        IF chunk.ordering_key IS NOT NULL AND settlement.last THEN
            freed_keys := array_append(freed_keys, chunk.ordering_key);
            freed_subscriptions := array_append(freed_subscriptions, chunk.subscription_id);
        END IF;
    END LOOP;

    IF freed_keys IS NOT NULL THEN
        WITH unblocked AS (
            UPDATE outbox_jobs
            SET state = CASE WHEN crashes >= 2 THEN 'suspect' ELSE 'ready' END, due_at = outbox_now()
            WHERE ctid = ANY (ARRAY(
                SELECT (SELECT ctid FROM outbox_jobs
                        WHERE ordering_key = freed.key AND subscription_id BETWEEN freed.subscription AND freed.subscription
                        ORDER BY subscription_id, id LIMIT 1)
                FROM unnest(freed_keys, freed_subscriptions) AS freed (key, subscription)))
              -- `|| ''` stops the planner from starting at the index of states.
              AND state || '' = 'blocked'
            RETURNING subscription_id
        )
        SELECT ARRAY(SELECT subscription_id FROM unblocked UNION SELECT unnest(woken)) INTO woken;
    END IF;
    PERFORM outbox_announce(sender, woken);
END
$$;

-- Marks jobs done inside their handler's transaction, or fails it if they are no longer the worker's.
-- Its call cannot be prepared, and that of a procedure needs no plan.
CREATE PROCEDURE outbox_v2_finish(worker bigint, chunk bigint, claim_generation bigint, done bigint[])
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    only_event bigint := done[1];
BEGIN
    IF cardinality(done) = 1 THEN
        UPDATE outbox_jobs SET events = array_remove(events, only_event)
        WHERE id = chunk AND owner = worker AND generation = claim_generation AND only_event = ANY (events);
    ELSE
        UPDATE outbox_jobs SET events = ARRAY(SELECT member FROM unnest(events) AS member WHERE member <> ALL (done))
        WHERE id = chunk AND owner = worker AND generation = claim_generation AND events @> done;
    END IF;
    IF NOT FOUND THEN
        RAISE 'the job is no longer this worker''s' USING ERRCODE = 'OBX01';
    END IF;
END
$$;
