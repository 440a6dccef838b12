
-- The jobs that `outbox_v2_relay` makes as its own worker's. These functions run under its settings.

-- Each subscription's `policy`, as the worker is told it. One that has a limit or a pause is not
-- `unrestricted`, and is left to `outbox_v2_claim`.
CREATE VIEW outbox_v2_direct_terms AS
SELECT id, json_build_array(id, attempts, backoff_ms, backoff_list, timeout_ms) AS policy,
       NOT paused AND queue <> ALL (ARRAY(SELECT queue FROM outbox_paused_queues))
           AND coalesce(concurrency, rate_step_ns, tenant_concurrency, tenant_rate_step_ns) IS NULL AS unrestricted
FROM outbox_subscriptions;

-- The subscriptions whose new jobs that worker gets. There are none unless it has room for all of those jobs.
CREATE FUNCTION outbox_v2_grant_directly(
    claim outbox_v2_direct_claim, groups outbox_v2_group[], OUT granted bigint[], OUT policies json
) LANGUAGE plpgsql
AS $$
BEGIN
    SELECT array_agg(s.id), json_agg(s.policy)
    INTO granted, policies
    FROM unnest(groups) AS g, LATERAL (SELECT * FROM outbox_v2_direct_terms WHERE id = g.subscription_id OFFSET 0) AS s
    WHERE g.subscription_id = ANY (claim.subscriptions) AND s.unrestricted
    HAVING sum(cardinality(g.events)) <= claim.jobs
       AND count(*) FILTER (WHERE s.id = ANY (claim.transactional)) <= claim.transactions
       -- A worker that is leaving waits for this lock, and so hands these jobs back too.
       AND EXISTS (SELECT FROM outbox_workers WHERE id = claim.worker FOR KEY SHARE SKIP LOCKED);
END
$$;

-- What the worker is told, as `store/postgres/direct_claim.rs` reads it.
CREATE FUNCTION outbox_v2_describe_claim(
    moment timestamptz, policies json, chunks json, events bigint[], with_details boolean
) RETURNS text LANGUAGE plpgsql
AS $$
BEGIN
    RETURN (SELECT json_build_array(outbox_ms(moment), policies, chunks, coalesce(json_agg(event), '[]'))
            FROM outbox_v2_load(events, 1024, with_details) AS event);
END
$$;

-- Relays a lone event if the worker can start all of its jobs, and otherwise returns NULL and changes nothing.
-- It makes the same rows as `fan_out.sql`, whose plans take longer to start than one event takes to relay.
CREATE FUNCTION outbox_v2_hand_over(
    place tid, moment timestamptz, keep_order boolean, claim outbox_v2_direct_claim, with_details boolean
) RETURNS text LANGUAGE plpgsql
AS $$
DECLARE
    granted bigint[];
    in_order bigint[];
    policies json;
    event record;
    chunks json;
BEGIN
    -- First, as a pause may come while it waits for these locks.
    IF keep_order THEN
        in_order := ARRAY(
            SELECT r.subscription_id
            FROM outbox_events e,
                 LATERAL (SELECT subscription_id FROM outbox_routes WHERE event_type = e.event_type OFFSET 0) AS r
            WHERE e.ctid = place AND e.ordering_key || '' IS NOT NULL
              AND (SELECT ordered FROM outbox_subscriptions WHERE id = r.subscription_id));
        PERFORM outbox_v2_lock_keys(in_order);
    END IF;
    SELECT array_agg(s.id), json_agg(s.policy) INTO granted, policies
    FROM outbox_events e,
         LATERAL (SELECT subscription_id FROM outbox_routes WHERE event_type = e.event_type OFFSET 0) AS r,
         LATERAL (SELECT * FROM outbox_v2_direct_terms WHERE id = r.subscription_id OFFSET 0) AS s
    WHERE e.ctid = place
    HAVING bool_and(s.id = ANY (claim.subscriptions) AND s.unrestricted
                    AND (SELECT true FROM outbox_paused_tenants
                         WHERE tenant = e.tenant AND subscription_id IN (0, s.id) LIMIT 1) IS NULL
                    AND CASE WHEN s.id = ANY (in_order) THEN (
                            SELECT true FROM outbox_jobs j
                            WHERE j.ordering_key = e.ordering_key AND j.subscription_id BETWEEN s.id AND s.id
                            ORDER BY j.subscription_id DESC, j.id DESC LIMIT 1) END IS NULL)
       AND count(*) <= claim.jobs
       AND count(*) FILTER (WHERE s.id = ANY (claim.transactional)) <= claim.transactions
       AND EXISTS (SELECT FROM outbox_workers WHERE id = claim.worker FOR KEY SHARE SKIP LOCKED);
    IF granted IS NULL THEN
        RETURN NULL;
    END IF;

    UPDATE outbox_events SET processed_at = moment, status = 'dispatched' WHERE ctid = place
    RETURNING id, ordering_key, coalesce(tenant, '') AS tenant, coalesce(priority, 0) AS priority INTO event;
    WITH made AS (
        INSERT INTO outbox_jobs (subscription_id, ordering_key, tenant, priority, events, first_event, last_event,
                                 due_at, relayed_at, state, owner, generation)
        SELECT s.id, CASE WHEN s.id = ANY (in_order) THEN event.ordering_key END, event.tenant, event.priority,
               ARRAY[event.id], event.id, event.id, outbox_ms(moment), outbox_ms(moment),
               'running', claim.worker, claim.generation
        FROM unnest(granted) AS s (id)
        RETURNING subscription_id, id, events, ordering_key, tenant, priority
    )
    SELECT json_agg(json_build_array(subscription_id, id, events, ordering_key IS NOT NULL, tenant, priority))
    INTO chunks FROM made;
    RETURN outbox_v2_describe_claim(moment, policies, chunks, ARRAY[event.id], with_details);
END
$$;
