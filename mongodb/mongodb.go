// Package mongodb keeps locks in a collection, on a replica set or a single server. It registers the URL
// schemes mongodb and mongodb+srv.
//
//	mongodb://user:password@h1,h2,h3/db?replicaSet=rs
//
// docs/backends/mongodb.md has the rights that it needs, and its limits.
package mongodb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/cas"
)

// requests is cas.Config's. The pool has room for all four kinds.
const requests = 16

func init() {
	driver := backend.Driver{Params: []string{"collection"}, OtherParams: true, Open: openURL, CheckPlain: func(_, _ string) error { return nil }}
	backend.Register("mongodb+srv", driver)
	driver.Port = 27017
	backend.Register("mongodb", driver)
}

// New returns a backend on a collection that has nothing else in it. It sets its own read preference, read
// concern and write concern, and never disconnects the collection's client.
func New(collection *mongo.Collection) backend.Backend {
	return newBackend(func(ctx context.Context, prefix string) (cas.Store, error) {
		return newStore(ctx, collection, prefix, func(context.Context) error { return nil })
	})
}

func newBackend(open func(context.Context, string) (cas.Store, error)) backend.Backend {
	return cas.New(cas.Config{Name: "mongodb", Open: open, Skew: time.Second, Requests: requests})
}

func openURL(u backend.URL) (backend.Backend, error) {
	if len(u.Hosts) == 0 {
		u.Hosts = []string{"localhost"}
	}
	query := url.Values{}
	for key, value := range u.Params {
		if key == "collection" || key == "authMechanism" && value == "DEFAULT" { // Compass writes that.
			continue
		}
		if query.Set(key, value); strings.HasPrefix(strings.ToLower(key), "srv") { // Parsing these takes a lookup.
			continue
		}
		// The parser does not say which parameter it refuses, so it gets one at a time.
		if parsed, err := connstring.Parse("mongodb://host/?" + url.Values{key: {value}}.Encode()); err != nil {
			return nil, fmt.Errorf("the parameter %q has a value that MongoDB does not take", key)
		} else if len(parsed.UnknownOptions) > 0 {
			return nil, fmt.Errorf("unknown parameter %q", key)
		}
	}
	return newBackend(func(ctx context.Context, prefix string) (cas.Store, error) {
		ctx, giveUp := context.WithCancelCause(ctx)
		defer giveUp(nil)
		client, err := connect(ctx, u, query, giveUp)
		if err != nil {
			return nil, err
		}
		database := client.Database(cmp.Or(strings.TrimPrefix(u.Path, "/"), "anylock"))
		s, err := newStore(ctx, database.Collection(cmp.Or(u.Params["collection"], "anylock")), prefix, func(ctx context.Context) error { return disconnect(ctx, client) })
		if errors.Is(err, context.Canceled) {
			err = context.Cause(ctx)
		}
		return s, err
	}), nil
}

func connect(ctx context.Context, u backend.URL, query url.Values, giveUp func(error)) (*mongo.Client, error) {
	name, password, err := u.Login(ctx)
	if err != nil {
		return nil, err
	}
	uri := url.URL{Scheme: u.Scheme, Host: strings.Join(u.Hosts, ","), Path: cmp.Or(u.Path, "/"), RawQuery: query.Encode()}
	if password != "" {
		uri.User = url.UserPassword(name, password)
	} else if name != "" {
		uri.User = url.User(name)
	}
	o := options.Client().SetAppName("anylock").SetMaxPoolSize(4 * requests).ApplyURI(uri.String())
	if u.TLS != nil {
		o.SetTLSConfig(u.TLSFor(""))
	}
	client, err := mongo.Connect(o.SetServerMonitor(whenAllFail(o, giveUp)))
	if lookup, ok := errors.AsType[*net.DNSError](err); err != nil && (!ok || lookup.IsNotFound) {
		return nil, fmt.Errorf("%w: %w", backend.ErrInvalid, err)
	}
	return client, err
}

// disconnect returns when ctx ends. The client's own method may wait for a heartbeat, which takes 10 s.
func disconnect(ctx context.Context, client *mongo.Client) error {
	done := make(chan error, 1)
	go func() { done <- client.Disconnect(ctx) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// whenAllFail calls giveUp if no host is of use at first. The client would try them until the deadline, and report only that.
func whenAllFail(o *options.ClientOptions, giveUp func(error)) *event.ServerMonitor {
	var mu sync.Mutex
	var reached atomic.Bool
	failed := map[string]bool{}
	fail := func(connection string, err error) {
		mu.Lock()
		defer mu.Unlock()
		address, _, _ := strings.Cut(connection, "[-")
		if failed[address] = true; len(failed) == len(o.Hosts) && !reached.Load() {
			giveUp(err)
		}
	}
	return &event.ServerMonitor{
		ServerHeartbeatSucceeded: func(e *event.ServerHeartbeatSucceededEvent) {
			switch {
			case e.Reply.Kind == "RSGhost":
				fail(e.ConnectionID, errors.New("the server is starting, or its replica set has not been initiated"))
			case o.ReplicaSet != nil && e.Reply.SetName != *o.ReplicaSet:
				fail(e.ConnectionID, fmt.Errorf("%w: the server's replica set is %q, and not %q", backend.ErrInvalid, e.Reply.SetName, *o.ReplicaSet))
			default:
				reached.Store(true)
			}
		},
		ServerHeartbeatFailed: func(e *event.ServerHeartbeatFailedEvent) {
			if o.TLSConfig != nil && errors.Is(e.Failure, io.EOF) {
				e.Failure = errors.New("the server hung up, as one without TLS does")
			}
			fail(e.ConnectionID, e.Failure)
		},
	}
}
