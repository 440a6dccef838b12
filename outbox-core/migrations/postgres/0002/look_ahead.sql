
-- Reading ahead of the relay, for the engine's `queue/look_ahead.rs`.

-- Groups up to `breadth` due events: the first after a position, or with `from_end` the last. Times are
-- in microseconds since 1970.
CREATE FUNCTION outbox_v2_survey(after_us bigint, after_id bigint, breadth bigint, from_end boolean)
RETURNS TABLE (
    group_type text, group_tenant text, group_priority bigint, events bigint[], last_due_us bigint, now_us bigint
) LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan SET lock_timeout = 5000
-- Hashing is quicker than sorting here, and keeps each group's events in the order of the scan.
SET enable_sort = off SET work_mem = '64MB'
AS $$
DECLARE
    moment timestamptz := clock_timestamp();
    after_due timestamptz := timestamptz 'epoch' + after_us * interval '1 us';
    before_last record;
BEGIN
    IF from_end THEN
        SELECT greatest(available_at, created_at) AS due, id INTO before_last FROM outbox_events
        WHERE status = 'pending' AND greatest(available_at, created_at) BETWEEN after_due AND moment
        ORDER BY greatest(available_at, created_at) DESC, id DESC OFFSET breadth LIMIT 1;
        after_due := coalesce(before_last.due, after_due);
        after_id := coalesce(before_last.id, after_id);
    END IF;
    RETURN QUERY
    SELECT event_type::text, coalesce(tenant, '')::text, coalesce(priority, 0)::bigint, array_agg(id),
           (date_part('epoch', max(due)) * 1000000)::bigint, (date_part('epoch', moment) * 1000000)::bigint
    FROM (SELECT event_type, tenant, priority, id, greatest(available_at, created_at) AS due FROM outbox_events
          WHERE status = 'pending' AND (greatest(available_at, created_at), id) > (after_due, after_id)
            AND greatest(available_at, created_at) <= moment
          ORDER BY greatest(available_at, created_at), id LIMIT breadth) AS pending
    GROUP BY 1, 2, 3;
END
$$;

-- Locks those of the `chosen` events that are still pending and due. With `keep_order`, it leaves out each
-- that would overtake a pending event of its key, and those whose key has too many events to check.
CREATE FUNCTION outbox_v2_pick_chosen(chosen bigint[], moment timestamptz, keep_order boolean)
RETURNS tid[] LANGUAGE plpgsql
AS $$
DECLARE
    picked tid[] := ARRAY(
        SELECT ctid FROM outbox_events
        WHERE id = ANY (chosen) AND status || '' = 'pending' AND greatest(available_at, created_at) <= moment
        FOR UPDATE SKIP LOCKED);
    keys text[];
    history bigint;
BEGIN
    IF NOT keep_order THEN
        RETURN picked;
    END IF;
    keys := ARRAY(SELECT DISTINCT ordering_key::text FROM outbox_events
                  WHERE ctid = ANY (picked) AND ordering_key || '' IS NOT NULL);
    history := 50000 / (cardinality(keys) + 1);
    RETURN ARRAY(
        SELECT ctid FROM outbox_events WHERE ctid = ANY (picked) AND ordering_key IS NULL
        UNION ALL
        SELECT place FROM unnest(keys) AS key, LATERAL (
            SELECT place, is_pending, count(*) OVER () AS seen,
                   bool_and(NOT is_pending OR place IN (SELECT unnest(picked))) OVER (ORDER BY due, id) AS unbroken
            FROM (SELECT ctid AS place, id, status = 'pending' AS is_pending,
                         greatest(available_at, created_at) AS due
                  FROM outbox_events WHERE ordering_key = key LIMIT history + 1) AS of_key
        ) AS checked
        WHERE is_pending AND unbroken AND seen <= history);
END
$$;
