
-- Takes every lock that the changes below need, or none. A request for a lock makes later publishers
-- queue behind it, so each try is short, and the queue drains between tries.
DO $$
DECLARE
    callers_timeout text := current_setting('lock_timeout');
    give_up_at timestamptz := clock_timestamp() + interval '9 minutes';
    patience_ms integer := 100;
    let_go_at timestamptz;
BEGIN
    -- This lock stops no publisher, and waiting for it makes autovacuum give way.
    LOCK TABLE outbox_events, outbox_jobs IN SHARE UPDATE EXCLUSIVE MODE;
    <<trying>>
    LOOP
        BEGIN
            SET LOCAL lock_timeout = '2s';
            PERFORM outbox_lock_registry();
            PERFORM outbox_lock_order();
            -- Publishers end first, while workers go on: a handler that has published needs the jobs.
            PERFORM set_config('lock_timeout', patience_ms::text, true);
            LOCK TABLE outbox_events IN EXCLUSIVE MODE;

            -- What is left are workers' statements. They are short, but lock these in no common order.
            SET LOCAL lock_timeout = '50ms';
            let_go_at := clock_timestamp() + interval '150 ms';
            LOOP
                BEGIN
                    LOCK TABLE outbox_migrations, outbox_handler_names, outbox_workers, outbox_routes,
                               outbox_subscriptions, outbox_jobs, outbox_events;
                    EXIT trying;
                EXCEPTION WHEN lock_not_available THEN
                    IF clock_timestamp() > let_go_at THEN
                        RAISE;
                    END IF;
                END;
            END LOOP;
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
