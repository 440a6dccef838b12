
-- Hands chunks to a worker, by the rules of the engine's `queue/limits.rs` and `queue/claim.rs`.
-- `requests` has, for each subscription:
--   jobs             how many the worker wants
--   max_chunk        the longest chunk to hand out, and `max_keyed_chunk` the longest of one key
--   batch            for a batch handler: the `call` that is filling, and its `room` for more jobs
--   since            the low watermark: none of its jobs is due before this
--   offers           the only chunks to consider, when they come from Redis
--   max_crashes      set to take from the suspects: those with at most this many crashes
-- Each subscription's chunks are followed by a row with no chunk, which tells when to ask again.
-- If the jobs are few, a last row has their events `loaded`, which saves a round trip.
CREATE FUNCTION outbox_v2_claim(
    sender bigint, worker bigint, claim_generation bigint, requests jsonb, with_details boolean
) RETURNS TABLE (
    subscription bigint, chunk bigint, chunk_events bigint[], keyed boolean, chunk_replay bigint,
    chunk_relayed_at bigint, chunk_attempts bigint, chunk_crashes bigint,
    max_attempts bigint, backoff bigint, backoffs text, timeout bigint,
    limited boolean, refused_ms bigint, offer_again boolean, first_due bigint, at_ms bigint, loaded text
) LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan SET lock_timeout = 5000
AS $$
DECLARE
    request record;
    options outbox_subscriptions;
    waiting outbox_jobs;
    candidates refcursor;
    source_state text;
    allowed_jobs bigint;
    allowed_chunks bigint;
    chunk_length integer;
    take integer;
    filling bigint;
    taken bigint;
    now_ns bigint;
    reoffer bigint[] := '{}';
    few bigint[] := '{}';
    taken_in_all bigint := 0;
BEGIN
    PERFORM FROM outbox_workers WHERE id = worker;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    -- If a crash loses this commit, the jobs are free again and the worker's writes are refused.
    SET LOCAL synchronous_commit = off;
    at_ms := outbox_ms(clock_timestamp());

    FOR request IN
        SELECT r.*, (SELECT s FROM outbox_subscriptions s WHERE s.id = r.subscription) AS options,
               ARRAY(SELECT queue FROM outbox_paused_queues) AS paused_queues
        FROM jsonb_to_recordset(requests) AS r (
            subscription bigint, jobs bigint, max_chunk integer, max_keyed_chunk integer, batch jsonb,
            since bigint, offers bigint[], max_crashes bigint)
    LOOP
        options := request.options;
        subscription := request.subscription;
        max_attempts := options.attempts;
        backoff := options.backoff_ms;
        backoffs := options.backoff_list;
        timeout := options.timeout_ms;
        limited := options.concurrency IS NOT NULL OR options.rate_step_ns IS NOT NULL;
        source_state := CASE WHEN request.max_crashes IS NULL THEN 'ready' ELSE 'suspect' END;
        allowed_jobs := request.jobs;
        allowed_chunks := request.jobs;
        filling := NULL;
        taken := 0;
        refused_ms := NULL;
        offer_again := false;
        first_due := NULL;

        IF options.paused OR options.queue = ANY (request.paused_queues) THEN
            allowed_chunks := 0;
            refused_ms := 1000;
        ELSIF limited THEN
            SELECT * INTO options FROM outbox_subscriptions WHERE id = request.subscription
                FOR NO KEY UPDATE SKIP LOCKED;
            IF NOT FOUND THEN
                allowed_chunks := 0;
                refused_ms := 5;
            END IF;
            IF options.concurrency IS NOT NULL THEN
                filling := request.batch ->> 'call';
                SELECT least(allowed_chunks, options.concurrency - count(*) FILTER (WHERE call IS NULL)
                             - count(DISTINCT (owner, call)) FILTER (WHERE call IS NOT NULL))
                INTO allowed_chunks
                FROM outbox_jobs WHERE state = 'running' AND subscription_id = request.subscription
                  AND (owner = worker AND call = filling) IS NOT TRUE;
                refused_ms := CASE WHEN allowed_chunks <= 0 THEN 50 END;
                IF filling IS NOT NULL AND allowed_chunks > 0 THEN
                    allowed_jobs := least(allowed_jobs, (request.batch ->> 'room')::bigint);
                    allowed_chunks := allowed_jobs;
                END IF;
            END IF;
            IF options.rate_step_ns IS NOT NULL THEN
                now_ns := at_ms * 1000000;
                -- Up to 20 ms of unused allowance is kept, to make up for the time between claims.
                options.rate_next_ns := least(greatest(options.rate_next_ns, now_ns - 20000000),
                                              now_ns + options.rate_step_ns);
                IF options.rate_next_ns > now_ns THEN
                    allowed_jobs := 0;
                    refused_ms := (options.rate_next_ns - now_ns) / 1000000 + 1;
                ELSE
                    allowed_jobs := least(allowed_jobs,
                                          (now_ns - options.rate_next_ns) / options.rate_step_ns + 1);
                END IF;
            END IF;
        END IF;

        IF request.offers IS NULL THEN
            -- `state <> ''` lets the planner use the index of states, which is partial.
            OPEN candidates NO SCROLL FOR SELECT * FROM outbox_jobs
                WHERE state = source_state AND state <> '' AND subscription_id = request.subscription
                  AND due_at BETWEEN request.since AND at_ms
                  AND (request.max_crashes IS NULL OR crashes <= request.max_crashes)
                ORDER BY due_at, id FOR UPDATE SKIP LOCKED;
        ELSE
            OPEN candidates NO SCROLL FOR SELECT * FROM outbox_jobs
                WHERE id = ANY (request.offers) AND owner IS NULL ORDER BY id FOR UPDATE SKIP LOCKED;
        END IF;
        WHILE taken < allowed_jobs AND allowed_chunks > 0 OR request.offers IS NOT NULL LOOP
            FETCH candidates INTO waiting;
            EXIT WHEN NOT FOUND;
            CONTINUE WHEN waiting.state <> source_state OR waiting.subscription_id <> request.subscription;
            IF taken >= allowed_jobs OR allowed_chunks <= 0 OR waiting.due_at > at_ms THEN
                -- An offer that is not taken up goes back, for another worker.
                UPDATE outbox_jobs SET offered_at = NULL WHERE CURRENT OF candidates;
                offer_again := true;
                CONTINUE;
            END IF;

            keyed := waiting.ordering_key IS NOT NULL;
            chunk_replay := waiting.replay;
            chunk_relayed_at := waiting.relayed_at;
            chunk_attempts := waiting.attempts;
            chunk_crashes := waiting.crashes;
            chunk_length := CASE WHEN limited AND request.batch IS NULL THEN 1
                                 WHEN keyed THEN request.max_keyed_chunk ELSE request.max_chunk END;
            take := least(waiting.size, allowed_jobs - taken,
                          chunk_length * CASE WHEN keyed THEN 1 ELSE allowed_chunks END);
            taken := taken + take;
            taken_in_all := taken_in_all + take;
            IF taken_in_all <= 32 THEN
                few := few || waiting.events[1 : take];
            END IF;

            chunk := waiting.id;
            chunk_events := waiting.events[1 : least(chunk_length, take)];
            UPDATE outbox_jobs SET state = 'running', owner = worker, generation = claim_generation,
                                   call = filling, offered_at = NULL, events = chunk_events
            WHERE CURRENT OF candidates;
            allowed_chunks := allowed_chunks - 1;
            RETURN NEXT;

            FOR start IN chunk_length .. take - 1 BY chunk_length LOOP
                chunk := waiting.id + start;
                chunk_events := waiting.events[start + 1 : least(start + chunk_length, take)];
                INSERT INTO outbox_jobs (id, subscription_id, events, first_event, last_event, due_at,
                                         crashes, replay, state, owner, generation, call, relayed_at)
                VALUES (chunk, subscription, chunk_events, waiting.first_event, waiting.last_event,
                        waiting.due_at, waiting.crashes, waiting.replay, 'running', worker,
                        claim_generation, filling, waiting.relayed_at);
                allowed_chunks := allowed_chunks - 1;
                RETURN NEXT;
            END LOOP;

            IF take < waiting.size THEN
                INSERT INTO outbox_jobs (id, subscription_id, events, first_event, last_event, due_at,
                                         crashes, replay, relayed_at, ordering_key, state)
                VALUES (waiting.id + take, subscription, waiting.events[take + 1 :], waiting.first_event,
                        waiting.last_event, waiting.due_at, waiting.crashes, waiting.replay,
                        waiting.relayed_at, waiting.ordering_key,
                        CASE WHEN keyed THEN 'blocked' ELSE source_state END);
                offer_again := offer_again OR request.offers IS NOT NULL AND NOT keyed;
            END IF;
        END LOOP;
        CLOSE candidates;

        IF taken > 0 AND options.rate_step_ns IS NOT NULL THEN
            UPDATE outbox_subscriptions
            SET rate_next_ns = options.rate_next_ns + taken * options.rate_step_ns
            WHERE id = request.subscription;
        END IF;
        IF request.offers IS NULL THEN
            SELECT due_at INTO first_due FROM outbox_jobs
            WHERE state = source_state AND state <> '' AND subscription_id = request.subscription
              AND due_at >= request.since
            ORDER BY due_at LIMIT 1;
        END IF;
        IF offer_again THEN
            reoffer := reoffer || subscription;
        END IF;
        chunk := NULL;
        chunk_events := NULL;
        RETURN NEXT;
    END LOOP;
    IF taken_in_all BETWEEN 1 AND 32 THEN
        SELECT json_agg(event) INTO loaded FROM outbox_v2_load(few, 1024, with_details) AS event;
        subscription := NULL;
        RETURN NEXT;
    END IF;
    IF reoffer <> '{}' THEN
        PERFORM outbox_announce(sender, reoffer);
    END IF;
END
$$;

-- When each subscription's first ready job is due, looking from the start of its queue.
CREATE FUNCTION outbox_v2_first_due(subscriptions bigint[])
RETURNS TABLE (subscription bigint, first_due bigint, at_ms bigint) LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan SET lock_timeout = 5000
AS $$
BEGIN
    RETURN QUERY
    SELECT asked, head.due_at, outbox_now() FROM unnest(subscriptions) AS asked, LATERAL (
        SELECT due_at FROM outbox_jobs WHERE state = 'ready' AND subscription_id = asked
        ORDER BY due_at LIMIT 1
    ) AS head;
END
$$;
