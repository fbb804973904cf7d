package servers

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

var (
	redisSoftware  = software{"REDIS", "redis-server", "redis:8", "Redis 7 or later"}
	valkeySoftware = software{"VALKEY", "valkey-server", "valkey/valkey:9", "Valkey"}
)

var (
	redisRecipe   = recipe{software: redisSoftware, sizes: []int{1}, start: startRedis}
	valkeyRecipe  = recipe{software: valkeySoftware, sizes: []int{1}, start: startRedis}
	redLockRecipe = recipe{software: redisSoftware, sizes: []int{3, 5}, start: startRedis}
)

// startRedis starts servers that know nothing of each other.
func startRedis(ctx context.Context, s *Store) error {
	s.Nodes = s.newNodes("redis", s.options.Nodes)
	for _, n := range s.Nodes {
		n.spec = redisSpec(n, redisDataConfig(n))
	}
	return launch(ctx, s.Nodes)
}

// redisSpec adds to config what data servers and sentinels have in common.
func redisSpec(n *Node, config []string, flags ...string) spec {
	s := n.store
	config = append(config, "bind "+loopback, fmt.Sprintf("dir %q", n.dataDir()))
	if s.options.TLS {
		config = append(config,
			"port 0",
			fmt.Sprintf("tls-port %d", n.port),
			fmt.Sprintf("tls-ca-cert-file %q", s.CA),
			fmt.Sprintf("tls-cert-file %q", s.server.certFile),
			fmt.Sprintf("tls-key-file %q", s.server.keyFile),
			"tls-replication yes",
			"tls-cluster yes",
		)
	} else {
		config = append(config, fmt.Sprintf("port %d", n.port))
	}
	if s.options.Auth {
		config = append(config, fmt.Sprintf("user %s on >%s ~* &* +@all", s.User, s.Password))
	}
	return spec{
		files: map[string]string{"redis.conf": lines(config...)},
		argv:  append([]string{s.recipe.software.program, n.path("redis.conf")}, flags...),
		ready: func(ctx context.Context) error { return n.redis(ctx, "PING").has("PONG") },
	}
}

func redisDataConfig(n *Node) []string {
	s := n.store
	config := append([]string{"repl-diskless-sync-delay 0"}, s.options.Settings...)
	if s.options.Durable {
		config = append(config, "appendonly yes", "appendfsync always")
	}
	if s.options.Auth {
		config = append(config, "user default off", "masteruser "+s.User, "masterauth "+s.Password)
	}
	return config
}

// awaitReplica waits until the node has a copy of its primary.
func awaitReplica(ctx context.Context, n *Node) error {
	return n.await(ctx, func(ctx context.Context) error {
		return n.redis(ctx, "INFO replication").has("master_link_status:up")
	})
}

// drainRedis hands a primary's role to a replica.
func drainRedis(ctx context.Context, n *Node) error {
	s := n.store
	if !slices.Contains(s.Nodes, n) || n.redis(ctx, "INFO replication").has("role:master") != nil {
		return nil
	}
	if err := s.recipe.switchOver(ctx, n, s.replicaOf(n)); err != nil {
		return err
	}
	return s.Settle(ctx)
}

// Redis sends an inline command to each running node of a store of Redis servers.
func (s *Store) Redis(ctx context.Context, command string) (err error) {
	for _, n := range running(s.Nodes) {
		err = errors.Join(err, n.redis(ctx, "%s", command).err)
	}
	return err
}

// redis sends inline commands, one to a line, and returns the last reply. It does
// without go-redis, which would log each failed probe and retry behind our back.
func (n *Node) redis(ctx context.Context, format string, args ...any) reply {
	conn, err := n.dial(ctx)
	if err != nil {
		return reply{err: err}
	}
	defer conn.Close()
	commands := strings.Split(fmt.Sprintf(format, args...), "\n")
	if s := n.store; s.options.Auth {
		commands = append([]string{"AUTH " + s.User + " " + s.Password}, commands...)
	}
	if _, err := io.WriteString(conn, lines(commands...)); err != nil {
		return reply{err: err}
	}
	var last reply
	r := bufio.NewReader(conn)
	for range commands {
		if last.text, last.err = readRESP(r); last.err != nil {
			break
		}
	}
	return last
}

// readRESP reads one value as text, with a space after each item of an array.
func readRESP(r *bufio.Reader) (string, error) {
	line, err := r.ReadString('\n')
	if err != nil {
		return "", err
	}
	kind, rest := line[0], strings.TrimSpace(line[1:])
	if kind == '-' {
		return "", errors.New(rest)
	}
	if kind != '$' && kind != '*' {
		return rest, nil
	}
	size, err := strconv.Atoi(rest)
	if err != nil || size < 0 {
		return "", err
	}
	if kind == '$' {
		bulk := make([]byte, size+len("\r\n"))
		_, err := io.ReadFull(r, bulk)
		return string(bulk[:size]), err
	}
	var items strings.Builder
	for range size {
		item, err := readRESP(r)
		if err != nil {
			return "", err
		}
		items.WriteString(item + " ")
	}
	return items.String(), nil
}
