package redisq

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/internal/layout"
)

// A Listing picks the keys of one kind whose names start with a prefix.
type Listing struct{ before, prefix, after string }

// Locks is the Listing of main keys.
func (k Keys) Locks(prefix string) Listing { return Listing{k.prefix, layout.Redis.Escape(prefix), ""} }

// Results is the Listing of results.
func (k Keys) Results(prefix string) Listing {
	return Listing{strings.TrimSuffix(k.side("r", k.prefix), "}"), layout.Redis.Escape(prefix), "}"}
}

// Names is as in backend.Conn, for one server.
func (s Server) Names(ctx context.Context, l Listing, cursor string) (names []string, next string, err error) {
	at, _ := strconv.ParseUint(cursor, 10, 64)
	scan, err := Bound(ctx, s, func() (*redis.ScanCmd, error) {
		// A key has none of the characters that are special in a pattern.
		for idle := s.idleConnections(); ; idle-- {
			cmd := s.Client.ScanType(ctx, at, l.before+l.prefix+"*", 2000, "string")
			if idle == 0 || !staleConnection(cmd.Err()) {
				return cmd, cmd.Err()
			}
		}
	})
	if err != nil {
		return nil, "", err
	}
	keys, at := scan.Val()
	for _, key := range keys {
		if name, ok := layout.Redis.Unescape(strings.TrimSuffix(strings.TrimPrefix(key, l.before), l.after)); ok {
			names = append(names, name)
		}
	}
	if at != 0 {
		next = strconv.FormatUint(at, 10)
	}
	return names, next, nil
}

func (s Server) allKeys(ctx context.Context, k Keys) (all []string, err error) {
	for at, more := uint64(0), true; more && err == nil; more = at != 0 {
		var keys []string
		keys, at, err = s.Client.Scan(ctx, at, k.prefix+"*", 2000).Result()
		all = append(all, keys...)
	}
	return all, err
}

// Residue lists the namespace's keys, but for its counters.
func (s Server) Residue(ctx context.Context, k Keys) ([]string, error) {
	keys, err := s.allKeys(ctx, k)
	return slices.DeleteFunc(keys, func(key string) bool { return strings.HasPrefix(key, k.Counter()) }), err
}

// Purge deletes the namespace's keys.
func (s Server) Purge(ctx context.Context, k Keys) error {
	keys, err := s.allKeys(ctx, k)
	pipe := s.Client.Pipeline()
	for _, key := range keys { // one by one, for a cluster's sake
		pipe.Del(ctx, key)
	}
	_, failure := pipe.Exec(ctx)
	return errors.Join(err, failure)
}
