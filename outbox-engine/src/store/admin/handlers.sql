-- Every handler, and each retired one that still has jobs. $1 lists the live workers, and $2 joins the
-- names of services.
SELECT handler_id AS id, queue, service, retired, sink, process,
       (SELECT string_agg(u.service, $2 ORDER BY u.service) FROM outbox_handler_services u
        WHERE subscription_id = s.id AND u.service <> s.service) AS shared_with,
       hold.subscription_id IS NOT NULL AND paused
           OR s.id IN (SELECT subscription_id FROM outbox_held_routes) AS waits_for_upgrade,
       tenant_concurrency, tenant_rate_step_ns,
       missing_since IS NOT NULL AS missing, s.id IN (SELECT id FROM outbox_paused_by_operator) AS paused,
       schedule || ' ' || time_zone AS schedule,
       (SELECT min(coalesce(t.handler_id, target)) FROM outbox_reactions r
        LEFT JOIN outbox_handler_ids n ON n.name = target LEFT JOIN outbox_subscriptions t ON t.id = n.subscription_id
        WHERE r.subscription_id = s.id) AS on_dead,
       s.id IN (SELECT subscription_id FROM outbox_reactions WHERE discards) AS discards,
       (SELECT string_agg(event_type, ',') FROM outbox_reactions WHERE subscription_id = s.id) AS reaction_types,
       (SELECT coalesce(string_agg(event_type, ',' ORDER BY event_type), '') FROM {all_routes} AS r
        WHERE subscription_id = s.id AND NOT dropped AND event_type NOT LIKE 'outbox:process:%') AS event_type,
       (SELECT count(DISTINCT worker_id) FROM outbox_worker_handlers
        WHERE subscription_id = s.id AND serves AND worker_id IN (SELECT value FROM {each:$1})) AS workers,
       CAST(coalesce(backlog, 0) AS bigint) AS backlog, CAST(coalesce(retrying, 0) AS bigint) AS retrying,
       CAST(coalesce(blocked, 0) AS bigint) AS blocked, CAST(coalesce(parked, 0) AS bigint) AS parked,
       CAST(coalesce(CASE WHEN hold.subscription_id IS NOT NULL AND paused THEN backlog ELSE held END, 0)
            AS bigint) AS held,
       CAST(coalesce(dead, 0) AS bigint) AS dead,
       CAST(coalesce(paused_backlog, 0) AS bigint) AS paused_backlog,
       CAST(coalesce(paused_retrying, 0) AS bigint) AS paused_retrying,
       coalesce(of_tenants, 0) > 0 AS has_tenants,
       coalesce(tenant_concurrency, tenant_rate_step_ns) IS NOT NULL AS limits_tenants,
       CASE WHEN first_ready < {now} THEN {now} - first_ready ELSE 0 END AS lag_ms,
       -- A retry moves a job's due time, so its age is that of its event.
       {now} - coalesce((SELECT {ms:processed_at} FROM outbox_events
                         WHERE id = first_event AND {ms:processed_at} < first_due), first_due) AS oldest_ms
FROM outbox_subscriptions s LEFT JOIN (
    SELECT coalesce(successor_id, o.id) AS successor,
           sum(jobs) FILTER (WHERE state NOT IN ('dead', 'missing')) AS backlog,
           sum(retrying) FILTER (WHERE state NOT IN ('dead', 'missing')) AS retrying,
           sum(jobs) FILTER (WHERE state = 'blocked') AS blocked,
           sum(jobs) FILTER (WHERE state = 'parked') AS parked,
           sum(jobs) FILTER (WHERE state = 'held') AS held,
           sum(jobs) FILTER (WHERE state IN ('dead', 'missing')) AS dead,
           sum(paused_jobs) FILTER (WHERE state NOT IN ('dead', 'missing', 'running')) AS paused_backlog,
           sum(paused_retrying) FILTER (WHERE state NOT IN ('dead', 'missing')) AS paused_retrying,
           sum(of_tenants) AS of_tenants,
           min(first_due) FILTER (WHERE state IN ('ready', 'suspect')) AS first_ready,
           min(first_due) FILTER (WHERE state NOT IN ('dead', 'missing')) AS first_due,
           min(first_event) FILTER (WHERE state NOT IN ('dead', 'missing')) AS first_event
    FROM (SELECT subscription_id, state, sum(size) AS jobs, sum(size) FILTER (WHERE attempts > 0) AS retrying,
                 count(*) FILTER (WHERE tenant <> '') AS of_tenants,
                 sum(size) FILTER (WHERE {tenant_paused:j}) AS paused_jobs,
                 sum(size) FILTER (WHERE attempts > 0 AND {tenant_paused:j}) AS paused_retrying,
                 min(due_at) FILTER (WHERE NOT {tenant_paused:j}) AS first_due,
                 min(first_event) FILTER (WHERE replay IS NULL AND NOT {tenant_paused:j}) AS first_event
          FROM outbox_jobs j GROUP BY subscription_id, state) AS by_state
    JOIN outbox_subscriptions o ON o.id = subscription_id
    GROUP BY 1
) AS totals ON successor = s.id
LEFT JOIN outbox_held_handlers hold ON hold.subscription_id = s.id
WHERE NOT retired OR successor IS NOT NULL
ORDER BY handler_id
