package redisq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/backend"
)

// A Server is one Redis server, or a cluster that routes by itself.
type Server struct {
	Client redis.UniversalClient
	// ObeysDeadlines is set if Client returns when a context's deadline passes.
	ObeysDeadlines bool
}

// NewServer returns the Server of a client.
func NewServer(client *redis.Client) Server {
	o := client.Options()
	return Server{Client: client, ObeysDeadlines: o.ContextTimeoutEnabled && o.ReadTimeout >= 0}
}

// noRetry keeps go-redis from sending a command again after a broken connection.
// A second release would not find the claim, and report the lock lost.
type noRetry struct{ *redis.Cmd }

func (noRetry) NoRetry() bool { return true }

// A Result is the outcome of a Call.
type Result struct {
	Reply Reply
	Err   error
}

// Bound runs do, and returns by ctx's deadline even if the client would not.
func Bound[T any](ctx context.Context, s Server, do func() (T, error)) (T, error) {
	if s.ObeysDeadlines {
		return do()
	}
	var value T
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		value, err = do()
	}()
	select {
	case <-done:
		return value, err
	case <-ctx.Done():
		var none T
		return none, ctx.Err()
	}
}

// Run sends calls in one round trip, and has a Result for each. If replicas is
// not 0, a call succeeds only when that many have acknowledged it.
//
// Calls that meet a stale connection are sent again, which every script allows.
func (s Server) Run(ctx context.Context, calls []*Call, replicas int) []Result {
	results, err := Bound(ctx, s, func() ([]Result, error) {
		idle := s.idleConnections()
		results := s.sendLoading(ctx, calls, replicas)
		for ; idle > 0 && ctx.Err() == nil && staleConnection(results[0].Err); idle-- {
			failure := results[0].Err
			results = s.sendLoading(ctx, calls, replicas)
			for i, r := range results {
				// A claim that is not there may have been released by the first request.
				if r.Err == nil && calls[i].removes && !r.Reply.allPresent() {
					results[i].Err = failure
				}
			}
		}
		return results, nil
	})
	if err != nil {
		return Failed(len(calls), err)
	}
	return results
}

// sendLoading is send, and gives the server the scripts that it lacks.
func (s Server) sendLoading(ctx context.Context, calls []*Call, replicas int) []Result {
	results := s.send(ctx, calls, replicas, false)
	first := slices.IndexFunc(results, func(r Result) bool { return redis.HasErrorPrefix(r.Err, "NOSCRIPT") })
	if first < 0 {
		return results
	}
	// The calls after that one are sent again too, to keep their order. A release that has
	// succeeded keeps its first result, since a second would not find the claim.
	for i, r := range s.send(ctx, calls[first:], replicas, true) {
		if i += first; !calls[i].removes || results[i].Err != nil {
			results[i] = r
		}
	}
	return results
}

// Failed returns n Results with one error.
func Failed(n int, err error) []Result {
	results := make([]Result, n)
	for i := range results {
		results[i].Err = err
	}
	return results
}

func (s Server) send(ctx context.Context, calls []*Call, replicas int, whole bool) []Result {
	cmds := make([]noRetry, len(calls))
	sent := map[*script]bool{}
	for i, c := range calls {
		cmds[i] = noRetry{redis.NewCmd(ctx, c.command(whole && !sent[c.script])...)}
		cmds[i].SetFirstKeyPos(3)
		sent[c.script] = true
	}
	var failure error // of all the calls
	if len(cmds) == 1 && replicas == 0 {
		_ = s.Client.Process(ctx, cmds[0]) // the command keeps its error
	} else {
		failure = s.pipeline(ctx, cmds, replicas)
	}
	results := make([]Result, len(calls))
	for i, cmd := range cmds {
		r := &results[i]
		if r.Err = cmp.Or(cmd.Err(), failure); r.Err == nil {
			r.Reply, r.Err = calls[i].parse(cmd.Val())
		}
	}
	return results
}

func (s Server) pipeline(ctx context.Context, cmds []noRetry, replicas int) error {
	pipe := s.Client.Pipeline()
	for _, cmd := range cmds {
		_ = pipe.Process(ctx, cmd) // only queues it
	}
	// WAIT covers the earlier writes of its own connection.
	var wait *redis.IntCmd
	if replicas > 0 {
		deadline, _ := ctx.Deadline()
		wait = redis.NewIntCmd(ctx, "wait", replicas, max(time.Until(deadline).Milliseconds()*3/4, 1))
		_ = pipe.Process(ctx, wait)
	}
	_, err := pipe.Exec(ctx)
	if err != nil && cmds[0].Err() == nil && cmds[0].Val() == nil { // none was sent
		return err
	}
	if wait == nil {
		return nil
	}
	n, err := wait.Result()
	if err == nil && n < int64(replicas) {
		err = fmt.Errorf("%d replicas acknowledged the write, and %d must", n, replicas)
	}
	return err
}

// Ping checks that the server runs this client's scripts.
func (s Server) Ping(ctx context.Context, k Keys) error {
	return s.Run(ctx, []*Call{k.Inspect(nil)}, 0)[0].Err
}

// An Identity is what a server says of itself.
type Identity struct {
	RunID           string
	Dependent       bool // it is a replica, or part of a cluster
	WritableReplica bool
}

// Identify returns a zero Identity if the account may not ask, or the server or a proxy does not know the command.
func (s Server) Identify(ctx context.Context) (Identity, error) {
	info, err := Bound(ctx, s, func() (string, error) { return s.Client.Info(ctx).Result() })
	if refusal, ok := errors.AsType[redis.Error](err); ok && (redis.HasErrorPrefix(refusal, "NOPERM") || strings.Contains(refusal.Error(), "command")) {
		err = nil
	}
	_, id, _ := strings.Cut(info, "\nrun_id:")
	id, _, _ = strings.Cut(id, "\r")
	return Identity{
		RunID:           id,
		Dependent:       strings.Contains(info, "\nrole:slave") || strings.Contains(info, "\ncluster_enabled:1"),
		WritableReplica: strings.Contains(info, "\nslave_read_only:0"),
	}, err
}

// Classify is as in backend.Conn.
func Classify(err error) error {
	has := func(texts ...string) bool {
		for _, text := range texts {
			if strings.Contains(err.Error(), text) {
				return true
			}
		}
		return false
	}
	switch {
	case has("NOAUTH", "WRONGPASS", "NOPERM", "ERR AUTH", "ACL failure", "user executing the script", "DENIED"):
		return backend.ErrDenied
	case has("unknown command", "DB index is out of range", "SELECT is not allowed", "cluster support disabled", "WRONGTYPE", "CROSSSLOT", "COUNTERFULL", "NOTALOCK"):
		return backend.ErrInvalid
	}
	return backend.ErrUnavailable
}
