package integration

import (
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
)

func TestConnecting(t *testing.T) {
	t.Parallel()
	address := servers.Addresses(t, 1)[0]
	storetest.Must(t, storetest.Open(t, nodeURL(t, address)).Ping(t.Context()))
	via := func(addrs ...string) string { return "raft://" + strings.Join(addrs, ",") }
	storetest.StartsLazily(t, via, address)
	storetest.DoesWithoutAnyHost(t, via, address, address)
}

func TestCertificatesRotate(t *testing.T) {
	t.Parallel()
	address, files := servers.Addresses(t, 1)[0], servers.PeerTLS(t)
	storetest.Must(t, storetest.Open(t, nodeURL(t, address)+"&"+files).Ping(t.Context()))
	route := storetest.Relay(t, address)
	c := storetest.Open(t, "raft://"+route.Addr()+"?"+patient+"&"+files)
	held := storetest.Lock(t, c, "x")

	others := servers.PeerTLS(t)
	from, _ := url.ParseQuery(others)
	to, _ := url.ParseQuery(files)
	for name := range from {
		content, err := os.ReadFile(from.Get(name))
		storetest.Must(t, err)
		storetest.Must(t, os.WriteFile(to.Get(name), content, 0o600))
	}
	route.Reset()
	storetest.Busy(t, storetest.Open(t, "raft://"+address+"?"+others), "x")
	storetest.Eventually(t, "the client is back", func() bool { return c.Ping(t.Context()) == nil })
	storetest.Must(t, c.Unlock(t.Context(), held))
}
