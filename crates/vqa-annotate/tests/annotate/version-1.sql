-- A store as the first release writes it. Do not edit.
PRAGMA application_id = 1381388626;
PRAGMA user_version = 1;
CREATE TABLE items (
  id INTEGER PRIMARY KEY,
  origin TEXT NOT NULL UNIQUE,
  stage TEXT NOT NULL CHECK (stage IN ('pick', 'revise', 'vote', 'admitted', 'discarded')),
  version INTEGER NOT NULL DEFAULT 1,
  fixed TEXT NOT NULL,
  candidates TEXT NOT NULL,
  draft TEXT NOT NULL
);
CREATE INDEX items_by_stage ON items (stage, id);
CREATE TABLE media (
  item INTEGER NOT NULL REFERENCES items,
  number INTEGER NOT NULL,
  is_clip INTEGER NOT NULL,
  path TEXT,
  bytes BLOB,
  PRIMARY KEY (item, number)
);
CREATE TABLE actions (
  item INTEGER NOT NULL REFERENCES items,
  version INTEGER NOT NULL,
  person TEXT NOT NULL,
  approves INTEGER,
  action TEXT NOT NULL,
  PRIMARY KEY (item, version, person)
);
CREATE TABLE people (name TEXT PRIMARY KEY, actions INTEGER NOT NULL);
CREATE TABLE tally (
  panel INTEGER NOT NULL,
  votes INTEGER NOT NULL,
  approvals INTEGER NOT NULL,
  pairs INTEGER NOT NULL,
  agreeing INTEGER NOT NULL
);
INSERT INTO tally VALUES (1, 1, 1, 0, 0);

INSERT INTO items VALUES
  (1, 'a1', 'admitted', 3, '{"id":"a.png","hint":null,"scene":"a.png","regions":[[1.0,2.0,3.0,4.0]],"extra":{"reviewed":false}}', '[]',
   '{"question":"Is it wet?","options":["Yes","No"],"answers":["A"],"task":"perception","category":"EWP"}'),
  (2, 'b2', 'pick', 1, '{"id":"b.mp4","hint":null,"scene":"b.mp4","regions":[],"extra":{}}',
   '[{"draft":{"question":"Is it dark?","options":[],"answers":["It is not dark."],"task":null,"category":null},"score":0.5,"checks":{"rules":"passed"}}]',
   '{"question":"","options":[],"answers":[],"task":null,"category":null}');
INSERT INTO media VALUES (1, 0, 0, 'photos/a.png', NULL), (2, 0, 1, 'clips/b.mp4', NULL);
INSERT INTO actions VALUES
  (1, 1, 'reviser', NULL, '{"action":"revise","draft":{"question":"Is it wet?","options":["Yes","No"],"answers":["A"],"task":"perception","category":"EWP"}}'),
  (1, 2, 'voter', 1, '{"action":"vote","approve":true,"comment":""}');
INSERT INTO people VALUES ('reviser', 1), ('voter', 1);
