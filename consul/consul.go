// Package consul keeps locks in Consul's key-value store.
//
//	consul://host:8500?token=secret
//
// The parameter datacenter picks one other than the agent's. What the URL leaves
// out comes from the usual CONSUL_* variables, the host included.
package consul

import (
	"errors"

	"github.com/hashicorp/consul/api"

	"github.com/anylock/anylock/backend"
)

// New returns a backend over a client.
func New(client *api.Client) backend.Backend {
	return backend.Func(func(s backend.Settings) (backend.Conn, error) {
		if client == nil {
			return nil, errors.New("the Consul client is nil")
		}
		return connect(client, nil, s), nil
	})
}
