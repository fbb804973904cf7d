-- anylock layout 1. The token of a claim is 256 times its seq.
CREATE TABLE IF NOT EXISTS anylock_claims (
  namespace   text        NOT NULL,
  resource    bytea       NOT NULL,
  claim       text        NOT NULL,
  seq         bigint      NOT NULL, -- the order in the queue
  max_holders integer     NOT NULL, -- 1 is exclusive, 2147483647 shared
  expires     timestamptz NOT NULL,
  ttl         interval    NOT NULL,
  channel     text        NOT NULL, -- on which its client listens
  record      bytea       NOT NULL, -- owner, value and age
  PRIMARY KEY (namespace, resource, claim)
);

CREATE TABLE IF NOT EXISTS anylock_counters (
  namespace text    NOT NULL,
  stripe    integer NOT NULL,
  seq       bigint  NOT NULL,
  PRIMARY KEY (namespace, stripe)
);

CREATE TABLE IF NOT EXISTS anylock_results (
  namespace text        NOT NULL,
  resource  bytea       NOT NULL,
  expires   timestamptz NOT NULL,
  result    bytea       NOT NULL,
  PRIMARY KEY (namespace, resource)
);

CREATE INDEX IF NOT EXISTS anylock_results_by_expiry ON anylock_results (namespace, expires);
