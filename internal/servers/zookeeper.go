package servers

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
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
			"zoo.cfg":   lines(append(zooKeeperConfig(n), ensemble...)...),
			"data/myid": strconv.Itoa(i + 1),
		}
		n.spec.argv = []string{
			"java", "-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
			"-Djava.net.preferIPv4Stack=true",
			"-Dzookeeper.jmx.log4j.disable=true",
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
		"maxSessionTimeout=120000",
		"maxClientCnxns=0",
		"4lw.commands.whitelist=*",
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
