-- What follows from a change of handlers, as seen by worker $1 of service $2. $3 is the missing-handler
-- grace and $4 how long a handler may be missing, in milliseconds. $7 is this worker's protocol.
WITH mine AS (
    SELECT subscription_id, event_type, version, serves FROM outbox_worker_handlers WHERE worker_id = $1
), unattended AS (
    SELECT id, queue, handler_id, absent_since, missing_since, retired FROM outbox_subscriptions s
    WHERE service = $2 AND served
      AND NOT EXISTS (SELECT 1 FROM outbox_worker_handlers WHERE subscription_id = s.id)
)
SELECT 'absent' AS task, id, 0 AS number, queue AS name, handler_id FROM unattended WHERE absent_since IS NULL
UNION ALL
SELECT 'missing', id, 0, queue, handler_id FROM unattended u
WHERE absent_since <= {now} - $3 AND (missing_since IS NULL AND NOT retired OR EXISTS (
    SELECT 1 FROM outbox_jobs
    WHERE subscription_id = u.id AND state IN ('ready', 'suspect', 'blocked', 'parked')))
UNION ALL
SELECT 'abandoned', id, 0, queue, handler_id FROM unattended WHERE missing_since <= {now} - $4 AND NOT retired
UNION ALL
SELECT 'returned', id, 0, '', '' FROM outbox_subscriptions s
WHERE id IN (SELECT subscription_id FROM mine) AND (absent_since IS NOT NULL OR EXISTS (
    SELECT 1 FROM outbox_jobs WHERE state = 'missing' AND subscription_id = s.id))
UNION ALL
SELECT 'held', id, 0, '', '' FROM outbox_subscriptions s
WHERE id IN (SELECT subscription_id FROM mine) AND NOT EXISTS (SELECT 1 FROM outbox_workers WHERE protocol < $7)
  AND (id IN (SELECT subscription_id FROM outbox_held_routes)
       OR EXISTS (SELECT 1 FROM outbox_jobs WHERE state = 'held' AND subscription_id = s.id))
UNION ALL
SELECT 'held handler', subscription_id, 0, '', '' FROM outbox_held_handlers
WHERE subscription_id IN (SELECT subscription_id FROM mine)
  AND NOT EXISTS (SELECT 1 FROM outbox_workers WHERE protocol < $7)
UNION ALL
SELECT 'parked', subscription_id, version, event_type, '' FROM mine WHERE serves AND EXISTS (
    SELECT 1 FROM outbox_jobs
    WHERE state = 'parked' AND subscription_id = mine.subscription_id AND needs = mine.event_type
      AND needs_version <= mine.version)
UNION ALL
-- A reaction that has come to take raw events.
SELECT DISTINCT 'parked', r.subscription_id, mine.version, j.needs, ''
FROM outbox_reactions r JOIN mine ON mine.subscription_id = r.subscription_id AND mine.event_type = r.event_type
JOIN outbox_jobs j ON j.state = 'parked' AND j.subscription_id = r.subscription_id
WHERE serves AND r.event_type = '*' AND j.needs_version <= mine.version
UNION ALL
SELECT 'dropped', subscription_id, 0, event_type, '' FROM outbox_routes r
WHERE dropped AND subscription_id IN (SELECT subscription_id FROM mine) AND NOT EXISTS (
    SELECT 1 FROM outbox_worker_handlers
    WHERE subscription_id = r.subscription_id AND event_type = r.event_type)
UNION ALL
SELECT 'unrouted', subscription_id, 0, needs, ''
FROM (SELECT DISTINCT subscription_id, needs FROM outbox_jobs WHERE state = 'parked') AS j
WHERE NOT EXISTS (
    SELECT 1 FROM {all_routes} AS r
    WHERE r.subscription_id = j.subscription_id AND (r.event_type = j.needs OR {matches:r,j.needs}))
  AND NOT EXISTS (SELECT 1 FROM outbox_reactions r
                  WHERE r.subscription_id = j.subscription_id AND r.event_type IN (j.needs, '*'))
