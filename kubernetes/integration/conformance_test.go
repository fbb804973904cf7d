package integration

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/conformance"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
	_ "github.com/anylock/anylock/kubernetes"
)

const rbac = "/apis/rbac.authorization.k8s.io/v1/namespaces/default/"

type cluster struct{ *servers.Store }

func startCluster(t *testing.T) cluster {
	c := cluster{servers.Need(t, servers.Kubernetes, servers.Options{})}
	c.do(t, http.MethodPost, rbac+"roles", storetest.LeastRights(t, "kubernetes"))
	return c
}

func (c cluster) do(t *testing.T, method, path, body string) []byte {
	t.Helper()
	answer, err := c.Kubernetes(storetest.Within(t), method, path, body)
	storetest.Must(t, err)
	return []byte(answer)
}

// newAccount returns a service account that has only the documented Role, and its token.
func (c cluster) newAccount(t *testing.T) (name, token string) {
	const accounts = "/api/v1/namespaces/default/serviceaccounts"
	name = "app-" + strings.ToLower(rand.Text())
	c.do(t, http.MethodPost, accounts, fmt.Sprintf("metadata: {name: %s}", name))
	c.do(t, http.MethodPost, rbac+"rolebindings", fmt.Sprintf(
		"metadata: {name: %[1]s}\nroleRef: {kind: Role, name: anylock}\nsubjects: [{kind: ServiceAccount, name: %[1]s}]", name))
	var issued struct{ Status struct{ Token string } }
	storetest.Must(t, json.Unmarshal(c.do(t, http.MethodPost, accounts+"/"+name+"/token", "spec: {expirationSeconds: 86400}"), &issued))
	storetest.Eventually(t, "the account has its rights", func() bool { return c.admits(t, issued.Status.Token) })
	return name, issued.Status.Token
}

func (c cluster) admits(t *testing.T, token string) bool {
	client, err := anylock.Open(t.Context(), storetest.As(c.Store, "", token))
	return err == nil && client.Close() == nil
}

func TestConformance(t *testing.T) {
	conformance.Run(t, func(t *testing.T) conformance.Store {
		c := startCluster(t)
		_, token := c.newAccount(t)
		store := storetest.Store("Kubernetes", c.Store, append(storetest.Outages(c.Store), storetest.Restart(c.Store))...)
		store.URL, store.Lateness, store.Capacity = storetest.As(c.Store, "", token), 3*time.Second, 990
		return store
	})
}
