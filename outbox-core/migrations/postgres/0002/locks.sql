
-- Takes every lock that the changes below need, or none. A request for a lock makes later publishers
-- queue behind it, so each try is short, and the queue drains between tries.
DO $$
DECLARE
    callers_timeout text := current_setting('lock_timeout');
    give_up_at timestamptz := clock_timestamp() + interval '9 minutes';
    patience_ms integer := 100;
BEGIN
    -- This lock stops no publisher, and waiting for it makes autovacuum give way.
    LOCK TABLE outbox_events IN SHARE UPDATE EXCLUSIVE MODE;
    LOOP
        BEGIN
            SET LOCAL lock_timeout = '2s';
            PERFORM outbox_lock_registry();
            SET LOCAL lock_timeout = '100ms';
            LOCK TABLE outbox_migrations, outbox_handler_names, outbox_workers, outbox_routes,
                       outbox_subscriptions;
            PERFORM set_config('lock_timeout', patience_ms::text, true);
            LOCK TABLE outbox_events;
            EXIT;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            IF clock_timestamp() > give_up_at THEN
                RAISE 'other transactions kept the outbox''s tables in use for nine minutes: '
                      'end the long ones, which `doctor` names, and migrate again';
            END IF;
        END;
        PERFORM pg_sleep(patience_ms / 1000.0 * (1 + random()));
        patience_ms := least(patience_ms + 100, 500);
    END LOOP;
    PERFORM set_config('lock_timeout', callers_timeout, true);
END $$;
