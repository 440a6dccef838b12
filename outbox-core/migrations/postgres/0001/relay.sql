-- The hot path is made of functions, so each step is one round trip and a worker that freezes holds
-- no lock. They pin their plans to indexes, since a queue's statistics are always out of date.

-- Turns due events into jobs. `since` is a time before which no event is pending.
CREATE FUNCTION outbox_relay(
    sender bigint, batch integer, since float8,
    OUT relayed bigint, OUT more boolean, OUT subscriptions bigint[], OUT unhandled text[],
    OUT next_in_ms bigint, OUT unsubscribed boolean
) LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan SET lock_timeout = 5000
AS $$
DECLARE
    floor_at timestamptz := to_timestamp(since);
    moment timestamptz;
    keep_order boolean;
    picked tid[];
    last_due timestamptz;
BEGIN
    PERFORM pg_advisory_xact_lock_shared('outbox_jobs'::regclass::integer, 2);
    SELECT bool_or(ordered AND NOT retired) INTO keep_order FROM outbox_subscriptions;
    unsubscribed := keep_order IS NULL;
    IF unsubscribed THEN
        RETURN;
    ELSIF keep_order THEN
        PERFORM outbox_lock_order();
        -- A run holds one key, so it takes a larger batch to fill runs.
        batch := batch * 16;
    END IF;

    moment := clock_timestamp();
    SELECT array_agg(ctid), max(due) INTO picked, last_due FROM (
        SELECT ctid, greatest(available_at, created_at) AS due FROM outbox_events
        WHERE status = 'pending' AND greatest(available_at, created_at) BETWEEN floor_at AND moment
        ORDER BY greatest(available_at, created_at), id
        LIMIT batch FOR UPDATE SKIP LOCKED
    ) AS due_events;

    more := cardinality(picked) = batch;
    IF more IS NOT TRUE THEN
        SELECT ceil(least(date_part('epoch', greatest(available_at, created_at))
                          - date_part('epoch', moment), 3600) * 1000)
        INTO next_in_ms FROM outbox_events
        WHERE status = 'pending' AND greatest(available_at, created_at) > moment
        ORDER BY greatest(available_at, created_at) LIMIT 1;
    END IF;
    IF picked IS NULL THEN
        RETURN;
    END IF;

    IF keep_order THEN
        -- An event that another transaction has locked holds back the later ones of its key.
        picked := ARRAY(
            SELECT place FROM (
                SELECT place, ordering_key,
                       bool_and(mine) OVER (PARTITION BY ordering_key COLLATE "C" ORDER BY due, id)
                           AS unbroken, mine
                FROM (SELECT ctid AS place, id, ordering_key,
                             greatest(available_at, created_at) AS due,
                             ctid IN (SELECT unnest(picked)) AS mine
                      FROM outbox_events
                      WHERE status = 'pending'
                        AND greatest(available_at, created_at) BETWEEN floor_at AND last_due
                     ) AS pending
            ) AS checked
            WHERE mine AND (unbroken OR ordering_key IS NULL));
    END IF;

    -- If a crash loses this commit, the events are pending again and nothing else changes.
    SET LOCAL synchronous_commit = off;
    WITH routes AS (
        SELECT r.event_type, r.subscription_id, s.ordered
        FROM outbox_routes r JOIN outbox_subscriptions s ON s.id = r.subscription_id
    ), marked AS (
        UPDATE outbox_events SET
            processed_at = moment,
            status = CASE WHEN allow_unhandled OR event_type IN (SELECT event_type FROM routes)
                          THEN 'dispatched' ELSE 'dead' END,
            last_error = CASE WHEN allow_unhandled OR event_type IN (SELECT event_type FROM routes)
                              THEN NULL
                              WHEN event_type LIKE 'bullmq:%'
                              THEN 'no relay has registered the BullMQ queue ' || substr(event_type, 8)
                              ELSE 'no handler subscribes to "' || event_type || '"' END
        WHERE ctid = ANY (picked)
        RETURNING id, event_type, ordering_key, status, greatest(available_at, created_at) AS due
    ), by_type AS (
        SELECT event_type COLLATE "C" AS event_type, array_agg(id) AS events,
               min(id) AS first_event, max(id) AS last_event, bool_or(status = 'dead') AS unhandled
        FROM marked GROUP BY 1
    ), groups AS (
        SELECT subscription_id, NULL AS ordering_key, events, first_event, last_event
        FROM by_type JOIN routes USING (event_type) WHERE NOT ordered
        UNION ALL
        SELECT subscription_id, ordering_key COLLATE "default", events, first_event, last_event
        FROM (SELECT subscription_id, ordering_key COLLATE "C" AS ordering_key,
                     array_agg(id ORDER BY due, id) AS events,
                     min(id) AS first_event, max(id) AS last_event
              FROM marked JOIN routes USING (event_type) WHERE keep_order AND ordered GROUP BY 1, 2
             ) AS by_key
    ), made AS (
        INSERT INTO outbox_jobs
            (subscription_id, ordering_key, events, first_event, last_event, due_at, state)
        SELECT subscription_id, ordering_key, events[start : start + 199], first_event, last_event,
               outbox_ms(moment),
               CASE WHEN ordering_key IS NULL THEN 'ready'
                    WHEN start > 1 OR (SELECT true FROM outbox_jobs j
                                       WHERE j.ordering_key = groups.ordering_key COLLATE "default"
                                         AND j.subscription_id BETWEEN groups.subscription_id
                                                                   AND groups.subscription_id
                                       ORDER BY j.subscription_id DESC, j.id DESC LIMIT 1) THEN 'blocked'
                    ELSE 'ready' END
        FROM groups, generate_series(1, cardinality(events), 200) AS start
        ORDER BY start
        RETURNING subscription_id
    )
    SELECT (SELECT sum(cardinality(events)) FROM by_type),
           ARRAY(SELECT DISTINCT subscription_id FROM made),
           ARRAY(SELECT event_type FROM by_type WHERE by_type.unhandled)
    INTO relayed, subscriptions, unhandled;
    PERFORM outbox_announce(sender, subscriptions);
END
$$;

-- Moves the relay's `since` forward, so that it need not wade through index entries which an old
-- snapshot keeps alive. An event is stamped only after its transaction has locked the table, so once
-- all the `writers` seen at a `mark` have ended, no event stamped before it can still appear.
CREATE FUNCTION outbox_relay_floor(INOUT since float8, INOUT mark float8, INOUT writers text[])
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan SET lock_timeout = 5000
AS $$
DECLARE
    -- The millisecond makes up for rounding.
    new_mark float8 := date_part('epoch', clock_timestamp()) - 0.001;
    new_writers text[] := ARRAY(
        SELECT virtualtransaction FROM pg_locks
        WHERE relation = 'outbox_events'::regclass AND mode = 'RowExclusiveLock'
          AND database = (SELECT oid FROM pg_database WHERE datname = current_database()));
BEGIN
    IF NOT new_writers && writers THEN
        since := least(mark, new_mark, (
            SELECT date_part('epoch', greatest(available_at, created_at)) - 0.001 FROM outbox_events
            WHERE status = 'pending' AND greatest(available_at, created_at) >= to_timestamp(since)
            ORDER BY greatest(available_at, created_at) LIMIT 1));
        mark := new_mark;
        writers := new_writers;
    END IF;
END
$$;

-- Marks for Redis those of the first `breadth` due runs of each subscription that are not on offer.
-- Once an offer is older than `again_ms`, the subscription's are all made `afresh`, to replace what
-- Redis holds. The last row, with no job, tells when the first run is due.
CREATE FUNCTION outbox_offer(breadth integer, again_ms bigint, since bigint)
RETURNS TABLE (
    subscription bigint, job bigint, jobs bigint, afresh boolean, first_due bigint, at_ms bigint
) LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan SET lock_timeout = 5000
AS $$
DECLARE
    chosen bigint[];
    renewed bigint[];
BEGIN
    at_ms := outbox_now();
    SELECT min(due_at), array_agg(id) FILTER (WHERE due_at <= at_ms AND (offered_at IS NULL OR lapsed)),
           array_agg(DISTINCT subscription_id) FILTER (WHERE lapsed)
    INTO first_due, chosen, renewed
    FROM (
        SELECT head.*, bool_or(abs(at_ms - offered_at) > again_ms) OVER (PARTITION BY s.id) AS lapsed
        FROM outbox_subscriptions s, LATERAL (
            SELECT id, subscription_id, due_at, offered_at FROM outbox_jobs
            WHERE state = 'ready' AND subscription_id = s.id AND due_at >= since
            ORDER BY due_at, id LIMIT breadth
        ) AS head
        WHERE NOT s.paused AND s.queue NOT IN (SELECT queue FROM outbox_paused_queues)
    ) AS heads;

    IF chosen IS NOT NULL THEN
        SET LOCAL synchronous_commit = off;
        RETURN QUERY
        WITH offered AS (
            UPDATE outbox_jobs SET offered_at = at_ms
            WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM outbox_jobs
                WHERE id = ANY (chosen) AND owner IS NULL AND offered_at IS DISTINCT FROM at_ms
                FOR UPDATE SKIP LOCKED))
            RETURNING subscription_id, id, size, due_at
        )
        SELECT subscription_id, id, size, subscription_id = ANY (renewed) IS TRUE, first_due, at_ms
        FROM offered ORDER BY subscription_id, due_at, id;
    END IF;
    RETURN NEXT;
END
$$;

