-- The trial database. Columns marked JSON hold JSON text. Times of day are UTC, in ISO 8601.

-- One command on one device. A whole model's check and timing is a run without tunings, whose device has a `model_run`.
CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    uid TEXT NOT NULL UNIQUE,       -- random, so that it names the run in any store
    started TEXT NOT NULL,
    campaign TEXT NOT NULL,
    platform TEXT NOT NULL,
    name TEXT NOT NULL,
    driver TEXT NOT NULL,
    cache TEXT NOT NULL,
    device TEXT NOT NULL,           -- JSON: the device's limits; where known, its ceilings, timer, libraries, invocation and adopted runs
    settings TEXT NOT NULL,         -- JSON: budget, deadlines, seed and sampler
    layers INTEGER NOT NULL,        -- the nodes of a model that its problems stand for; else 0
    left_out TEXT NOT NULL,         -- JSON: lines on what a model's problems leave out, after {"coverage": line} items
    tuner_version TEXT NOT NULL
);

-- One run's work on one problem.
CREATE TABLE tunings (
    id INTEGER PRIMARY KEY,
    run_id INTEGER NOT NULL REFERENCES runs,
    problem TEXT NOT NULL,          -- JSON with sorted keys
    details TEXT NOT NULL,          -- JSON: label, flops, bytes, nodes, the kind of check, and the origin of the operation
    inherited TEXT NOT NULL,        -- JSON: the ids of earlier trials that still held when it began
    finished TEXT,                  -- NULL while it runs, or if it was interrupted
    entry TEXT                      -- JSON: its table entry; NULL where nothing worked
);
CREATE INDEX tunings_by_problem ON tunings (problem);

CREATE TABLE trials (
    id INTEGER PRIMARY KEY,
    tuning_id INTEGER NOT NULL REFERENCES tunings,
    created TEXT NOT NULL,
    key TEXT NOT NULL,              -- a hash of all that the verdict and the time depend on
    phase TEXT NOT NULL,
    kernel TEXT NOT NULL,
    config TEXT NOT NULL,           -- JSON
    status TEXT NOT NULL,
    median_ns REAL,
    error REAL,
    samples_ns TEXT NOT NULL,       -- JSON: launches in a search, the medians of rounds in a confirmation
    stages_ns TEXT NOT NULL,        -- JSON
    evidence TEXT NOT NULL,         -- JSON
    spent_s TEXT NOT NULL,          -- JSON: wall time by activity
    plan TEXT NOT NULL,             -- JSON: buffers and launches, with each source as its hash
    recording TEXT,                 -- JSON, for a kernel tuned in one call: its arrays in results/data, its tolerance
    measurements TEXT NOT NULL DEFAULT '{}'  -- JSON: numbers by name, such as temperature_c
);
CREATE INDEX trials_by_tuning ON trials (tuning_id);

-- The stages of the pipelines that passed in a search, for other problems that have the same stage.
CREATE TABLE stage_times (
    trial_id INTEGER NOT NULL REFERENCES trials,
    identity TEXT NOT NULL,         -- a hash of the device and of the stage's launches under its default config
    signature TEXT NOT NULL,        -- the same under this config
    config TEXT NOT NULL,           -- JSON: the stage's own parameters
    time_ns REAL NOT NULL
);
CREATE INDEX stage_times_by_identity ON stage_times (identity);

CREATE TABLE sources (
    hash TEXT PRIMARY KEY,
    text TEXT NOT NULL
);
