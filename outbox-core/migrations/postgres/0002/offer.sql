
-- Marks for Redis those of the first `breadth` due chunks of each subscription that are not on offer.
-- Once one offer is older than `again_ms`, all of that subscription's are made `afresh`, to replace
-- what Redis holds. The last row has no chunk, and tells when the first chunk is due. A subscription that
-- takes turns is claimed straight from SQL, so a few offers do, to tell workers of that.
CREATE FUNCTION outbox_v2_offer(breadth integer, again_ms bigint, since bigint)
RETURNS TABLE (
    subscription bigint, chunk bigint, jobs bigint, afresh boolean, first_due bigint, at_ms bigint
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
            ORDER BY due_at, id
            LIMIT coalesce((SELECT 8 FROM outbox_turns
                            WHERE subscription_id = s.id AND subscription_id <> 0
                              AND priority = ANY ('{1, 0, -1}') AND due_at >= at_ms - 2000 LIMIT 1), breadth)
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
