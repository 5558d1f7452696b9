-- The owner's word on a verdict. A task that is reopened and ends again has a new verdict to mark.
CREATE TABLE marks (
    task_id  INTEGER NOT NULL REFERENCES tasks,
    ended_at REAL NOT NULL,    -- the task's updated_at when it was marked
    verdict  TEXT NOT NULL,    -- its proof, or 'failed'
    agrees   INTEGER NOT NULL, -- 1: the verdict was right
    PRIMARY KEY (task_id, ended_at)
) WITHOUT ROWID;

-- How many tasks ended, sub-tasks aside, so that plots and metrics never scan `tasks`.
CREATE TABLE outcomes (
    since INTEGER NOT NULL, -- the start of a quarter hour, which fits every time zone's days; 0 is all time
    state TEXT NOT NULL,
    tasks INTEGER NOT NULL,
    PRIMARY KEY (since, state)
) WITHOUT ROWID;

CREATE TRIGGER count_outcome AFTER UPDATE OF state ON tasks
WHEN new.state != old.state AND new.state IN ('done', 'failed', 'cancelled') AND new.parent_id IS NULL
BEGIN
    INSERT INTO outcomes VALUES (CAST(new.updated_at / 900 AS INTEGER) * 900, new.state, 1), (0, new.state, 1)
    ON CONFLICT DO UPDATE SET tasks = tasks + 1;
END;

-- The words of each goal, to find tasks by. A goal changes only when its task is forgotten.
CREATE VIRTUAL TABLE goals USING fts5 (goal, content = tasks, content_rowid = id, columnsize = 0);

CREATE TRIGGER index_goal AFTER INSERT ON tasks
BEGIN
    INSERT INTO goals (rowid, goal) VALUES (new.id, new.goal);
END;

CREATE INDEX tasks_by_source_and_state ON tasks (source, state);
CREATE INDEX tasks_by_job_and_state ON tasks (job, state) WHERE job IS NOT NULL;
CREATE INDEX steps_unknown ON steps (task_id) WHERE state = 'unknown';
