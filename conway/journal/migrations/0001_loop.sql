-- Times are seconds since 1970, UTC. Money is US dollars.

CREATE TABLE tasks (
    id           INTEGER PRIMARY KEY AUTOINCREMENT,
    root_id      INTEGER,                    -- the top of its tree; its own id if it has no parent
    parent_id    INTEGER REFERENCES tasks,
    depth        INTEGER NOT NULL DEFAULT 0,
    goal         TEXT NOT NULL,
    spec         TEXT NOT NULL,              -- JSON: the options it was given, as in a task file
    workdir      TEXT NOT NULL,
    source       TEXT NOT NULL,              -- where it came from: terminal, linear, job, subtask, …
    source_key   TEXT,                       -- its identity there, so that it is taken in once
    channel      TEXT,                       -- where reports go; NULL: only trouble, to the owner's channel
    address      TEXT,                       -- the ticket, chat or thread within that channel
    job          TEXT,
    job_day_usd  REAL,                       -- what its job may spend in a day
    lane         INTEGER NOT NULL,           -- 0 owner, 1 inbox, 2 job, 3 heartbeat
    priority     INTEGER NOT NULL DEFAULT 0, -- 1 urgent to 4 low; 0 is none and sorts last
    deadline     REAL,
    rank         INTEGER NOT NULL DEFAULT 0, -- breaks ties before age does
    state        TEXT NOT NULL DEFAULT 'queued',
    needs        TEXT,                       -- from the owner: approval, answer, resolve, budget, setup, review
    reason       TEXT,                       -- why it stands still
    due_at       REAL NOT NULL DEFAULT 0,    -- a queued task does not start before this
    runner       TEXT,                       -- the process that runs it, or has reserved it
    plan         TEXT NOT NULL DEFAULT '[]', -- JSON
    deliverable  TEXT,                       -- answer or change; once set, checks are frozen
    routine_at   INTEGER,                    -- index of the routine's next step; NULL: the model chooses
    counted_from INTEGER NOT NULL DEFAULT 0, -- bounds count the steps after this one
    confidential INTEGER NOT NULL DEFAULT 0, -- it has read private data, so new hosts need approval
    budget_usd   REAL,                       -- of the whole tree; NULL: budget.task_usd
    proof        TEXT,                       -- checks, model_checks, receipt, judge, steps or owner
    result       TEXT,
    cost_usd     REAL NOT NULL DEFAULT 0,    -- with its sub-tasks, and calls in flight at their worst case
    created_at   REAL NOT NULL,
    started_at   REAL,
    updated_at   REAL NOT NULL,
    UNIQUE (source, source_key)
);
CREATE INDEX tasks_by_state ON tasks (state);
CREATE INDEX tasks_by_root ON tasks (root_id);
CREATE INDEX tasks_by_job ON tasks (job) WHERE job IS NOT NULL;
CREATE INDEX tasks_by_address ON tasks (channel, address) WHERE address IS NOT NULL;
CREATE INDEX tasks_with_runner ON tasks (runner) WHERE runner IS NOT NULL;
CREATE INDEX tasks_in_line ON tasks (
    lane, started_at IS NULL, priority = 0, priority, deadline IS NULL, deadline, rank, id
) WHERE state = 'queued';

CREATE TABLE steps (
    id             INTEGER PRIMARY KEY AUTOINCREMENT,
    task_id        INTEGER NOT NULL REFERENCES tasks,
    n              INTEGER NOT NULL,           -- 1, 2, … within the task
    state          TEXT NOT NULL DEFAULT 'new',
    attempt        INTEGER NOT NULL DEFAULT 0, -- goes up at each recovery; a write from an older one is dropped
    runner         TEXT,                       -- the process inside a stage of it now
    waits          INTEGER NOT NULL DEFAULT 0, -- outages in a row
    due_at         REAL NOT NULL DEFAULT 0,    -- no stage starts before this
    published_at   REAL NOT NULL DEFAULT 0,
    author         TEXT NOT NULL DEFAULT 'model', -- owner, pinned (the model's rights), model or conway
    thought        TEXT NOT NULL DEFAULT '',
    tool           TEXT,
    args           TEXT NOT NULL DEFAULT '{}', -- JSON
    effect         TEXT NOT NULL DEFAULT 'read', -- read, local or outside
    fingerprint    TEXT,                       -- equal for two outside effects that do the same
    asked          TEXT,                       -- what the owner was asked to approve
    approved       TEXT,                       -- what they approved; cleared when it is used
    intent_at      REAL,                       -- on disk before the effect starts
    failing        TEXT NOT NULL DEFAULT '[]', -- JSON: the checks that failed just before the effect
    ok             INTEGER,
    exit_code      INTEGER,
    receipt        TEXT,                       -- acknowledged, rejected, doubtful or unknown
    score          REAL,                       -- this and the next five are the judge's verdict
    status         TEXT,
    reason         TEXT,
    evidence       TEXT,
    evidence_found INTEGER,
    proposal       TEXT,
    feedback       TEXT,                       -- what Conway told the model about it
    cost_usd       REAL NOT NULL DEFAULT 0,
    created_at     REAL NOT NULL,
    updated_at     REAL NOT NULL,
    output         TEXT NOT NULL DEFAULT '',   -- last, so that reading other columns skips its pages
    UNIQUE (task_id, n)
);
CREATE INDEX steps_ready ON steps (published_at) WHERE state IN ('new', 'chosen', 'executed');
CREATE INDEX steps_with_runner ON steps (runner) WHERE runner IS NOT NULL;

CREATE TABLE checks (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    task_id INTEGER NOT NULL REFERENCES tasks,
    author  TEXT NOT NULL,              -- owner, model or command
    spec    TEXT NOT NULL,              -- JSON: run, or url and contains
    command TEXT NOT NULL DEFAULT '{}', -- JSON: the name and args of the named command that it belongs to
    before  INTEGER,                    -- before the work; 1 makes it a guard
    passed  INTEGER,                    -- at its last run; NULL: it could not run
    blind   INTEGER NOT NULL DEFAULT 0, -- before the work it failed on the host yet passed in the sandbox
    fresh   INTEGER NOT NULL DEFAULT 0, -- no effect that it could see has started since its last run
    place   TEXT,                       -- host, sandbox or http
    seconds REAL,                       -- NULL until its first run
    ran_at  REAL,                       -- when its last run ended
    output  TEXT NOT NULL DEFAULT ''
);
CREATE INDEX checks_by_task ON checks (task_id);

-- When text that the owner did not write could first have been put into a folder.
CREATE TABLE workdirs (
    path       TEXT PRIMARY KEY,
    exposed_at REAL NOT NULL
) WITHOUT ROWID;

CREATE TABLE calls (
    id                 INTEGER PRIMARY KEY,
    task_id            INTEGER REFERENCES tasks,
    step_id            INTEGER,                -- no foreign key, which would scan this table for each deleted step
    purpose            TEXT NOT NULL,          -- choose, judge, ask, …
    model              TEXT NOT NULL,
    day                TEXT NOT NULL,          -- in the owner's time zone
    pool               TEXT NOT NULL,          -- owner, scheduled or sales
    job                TEXT NOT NULL,
    state              TEXT NOT NULL,          -- reserved, settled, or lost (charged at its worst case)
    runner             TEXT NOT NULL,
    cost_usd           REAL NOT NULL,
    input_tokens       INTEGER,                -- with the cached ones
    cache_read_tokens  INTEGER,
    cache_write_tokens INTEGER,
    output_tokens      INTEGER,
    error              TEXT,
    created_at         REAL NOT NULL
);
CREATE INDEX calls_by_task ON calls (task_id);
CREATE INDEX calls_in_flight ON calls (runner) WHERE state = 'reserved';

-- The sums of `calls`, kept in the same transactions, so that budgets and reports never scan it.
CREATE TABLE spending (
    day   TEXT NOT NULL,
    pool  TEXT NOT NULL,
    job   TEXT NOT NULL,
    model TEXT NOT NULL,
    calls INTEGER NOT NULL,
    usd   REAL NOT NULL,
    PRIMARY KEY (day, pool, job, model)
) WITHOUT ROWID;

CREATE TABLE outbox (
    id         INTEGER PRIMARY KEY,
    uuid       TEXT NOT NULL,              -- for services that take an id from the client
    key        TEXT UNIQUE,                -- a second message with the same key is dropped
    channel    TEXT NOT NULL,              -- 'owner' stands for the owner's channel until it is sent
    address    TEXT,
    task_id    INTEGER REFERENCES tasks,
    kind       TEXT NOT NULL,              -- notice, started, subtask, or the state that the task entered
    text       TEXT NOT NULL,
    progress   TEXT NOT NULL DEFAULT '{}', -- JSON: what the channel has done of it so far
    attempts   INTEGER NOT NULL DEFAULT 0,
    due_at     REAL NOT NULL DEFAULT 0,
    error      TEXT,
    created_at REAL NOT NULL,
    closed_at  REAL                        -- sent, or with `error` given up
);
CREATE INDEX outbox_open ON outbox (channel, address, id) WHERE closed_at IS NULL;
CREATE INDEX outbox_by_task ON outbox (task_id);

CREATE TABLE health (
    part    TEXT PRIMARY KEY,
    problem TEXT,          -- NULL while it works
    since   REAL NOT NULL
) WITHOUT ROWID;

-- Small facts that must outlive a restart: the pause, a source's cursor, a provider's outage.
CREATE TABLE state (
    key   TEXT PRIMARY KEY,
    value TEXT NOT NULL -- JSON
) WITHOUT ROWID;
