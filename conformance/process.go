package conformance

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/anylock/anylock"
)

const (
	childURL       = "ANYLOCK_CONFORMANCE_CHILD_URL"
	childNamespace = "ANYLOCK_CONFORMANCE_CHILD_NAMESPACE"
	childSays      = "anylock child: "
)

// serveAsChild holds the lock "x" inside the Once of "k", and prints its token, if this
// process is a child. After a line of input it prints whether it knows that it lost both.
func serveAsChild(t *testing.T) bool {
	url := os.Getenv(childURL)
	if url == "" {
		return false
	}
	ctx := context.Background()
	c, err := openChild(url)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = c.Close() }()
	var lost, unlock error
	_, ran, err := c.Once(ctx, "k", longTTL, func(context.Context) ([]byte, error) {
		lease, err := c.Lock(ctx, "x")
		if err != nil {
			t.Fatal(err)
		}
		fmt.Println(childSays + strconv.FormatInt(lease.Token(), 10))
		bufio.NewScanner(os.Stdin).Scan()
		lost, unlock = lease.Err(), c.Unlock(ctx, lease)
		return []byte("child"), nil
	})
	if !ran {
		t.Fatal(err)
	}
	fmt.Println(childSays + fmt.Sprint(errors.Is(lost, anylock.ErrLost), errors.Is(unlock, anylock.ErrLost), errors.Is(err, anylock.ErrUnrecorded)))
	return true
}

func openChild(url string) (*anylock.Client, error) {
	p, err := parse(url)
	if err != nil {
		return nil, err
	}
	b, err := p.open()
	if err != nil {
		return nil, err
	}
	return anylock.New(b, anylock.WithNamespace(os.Getenv(childNamespace)), anylock.WithDefaultTTL(shortTTL), anylock.WithTimeout(timeout))
}

// A child is another process, which holds the lock "x" and runs the Once of "k".
type child struct {
	t      *trial
	cmd    *exec.Cmd
	input  io.Writer
	output *bufio.Scanner
	token  int64
}

func (t *trial) spawn(test string) *child {
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(test), "/", "$/^") + "$"
	self, err := os.Executable()
	t.ok(err)
	c := &child{t: t, cmd: exec.CommandContext(t.ctx, self, "-test.run="+pattern)}
	c.cmd.Env = append(os.Environ(), childURL+"="+t.store.URL, childNamespace+"="+t.namespace)
	c.input, err = c.cmd.StdinPipe()
	t.ok(err)
	output, err := c.cmd.StdoutPipe()
	t.ok(err)
	c.output = bufio.NewScanner(output)
	t.ok(c.cmd.Start())
	t.cleanup(func() { _ = c.cmd.Wait() }) // the end of t.ctx has killed it
	c.token, err = strconv.ParseInt(c.read(), 10, 64)
	t.ok(err)
	return c
}

func (c *child) read() string {
	var other []string
	for c.output.Scan() {
		if said, ok := strings.CutPrefix(c.output.Text(), childSays); ok {
			return said
		}
		other = append(other, c.output.Text())
	}
	c.t.fatalf("the child process ended: %s", strings.Join(other, "\n"))
	return ""
}

// takeOver stops a child in some way, and returns the next holder's lease.
func (t *trial) takeOver(b *anylock.Client, holder *child, stop func(*os.Process) error) *anylock.Lease {
	waiter := t.begin(b, "x")
	t.queue(b, "x", 1, 1)
	waiter.stillWaits()
	start := time.Now()
	t.ok(stop(holder.cmd.Process))
	next := waiter.granted(shortTTL + t.store.Lateness + t.lag())
	t.figure("takeover_ms", float64(waiter.at.Sub(start).Milliseconds()))
	t.expect(next.Token() > holder.token, "token %d came after %d", next.Token(), holder.token)
	t.once(b, "k", longTTL, []byte("next"), []byte("next"), true)
	return next
}

func killedHolder(t *trial, test string) {
	t.takeOver(t.open(), t.spawn(test), (*os.Process).Kill)
}

func pausedHolder(t *trial, test string) {
	b, holder := t.open(), t.spawn(test)
	next := t.takeOver(b, holder, pause)
	_, err := fmt.Fprintln(holder.input) // it is there to be read as soon as the child runs
	t.ok(err)
	t.ok(resume(holder.cmd.Process))
	said := holder.read()
	t.expect(said == "true true true", "straight after a pause, Err and Unlock gave ErrLost, and Once ErrUnrecorded: %s", said)
	t.once(b, "k", longTTL, nil, []byte("next"), false)
	t.busy(t.open(), "x")
	t.ok(next.Err())
}
