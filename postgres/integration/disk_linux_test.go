package integration

import (
	"crypto/rand"
	"fmt"
	"os"
	"testing"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/storetest"
)

func TestAFullTablespaceSaysSoAndStillReleases(t *testing.T) {
	if os.Getenv("ANYLOCK_SERVERS") != "process" {
		t.Skip("needs ANYLOCK_SERVERS=process, since a container would not see the disk")
	}
	disk, ctx := storetest.NewDisk(t), storetest.Within(t)
	s := start(t)
	admin := operate(t, s.URL())
	admin.exec(fmt.Sprintf("CREATE TABLESPACE small LOCATION '%s'", disk))
	admin.exec("ALTER DATABASE postgres SET default_tablespace = small")
	a, b := storetest.Open(t, s.URL()+"?ttl=1m"), storetest.Open(t, s.URL()+"?ttl=1m")
	held := storetest.Lock(t, a, "x")
	waiter := storetest.Begin(t, b, "x")
	storetest.Queue(t, a, "x", 1)

	storetest.Must(t, disk.Fill(ctx))
	var err error
	for err == nil { // until the table's own pages are full too
		_, err = b.TryLock(ctx, rand.Text())
	}
	explains(t, err, anylock.ErrUnavailable, "No space left")
	storetest.Must(t, held.Err())
	storetest.Must(t, a.Unlock(ctx, held))
	storetest.Must(t, disk.Free(ctx))
	if next := waiter(); next.Token() <= held.Token() {
		t.Errorf("token %d came after %d", next.Token(), held.Token())
	}
	storetest.Must(t, tryLock(t, a, "y"))
}
