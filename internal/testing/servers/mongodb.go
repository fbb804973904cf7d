package servers

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

const replicaSet = "rs"

var mongoSoftware = software{"MONGODB", "mongod", "mongo:8", "MongoDB 6 or later"}

var mongoRecipe = recipe{software: mongoSoftware, sizes: []int{1, 3}, start: startMongo, leads: mongoLeads, settled: mongoSettled}

func startMongo(ctx context.Context, s *Store) error {
	s.Nodes = s.newNodes("mongod", s.options.Nodes)
	var members []bson.M
	key := rand.Text()
	for i, n := range s.Nodes {
		argv := []string{"mongod", "--dbpath=" + n.dataDir(), "--bind_ip=" + loopback, fmt.Sprint("--port=", n.port), "--nounixsocket", "--quiet",
			"--wiredTigerCacheSizeGB=0.25", "--setParameter=diagnosticDataCollectionEnabled=false"}
		if s.options.Auth {
			argv = append(argv, "--auth")
		}
		if len(s.Nodes) > 1 {
			members = append(members, bson.M{"_id": i, "host": n.Addr})
			argv = append(argv, "--replSet="+replicaSet, "--oplogSize=64", "--setParameter=shutdownTimeoutMillisForSignaledShutdown=1000")
		}
		if len(s.Nodes) > 1 && s.options.Auth {
			n.spec.files, argv = map[string]string{"key": key}, append(argv, "--keyFile="+n.path("key"))
		}
		if s.options.TLS {
			argv = append(argv, "--tlsMode=requireTLS", "--tlsCAFile="+s.CA, "--tlsCertificateKeyFile="+s.server.bundleFile)
		}
		n.spec.argv = append(argv, s.options.Settings...)
		n.spec.ready = func(ctx context.Context) error { return mongoHello(ctx, n).err }
	}
	err := launch(ctx, s.Nodes)
	if err == nil && members != nil {
		settings := bson.M{"electionTimeoutMillis": 3000, "heartbeatIntervalMillis": 500}
		err = mongoCommand(ctx, s.Nodes[0], bson.E{Key: "replSetInitiate", Value: bson.M{"_id": replicaSet, "members": members, "settings": settings}}).err
	}
	if err != nil || !s.options.Auth {
		return err
	}
	primary, err := s.Leader(ctx)
	if err != nil {
		return err
	}
	// The first user can be made from this machine without a login.
	return mongoCommand(ctx, primary, bson.E{Key: "createUser", Value: s.User}, bson.E{Key: "pwd", Value: s.Password}, bson.E{Key: "roles", Value: []string{"root"}}).err
}

func mongoHello(ctx context.Context, n *Node) reply {
	return mongoCommand(ctx, n, bson.E{Key: "hello", Value: 1})
}

func mongoLeads(ctx context.Context, n *Node) error {
	return mongoHello(ctx, n).has(`"isWritablePrimary": true`)
}

func mongoSettled(ctx context.Context, s *Store) (err error) {
	for _, n := range s.Nodes {
		if mongoLeads(ctx, n) != nil {
			err = errors.Join(err, mongoHello(ctx, n).has(`"secondary": true`, `"primary": `))
		}
	}
	return err
}

// mongoCommand sends one OP_MSG, so that not every test has to link MongoDB's client.
func mongoCommand(ctx context.Context, n *Node, command ...bson.E) reply {
	const head, opMsg = 21, 2013
	body, err := bson.Marshal(bson.D(append(command, bson.E{Key: "$db", Value: "admin"})))
	if err != nil {
		return reply{err: err}
	}
	conn, err := n.dial(ctx)
	if err != nil {
		return reply{err: err}
	}
	defer conn.Close()
	if command[0].Key != "hello" { // It is no probe, and takes a while.
		_ = conn.SetDeadline(time.Now().Add(serverTimeout))
	}
	message := make([]byte, head)
	binary.LittleEndian.PutUint32(message, uint32(head+len(body)))
	binary.LittleEndian.PutUint32(message[12:], opMsg)
	if _, err = conn.Write(slices.Concat(message, body)); err == nil {
		_, err = io.ReadFull(conn, message)
	}
	if err != nil {
		return reply{err: err}
	}
	answer, err := bson.ReadDocument(conn)
	if err == nil && answer.Lookup("ok").AsInt64() != 1 {
		err = errors.New(answer.String())
	}
	return reply{answer.String(), err}
}
