// Package consul keeps locks in Consul's key-value store.
//
//	consul://host:8500?token=secret
//
// The parameter datacenter picks one other than the agent's. What the URL leaves
// out comes from the usual CONSUL_* variables, the host included.
package consul

import (
	"cmp"
	"errors"

	"github.com/hashicorp/consul/api"

	"github.com/anylock/anylock/backend"
)

func init() {
	backend.Register("consul", backend.Driver{Port: 8500, Params: []string{"token", "datacenter"}, Open: open})
}

// New returns a backend over a client.
func New(client *api.Client) backend.Backend {
	return backend.Func(func(s backend.Settings) (backend.Conn, error) {
		if client == nil {
			return nil, errors.New("the Consul client is nil")
		}
		return connect(client, nil, s), nil
	})
}

func open(u backend.URL) (backend.Backend, error) {
	if u.Path != "" {
		return nil, errors.New("the URL takes no path; use ?namespace= for a prefix")
	}
	return backend.Func(func(s backend.Settings) (backend.Conn, error) {
		config := api.DefaultConfig()
		config.Datacenter = u.Params["datacenter"]
		if len(u.Hosts) > 0 {
			config.Address = u.Hosts[0]
		}
		token := u.Params["token"]
		if u.User == "" { // so that password_file can give the token
			token = cmp.Or(token, u.Password)
		} else {
			config.HttpAuth = &api.HttpBasicAuth{Username: u.User, Password: u.Password}
		}
		if u.TLS != nil {
			config.Scheme, config.Transport.TLSClientConfig = "https", u.TLS.Clone()
		}
		link, err := newLink(config, u.Hosts, token, s.Timeout)
		if err != nil {
			return nil, err
		}
		client, err := api.NewClient(config)
		if err != nil {
			return nil, err
		}
		return connect(client, link, s), nil
	}), nil
}
