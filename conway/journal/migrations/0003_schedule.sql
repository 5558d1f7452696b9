-- The last good form of each job in CRON.json, and where it stands.
CREATE TABLE jobs (
    id         TEXT PRIMARY KEY,
    definition TEXT NOT NULL,              -- JSON, as in the file
    timing     TEXT NOT NULL,              -- all that decides its slots; other edits leave next_at alone
    next_at    REAL,                       -- its first slot that is not dealt with; NULL: off, or none is left
    errors     INTEGER NOT NULL DEFAULT 0, -- in a row
    removed_at REAL                        -- when it left the file
) WITHOUT ROWID;
CREATE INDEX jobs_due ON jobs (next_at) WHERE removed_at IS NULL;

-- What became of each slot of a job, or of the heartbeat.
CREATE TABLE job_runs (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    job     TEXT NOT NULL,
    slot    REAL NOT NULL,
    outcome TEXT NOT NULL,            -- asking (`when`) or started; then gated, skipped, error, or its task's state
    detail  TEXT NOT NULL DEFAULT '',
    missed  REAL,                     -- the first of the earlier slots that this one stands for
    runner  TEXT,                     -- the process that runs its `when` command
    by_hand INTEGER NOT NULL DEFAULT 0, -- the owner asked for it, outside the schedule
    task_id INTEGER REFERENCES tasks,
    UNIQUE (job, slot)
);
CREATE INDEX job_runs_by_job ON job_runs (job, id);
CREATE UNIQUE INDEX job_runs_open ON job_runs (job) WHERE outcome IN ('asking', 'started');

-- What a job, or the heartbeat, carries from one run to the next.
CREATE TABLE job_memory (
    job          TEXT PRIMARY KEY,
    note         TEXT NOT NULL DEFAULT '',
    alerts       TEXT NOT NULL DEFAULT '[]', -- JSON: those sent since the last quiet beat
    confidential INTEGER NOT NULL DEFAULT 0  -- its note or workdir may hold private data
) WITHOUT ROWID;
