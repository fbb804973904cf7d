package kubernetes

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/cas"
)

const recordAnnotation, groupLabel = "anylock/record", "anylock/namespace"

// A store speaks HTTP, since client-go's own requests are throttled and retried, and hide the Date header.
type store struct {
	client *http.Client
	hangUp func()
	leases string // the collection's URL
	group  string
	// unanswered is when a request last got no answer.
	unanswered *atomic.Pointer[time.Time]
}

// startUp is the time allowed for an API server that has just started to load its roles. Until it has, it forbids everything.
const startUp = 10 * time.Second

// A lease is also a merge patch, which leaves alone the fields that it lacks.
type lease struct {
	Metadata struct {
		Name            string            `json:"name"`
		UID             string            `json:"uid,omitempty"`
		ResourceVersion string            `json:"resourceVersion,omitempty"`
		Labels          map[string]string `json:"labels"`
		Annotations     map[string]string `json:"annotations"`
	} `json:"metadata"`
	Spec struct {
		HolderIdentity       string         `json:"holderIdentity"`
		RenewTime            meta.MicroTime `json:"renewTime"`
		LeaseDurationSeconds int64          `json:"leaseDurationSeconds,omitempty"`
	} `json:"spec"`
}

// The version has the UID too, since a resourceVersion alone does not tell a Lease from one that was deleted.
func (l *lease) record() cas.Record {
	return cas.Record{Key: l.Metadata.Name, Version: l.Metadata.UID + " " + l.Metadata.ResourceVersion, Value: []byte(l.Metadata.Annotations[recordAnnotation]),
		Lease: cas.Lease{Holder: l.Spec.HolderIdentity, Renewed: l.Spec.RenewTime.Time, TTL: time.Duration(l.Spec.LeaseDurationSeconds) * time.Second}}
}

var errNoLease = fmt.Errorf("%w: there is no such Lease", cas.ErrConflict)

// An expiredList has the cursor that goes on with a list whose revision has been compacted.
type expiredList struct {
	error
	cursor string
}

// A reader is given a response that is a success.
type reader func(http.Header, *json.Decoder) error

func (s *store) send(ctx context.Context, method, path string, body []byte, read reader) error {
	request, err := http.NewRequestWithContext(ctx, method, s.leases+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("User-Agent", "anylock")
	request.Header.Set("Content-Type", cmp.Or(map[string]string{http.MethodPatch: "application/merge-patch+json"}[method], "application/json"))
	response, err := s.client.Do(request)
	if err != nil {
		if !errors.Is(ctx.Err(), context.Canceled) {
			s.unanswered.Store(new(time.Now()))
		}
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode < http.StatusMultipleChoices {
		return read(response.Header, json.NewDecoder(response.Body))
	}
	var status meta.Status
	_ = json.NewDecoder(response.Body).Decode(&status) // A proxy's answer is none.
	err = fmt.Errorf("the API server answered %s: %s", response.Status, status.Message)
	switch code, outage := response.StatusCode, s.unanswered.Load(); {
	case status.Reason == meta.StatusReasonNotFound && status.Details != nil && status.Details.Kind == "leases":
		return errNoLease
	case code == http.StatusConflict, code == http.StatusUnprocessableEntity && strings.Contains(status.Message, "metadata.uid"):
		return cas.ErrConflict
	case code == http.StatusGone && status.Continue != "":
		return expiredList{err, status.Continue}
	case code == http.StatusForbidden && outage != nil && time.Since(*outage) < startUp:
		return err
	case code == http.StatusUnauthorized, code == http.StatusForbidden:
		return fmt.Errorf("%w: %w", backend.ErrDenied, err)
	case code == http.StatusUnprocessableEntity, status.Reason == meta.StatusReasonNotFound:
		return fmt.Errorf("%w: %w", backend.ErrInvalid, err)
	}
	return err
}

func into[T any](answer *T) reader {
	return func(_ http.Header, body *json.Decoder) error { return body.Decode(answer) }
}

func (s *store) Get(ctx context.Context, key string) (cas.Record, error) {
	var l lease
	err := s.send(ctx, http.MethodGet, "/"+key, nil, into(&l))
	if errors.Is(err, errNoLease) {
		return cas.Record{}, nil
	}
	return l.record(), err
}

func (s *store) Swap(ctx context.Context, r cas.Record) (string, error) {
	var l lease
	l.Metadata.UID, l.Metadata.ResourceVersion, _ = strings.Cut(r.Version, " ")
	l.Metadata.Name, l.Metadata.Labels, l.Metadata.Annotations = r.Key, map[string]string{groupLabel: s.group}, map[string]string{recordAnnotation: string(r.Value)}
	l.Spec.HolderIdentity, l.Spec.RenewTime.Time, l.Spec.LeaseDurationSeconds = r.Lease.Holder, r.Lease.Renewed, int64((r.Lease.TTL+time.Second-1)/time.Second)
	body, err := json.Marshal(l)
	method, path := http.MethodPatch, "/"+r.Key
	if r.Version == "" {
		method, path = http.MethodPost, ""
	}
	if err == nil {
		err = s.send(ctx, method, path, body, into(&l))
	}
	return l.record().Version, err
}

func (s *store) Delete(ctx context.Context, key, version string) error {
	uid, resourceVersion, _ := strings.Cut(version, " ")
	body := fmt.Appendf(nil, `{"preconditions":{"uid":%q,"resourceVersion":%q}}`, uid, resourceVersion)
	return s.send(ctx, http.MethodDelete, "/"+key, body, into(&struct{}{}))
}

func (s *store) List(ctx context.Context, cursor string) (records []cas.Record, next string, err error) {
	var list struct {
		Metadata meta.ListMeta
		Items    []lease
	}
	query := url.Values{"labelSelector": {groupLabel + "=" + s.group}, "limit": {"250"}, "continue": {cursor}}
	err = s.send(ctx, http.MethodGet, "?"+query.Encode(), nil, into(&list))
	if expired, ok := errors.AsType[expiredList](err); ok {
		return nil, expired.cursor, nil
	}
	for i := range list.Items {
		records = append(records, list.Items[i].record())
	}
	return records, list.Metadata.Continue, err
}

func (s *store) Watch(ctx context.Context, key string, changed func()) error {
	return s.send(ctx, http.MethodGet, "?watch=true&resourceVersion=0&fieldSelector=metadata.name%3D"+key, nil, func(_ http.Header, events *json.Decoder) (err error) {
		for ; err == nil; err = events.Decode(&struct{}{}) {
			changed()
		}
		return err
	})
}

// Now asks for a list that is sure to be empty, since that needs no further right.
func (s *store) Now(ctx context.Context) (now time.Time, err error) {
	err = s.send(ctx, http.MethodGet, "?resourceVersion=0&fieldSelector=metadata.name%3D-", nil, func(header http.Header, body *json.Decoder) (err error) {
		now, err = http.ParseTime(header.Get("Date"))
		return cmp.Or(err, body.Decode(&struct{}{}))
	})
	return now.Add(time.Second / 2), err
}

func (s *store) Close(context.Context) error {
	s.hangUp()
	return nil
}
