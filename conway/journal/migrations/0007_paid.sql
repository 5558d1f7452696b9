-- One row a payment, written before the model is called. Rows stay for good, so no payment can be spent again.
CREATE TABLE sales (
    id         INTEGER PRIMARY KEY,
    claim      TEXT NOT NULL UNIQUE,  -- names the payment itself, however it was spelled
    rail       TEXT NOT NULL,         -- usdc or lightning
    question   TEXT NOT NULL,         -- SHA-256 of the query, which is not kept
    proof      TEXT NOT NULL,         -- SHA-256 of the proof, which a retry must show again
    payer      TEXT,                  -- Lightning does not say
    amount     INTEGER NOT NULL,      -- millionths of a dollar, or satoshis
    gross_usd  REAL NOT NULL,         -- satoshis count at paid.btc_usd
    receipt    TEXT,                  -- JSON; NULL until the facilitator has confirmed the transfer
    attempts   INTEGER NOT NULL DEFAULT 0,  -- model calls that may have been billed
    answer     TEXT,                  -- JSON, as it was sent
    created_at REAL NOT NULL
);

-- The sums of settled `sales`, kept in the same transactions. What they cost is in `spending`.
CREATE TABLE takings (
    day       TEXT NOT NULL,          -- in the owner's time zone
    rail      TEXT NOT NULL,
    calls     INTEGER NOT NULL,
    amount    INTEGER NOT NULL,
    gross_usd REAL NOT NULL,
    PRIMARY KEY (day, rail)
) WITHOUT ROWID;

CREATE TABLE payers (
    payer    TEXT PRIMARY KEY,
    last_day TEXT NOT NULL
) WITHOUT ROWID;
CREATE INDEX payers_by_day ON payers (last_day);
