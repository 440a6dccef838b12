-- Hands runs to a worker, cutting them to what it asked for. `requests` has, for each subscription:
--   want     how many jobs
--   piece    the longest run to hand out, and `chain`, the longest of one ordering key
--   batch    whether a run is one call of the handler
--   since    a time before which none of its jobs is due
--   offers   the only runs to consider, when they come from Redis
--   suspect  to take from the suspects, those with at most this many crashes
-- Each subscription's runs are followed by a row with no job, which tells when to ask again.
-- If the jobs are few, a last row has their events `loaded`, which saves a round trip.
CREATE FUNCTION outbox_claim(sender bigint, worker bigint, hand_out bigint, requests jsonb)
RETURNS TABLE (
    subscription bigint, job bigint, members bigint[], keyed boolean, replayed bigint, spent bigint,
    crashed bigint, max_attempts bigint, backoff bigint, timeout bigint, limited boolean,
    refused_ms bigint, offer_again boolean, first_due bigint, at_ms bigint, loaded text
) LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan SET lock_timeout = 5000
AS $$
DECLARE
    request record;
    options outbox_subscriptions;
    run outbox_jobs;
    runs refcursor;
    source text;
    wanted bigint;
    room bigint;
    piece integer;
    take integer;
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
            subscription bigint, want bigint, piece integer, chain integer, batch boolean,
            since bigint, offers bigint[], suspect bigint)
    LOOP
        options := request.options;
        subscription := request.subscription;
        max_attempts := options.attempts;
        backoff := options.backoff_ms;
        timeout := options.timeout_ms;
        limited := options.concurrency IS NOT NULL OR options.rate_step_ns IS NOT NULL;
        source := CASE WHEN request.suspect IS NULL THEN 'ready' ELSE 'suspect' END;
        wanted := request.want;
        room := request.want;
        taken := 0;
        refused_ms := NULL;
        offer_again := false;
        first_due := NULL;

        IF options.paused OR options.queue = ANY (request.paused_queues) THEN
            room := 0;
            refused_ms := 1000;
        ELSIF limited THEN
            SELECT * INTO options FROM outbox_subscriptions WHERE id = request.subscription
                FOR NO KEY UPDATE SKIP LOCKED;
            IF NOT FOUND THEN
                room := 0;
                refused_ms := 5;
            END IF;
            IF options.concurrency IS NOT NULL THEN
                SELECT least(room, options.concurrency - count(*)) INTO room FROM outbox_jobs
                WHERE state = 'running' AND subscription_id = request.subscription;
                refused_ms := CASE WHEN room <= 0 THEN 50 END;
            END IF;
            IF options.rate_step_ns IS NOT NULL THEN
                now_ns := at_ms * 1000000;
                -- Up to 20 ms of unused allowance is kept, to make up for the time between claims.
                options.rate_next_ns := least(greatest(options.rate_next_ns, now_ns - 20000000),
                                              now_ns + options.rate_step_ns);
                IF options.rate_next_ns > now_ns THEN
                    wanted := 0;
                    refused_ms := (options.rate_next_ns - now_ns) / 1000000 + 1;
                ELSE
                    wanted := least(wanted, (now_ns - options.rate_next_ns) / options.rate_step_ns + 1);
                END IF;
            END IF;
        END IF;

        IF request.offers IS NULL THEN
            OPEN runs NO SCROLL FOR SELECT * FROM outbox_jobs
                WHERE state = source AND state <> '' AND subscription_id = request.subscription
                  AND due_at BETWEEN request.since AND at_ms
                  AND (request.suspect IS NULL OR crashes <= request.suspect)
                ORDER BY due_at, id FOR UPDATE SKIP LOCKED;
        ELSE
            OPEN runs NO SCROLL FOR SELECT * FROM outbox_jobs
                WHERE id = ANY (request.offers) AND owner IS NULL ORDER BY id FOR UPDATE SKIP LOCKED;
        END IF;
        WHILE taken < wanted AND room > 0 OR request.offers IS NOT NULL LOOP
            FETCH runs INTO run;
            EXIT WHEN NOT FOUND;
            CONTINUE WHEN run.state <> source OR run.subscription_id <> request.subscription;
            IF taken >= wanted OR room <= 0 OR run.due_at > at_ms THEN
                -- An offer that is not taken up goes back, for another worker.
                UPDATE outbox_jobs SET offered_at = NULL WHERE CURRENT OF runs;
                offer_again := true;
                CONTINUE;
            END IF;

            keyed := run.ordering_key IS NOT NULL;
            replayed := run.replay;
            spent := run.attempts;
            crashed := run.crashes;
            piece := CASE WHEN limited AND NOT request.batch THEN 1
                          WHEN keyed THEN request.chain ELSE request.piece END;
            take := least(run.size, wanted - taken, piece * CASE WHEN keyed THEN 1 ELSE room END);
            taken := taken + take;
            taken_in_all := taken_in_all + take;
            IF taken_in_all <= 32 THEN
                few := few || run.events[1 : take];
            END IF;

            job := run.id;
            members := run.events[1 : least(piece, take)];
            UPDATE outbox_jobs SET state = 'running', owner = worker, generation = hand_out,
                                   offered_at = NULL, events = members
            WHERE CURRENT OF runs;
            room := room - 1;
            RETURN NEXT;

            FOR start IN piece .. take - 1 BY piece LOOP
                job := run.id + start;
                members := run.events[start + 1 : least(start + piece, take)];
                INSERT INTO outbox_jobs (id, subscription_id, events, first_event, last_event, due_at,
                                         crashes, replay, state, owner, generation)
                VALUES (job, subscription, members, run.first_event, run.last_event, run.due_at,
                        run.crashes, run.replay, 'running', worker, hand_out);
                room := room - 1;
                RETURN NEXT;
            END LOOP;

            IF take < run.size THEN
                INSERT INTO outbox_jobs (id, subscription_id, events, first_event, last_event, due_at,
                                         crashes, replay, ordering_key, state)
                VALUES (run.id + take, subscription, run.events[take + 1 :], run.first_event,
                        run.last_event, run.due_at, run.crashes, run.replay, run.ordering_key,
                        CASE WHEN keyed THEN 'blocked' ELSE source END);
                offer_again := offer_again OR request.offers IS NOT NULL AND NOT keyed;
            END IF;
        END LOOP;
        CLOSE runs;

        IF taken > 0 AND options.rate_step_ns IS NOT NULL THEN
            UPDATE outbox_subscriptions
            SET rate_next_ns = options.rate_next_ns + taken * options.rate_step_ns
            WHERE id = request.subscription;
        END IF;
        IF request.offers IS NULL THEN
            SELECT due_at INTO first_due FROM outbox_jobs
            WHERE state = source AND state <> '' AND subscription_id = request.subscription
              AND due_at >= request.since
            ORDER BY due_at LIMIT 1;
        END IF;
        IF offer_again THEN
            reoffer := reoffer || subscription;
        END IF;
        job := NULL;
        members := NULL;
        RETURN NEXT;
    END LOOP;
    IF taken_in_all BETWEEN 1 AND 32 THEN
        SELECT json_agg(event) INTO loaded FROM outbox_load(few, 1024) AS event;
        subscription := NULL;
        RETURN NEXT;
    END IF;
    IF reoffer <> '{}' THEN
        PERFORM outbox_announce(sender, reoffer);
    END IF;
END
$$;

-- When each subscription's first ready job is due.
CREATE FUNCTION outbox_survey(subscriptions bigint[])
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

-- Events by id. A payload over `most_bytes` is left out, to be read when its job starts.
-- `extras` is what few events have, in one column so that the others pay little for it.
CREATE FUNCTION outbox_load(ids bigint[], most_bytes bigint)
RETURNS TABLE (id bigint, nonce bigint, event_type text, bytes bigint, payload text, extras text)
LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan SET lock_timeout = 5000
AS $$
BEGIN
    RETURN QUERY
    SELECT e.id, e.nonce, e.event_type::text, e.size, CASE WHEN e.size <= most_bytes THEN e.payload END,
           CASE WHEN (version <> 1 OR coalesce(correlation_id, causation_id, headers) IS NOT NULL)
                     AND e.size <= most_bytes
                THEN json_build_array(version, correlation_id, causation_id, headers)::text END
    FROM (SELECT *, octet_length(e.payload)::bigint + coalesce(octet_length(headers), 0) AS size
          FROM outbox_events e WHERE e.id = ANY (ids)) AS e;
END
$$;

