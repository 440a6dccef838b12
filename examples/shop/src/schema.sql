CREATE TABLE IF NOT EXISTS products (
    tenant TEXT NOT NULL,
    sku TEXT NOT NULL,
    cents BIGINT NOT NULL,
    available BIGINT NOT NULL CHECK (available >= 0),
    hold_seconds BIGINT NOT NULL,
    PRIMARY KEY (tenant, sku)
);

CREATE TABLE IF NOT EXISTS orders (
    id BIGINT PRIMARY KEY,
    tenant TEXT NOT NULL,
    sku TEXT NOT NULL,
    quantity BIGINT NOT NULL,
    status TEXT NOT NULL
);
