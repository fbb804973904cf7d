package integration

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
)

func TestAnAgentWithoutServersIsPassedOver(t *testing.T) {
	t.Parallel()
	good := servers.Need(t, servers.Consul, servers.Options{})
	orphaned := servers.Need(t, servers.Consul, servers.Options{Agents: 1})
	storetest.Must(t, orphaned.Nodes[0].Kill())
	// The agent gives up on its servers after 7 s, which is well within the timeout.
	storetest.Lock(t, storetest.Open(t, good.URLVia(orphaned.Agents[0].Addr, good.Nodes[0].Addr)+"?timeout=25"), "x")
}

func TestASilentConnectionIsReplacedOverTLS(t *testing.T) {
	t.Parallel()
	s := servers.Need(t, servers.Consul, servers.Options{TLS: true})
	r := storetest.Relay(t, s.Nodes[0].Addr)
	c := storetest.Open(t, s.URLVia(r.Addr())+"&timeout=3")
	held := storetest.Lock(t, c, "held")
	r.Detain()
	storetest.Lock(t, c, "next")
	storetest.Must(t, c.Unlock(t.Context(), held))
}

func TestAHungConnectionStartsNoFallbackOverTLS(t *testing.T) {
	t.Parallel()
	storetest.ReplacesAHungConnection(t, servers.Need(t, servers.Consul, servers.Options{TLS: true}))
}

func TestSlowAcquiresLeaveConnectionsForRenewalsAndReleases(t *testing.T) {
	t.Parallel()
	s := servers.Need(t, servers.Consul, servers.Options{})
	url := through(t, s, func(_ http.ResponseWriter, r *http.Request) bool {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		slow := bytes.Contains(body, []byte("anylock/slow"))
		if slow {
			<-r.Context().Done()
		}
		return slow
	})
	conn, held := storetest.Connect(t, storetest.Backend(t, url), "anylock"), storetest.Claims("x")
	storetest.Acquire(t, conn, held)
	storetest.Flood(t, 15, func(ctx context.Context, i int) {
		storetest.Call(ctx, conn.Acquire, storetest.FullBatch(fmt.Sprint("slow", i)))
	})
	storetest.RenewsAndReleases(t, conn, held)
}
