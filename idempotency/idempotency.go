// Package idempotency makes an HTTP endpoint safe to retry, by the Idempotency-Key header.
//
// The first request with a key runs the handler, and its response is stored with [anylock.Client.Once].
// Later ones get that response, with the header "Idempotent-Replayed: true". The middleware's own
// answers are application/problem+json:
//
//	400  the key is malformed, or is required and missing
//	409  the first request with the key is still running
//	413  the request's body is over the limit
//	422  the key was used with another method, path, query or body
//	503  the store did not answer, so the handler was not run
//
// A crash between the handler's effect and the record repeats the effect, as it does for Once.
package idempotency

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
)

// An Option changes a [Middleware].
type Option func(*middleware)

// Required answers 400 to a request that has no key. Otherwise it goes to the handler unprotected.
func Required() Option { return func(m *middleware) { m.required = true } }

// WithKeep sets for how long a key is remembered, from 100 ms to 366 days. The default is 24 h.
func WithKeep(d time.Duration) Option { return func(m *middleware) { m.keep = d } }

// WithMaxBody sets the limit on the body of a request that has a key. The default is 1 MiB. The
// body is held in memory, since it must be compared before the handler runs.
func WithMaxBody(bytes int64) Option { return func(m *middleware) { m.maxBody = bytes } }

// StoreFailures also stores a status of 500 or more, and a panic as a 500. Use it if a handler can
// fail after it has had its effect.
func StoreFailures() Option { return func(m *middleware) { m.storeFailures = true } }

// WithLockOptions gives Once these options. WithMaxHold frees the key of a handler that hangs, and
// WithWait makes a duplicate wait for the first response in place of getting 409 at once.
func WithLockOptions(opts ...anylock.Option) Option {
	return func(m *middleware) { m.lockOptions = append(m.lockOptions, opts...) }
}

type middleware struct {
	client                  *anylock.Client
	scope                   func(*http.Request) string
	keep                    time.Duration
	maxBody                 int64
	required, storeFailures bool
	lockOptions             []anylock.Option
}

// Middleware protects every method but GET, HEAD, OPTIONS and TRACE. A key has 1 to 255 printable
// ASCII characters, and may be in double quotes.
//
// scope names the caller, so that one caller cannot replay another's response. Put the middleware
// inside the one that authenticates, since a replay does not reach the handler, and inside one that
// compresses. Only a digest of the scope is stored. If an outer layer has already read the body, only
// the form's values are compared.
//
// The status, the body and the headers that the handler has set are stored, but no cookie or trailer.
// A status that asks for a retry is not stored: 408, 425, 429, and 500 or more. If a response is over
// 64 KiB, a replay has its status and Location, and an application/problem+json body in place of its
// own. A panic is not stored, unless the status had been sent by then.
//
// The handler's context keeps the request's deadline, and ends if the lock is lost. It does not end when
// the caller hangs up, so that the work is finished and stored for the retry. A handler that returns after its
// context has ended, and has written nothing, counts as a 503. It cannot hijack the connection.
//
// Middleware panics if an argument is nil or an option is out of range.
func Middleware(c *anylock.Client, scope func(*http.Request) string, opts ...Option) func(http.Handler) http.Handler {
	m := &middleware{client: c, scope: scope, keep: 24 * time.Hour, maxBody: 1 << 20, lockOptions: []anylock.Option{anylock.WithWait(0)}}
	for _, opt := range opts {
		if opt != nil {
			opt(m)
		}
	}
	switch {
	case c == nil || scope == nil:
		panic("idempotency: Middleware needs a client and a scope")
	case m.keep < backend.MinKeep || m.keep > backend.MaxKeep:
		panic(fmt.Sprintf("idempotency: WithKeep must be from 100ms to 366 days, not %v", m.keep))
	case m.maxBody < 0:
		panic("idempotency: WithMaxBody must not be negative")
	}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { m.serve(w, r, next) })
	}
}

var safeMethods = []string{http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace}

func (m *middleware) serve(w http.ResponseWriter, r *http.Request, next http.Handler) {
	if slices.Contains(safeMethods, r.Method) || !m.required && len(r.Header.Values(keyHeader)) == 0 {
		next.ServeHTTP(w, r)
		return
	}
	q, refusal := m.read(w, r)
	if refusal != nil {
		refusal.write(w)
		return
	}
	ctx, cancel := outliveCaller(r.Context())
	defer cancel()
	run := execution{middleware: m, request: q, next: next, response: newRecorder(w)}
	stored, ran, err := m.client.Once(ctx, q.onceKey, m.keep, run.handle, m.lockOptions...)
	switch {
	case run.panicked != nil:
		panic(run.panicked)
	case ran: // The caller must hear of work that was done, even if it could not be recorded.
		run.response.finish()
	case err == nil:
		replay(w, stored, q.fingerprint)
	case errors.Is(err, anylock.ErrLocked):
		w.Header().Set("Retry-After", "1")
		problem{http.StatusConflict, "A request with this Idempotency-Key is still running. Try again with the same key."}.write(w)
	case errors.Is(err, anylock.ErrInvalid), errors.Is(err, anylock.ErrDeadlock):
		problem{http.StatusInternalServerError, "The server's handling of Idempotency-Key is set up wrongly. The request was not carried out."}.write(w)
	default:
		w.Header().Set("Retry-After", "1")
		problem{http.StatusServiceUnavailable, "The Idempotency-Key could not be checked. Try again with the same key."}.write(w)
	}
}

func outliveCaller(ctx context.Context) (context.Context, context.CancelFunc) {
	if deadline, ok := ctx.Deadline(); ok {
		return context.WithDeadline(context.WithoutCancel(ctx), deadline)
	}
	return context.WithoutCancel(ctx), func() {}
}

// An execution is one run of the handler.
type execution struct {
	*middleware
	request  request
	next     http.Handler
	response *recorder
	panicked any // as recover gave it
}

var errNotStored = errors.New("the response asks for a retry, and is not stored")

func (x *execution) handle(ctx context.Context) (stored []byte, err error) {
	defer func() {
		// A caller who has been sent a status acts on it, whatever follows.
		status := http.StatusInternalServerError
		if x.response.sending {
			status = x.response.status
		}
		if !x.stores(status) {
			return
		}
		if x.panicked = recover(); x.panicked != nil {
			stored, err = record{fingerprint: x.request.fingerprint, status: status, omitted: true}.encode(), nil
		}
	}()
	x.next.ServeHTTP(x.response, x.request.with(ctx))
	if x.response.status == 0 && ctx.Err() != nil { // It has given up, which must not pass for a 200.
		problem{http.StatusServiceUnavailable, "The request was interrupted."}.write(x.response)
	}
	r := x.response.record(x.request.fingerprint)
	if !x.stores(r.status) {
		return nil, errNotStored
	}
	return r.encode(), nil
}

func (m *middleware) stores(status int) bool {
	switch status {
	case http.StatusRequestTimeout, http.StatusTooEarly, http.StatusTooManyRequests:
		return false
	}
	return status < http.StatusInternalServerError || m.storeFailures
}
