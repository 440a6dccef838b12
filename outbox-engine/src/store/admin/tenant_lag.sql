-- The lag of the handler $1, which limits its tenants. A tenant that has all the calls that it may have
-- does not wait for a worker. Nor does one whose turn has just come: its backlog is old, but moving.
WITH own AS (
    SELECT o.id, o.tenant_concurrency FROM outbox_subscriptions s
    JOIN outbox_subscriptions o ON s.id IN (o.id, o.successor_id) WHERE s.handler_id = $1
), by_tenant AS (
    SELECT subscription_id, tenant, min(first_due) AS first_due, min(turn) AS turn, sum(calls) AS calls
    FROM (SELECT subscription_id, tenant, min(due_at) FILTER (WHERE state <> 'running') AS first_due,
                 CAST(NULL AS bigint) AS turn,
                 count(*) FILTER (WHERE state = 'running' AND call IS NULL)
                 + count(DISTINCT owner || ' ' || call) FILTER (WHERE state = 'running') AS calls
          FROM outbox_jobs
          WHERE state IN ('ready', 'suspect', 'running') AND subscription_id IN (SELECT id FROM own)
          GROUP BY 1, 2
          UNION ALL
          SELECT subscription_id, tenant, NULL, min(due_at), 0 FROM outbox_turns
          WHERE subscription_id IN (SELECT id FROM own) GROUP BY 1, 2) AS parts
    GROUP BY 1, 2
)
SELECT coalesce(max({now} - CASE WHEN turn > first_due THEN turn ELSE first_due END), 0)
FROM by_tenant t JOIN own ON own.id = t.subscription_id
WHERE NOT {tenant_paused:t} AND (tenant_concurrency IS NULL OR calls < tenant_concurrency)
