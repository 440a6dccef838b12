
-- The steps by which `outbox_v2_relay` makes jobs of the events that it has picked. They run under its settings.

-- The new jobs of one subscription that may share chunks. A key's are in order, and so are its runs.
CREATE TYPE outbox_v2_group AS (
    subscription_id bigint, ordering_key text, tenant text, priority smallint, run bigint, events bigint[],
    first_event bigint, last_event bigint);

-- Marks the events as relayed, and groups their jobs. `matched_types` and `matched_subscriptions` are the
-- routes that patterns add. A key whose events differ in tenant or priority has no `run` yet.
CREATE FUNCTION outbox_v2_mark_relayed(
    picked tid[], moment timestamptz, matched_types text[], matched_subscriptions bigint[],
    OUT relayed bigint, OUT groups outbox_v2_group[], OUT unhandled_events bigint[]
) LANGUAGE plpgsql
AS $$
BEGIN
    WITH routes AS (
        SELECT r.event_type, r.subscription_id, s.ordered
        FROM (SELECT event_type, subscription_id FROM outbox_routes
              UNION ALL SELECT * FROM unnest(matched_types, matched_subscriptions)) AS r
        JOIN outbox_subscriptions s ON s.id = r.subscription_id
    ), marked AS (
        -- The relay sets `last_error` later. Setting it here would fire `outbox_protocol_1_relay`.
        UPDATE outbox_events SET
            processed_at = moment,
            status = CASE WHEN allow_unhandled OR event_type IN (SELECT event_type FROM routes)
                          THEN 'dispatched' ELSE 'dead' END
        WHERE ctid = ANY (picked)
        RETURNING id, event_type, ordering_key COLLATE "C", status, greatest(available_at, created_at) AS due,
                  coalesce(tenant, '') COLLATE "C" AS tenant, coalesce(priority, 0)::smallint AS priority
    ), by_type AS (
        SELECT event_type COLLATE "C" AS event_type, tenant, priority, array_agg(id) AS events,
               min(id) AS first_event, max(id) AS last_event, bool_or(status = 'dead') AS has_dead
        FROM marked GROUP BY 1, 2, 3
    )
    SELECT (SELECT sum(cardinality(events)) FROM by_type),
           ARRAY(SELECT (subscription_id, NULL, tenant, priority, 1, events, first_event, last_event)::outbox_v2_group
                 FROM by_type JOIN routes USING (event_type) WHERE NOT ordered
                 UNION ALL
                 SELECT (subscription_id, ordering_key, min(tenant), min(priority),
                         CASE WHEN min(tenant) = max(tenant) AND min(priority) = max(priority) THEN 1 END,
                         array_agg(id ORDER BY due, id), min(id), max(id))::outbox_v2_group
                 FROM marked JOIN routes USING (event_type)
                 WHERE ordered AND EXISTS (SELECT FROM routes WHERE ordered)
                 GROUP BY subscription_id, ordering_key),
           ARRAY(SELECT unnest(events) FROM by_type WHERE has_dead)
    INTO relayed, groups, unhandled_events;
END
$$;

-- Cuts a key's jobs into runs, wherever their tenant or priority changes. Jobs without a key are only regrouped.
CREATE FUNCTION outbox_v2_cut_runs(groups outbox_v2_group[]) RETURNS outbox_v2_group[] LANGUAGE plpgsql
AS $$
BEGIN
    RETURN ARRAY(
        WITH jobs AS (
            SELECT g.subscription_id, g.ordering_key COLLATE "C" AS ordering_key, member.id, member.place, event.*
            FROM unnest(groups) AS g, unnest(g.events) WITH ORDINALITY AS member (id, place), LATERAL (
                SELECT coalesce(e.tenant, '') COLLATE "C" AS tenant, coalesce(e.priority, 0)::smallint AS priority
                FROM outbox_events e WHERE e.id = member.id OFFSET 0) AS event
            WHERE g.run IS NULL
        ), steps AS (
            SELECT *, (tenant, priority) IS DISTINCT FROM (lag(tenant) OVER of_key, lag(priority) OVER of_key)
                      AS begins_run
            FROM jobs WINDOW of_key AS (PARTITION BY subscription_id, ordering_key ORDER BY place)
        ), runs AS (
            SELECT *, CASE WHEN ordering_key IS NULL THEN 1 ELSE count(*) FILTER (WHERE begins_run) OVER of_key END AS run
            FROM steps WINDOW of_key AS (PARTITION BY subscription_id, ordering_key ORDER BY place)
        )
        SELECT g FROM unnest(groups) AS g WHERE g.run IS NOT NULL
        UNION ALL
        SELECT (subscription_id, ordering_key, tenant, priority, run, array_agg(id ORDER BY place), min(id), max(id))
               ::outbox_v2_group
        FROM runs GROUP BY subscription_id, ordering_key, tenant, priority, run);
END
$$;

-- What the relay's own worker can start at once, as `DirectClaim` has it in the engine's `queue/claim.rs`.
CREATE TYPE outbox_v2_direct_claim AS (
    worker bigint, generation bigint, jobs bigint, transactions bigint, subscriptions bigint[], transactional bigint[]);

-- Stores the groups as chunks. Those of the `granted` subscriptions that would be ready are made as running, unless their
-- tenant is paused, and returned in `claimed` as JSON. `waiting` has the subscriptions of those that are ready.
CREATE FUNCTION outbox_v2_add_chunks(
    groups outbox_v2_group[], at_ms bigint, claim outbox_v2_direct_claim, granted bigint[],
    OUT waiting bigint[], OUT claimed json, OUT claimed_events bigint[]
) LANGUAGE plpgsql
AS $$
BEGIN
    WITH made AS (
        INSERT INTO outbox_jobs (subscription_id, ordering_key, tenant, priority, events, first_event, last_event,
                                 due_at, relayed_at, state, owner, generation)
        SELECT subscription_id, ordering_key, tenant, priority, events, first_event, last_event, at_ms, at_ms, state,
               CASE state WHEN 'running' THEN claim.worker END, CASE state WHEN 'running' THEN claim.generation END
        FROM (SELECT g.subscription_id, g.ordering_key, g.tenant, g.priority, g.events[start : start + 199],
                     g.first_event, g.last_event,
                     CASE WHEN g.ordering_key IS NOT NULL AND (start > 1 OR g.run > 1 OR (
                                   SELECT true FROM outbox_jobs j
                                   WHERE j.ordering_key = g.ordering_key
                                     AND j.subscription_id BETWEEN g.subscription_id AND g.subscription_id
                                   ORDER BY j.subscription_id DESC, j.id DESC LIMIT 1)) THEN 'blocked'
                          -- Jobs that run one after the other are left for a claim to cut.
                          WHEN g.subscription_id = ANY (granted)
                               AND (cardinality(g.events) = 1
                                    OR g.ordering_key IS NULL AND g.subscription_id <> ALL (claim.transactional))
                               AND (SELECT true FROM outbox_paused_tenants p
                                    WHERE p.tenant = g.tenant AND p.subscription_id IN (0, g.subscription_id)
                                    LIMIT 1) IS NULL
                          THEN 'running'
                          ELSE 'ready' END AS state
              FROM unnest(groups) AS g, generate_series(1, cardinality(g.events), 200) AS start
              ORDER BY g.run, start, g.first_event) AS chunks
        RETURNING id, subscription_id, ordering_key, tenant, priority, state, events
    ), turns AS (
        INSERT INTO outbox_turns (subscription_id, tenant, priority, due_at, first_due)
        SELECT subscription_id, tenant, priority, outbox_ms(clock_timestamp()), at_ms FROM made
        WHERE state = 'ready' AND (tenant <> '' OR priority <> 0) GROUP BY 1, 2, 3 ORDER BY min(id)
    )
    SELECT array_agg(DISTINCT subscription_id) FILTER (WHERE state = 'ready'),
           json_agg(json_build_array(subscription_id, id, events, ordering_key IS NOT NULL, tenant, priority))
               FILTER (WHERE state = 'running'),
           ARRAY(SELECT unnest(events) FROM made WHERE state = 'running')
    INTO waiting, claimed, claimed_events FROM made;
END
$$;
