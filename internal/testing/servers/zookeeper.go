package servers

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

var zooKeeperSoftware = software{"ZOOKEEPER", "java", "zookeeper:3.9", "a Java runtime"}

var zooKeeperRecipe = recipe{software: zooKeeperSoftware, sizes: []int{1, 3}, start: startZooKeeper, leads: zooKeeperLeads}

// imageClassPath is where the official image has its jars, relative to its
// working folder, and its logging config.
const imageClassPath = "lib/*:/conf"

func startZooKeeper(ctx context.Context, s *Store) error {
	classPath := imageClassPath
	if _, local := s.runner.(processRunner); local {
		var err error
		if classPath, err = zooKeeperClassPath(); err != nil {
			return err
		}
	}
	s.Nodes = s.newNodes("zookeeper", s.options.Nodes)
	var ensemble []string
	if len(s.Nodes) > 1 {
		for i, n := range s.Nodes {
			quorum, election := s.ports.take(), s.ports.take()
			n.spec.peerAddr = address(election)
			ensemble = append(ensemble, fmt.Sprintf("server.%d=%s:%d", i+1, address(quorum), election))
		}
	}
	for i, n := range s.Nodes {
		n.spec.files = map[string]string{
			"zoo.cfg":   lines(slices.Concat(zooKeeperConfig(n), ensemble, s.options.Settings)...),
			"data/myid": strconv.Itoa(i + 1),
		}
		n.spec.argv = []string{
			"java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
			"-Djava.net.preferIPv4Stack=true",
			"-Dzookeeper.jmx.log4j.disable=true",
			"-Dorg.slf4j.simpleLogger.showDateTime=true", "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
			"-Dznode.container.checkIntervalMs=1000",
			"-cp", classPath,
			"org.apache.zookeeper.server.quorum.QuorumPeerMain", n.path("zoo.cfg"),
		}
		n.spec.ready = func(ctx context.Context) error { return zooKeeperStatus(ctx, n).has("Mode: ") }
	}
	return launch(ctx, s.Nodes)
}

func zooKeeperConfig(n *Node) []string {
	config := []string{
		"dataDir=" + filepath.ToSlash(n.dataDir()),
		"tickTime=200",
		"initLimit=50",
		"syncLimit=10",
		"minSessionTimeout=400",
		"maxSessionTimeout=40000", // as with the default tick
		"admin.enableServer=false",
	}
	s := n.store
	if !s.options.TLS {
		return append(config, "clientPortAddress="+loopback, fmt.Sprintf("clientPort=%d", n.port))
	}
	return append(config,
		"secureClientPortAddress="+loopback,
		fmt.Sprintf("secureClientPort=%d", n.port),
		"serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory",
		"ssl.clientAuth=need",
		"ssl.keyStore.type=PEM",
		"ssl.keyStore.location="+filepath.ToSlash(s.server.bundleFile),
		"ssl.trustStore.type=PEM",
		"ssl.trustStore.location="+filepath.ToSlash(s.CA),
	)
}

// RestartReadOnly starts a ZooKeeper server that serves reads without a quorum, and
// returns when it does so. The other servers must be down. Restart undoes it.
func (n *Node) RestartReadOnly(ctx context.Context) error {
	if err := n.Kill(); err != nil {
		return err
	}
	usual := n.spec.argv
	n.spec.argv = slices.Insert(slices.Clone(usual), 1, "-Dreadonlymode.enabled=true")
	err := n.spawn(ctx)
	if n.spec.argv = usual; err != nil {
		return err
	}
	return n.await(ctx, func(ctx context.Context) error { return zooKeeperStatus(ctx, n).has("Mode: read-only") })
}

func zooKeeperStatus(ctx context.Context, n *Node) reply {
	conn, err := n.dial(ctx)
	if err != nil {
		return reply{err: err}
	}
	defer conn.Close()
	if _, err := io.WriteString(conn, "srvr"); err != nil {
		return reply{err: err}
	}
	text, err := io.ReadAll(conn)
	return reply{string(text), err}
}

func zooKeeperLeads(ctx context.Context, n *Node) error {
	status := zooKeeperStatus(ctx, n)
	if strings.Contains(status.text, "Mode: standalone") {
		return nil
	}
	return status.has("Mode: leader")
}
