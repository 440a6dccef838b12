-- What this version adds goes beside the tables of version 1, wherever they are on the search path.
SELECT set_config('outbox.callers_search_path', current_setting('search_path'), true),
       set_config('search_path', relnamespace::regnamespace::text, true)
FROM pg_class WHERE oid = 'outbox_jobs'::regclass;
