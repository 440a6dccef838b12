-- What dead workers have left, as seen by worker $1. $6 is whether to look for orphans.
SELECT 'overdue' AS task, id, lease_ms AS number, '' AS name, '' AS handler_id FROM outbox_workers
WHERE id <> $1 AND seen_at + lease_ms < {now}
UNION ALL
SELECT 'orphans', 0, 0, '', '' WHERE $6 AND EXISTS (
    SELECT 1 FROM outbox_jobs
    WHERE state = 'running' AND owner NOT IN (SELECT id FROM outbox_workers))
UNION ALL
SELECT 'suspects', subscription_id, min(crashes), '', '' FROM outbox_jobs j
WHERE state = 'suspect' AND due_at <= {now} AND subscription_id NOT IN (SELECT id FROM outbox_paused)
  AND NOT {tenant_paused:j}
GROUP BY subscription_id
