
-- The functions of protocol 2. Each step of the hot path is one call, so a worker that freezes holds
-- no lock. They pin their plans to indexes, because a queue's statistics are always out of date.

-- Turns one batch of due events into jobs, by the rules of the engine's `queue/fan_out.rs`.
-- `since` is the low watermark: no event that was due before it is pending. It takes the oldest events, or
-- the `chosen` ones if there are any. With a `direct_claim`, a few jobs may be made as that worker's own:
-- they are returned in `claimed`, with their options and their events.
CREATE FUNCTION outbox_v2_relay(
    sender bigint, batch integer, since float8, chosen bigint[],
    direct_claim text DEFAULT '', with_details boolean DEFAULT false,
    OUT relayed bigint, OUT more boolean, OUT subscriptions bigint[], OUT unhandled text[],
    OUT next_in_ms bigint, OUT unsubscribed boolean, OUT keep_order boolean, OUT claimed text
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
    marked record;
    groups outbox_v2_group[];
    claim outbox_v2_direct_claim;
    granted bigint[];
    policies json;
    made record;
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
        -- Usually none was passed over.
        EXIT WHEN held_keys IS NULL AND picked = ARRAY(
            SELECT ctid FROM outbox_events
            WHERE status = 'pending' AND greatest(available_at, created_at) BETWEEN watermark AND moment
            ORDER BY greatest(available_at, created_at), id LIMIT batch);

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

    -- If a crash loses this commit, the events are pending again and nothing else changes.
    SET LOCAL synchronous_commit = off;
    IF direct_claim <> '' THEN
        claim := jsonb_populate_record(claim, direct_claim::jsonb);
        IF cardinality(picked) = 1 AND NOT has_patterns THEN
            claimed := outbox_v2_hand_over(picked[1], moment, keep_order, claim, with_details);
            IF claimed IS NOT NULL THEN
                relayed := 1;
                RETURN;
            END IF;
        END IF;
    END IF;
    marked := outbox_v2_mark_relayed(picked, moment, matched_types, matched_subscriptions);
    relayed := marked.relayed;
    groups := marked.groups;
    IF keep_order THEN
        IF EXISTS (SELECT FROM unnest(groups) WHERE run IS NULL) THEN
            groups := outbox_v2_cut_runs(groups);
        END IF;
        -- Only now, as settling waits for these locks.
        PERFORM outbox_v2_lock_keys(ARRAY(SELECT subscription_id FROM unnest(groups) WHERE ordering_key IS NOT NULL));
    END IF;
    IF relayed <= claim.jobs THEN
        SELECT * INTO granted, policies FROM outbox_v2_grant_directly(claim, groups);
    END IF;
    made := outbox_v2_add_chunks(groups, outbox_ms(moment), claim, granted);
    subscriptions := made.waiting;
    IF made.claimed IS NOT NULL THEN
        claimed := outbox_v2_describe_claim(moment, policies, made.claimed, made.claimed_events, with_details);
    END IF;

    IF to_hold <> '{}' THEN
        PERFORM outbox_hold_jobs(event) FROM unnest(to_hold) AS event;
    END IF;
    IF marked.unhandled_events <> '{}' THEN
        WITH explained AS (
            UPDATE outbox_events SET last_error = coalesce(
                (SELECT reserved.unhandled || substr(event_type, length(prefix) + 1)
                 FROM outbox_reserved_types reserved WHERE starts_with(event_type, prefix)),
                'no handler subscribes to "' || event_type || '"')
            WHERE id = ANY (marked.unhandled_events) AND status || '' = 'dead'
            RETURNING event_type::text
        )
        SELECT array_agg(DISTINCT event_type) INTO unhandled FROM explained;
    END IF;
    IF subscriptions IS NOT NULL THEN
        PERFORM outbox_announce(sender, subscriptions);
    END IF;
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
