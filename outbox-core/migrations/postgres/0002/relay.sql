
-- The functions of protocol 2. Each step of the hot path is one call, so a worker that freezes holds
-- no lock. They pin their plans to indexes, because a queue's statistics are always out of date.

-- Turns one batch of due events into jobs, by the rules of the engine's `queue/fan_out.rs`.
-- `since` is the low watermark: no event that was due before it is pending. It takes the oldest events, or
-- the `chosen` ones if there are any.
CREATE FUNCTION outbox_v2_relay(
    sender bigint, batch integer, since float8, chosen bigint[],
    OUT relayed bigint, OUT more boolean, OUT subscriptions bigint[], OUT unhandled text[],
    OUT next_in_ms bigint, OUT unsubscribed boolean, OUT keep_order boolean
) LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan SET lock_timeout = 5000
AS $$
DECLARE
    watermark timestamptz := to_timestamp(since);
    moment timestamptz;
    has_patterns boolean;
    picked tid[];
    held_keys text[];
    kept tid[];
    matched_types text[];
    matched_subscriptions bigint[];
    to_hold bigint[];
    unhandled_events bigint[];
BEGIN
    PERFORM pg_advisory_xact_lock_shared('outbox_jobs'::regclass::integer, 2);
    SELECT bool_or(ordered AND NOT retired),
           EXISTS (SELECT FROM outbox_routes WHERE prefix IS NOT NULL)
               OR EXISTS (SELECT FROM outbox_held_routes)
    INTO keep_order, has_patterns FROM outbox_subscriptions;
    unsubscribed := keep_order IS NULL;
    IF unsubscribed THEN
        RETURN;
    ELSIF keep_order THEN
        -- Relays take turns, with those of protocol 1 too. `advisory.sql` lists the locks.
        PERFORM pg_advisory_xact_lock_shared('outbox_jobs'::regclass::integer, 1);
        PERFORM pg_advisory_xact_lock('outbox_jobs'::regclass::integer, 3);
        -- A chunk holds one key, so it takes a larger batch to fill chunks.
        batch := batch * 16;
    END IF;

    moment := clock_timestamp();
    IF chosen <> '{}' THEN
        picked := outbox_v2_pick_chosen(chosen, moment, keep_order);
    END IF;
    WHILE chosen = '{}' LOOP
        picked := ARRAY(
            SELECT ctid FROM outbox_events
            WHERE status = 'pending' AND greatest(available_at, created_at) BETWEEN watermark AND moment
              AND (held_keys IS NULL OR (ordering_key IN (SELECT unnest(held_keys))) IS NOT TRUE)
            ORDER BY greatest(available_at, created_at), id
            LIMIT batch FOR UPDATE SKIP LOCKED);
        more := cardinality(picked) = batch;
        EXIT WHEN NOT keep_order OR picked = '{}';

        -- An event that another transaction has locked holds back the later ones of its key. The LIMIT
        -- is what ends this scan: a bound on (due, id) would not, among events of one instant.
        SELECT coalesce(array_agg(place) FILTER (WHERE unbroken OR ordering_key IS NULL), '{}'),
               held_keys || array_agg(DISTINCT ordering_key) FILTER (WHERE NOT mine), count(*) = batch
        INTO picked, held_keys, more FROM (
            SELECT place, ordering_key, mine,
                   bool_and(mine) OVER (PARTITION BY ordering_key COLLATE "C" ORDER BY due, id) AS unbroken
            FROM (SELECT ctid AS place, id, ordering_key::text, greatest(available_at, created_at) AS due,
                         ctid IN (SELECT unnest(picked)) AS mine
                  FROM outbox_events
                  WHERE status = 'pending' AND greatest(available_at, created_at) BETWEEN watermark AND moment
                    AND CASE WHEN ordering_key IS NULL THEN ctid IN (SELECT unnest(picked))
                             ELSE held_keys IS NULL OR ordering_key NOT IN (SELECT unnest(held_keys)) END
                  ORDER BY greatest(available_at, created_at), id LIMIT batch
                 ) AS pending
        ) AS checked;
        -- If those keys have filled the batch, it picks again without them.
        EXIT WHEN NOT more OR cardinality(picked) * 2 > batch;
        kept := kept || picked;
    END LOOP;
    IF kept <> '{}' THEN
        picked := ARRAY(SELECT DISTINCT unnest(kept || picked));
    END IF;

    IF picked <> '{}' AND EXISTS (SELECT FROM outbox_debounces) THEN
        -- Should that take out a whole batch, the next one is still due at once.
        SELECT passed, more OR again, CASE WHEN more OR again THEN 0 END
        INTO picked, more, next_in_ms FROM outbox_v2_debounce(picked, moment);
    END IF;

    IF NOT more THEN
        SELECT ceil(least(date_part('epoch', greatest(available_at, created_at))
                          - date_part('epoch', moment), 3600) * 1000)
        INTO next_in_ms FROM outbox_events
        WHERE status = 'pending' AND greatest(available_at, created_at) > moment
        ORDER BY greatest(available_at, created_at) LIMIT 1;
    END IF;
    IF picked = '{}' THEN
        RETURN;
    END IF;

    IF has_patterns THEN
        -- Patterns become exact routes for the types in this batch, less those that exist already.
        SELECT array_agg(event_type), array_agg(subscription_id)
        INTO matched_types, matched_subscriptions FROM (
            SELECT seen.event_type, r.subscription_id
            FROM (SELECT DISTINCT event_type::text FROM outbox_events WHERE ctid = ANY (picked)) AS seen
            JOIN outbox_routes r ON starts_with(seen.event_type, r.prefix)
            WHERE NOT EXISTS (SELECT FROM outbox_reserved_types reserved
                              WHERE starts_with(seen.event_type, reserved.prefix))
            EXCEPT SELECT event_type, subscription_id FROM outbox_routes
        ) AS matches;
        to_hold := ARRAY(SELECT id FROM outbox_events
                         WHERE ctid = ANY (picked) AND EXISTS (SELECT FROM outbox_held_routes));
    END IF;

    IF keep_order THEN
        PERFORM outbox_v2_lock_keys(ARRAY(
            SELECT s.id
            FROM (SELECT DISTINCT event_type::text FROM outbox_events
                  WHERE ctid = ANY (picked) AND ordering_key || '' IS NOT NULL) AS keyed
            JOIN (SELECT event_type, subscription_id FROM outbox_routes
                  UNION ALL SELECT * FROM unnest(matched_types, matched_subscriptions)) AS r USING (event_type)
            JOIN outbox_subscriptions s ON s.id = r.subscription_id WHERE s.ordered));
    END IF;

    -- If a crash loses this commit, the events are pending again and nothing else changes.
    SET LOCAL synchronous_commit = off;
    WITH routes AS (
        SELECT r.event_type, r.subscription_id, s.ordered
        FROM (SELECT event_type, subscription_id FROM outbox_routes
              UNION ALL SELECT * FROM unnest(matched_types, matched_subscriptions)) AS r
        JOIN outbox_subscriptions s ON s.id = r.subscription_id
    ), marked AS (
        -- `last_error` is set further down. Setting it here would fire `outbox_protocol_1_relay`.
        UPDATE outbox_events SET
            processed_at = moment,
            status = CASE WHEN allow_unhandled OR event_type IN (SELECT event_type FROM routes)
                          THEN 'dispatched' ELSE 'dead' END
        WHERE ctid = ANY (picked)
        RETURNING id, event_type, ordering_key, status, greatest(available_at, created_at) AS due,
                  coalesce(tenant, '') COLLATE "C" AS tenant, coalesce(priority, 0)::smallint AS priority
    ), by_type AS (
        SELECT event_type COLLATE "C" AS event_type, tenant, priority, array_agg(id) AS events,
               min(id) AS first_event, max(id) AS last_event, bool_or(status = 'dead') AS has_dead
        FROM marked GROUP BY 1, 2, 3
    ), lines AS (
        SELECT min(tenant) AS tenant, min(priority) AS priority, count(DISTINCT (tenant, priority)) > 1 AS are_mixed
        FROM by_type
    ), keyed AS NOT MATERIALIZED (
        SELECT subscription_id, ordering_key COLLATE "C" AS ordering_key, tenant, priority, id, due
        FROM marked JOIN routes USING (event_type) WHERE keep_order AND ordered
    ), groups AS (
        SELECT subscription_id, NULL::text COLLATE "C" AS ordering_key, tenant, priority, 1::bigint AS run, events,
               first_event, last_event
        FROM by_type JOIN routes USING (event_type) WHERE NOT ordered
        UNION ALL
        SELECT subscription_id, ordering_key, (SELECT tenant FROM lines), (SELECT priority FROM lines), 1,
               array_agg(id ORDER BY due, id), min(id), max(id)
        FROM keyed WHERE keep_order AND NOT (SELECT are_mixed FROM lines) GROUP BY 1, 2
        UNION ALL
        -- A key's events are cut wherever their tenant or priority changes.
        SELECT subscription_id, ordering_key, tenant, priority, run, array_agg(id ORDER BY due, id), min(id), max(id)
        FROM (SELECT *, CASE WHEN ordering_key IS NULL THEN 1
                             ELSE count(*) FILTER (WHERE begins_run) OVER of_key END AS run
              FROM (SELECT *, (tenant, priority) IS DISTINCT FROM (lag(tenant) OVER of_key, lag(priority) OVER of_key)
                              AS begins_run
                    FROM keyed WINDOW of_key AS (PARTITION BY subscription_id, ordering_key ORDER BY due, id)) AS steps
              WINDOW of_key AS (PARTITION BY subscription_id, ordering_key ORDER BY due, id)) AS runs
        WHERE keep_order AND (SELECT are_mixed FROM lines) GROUP BY 1, 2, 3, 4, 5
    ), made AS (
        INSERT INTO outbox_jobs (subscription_id, ordering_key, tenant, priority, events, first_event, last_event,
                                 due_at, relayed_at, state)
        SELECT subscription_id, ordering_key, tenant, priority, events[start : start + 199], first_event, last_event,
               outbox_ms(moment), outbox_ms(moment),
               CASE WHEN ordering_key IS NULL THEN 'ready'
                    WHEN start > 1 OR run > 1 THEN 'blocked'
                    WHEN (SELECT true FROM outbox_jobs j
                          WHERE j.ordering_key = groups.ordering_key COLLATE "default"
                            AND j.subscription_id BETWEEN groups.subscription_id AND groups.subscription_id
                          ORDER BY j.subscription_id DESC, j.id DESC LIMIT 1) THEN 'blocked'
                    ELSE 'ready' END
        FROM groups, generate_series(1, cardinality(events), 200) AS start
        ORDER BY run, start, first_event
        RETURNING id, subscription_id, tenant, priority, state
    ), turns AS (
        INSERT INTO outbox_turns (subscription_id, tenant, priority, due_at, first_due)
        SELECT subscription_id, tenant, priority, outbox_ms(clock_timestamp()), outbox_ms(moment) FROM made
        WHERE state = 'ready' AND (tenant <> '' OR priority <> 0) GROUP BY 1, 2, 3 ORDER BY min(id)
    )
    SELECT (SELECT sum(cardinality(events)) FROM by_type),
           ARRAY(SELECT DISTINCT subscription_id FROM made),
           ARRAY(SELECT unnest(events) FROM by_type WHERE has_dead)
    INTO relayed, subscriptions, unhandled_events;

    IF to_hold <> '{}' THEN
        PERFORM outbox_hold_jobs(event) FROM unnest(to_hold) AS event;
    END IF;
    IF unhandled_events <> '{}' THEN
        WITH explained AS (
            UPDATE outbox_events SET last_error = coalesce(
                (SELECT reserved.unhandled || substr(event_type, length(prefix) + 1)
                 FROM outbox_reserved_types reserved WHERE starts_with(event_type, prefix)),
                'no handler subscribes to "' || event_type || '"')
            WHERE id = ANY (unhandled_events) AND status || '' = 'dead'
            RETURNING event_type::text
        )
        SELECT array_agg(DISTINCT event_type) INTO unhandled FROM explained;
    END IF;
    PERFORM outbox_announce(sender, subscriptions);
END
$$;

-- Moves the relay's low watermark `since` forward, so that the relay skips the index entries which an
-- old snapshot keeps alive. An event is stamped only after its transaction has locked the table. So
-- once all the `writers` seen at a `mark` have ended, no event stamped before the mark can still appear.
CREATE FUNCTION outbox_v2_relay_watermark(INOUT since float8, INOUT mark float8, INOUT writers text[])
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
