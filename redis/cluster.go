package redis

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
	"github.com/anylock/anylock/internal/redisq"
)

const slots = 16384

var errNoPrimary = errors.New("a primary of the cluster has changed or does not answer")

// slotOf is the slot of a key without braces: its CRC-16/XMODEM.
func slotOf(key string) int {
	var crc uint16
	for i := range len(key) {
		crc ^= uint16(key[i]) << 8
		for range 8 {
			crc = crc<<1 ^ 0x1021*(crc>>15)
		}
	}
	return int(crc % slots)
}

// slotTags has, for each slot, the least positive number that hashes to it. That
// is the hash tag of the slot's counter.
var slotTags = sync.OnceValue(func() *[slots]int32 {
	var tags [slots]int32
	for n, left := 1, slots; left > 0; n++ {
		if tag := &tags[slotOf(strconv.Itoa(n))]; *tag == 0 {
			*tag = int32(n)
			left--
		}
	}
	return &tags
})

// A shard is the part of a batch that goes to one primary.
type shard[T, R any] struct {
	calls []*redisq.Call
	parts []*batch.Part[T, R] // the items of each call
}

// runOnCluster makes a call for each slot, and sends each primary its own in one
// pipeline, so that a primary that is down fails no other's items.
func runOnCluster[T, R any](ctx context.Context, c *conn, items []T, name func(*T) string, replicas int,
	build func([]T) *redisq.Call, report backend.Report[R], answer func(item *T, r redisq.Reply, j int) R,
) error {
	bySlot := batch.Split(items, report, func(item *T) int { return slotOf(c.keys.Lock(name(item))) })
	shards, err := redisq.Bound(ctx, c.server, func() (map[*redis.Client]*shard[T, R], error) {
		shards := map[*redis.Client]*shard[T, R]{}
		for slot, part := range bySlot {
			call := build(part.Items)
			call.Declare, call.Counter = true, c.keys.Counter()+"{"+strconv.Itoa(int(slotTags()[slot]))+"}"
			primary, err := c.cluster.MasterForKey(ctx, call.Key())
			if err != nil {
				return nil, err
			}
			if shards[primary] == nil {
				shards[primary] = &shard[T, R]{}
			}
			s := shards[primary]
			s.calls, s.parts = append(s.calls, call), append(s.parts, part)
		}
		return shards, nil
	})
	var wg sync.WaitGroup
	for primary, s := range shards {
		wg.Go(func() {
			for n, r := range c.runOnPrimary(ctx, primary, s.calls, replicas) {
				part := s.parts[n]
				if r.Err != nil {
					part.Finish(r.Err)
					continue
				}
				for i := range part.Items {
					part.Report(i, answer(&part.Items[i], r.Reply, i), nil)
				}
			}
		})
	}
	wg.Wait()
	return err
}

func (c *conn) runOnPrimary(ctx context.Context, primary *redis.Client, calls []*redisq.Call, replicas int) []redisq.Result {
	results := redisq.NewServer(primary).Run(ctx, calls, replicas)
	for i, r := range results {
		if r.Err == nil {
			continue
		}
		c.cluster.ReloadState(ctx) // in the background
		if to, moved := redis.IsMovedError(r.Err); moved {
			if next := c.primaries(ctx)[to]; next != nil {
				results[i] = redisq.NewServer(next).Run(ctx, calls[i:i+1], replicas)[0]
			}
		}
	}
	return results
}

// pingCluster succeeds once any primary has answered, since the others' locks can be had without the rest.
func (c *conn) pingCluster(ctx context.Context) error {
	names := make([]string, 16)
	for i := range names {
		names[i] = "ping" + strconv.Itoa(i)
	}
	results := make(chan error, len(names)+1)
	go func() {
		defer close(results)
		if err := c.Inspect(ctx, names, func(_ int, _ []backend.Entry, err error) { results <- err }); err != nil {
			results <- err
		}
	}()
	var err error
	for err = range results {
		if err == nil {
			break
		}
	}
	return err
}

// primaries returns those that the cluster has now, by address.
func (c *conn) primaries(ctx context.Context) map[string]*redis.Client {
	found, _ := redisq.Bound(ctx, c.server, func() (map[string]*redis.Client, error) {
		var mu sync.Mutex
		found := map[string]*redis.Client{}
		return found, c.cluster.ForEachMaster(ctx, func(_ context.Context, primary *redis.Client) error {
			mu.Lock()
			defer mu.Unlock()
			found[primary.Options().Addr] = primary
			return nil
		})
	})
	return found
}

// clusterNames scans one primary after another. Its cursor is "<address> <cursor>".
func (c *conn) clusterNames(ctx context.Context, l redisq.Listing, cursor string) ([]string, string, error) {
	primaries := c.primaries(ctx)
	addrs := slices.Sorted(maps.Keys(primaries))
	addr, cursor, resumed := strings.Cut(cursor, " ")
	i := 0
	if resumed {
		i = slices.Index(addrs, addr)
	}
	if i < 0 || len(addrs) == 0 {
		return nil, "", errNoPrimary
	}
	names, next, err := redisq.NewServer(primaries[addrs[i]]).Names(ctx, l, cursor)
	switch {
	case next != "":
		next = addrs[i] + " " + next
	case i+1 < len(addrs):
		next = addrs[i+1] + " "
	}
	return names, next, err
}
