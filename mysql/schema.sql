-- A row is a claim. The rows with an empty resource are a namespace's counters.
-- Times are microseconds since 1970 in UTC.
CREATE TABLE IF NOT EXISTS anylock_claims (
  namespace   VARBINARY(128)  NOT NULL,
  resource    VARBINARY(514)  NOT NULL,
  claim       VARBINARY(32)   NOT NULL,
  seq         BIGINT          NOT NULL COMMENT 'the order in the queue; the token is 256 times this',
  max_holders INT             NOT NULL COMMENT '1 is exclusive, 2147483647 shared',
  expires_us  BIGINT          NOT NULL COMMENT 'by the clock of the server',
  ttl_us      BIGINT          NOT NULL,
  since_us    BIGINT          NOT NULL COMMENT 'by the clock of the owner',
  holds       INT             NOT NULL COMMENT 'leases on the claim at its last renewal',
  owner       VARBINARY(256)  NOT NULL,
  value       VARBINARY(4096) NOT NULL,
  PRIMARY KEY (namespace, resource, claim)
) ENGINE = InnoDB COMMENT 'anylock layout 1';

CREATE TABLE IF NOT EXISTS anylock_results (
  namespace  VARBINARY(128) NOT NULL,
  resource   VARBINARY(514) NOT NULL,
  expires_us BIGINT         NOT NULL,
  result     MEDIUMBLOB     NOT NULL,
  PRIMARY KEY (namespace, resource),
  KEY by_expiry (namespace, expires_us)
) ENGINE = InnoDB COMMENT 'anylock layout 1';
