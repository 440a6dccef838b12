-- Money is stored in whole cents, because SQLite has no exact decimal type.
CREATE TABLE IF NOT EXISTS transactions (
    id $SERIAL_KEY,
    revision BIGINT NOT NULL,
    category TEXT NOT NULL,
    cents BIGINT NOT NULL,
    description TEXT NOT NULL
);

CREATE TABLE IF NOT EXISTS category_totals (
    category TEXT PRIMARY KEY,
    cents BIGINT NOT NULL
);
