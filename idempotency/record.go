package idempotency

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/textproto"

	"github.com/anylock/anylock/backend"
)

// A record is a stored response: a line in recordHead's format, then headers and a body as in HTTP/1.1.
type record struct {
	fingerprint string
	status      int
	omitted     bool // the body and most headers
	header      http.Header
	body        []byte
}

const recordHead = "1 %s %d %t\n"

// encode leaves out as much as it must to fit a result.
func (r record) encode() []byte {
	var b bytes.Buffer
	if r.omitted {
		location := r.header.Get("Location")
		if r.header, r.body = (http.Header{}), nil; location != "" && len(location) < backend.MaxResult/2 {
			r.header.Set("Location", location)
		}
	}
	fmt.Fprintf(&b, recordHead, r.fingerprint, r.status, r.omitted)
	_ = r.header.Write(&b) // A Buffer takes all.
	b.WriteString("\r\n")
	if b.Write(r.body); b.Len() > backend.MaxResult {
		r.omitted = true
		return r.encode()
	}
	return b.Bytes()
}

func decode(stored []byte) (r record, err error) {
	reader := bufio.NewReader(bytes.NewReader(stored))
	if _, err := fmt.Fscanf(reader, recordHead, &r.fingerprint, &r.status, &r.omitted); err != nil {
		return record{}, err
	}
	header, err := textproto.NewReader(reader).ReadMIMEHeader()
	if err != nil { // The handler set a header that HTTP does not allow.
		r.omitted = true
		return r, nil
	}
	r.header = http.Header(header)
	r.body, err = io.ReadAll(reader)
	return r, err
}

func replay(w http.ResponseWriter, stored []byte, fingerprint string) {
	r, err := decode(stored)
	switch {
	case err != nil:
		problem{http.StatusInternalServerError, "A request with this Idempotency-Key was carried out, but its record cannot be read."}.write(w)
		return
	case r.fingerprint != fingerprint:
		problem{http.StatusUnprocessableEntity, "This Idempotency-Key was used with another method, path, query or body."}.write(w)
		return
	}
	maps.Copy(w.Header(), r.header)
	if w.Header().Set("Idempotent-Replayed", "true"); r.omitted {
		problem{r.status, "A request with this Idempotency-Key has already ended with this status. The rest of its response could not be stored."}.write(w)
		return
	}
	w.WriteHeader(r.status)
	_, _ = w.Write(r.body)
}

// A problem is an answer of the middleware's own, as in RFC 9457.
type problem struct {
	status int
	detail string
}

func (p problem) write(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(p.status)
	_ = json.NewEncoder(w).Encode(struct {
		Title  string `json:"title"`
		Status int    `json:"status"`
		Detail string `json:"detail"`
	}{http.StatusText(p.status), p.status, p.detail})
}
