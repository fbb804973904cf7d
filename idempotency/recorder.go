package idempotency

import (
	"bufio"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/anylock/anylock/backend"
)

// unstored are the headers that belong to one caller's session or one connection.
var unstored = []string{"Set-Cookie", "Set-Cookie2", "Date", "Content-Length", "Connection", "Keep-Alive", "Trailer", "Transfer-Encoding", "Upgrade"}

// A recorder holds a response back until it has been stored, so that a caller who has it never gets 409
// for a retry. One that is flushed or is too large to store goes out as it is written.
type recorder struct {
	w      http.ResponseWriter
	outer  http.Header // as it was before the handler ran; the layers around it set these again for a replay
	header http.Header // as it was when the status was set
	status int         // 0 until it is set

	body     []byte
	tooLarge bool
	sending  bool
}

func newRecorder(w http.ResponseWriter) *recorder { return &recorder{w: w, outer: w.Header().Clone()} }

func (r *recorder) Header() http.Header { return r.w.Header() }

// Unwrap is for http.ResponseController.
func (r *recorder) Unwrap() http.ResponseWriter { return r.w }

func (r *recorder) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return nil, nil, http.ErrNotSupported
}

func (r *recorder) WriteHeader(status int) {
	switch {
	case r.status != 0:
	case status < http.StatusOK || status > 999: // It is not the final one, or net/http panics at it.
		r.w.WriteHeader(status)
	default:
		r.status, r.header = status, r.w.Header().Clone()
	}
}

// Write hides an error until the response is too large to store, since the retry of a caller who has gone needs all of it.
func (r *recorder) Write(p []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	if r.tooLarge = r.tooLarge || len(r.body)+len(p) > backend.MaxResult; r.tooLarge {
		r.finish()
		return r.w.Write(p)
	}
	if r.body = append(r.body, p...); r.sending {
		_, _ = r.w.Write(p)
	}
	return len(p), nil
}

func (r *recorder) Flush() {
	r.finish()
	_ = http.NewResponseController(r.w).Flush()
}

// finish sends what has been held back.
func (r *recorder) finish() {
	if r.WriteHeader(http.StatusOK); r.sending {
		return
	}
	r.sending = true
	header := r.w.Header()
	later := header.Clone() // which has the trailers
	clear(header)
	maps.Copy(header, r.header)
	r.w.WriteHeader(r.status)
	if len(r.body) > 0 {
		_, _ = r.w.Write(r.body)
	}
	maps.Copy(header, later)
}

func (r *recorder) record(fingerprint string) record {
	r.WriteHeader(http.StatusOK)
	header := r.header.Clone()
	maps.DeleteFunc(header, func(name string, values []string) bool {
		return slices.ContainsFunc(unstored, func(u string) bool { return strings.EqualFold(u, name) }) || slices.Equal(values, r.outer[name])
	})
	return record{fingerprint: fingerprint, status: r.status, header: header, body: r.body, omitted: r.tooLarge}
}
