
-- Whoever could use the jobs and the relay of version 1 can use all that this version adds.
DO $$
DECLARE
    granted record;
    object text;
BEGIN
    FOR granted IN
        SELECT privilege_type, coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC') AS role
        FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
        WHERE oid = 'outbox_jobs'::regclass AND privilege_type IN ('SELECT', 'INSERT', 'UPDATE', 'DELETE')
    LOOP
        EXECUTE format('GRANT %s ON outbox_handler_names, outbox_handler_services, outbox_held_routes, '
                       'outbox_held_handlers, outbox_protocol_2_handlers, outbox_paused_by_operator, '
                       'outbox_reactions, outbox_active_reactions, outbox_deaths, '
                       'outbox_erasures, outbox_streaks, outbox_migration_rows, '
                       'outbox_paused_tenants, outbox_turns, outbox_v2_direct_terms, '
                       'outbox_debounces, outbox_dedupe_expiries, outbox_sources, '
                       'outbox_failures, outbox_handler_activity, '
                       'outbox_instances, outbox_instance_events, outbox_instance_jobs, '
                       'outbox_reserved_types TO %s', granted.privilege_type, granted.role);
    END LOOP;
    FOR granted IN
        SELECT coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC') AS role
        FROM pg_proc, aclexplode(coalesce(proacl, acldefault('f', proowner)))
        WHERE oid IN ('outbox_relay(bigint, integer, float8)'::regprocedure,
                      'outbox_erase(text, text, bigint[])'::regprocedure)
    LOOP
        FOREACH object IN ARRAY ARRAY[
            'outbox_v2_relay', 'outbox_v2_relay_watermark', 'outbox_v2_offer', 'outbox_v2_claim',
            'outbox_v2_first_due', 'outbox_v2_load', 'outbox_v2_settle', 'outbox_v2_finish',
            'outbox_v2_lock_registry', 'outbox_v2_lock_routes', 'outbox_v2_lock_revival',
            'outbox_v2_lock_keys', 'outbox_v2_chunks_near', 'outbox_v2_remove_jobs', 'outbox_sequences_behind',
            'outbox_v2_mark_relayed', 'outbox_v2_cut_runs', 'outbox_v2_add_chunks',
            'outbox_v2_grant_directly', 'outbox_v2_describe_claim', 'outbox_v2_hand_over',
            'outbox_v2_debounce', 'outbox_v2_join_bursts',
            'outbox_v2_cut', 'outbox_v2_add_plain_turn', 'outbox_v2_first_turn', 'outbox_v2_allow_tenant',
            'outbox_v2_take_turns', 'outbox_v2_pick_chosen', 'outbox_v2_survey',
            'outbox_v2_lock_instance', 'outbox_require_protocol', 'outbox_hold_jobs']
        LOOP
            EXECUTE format('GRANT EXECUTE ON ROUTINE %I TO %s', object, granted.role);
        END LOOP;
    END LOOP;
END $$;

SELECT set_config('search_path', current_setting('outbox.callers_search_path'), true);
