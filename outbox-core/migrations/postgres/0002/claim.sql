
-- Hands chunks to a worker, in the steps of the engine's `backlog`.
-- `requests` has, for each subscription:
--   jobs             how many the worker wants
--   max_chunk        the longest chunk to hand out, and `max_keyed_chunk` the longest of one key
--   batch            for a batch handler: the `call` that is filling, and its `room` for more jobs
--   since            the low watermark: none of its jobs is due before this
--   offers           the only chunks to consider, when they come from Redis
--   max_crashes      set to take from the suspects: those with at most this many crashes
--   reserved         how many `low` and `normal` jobs go before those of a higher priority
--   passed_over      set when it asks for spare slots: the tenants that get none
-- Each subscription's chunks are followed by a row with no chunk, which tells when to ask again.
-- If the jobs are few, a last row has their events `loaded`, which saves a round trip.
CREATE FUNCTION outbox_v2_claim(
    sender bigint, worker bigint, claim_generation bigint, requests jsonb, with_details boolean
) RETURNS TABLE (
    subscription bigint, chunk bigint, chunk_events bigint[], keyed boolean, chunk_replay bigint,
    chunk_relayed_at bigint, chunk_attempts bigint, chunk_crashes bigint, chunk_tenant text,
    chunk_priority bigint, chunk_due_at bigint, takes_turns boolean, has_concurrency boolean,
    max_attempts bigint, backoff bigint, backoffs text, timeout bigint,
    limited boolean, refused_ms bigint, offer_again boolean, first_due bigint, at_ms bigint, loaded text
) LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan SET lock_timeout = 5000
AS $$
DECLARE
    request record;
    options outbox_subscriptions;
    has_tenant_rules boolean;
    cutter outbox_v2_cutter;
    candidates refcursor;
    pieces refcursor;
    piece outbox_jobs;
    source_state text;
    allowed_jobs bigint;
    allowed_chunks bigint;
    turn_jobs bigint;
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
               ARRAY(SELECT queue FROM outbox_paused_queues) AS paused_queues,
               (SELECT true FROM outbox_paused_tenants WHERE subscription_id IN (0, r.subscription) LIMIT 1)
                   AS has_paused_tenants,
               (SELECT true FROM outbox_turns
                WHERE subscription_id = r.subscription AND subscription_id <> 0
                  AND priority = ANY ('{1, 0, -1}') AND due_at >= r.since LIMIT 1) AS has_turns
        FROM jsonb_to_recordset(requests) AS r (
            subscription bigint, jobs bigint, max_chunk integer, max_keyed_chunk integer, batch jsonb,
            since bigint, offers bigint[], max_crashes bigint, reserved jsonb, passed_over text[])
    LOOP
        options := request.options;
        subscription := request.subscription;
        max_attempts := options.attempts;
        backoff := options.backoff_ms;
        backoffs := options.backoff_list;
        timeout := options.timeout_ms;
        has_concurrency := options.concurrency IS NOT NULL;
        limited := coalesce(options.concurrency, options.rate_step_ns,
                            options.tenant_concurrency, options.tenant_rate_step_ns) IS NOT NULL;
        has_tenant_rules := request.has_paused_tenants IS TRUE
                            OR coalesce(options.tenant_concurrency, options.tenant_rate_step_ns) IS NOT NULL;
        takes_turns := has_tenant_rules OR request.has_turns IS TRUE;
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
            IF coalesce(options.concurrency, options.tenant_concurrency) IS NOT NULL THEN
                filling := request.batch ->> 'call';
            END IF;
            IF options.concurrency IS NOT NULL THEN
                SELECT least(allowed_chunks, options.concurrency - count(*) FILTER (WHERE call IS NULL)
                             - count(DISTINCT (owner, call)) FILTER (WHERE call IS NOT NULL))
                INTO allowed_chunks
                FROM outbox_jobs WHERE state = 'running' AND subscription_id = request.subscription
                  AND (owner = worker AND call = filling) IS NOT TRUE;
                refused_ms := CASE WHEN allowed_chunks <= 0 THEN 50 END;
            END IF;
            IF filling IS NOT NULL AND allowed_chunks > 0 THEN
                allowed_jobs := least(allowed_jobs, (request.batch ->> 'room')::bigint);
                allowed_chunks := allowed_jobs;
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

        cutter := (subscription, source_state, at_ms, worker, claim_generation, filling,
                   CASE WHEN limited AND request.batch IS NULL THEN 1 ELSE request.max_chunk END,
                   CASE WHEN limited AND request.batch IS NULL THEN 1 ELSE request.max_keyed_chunk END);
        turn_jobs := greatest(cutter.max_keyed_chunk, (request.batch ->> 'room')::bigint);
        IF request.offers IS NOT NULL THEN
            OPEN candidates NO SCROLL FOR SELECT * FROM outbox_jobs
                WHERE id = ANY (request.offers) AND owner IS NULL ORDER BY id FOR UPDATE SKIP LOCKED;
        ELSIF NOT takes_turns THEN
            IF request.passed_over IS NOT NULL THEN
                allowed_jobs := CASE WHEN '' = ANY (request.passed_over) THEN 0 ELSE least(allowed_jobs, turn_jobs) END;
            END IF;
            -- `state <> ''` lets the planner use the index of states, which is partial.
            OPEN candidates NO SCROLL FOR SELECT * FROM outbox_jobs
                WHERE state = source_state AND state <> '' AND subscription_id = request.subscription
                  AND due_at BETWEEN request.since AND at_ms
                  AND (request.max_crashes IS NULL OR crashes <= request.max_crashes)
                ORDER BY due_at, id FOR UPDATE SKIP LOCKED;
        END IF;
        IF NOT takes_turns THEN
            OPEN pieces NO SCROLL FOR SELECT * FROM outbox_v2_cut(
                cutter, candidates, allowed_jobs, allowed_chunks, 0, request.offers IS NOT NULL);
        ELSE
            IF request.offers IS NOT NULL THEN
                -- Turns decide, so the offers go back.
                PERFORM FROM outbox_v2_cut(cutter, candidates, 0, 0, 0, true);
                offer_again := FOUND;
            END IF;
            PERFORM outbox_v2_add_plain_turn(subscription, request.since) WHERE request.max_crashes IS NULL;
            OPEN pieces NO SCROLL FOR SELECT * FROM outbox_v2_take_turns(
                cutter, options, limited, has_tenant_rules, allowed_jobs, allowed_chunks, request.since, turn_jobs,
                request.reserved, request.passed_over, request.max_crashes);
        END IF;

        LOOP
            FETCH pieces INTO piece;
            EXIT WHEN NOT FOUND;
            offer_again := offer_again OR request.offers IS NOT NULL AND piece.state = 'ready';
            CONTINUE WHEN piece.state <> 'running';
            taken := taken + piece.size;
            taken_in_all := taken_in_all + piece.size;
            IF taken_in_all <= 32 THEN
                few := few || piece.events;
            END IF;
            chunk := piece.id;
            chunk_events := piece.events;
            keyed := piece.ordering_key IS NOT NULL;
            chunk_tenant := piece.tenant;
            chunk_priority := piece.priority;
            chunk_due_at := piece.due_at;
            chunk_replay := piece.replay;
            chunk_relayed_at := piece.relayed_at;
            chunk_attempts := piece.attempts;
            chunk_crashes := piece.crashes;
            RETURN NEXT;
        END LOOP;
        CLOSE pieces;

        IF taken > 0 AND options.rate_step_ns IS NOT NULL THEN
            UPDATE outbox_subscriptions
            SET rate_next_ns = options.rate_next_ns + taken * options.rate_step_ns
            WHERE id = request.subscription;
        END IF;
        IF takes_turns AND request.max_crashes IS NULL THEN
            first_due := outbox_v2_first_turn(subscription, request.since);
        ELSIF request.offers IS NULL THEN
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
