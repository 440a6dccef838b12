
ALTER TABLE outbox_events ADD COLUMN origin TEXT;

CREATE TABLE outbox_sources (
    name       TEXT NOT NULL,
    service    TEXT NOT NULL,
    lag        INTEGER,
    moved_at   INTEGER NOT NULL,
    expires_at INTEGER NOT NULL,
    PRIMARY KEY (name, service)
) WITHOUT ROWID;
