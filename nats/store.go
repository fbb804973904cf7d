package nats

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/anylock/anylock/backend/cas"
)

// levels is how many digits of a key are tokens of its subject, by which List pages.
const levels = 4

// A store asks the bucket's stream itself, since the key-value client reads from replicas and leaves markers.
type store struct {
	conn             *nats.Conn
	owned, clustered bool
	bucket, prefix   string
	spell            atomic.Pointer[spell]
}

// A spell lasts until the connection's next failure.
type spell struct {
	context.Context
	end context.CancelCauseFunc
}

func newStore(bucket, prefix string) *store {
	s := &store{bucket: bucket, prefix: prefix}
	s.interrupt(nil)
	return s
}

func (s *store) interrupt(cause error) {
	ctx, end := context.WithCancelCause(context.Background())
	if last := s.spell.Swap(&spell{ctx, end}); last != nil {
		last.end(cause)
	}
}

func (s *store) await(ctx context.Context, do func(context.Context) error) error {
	spell := s.spell.Load()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(spell, cancel)()
	if err := do(ctx); err != nil {
		return classify(cmp.Or(context.Cause(spell), err))
	}
	return nil
}

// A reply is any of JetStream's.
type reply struct {
	jetstream.StreamInfo
	Error   *jetstream.APIError
	Seq     uint64
	Message struct {
		Seq  uint64
		Data []byte
	}
}

func (s *store) request(ctx context.Context, subject string, header nats.Header, body []byte) (r reply, err error) {
	err = s.await(ctx, func(ctx context.Context) error {
		answer, err := s.conn.RequestMsgWithContext(ctx, &nats.Msg{Subject: subject, Header: header, Data: body})
		if err == nil {
			err = json.Unmarshal(answer.Data, &r)
		}
		if r.Error != nil {
			return r.Error
		}
		return err
	})
	// The second code is a cluster's, when another write of the key is under way.
	if r.Error != nil && (r.Error.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence || r.Error.ErrorCode == 10164) {
		return r, cas.ErrConflict
	}
	return r, err
}

func (s *store) api(method string) string { return "$JS.API.STREAM." + method + ".KV_" + s.bucket }

func (s *store) root() string { return "$KV." + s.bucket + "." + s.prefix }

func tokens(digits string) string { return strings.Join(strings.SplitN(digits, "", levels+1), ".") }

func (s *store) subject(key string) string {
	return s.root() + tokens(strings.TrimPrefix(key, s.prefix))
}

func (s *store) info(ctx context.Context, subjects string) (reply, error) {
	return s.request(ctx, s.api("INFO"), nil, fmt.Appendf(nil, `{"subjects_filter":%q}`, subjects))
}

func (s *store) Now(ctx context.Context) (time.Time, error) {
	r, err := s.info(ctx, "")
	return r.TimeStamp, err
}

func (s *store) Peek(ctx context.Context, key string) (cas.Record, error) {
	r, err := s.request(ctx, s.api("MSG.GET"), nil, fmt.Appendf(nil, `{"last_by_subj":%q}`, s.subject(key)))
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return cas.Record{}, nil
	}
	return cas.Record{Version: fmt.Sprint(r.Message.Seq), Value: r.Message.Data}, err
}

// Get confirms its read by a write elsewhere that depends on it, since a deposed leader still answers reads. A busy
// key may never stay unchanged for so long, so a revision also counts if it is above one that was made during the call.
func (s *store) Get(ctx context.Context, key string) (cas.Record, error) {
	barrier, during := "$KV."+s.bucket+".anylock-barrier", reply{}
	for pause := time.Millisecond; ; pause = min(2*pause, 32*time.Millisecond) {
		r, err := s.Peek(ctx, key)
		if err != nil || !s.clustered || during.Seq > 0 && revision(r.Version) > during.Seq {
			return r, err
		}
		header := expect(r.Version)
		header.Set(jetstream.ExpectedLastSubjSeqSubjHeader, s.subject(key))
		if _, err = s.request(ctx, barrier, header, nil); !errors.Is(err, cas.ErrConflict) {
			return r, err
		}
		if during.Seq == 0 {
			during, _ = s.request(ctx, barrier, nil, nil) // The next read reports a failure.
		}
		time.Sleep(rand.N(pause))
	}
}

func revision(version string) uint64 {
	seq, _ := strconv.ParseUint(version, 10, 64) // A missing key has 0.
	return seq
}

func expect(version string) nats.Header {
	return nats.Header{jetstream.ExpectedLastSubjSeqHeader: {cmp.Or(version, "0")}}
}

func (s *store) Swap(ctx context.Context, record cas.Record) (string, error) {
	r, err := s.request(ctx, s.subject(record.Key), expect(record.Version), record.Value)
	if err == nil && record.Version != "" {
		_ = s.conn.Publish(s.news(record.Key), nil) // Waiters also look once a second.
	}
	return fmt.Sprint(r.Seq), err
}

// Delete purges the key up to its version, which spares a later write. It looks first, since revisions begin anew in a bucket that is made again.
func (s *store) Delete(ctx context.Context, key, version string) error {
	r, err := s.Peek(ctx, key)
	if err == nil && r.Version == version {
		_, err = s.request(ctx, s.api("PURGE"), nil, fmt.Appendf(nil, `{"filter":%q,"seq":%d}`, s.subject(key), revision(version)+1))
	}
	return err
}

// List's cursor is the first digits of its page's keys. It has as many as keep a page small.
func (s *store) List(ctx context.Context, cursor string) (records []cas.Record, next string, err error) {
	if cursor == "" {
		r, err := s.info(ctx, "")
		if err != nil {
			return nil, "", err
		}
		for n := r.State.NumSubjects; n > 500 && len(cursor) < levels; n /= 16 {
			cursor += "0"
		}
	}
	r, err := s.info(ctx, s.root()+tokens(cursor+">"))
	for subject := range r.State.Subjects {
		records = append(records, cas.Record{Key: s.prefix + strings.ReplaceAll(strings.TrimPrefix(subject, s.root()), ".", "")})
	}
	if page, _ := strconv.ParseUint(cursor, 16, 64); strings.Trim(cursor, "f") != "" {
		next = fmt.Sprintf("%0*x", len(cursor), page+1)
	}
	return records, next, err
}

// news is a plain subject, since a watch of the bucket would be a consumer on the servers.
func (s *store) news(key string) string { return "anylock." + s.bucket + "." + key }

func (s *store) Watch(ctx context.Context, key string, changed func()) error {
	subscription, err := s.conn.Subscribe(s.news(key), func(*nats.Msg) { changed() })
	if err != nil {
		return err
	}
	changed() // The server has the subscription before the read that this causes.
	<-ctx.Done()
	return subscription.Unsubscribe()
}

func (s *store) Close(context.Context) error {
	if s.owned {
		s.conn.Close()
	}
	return nil
}
