package idempotency

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
)

const keyHeader = "Idempotency-Key"

var keySyntax = regexp.MustCompile(`^[ -~]{1,255}$`)

// A request is one that has a key, and whose body has been read.
type request struct {
	*http.Request
	body        []byte
	onceKey     string
	fingerprint string // of all that a retry must repeat
}

func (m *middleware) read(w http.ResponseWriter, r *http.Request) (request, *problem) {
	key, ok := keyOf(r.Header)
	if !ok {
		return request{}, &problem{http.StatusBadRequest, "The request needs one Idempotency-Key header, of 1 to 255 printable ASCII characters."}
	}
	q := request{Request: r}
	if r.Body != nil {
		var err error
		if q.body, err = io.ReadAll(http.MaxBytesReader(w, r.Body, m.maxBody)); err != nil {
			if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
				return request{}, &problem{http.StatusRequestEntityTooLarge, fmt.Sprintf("The body must be at most %d bytes.", tooLarge.Limit)}
			}
			return request{}, &problem{http.StatusBadRequest, "The body could not be read."}
		}
	}
	// The scope may be a secret, and may read the body.
	scope := sha256.Sum256([]byte(m.scope(q.with(r.Context()))))
	q.onceKey = fmt.Sprintf("idempotency/%x/%s", scope[:16], key)
	// RequestURI is as the caller sent it, whereas http.StripPrefix can give two routes one URL.
	target := r.RequestURI
	if !strings.HasPrefix(target, "/") {
		target = r.URL.RequestURI()
	}
	q.fingerprint = fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q %x%s", r.Method, target, sha256.Sum256(q.body), r.PostForm.Encode())))
	return q, nil
}

func keyOf(header http.Header) (key string, ok bool) {
	values := header.Values(keyHeader)
	if len(values) != 1 {
		return "", false
	}
	if key = values[0]; strings.HasPrefix(key, `"`) {
		key, _ = strconv.Unquote(key) // It is empty after an error.
	}
	return key, keySyntax.MatchString(key)
}

// with returns a copy whose body is unread.
func (q request) with(ctx context.Context) *http.Request {
	r := q.WithContext(ctx)
	r.Body = io.NopCloser(bytes.NewReader(q.body))
	return r
}
