package integration

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
	"github.com/anylock/anylock/nats"
)

func TestSecure(t *testing.T) {
	s := servers.Need(t, servers.NATS, servers.Options{Auth: true, TLS: true, Settings: leastRights(t)})
	storetest.Secure(t, s, s.URL())
	t.Run("another bucket", func(t *testing.T) {
		_ = storetest.Refused(t, strings.Replace(s.URL(), "?", "/other?", 1), anylock.ErrDenied, s.Password)
	})
	t.Run("a hung connection", func(t *testing.T) { storetest.ReplacesAHungConnection(t, s) })
	t.Run("certificates rotate", func(t *testing.T) { storetest.RotatesCertificates(t, s) })
	t.Run("passwords rotate", func(t *testing.T) {
		storetest.RotatesPasswords(t, s, s.User, func(publish func(string)) {
			password := rand.Text()
			storetest.Must(t, s.SetNATSPassword(password))
			storetest.Eventually(t, "the server has reloaded", func() bool {
				c, err := anylock.Open(t.Context(), storetest.As(s, s.User, password))
				return err == nil && c.Close() == nil
			})
			publish(password)
		})
	})
}

func TestAFarClientReadsABusyKey(t *testing.T) {
	s := servers.Need(t, servers.NATS, servers.Options{Nodes: 3})
	held := storetest.Lock(t, storetest.Open(t, s.URL()), "x", anylock.WithTTL(time.Minute))
	route := storetest.Relay(t, s.Addrs()[0])
	far := storetest.Connect(t, storetest.Backend(t, s.URLVia(route.Addr())), "anylock")
	route.Delay(200 * time.Millisecond)

	writing, stop := context.WithCancel(t.Context())
	var writer sync.WaitGroup
	defer writer.Wait()
	defer stop()
	writer.Go(func() {
		for writing.Err() == nil {
			_ = held.SetValue(writing, []byte(rand.Text()))
		}
	})
	_, _, err := far.Recall(storetest.Within(t), "x") // It needs the latest state.
	storetest.Must(t, err)
}

func TestOneServer(t *testing.T) {
	s := servers.Need(t, servers.NATS, servers.Options{})
	conn, err := natsgo.Connect(s.Addrs()[0])
	storetest.Must(t, err)
	defer conn.Close()
	js, err := jetstream.New(conn)
	storetest.Must(t, err)
	bucket, err := js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "anylock", History: 5})
	storetest.Must(t, err)

	t.Run("layout", func(t *testing.T) {
		inBucket := func(key string) string {
			return key[:len(key)-40] + strings.Join(strings.SplitN(key[len(key)-40:], "", 5), ".")
		}
		storetest.KitLayout(t, s.URL(), func(key string) string {
			entry, err := bucket.Get(t.Context(), inBucket(key))
			storetest.Must(t, err)
			return string(entry.Value())
		}, func(key, value string) {
			_, err := bucket.PutString(t.Context(), inBucket(key), value)
			storetest.Must(t, err)
		})
	})
	t.Run("own connection", func(t *testing.T) {
		storetest.Contract(t, nats.New(conn, "own"))
		storetest.Must(t, conn.Flush())
	})
	t.Run("buckets that forget", func(t *testing.T) {
		for _, config := range []jetstream.KeyValueConfig{{Bucket: "ttl", TTL: time.Hour}, {Bucket: "memory", Storage: jetstream.MemoryStorage}} {
			_, err := js.CreateKeyValue(t.Context(), config)
			storetest.Must(t, err)
			_ = storetest.Refused(t, s.URL()+"/"+config.Bucket, anylock.ErrInvalid, "")
		}
		_ = storetest.Refused(t, s.URL()+"/a.b", anylock.ErrInvalid, "")
	})
	t.Run("creds that are none", func(t *testing.T) {
		for _, file := range []string{"missing.creds", "nats_test.go"} {
			_ = storetest.Refused(t, s.URL()+"?creds="+file, anylock.ErrInvalid, "")
		}
	})
	t.Run("a bucket that is made again", func(t *testing.T) {
		url := s.URL() + "/again"
		old := storetest.Open(t, url)
		for range 10 {
			storetest.Must(t, anylock.Do(t.Context(), old, "x", anylock.Check))
		}
		storetest.Must(t, js.DeleteKeyValue(t.Context(), "again"))
		storetest.Lock(t, storetest.Open(t, url), "x")
		storetest.Must(t, old.Close()) // which deletes its idle record
		storetest.Busy(t, storetest.Open(t, url), "x")
	})
	t.Run("a list of several pages", func(t *testing.T) {
		const keys = 600
		c := storetest.Open(t, s.URL()+"/pages")
		var calls errgroup.Group
		for i := range keys {
			calls.Go(func() error {
				_, _, err := c.Once(t.Context(), fmt.Sprint(i), time.Hour, func(context.Context) ([]byte, error) { return nil, nil })
				return err
			})
		}
		storetest.Must(t, calls.Wait())
		listed := 0
		for _, err := range c.Results(t.Context(), "") {
			storetest.Must(t, err)
			listed++
		}
		if listed != keys {
			t.Errorf("Results gave %d of %d", listed, keys)
		}
	})
}
