CREATE TABLE IF NOT EXISTS budgets (
    category TEXT PRIMARY KEY,
    limit_cents BIGINT NOT NULL
);
