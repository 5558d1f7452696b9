-- The reads that a job's last quiet run depended on. Conway repeats them with no model until one changes.
CREATE TABLE watches (
    job     TEXT PRIMARY KEY,
    task_id INTEGER NOT NULL REFERENCES tasks, -- the run that asked for it
    until   REAL NOT NULL,                     -- when the model must think again
    run_id  INTEGER                            -- the task that repeats the reads now, or did last
) WITHOUT ROWID;

-- CRON.json is read again, so that what this version refuses in it is reported without waiting for an edit.
DELETE FROM state WHERE key = 'jobs:stamp';
