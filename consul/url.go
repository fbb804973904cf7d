package consul

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/dsn"
	"github.com/anylock/anylock/internal/layout"
	"github.com/anylock/anylock/internal/secret"
)

func init() {
	dsn.Register("consul", backend.Driver{Port: 8500, Params: []string{"token", "datacenter"}, Open: open}, dsn.Dialect{
		Sockets: true, Alphabet: new(layout.Plain), Adapt: adapt,
		Synonyms: [][2]string{{"dc", "datacenter"}, {"scheme=https", "tls=true"}, {"ssl", "tls"}, {"token-file", "password_file"}},
		Refused:  map[string]string{"stale": dsn.ReadsReplicas, "cached": dsn.ReadsReplicas},
		Ignored:  "scheme=http consistent",
	})
}

// adapt makes parameters of the files that the environment names, so that they are limited and rotate like the URL's own.
func adapt(u *backend.URL) error {
	params, env := u.Params, api.DefaultConfig()
	switch token, err := secret.ReadFile(env.TokenFile); {
	case env.TokenFile != "" && err != nil:
		return fmt.Errorf("%s: %w", api.HTTPTokenFileEnvName, err)
	case u.User != "":
	case params["token"] != "":
		u.Password = ""
		delete(params, "password_file")
	case u.Password == "" && len(bytes.TrimSpace(token)) > 0:
		dsn.SetDefault(params, "password_file", env.TokenFile)
	}

	secure, err := dsn.UsesTLS(params)
	if !secure && env.Scheme != "https" && (len(u.Hosts) > 0 || !strings.HasPrefix(env.Address, "https://")) {
		return err
	}
	params["tls"] = "true"
	if env.TLSConfig.InsecureSkipVerify && !secure { // What the URL asks for is not weakened.
		dsn.SetDefault(params, "tls_verify", "none")
	}
	dsn.SetDefault(params, "tls_ca", cmp.Or(env.TLSConfig.CAFile, env.TLSConfig.CAPath))
	if params["tls_cert"] == "" {
		dsn.SetDefault(params, "tls_cert", env.TLSConfig.CertFile)
		dsn.SetDefault(params, "tls_key", env.TLSConfig.KeyFile)
	}
	name, _, _ := strings.Cut(env.TLSConfig.Address, ":")
	dsn.SetDefault(params, "tls_server_name", name)
	return err
}

func open(u backend.URL) (backend.Backend, error) {
	switch {
	case u.Path != "":
		return nil, errors.New("the URL takes no path; use ?namespace= for a prefix")
	case len(u.Hosts) > 1 && strings.Contains(strings.Join(u.Hosts, ""), "/"):
		return nil, errors.New("a Unix socket must be the only host")
	}
	return backend.Func(func(s backend.Settings) (backend.Conn, error) {
		config := api.DefaultConfig()
		config.Datacenter = u.Params["datacenter"]
		if len(u.Hosts) > 0 {
			if config.Address = u.Hosts[0]; dsn.IsSocket(config.Address) {
				config.Address = "unix://" + config.Address
			}
		}
		link := newLink(config, u, s.Timeout)
		client, err := api.NewClient(config)
		if err != nil {
			return nil, err
		}
		return connect(client, link, s), nil
	}), nil
}
