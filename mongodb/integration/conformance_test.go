package integration

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/anylock/anylock/conformance"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
	_ "github.com/anylock/anylock/mongodb"
)

func connect(t *testing.T, s *servers.Store) *mongo.Client {
	client, err := mongo.Connect(options.Client().SetHosts(s.Addrs()).SetTLSConfig(s.TLS()).SetAuth(options.Credential{Username: s.User, Password: s.Password}))
	storetest.Must(t, err)
	t.Cleanup(func() { _ = client.Disconnect(t.Context()) }) // That has ended, so it waits for no server.
	return client
}

func command(t *testing.T, client *mongo.Client, text string) {
	t.Helper()
	var parsed bson.D
	storetest.Must(t, bson.UnmarshalExtJSON([]byte(regexp.MustCompile(`(\w+):`).ReplaceAllString(text, `"$1":`)), false, &parsed))
	storetest.Must(t, client.Database("admin").RunCommand(storetest.Within(t), parsed).Err())
}

// leastURL is that of the user app, who has only the documented role.
func leastURL(t *testing.T, s *servers.Store) string {
	admin := connect(t, s)
	defer admin.Disconnect(t.Context())
	_, role, _ := strings.Cut(storetest.LeastRights(t, "mongodb"), "role:")
	command(t, admin, "{createRole:"+strings.TrimRight(role, ")\n"))
	command(t, admin, `{createUser: "app", pwd: "app-secret", roles: ["anylock"]}`)
	return storetest.As(s, "app", "app-secret")
}

func describe(t *testing.T, name string, s *servers.Store, faults ...conformance.Fault) conformance.Store {
	store := storetest.Store(name, s, append(faults, storetest.Restart(s))...)
	store.URL, store.Lateness, store.Capacity = leastURL(t, s), time.Second, 2490
	return store
}

func TestConformance(t *testing.T) {
	conformance.Run(t, func(t *testing.T) conformance.Store {
		s := servers.Need(t, servers.MongoDB, servers.Options{Nodes: 3, Auth: true})
		return describe(t, "MongoDB", s, storetest.Failovers(s)...)
	})
}

// A replica set redirects its clients, so the faults of the link are run here.
func TestConformanceOfOneServer(t *testing.T) {
	conformance.Run(t, func(t *testing.T) conformance.Store {
		s := servers.Need(t, servers.MongoDB, servers.Options{Auth: true})
		return describe(t, "MongoDB, one server", s, storetest.Outages(s)...)
	})
}
