// Package all makes every backend's URLs known to anylock.Open. A program that
// needs only some imports those, and links no other store's client.
package all

import (
	_ "github.com/anylock/anylock/consul" // each registers its schemes
	_ "github.com/anylock/anylock/etcd"
	_ "github.com/anylock/anylock/file"
	_ "github.com/anylock/anylock/kubernetes"
	_ "github.com/anylock/anylock/memory"
	_ "github.com/anylock/anylock/mongodb"
	_ "github.com/anylock/anylock/mysql"
	_ "github.com/anylock/anylock/nats"
	_ "github.com/anylock/anylock/postgres"
	_ "github.com/anylock/anylock/raft"
	_ "github.com/anylock/anylock/redis"
	_ "github.com/anylock/anylock/redlock"
	_ "github.com/anylock/anylock/zookeeper"
)
