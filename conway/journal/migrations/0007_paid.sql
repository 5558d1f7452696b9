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
    receipt    TEXT NOT NULL DEFAULT '{}',  -- JSON; empty until the facilitator has confirmed the transfer
    risked_usd REAL NOT NULL DEFAULT 0,  -- the most that its model calls may have cost; never above gross_usd
    answer     TEXT NOT NULL DEFAULT '{}',  -- JSON, as it was sent
    created_at REAL NOT NULL
);

-- The Lightning invoices that were offered and are not yet claimed. Only these can pay for an answer.
CREATE TABLE invoices (
    payment_hash TEXT PRIMARY KEY,
    bolt11       TEXT NOT NULL,
    currency     TEXT NOT NULL,       -- BOLT11's: bc is mainnet
    payee        TEXT NOT NULL,       -- the node's public key
    sats         INTEGER NOT NULL,
    request_hash TEXT NOT NULL,       -- what x402 binds it to
    question     TEXT NOT NULL,       -- what L402 binds it to; as in `sales`
    root_key     TEXT NOT NULL,       -- of its macaroon, which is worthless without the preimage
    created_at   INTEGER NOT NULL
);
CREATE INDEX invoices_by_age ON invoices (created_at);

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
