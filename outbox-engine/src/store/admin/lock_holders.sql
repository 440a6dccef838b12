-- The transactions that hold up the outbox's statements now. It takes no lock on the outbox's tables.
WITH ours AS (
    SELECT * FROM pg_locks
    WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND (relation IN (SELECT oid FROM pg_class WHERE starts_with(relname, 'outbox_') AND relkind = 'r'
                        AND relnamespace = (SELECT relnamespace FROM pg_class
                                            WHERE oid = to_regclass('outbox_jobs')))
           OR locktype = 'advisory' AND classid = to_regclass('outbox_jobs') AND objsubid = 2)
), waiting AS (
    -- Whoever waits for a row holds a lock of the type 'tuple' meanwhile.
    SELECT DISTINCT pid FROM ours WHERE NOT granted OR locktype = 'tuple'
), holding AS (
    SELECT pid, virtualtransaction, 1 AS rank, 'the table ' || relation::regclass AS what FROM ours
    WHERE granted AND locktype = 'relation'
      AND mode IN ('ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock')
    UNION ALL
    SELECT pid, virtualtransaction, 2, 'one of the outbox''s advisory locks' FROM ours
    WHERE granted AND locktype = 'advisory' AND mode = 'ExclusiveLock'
    UNION ALL
    SELECT pid, virtualtransaction, 3, 'a lock that statements on the outbox wait for' FROM pg_locks
    WHERE locktype = 'virtualxid' AND granted AND pid IN (SELECT unnest(pg_blocking_pids(pid)) FROM waiting)
)
SELECT DISTINCT ON (virtualtransaction) virtualtransaction AS transaction, pid, what,
       concat_ws(' ', usename, nullif(application_name, '')) AS name,
       rank = 1 AS has_table, coalesce(state = 'active', FALSE) AS is_busy,
       EXISTS (SELECT FROM ours WHERE locktype = 'relation' AND mode = 'AccessExclusiveLock') AS stops_reads
FROM holding LEFT JOIN pg_stat_activity USING (pid)
WHERE rank = 1 OR pid IS NULL OR pid NOT IN (SELECT pid FROM waiting WHERE pid IS NOT NULL)
ORDER BY virtualtransaction, rank, what LIMIT 10
