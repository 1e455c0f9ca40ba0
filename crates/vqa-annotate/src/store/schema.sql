-- Version 1. An action changes these tables in one transaction.

CREATE TABLE items (
  id INTEGER PRIMARY KEY,
  -- Tells an item that is added again from a new one.
  origin TEXT NOT NULL UNIQUE,
  stage TEXT NOT NULL CHECK (stage IN ('pick', 'revise', 'vote', 'admitted', 'discarded')),
  -- Grows with each change of the stage. An action names the version that its person saw.
  version INTEGER NOT NULL DEFAULT 1,
  -- JSON: what review leaves alone, the candidates, and the question as it stands.
  fixed TEXT NOT NULL,
  candidates TEXT NOT NULL,
  draft TEXT NOT NULL
);
CREATE INDEX items_by_stage ON items (stage, id);

-- Pictures in order, and then any clip. A path starts from the store's folder.
CREATE TABLE media (
  item INTEGER NOT NULL REFERENCES items,
  number INTEGER NOT NULL,
  is_clip INTEGER NOT NULL,
  path TEXT,
  bytes BLOB,
  PRIMARY KEY (item, number)
);

-- Every action that was taken. Nobody acts twice on one version, and so nobody votes twice.
CREATE TABLE actions (
  item INTEGER NOT NULL REFERENCES items,
  version INTEGER NOT NULL,
  person TEXT NOT NULL,
  -- For a vote, 1 or 0.
  approves INTEGER,
  action TEXT NOT NULL,
  PRIMARY KEY (item, version, person)
);

-- Running sums, so that progress costs the same in a store of any size.
CREATE TABLE people (name TEXT PRIMARY KEY, actions INTEGER NOT NULL);
CREATE TABLE tally (
  panel INTEGER NOT NULL,
  votes INTEGER NOT NULL,
  approvals INTEGER NOT NULL,
  -- Pairs of votes on one version of one item, and those of them that are alike.
  pairs INTEGER NOT NULL,
  agreeing INTEGER NOT NULL
);
INSERT INTO tally VALUES (7, 0, 0, 0, 0);
