package idempotency_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/idempotency"
	"github.com/anylock/anylock/internal/testing/storetest"
	"github.com/anylock/anylock/memory"
)

// A service counts the runs of its handler. Its callers are named by the header Caller.
type service struct {
	*testing.T
	http.Handler
	store *memory.Store
	locks *anylock.Client
	runs  atomic.Int64
}

func newService(t *testing.T, handle http.HandlerFunc, opts ...idempotency.Option) *service {
	s := &service{T: t, store: memory.New()}
	var err error
	s.locks, err = anylock.New(s.store)
	storetest.Must(t, err)
	t.Cleanup(func() { s.locks.Close() })
	protect := idempotency.Middleware(s.locks, func(r *http.Request) string { return r.Header.Get("Caller") }, opts...)
	s.Handler = protect(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.runs.Add(1)
		handle(w, r)
	}))
	return s
}

func echo(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Location", "/orders/1")
	w.WriteHeader(http.StatusCreated)
	io.Copy(w, r.Body)
}

func newRequest(method, target, body string, keys ...string) *http.Request {
	r := httptest.NewRequest(method, target, strings.NewReader(body))
	r.Header["Idempotency-Key"] = keys
	return r
}

func post(key string) *http.Request { return newRequest(http.MethodPost, "/orders", "one book", key) }

func (s *service) answers(r *http.Request, status int, runs int64) *httptest.ResponseRecorder {
	s.Helper()
	w := httptest.NewRecorder()
	if s.ServeHTTP(w, r); w.Code != status || s.runs.Load() != runs {
		s.Errorf("got %d after %d runs, want %d after %d: %.200s", w.Code, s.runs.Load(), status, runs, w.Body)
	}
	return w
}

func (s *service) explains(r *http.Request, status int, runs int64) *httptest.ResponseRecorder {
	s.Helper()
	w := s.answers(r, status, runs)
	var p struct {
		Status int
		Detail string
	}
	if json.Unmarshal(w.Body.Bytes(), &p) != nil || p.Status != status || p.Detail == "" || w.Header().Get("Content-Type") != "application/problem+json" {
		s.Errorf("this is no problem: %v %.200s", w.Header(), w.Body)
	}
	return w
}

func TestAReplayOverTheWire(t *testing.T) {
	s := newService(t, func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusEarlyHints)
		http.SetCookie(w, &http.Cookie{Name: "session", Value: "secret"})
		w.Header()["set-cookie"] = []string{"other=secret"}
		w.Header()["Link"] = []string{"a", "b\xff"}
		w.Header().Set("Trailer", "Sum")
		echo(w, r)
		w.Header().Set("Sum", "7")
	})
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Request-Id", fmt.Sprint(requests.Add(1)))
		s.ServeHTTP(w, r)
	}))
	defer server.Close()
	for i, want := range []string{
		`201 "\x00\r\n\r\n\xff" ["a" "b\xff"] cookies=2 id=1 replayed= sum=/7`,
		`201 "\x00\r\n\r\n\xff" ["a" "b\xff"] cookies=0 id=2 replayed=true sum=/`,
	} {
		r, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, server.URL, strings.NewReader("\x00\r\n\r\n\xff"))
		r.Header.Set("Idempotency-Key", []string{`a "key"`, `"a \"key\""`}[i])
		response, err := server.Client().Do(r)
		storetest.Must(t, err)
		body, _ := io.ReadAll(response.Body)
		response.Body.Close()
		h := response.Header
		if got := fmt.Sprintf("%d %q %q cookies=%d id=%s replayed=%s sum=%s/%s", response.StatusCode, body, h["Link"], len(response.Cookies()),
			h.Get("Request-Id"), h.Get("Idempotent-Replayed"), h.Get("Sum"), response.Trailer.Get("Sum")); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestAKeyIsForOneRequestOfOneCaller(t *testing.T) {
	s := newService(t, echo)
	s.answers(post("k"), 201, 1)
	s.explains(newRequest("PUT", "/orders", "one book", "k"), 422, 1)
	s.explains(newRequest("POST", "/refunds", "one book", "k"), 422, 1)
	s.explains(newRequest("POST", "/orders?gift", "one book", "k"), 422, 1)
	s.explains(newRequest("POST", "/orders", "two books", "k"), 422, 1)
	other := post("k")
	other.Header.Set("Caller", "Bearer hunter2")
	s.answers(other, 201, 2)
	for r, err := range s.locks.Results(t.Context(), "") {
		if err != nil || strings.Contains(r.Key, "hunter2") {
			t.Errorf("the store has %q (%v)", r.Key, err)
		}
	}
}

func TestBadAndMissingKeys(t *testing.T) {
	s := newService(t, echo, idempotency.Required(), idempotency.WithMaxBody(8))
	for _, keys := range [][]string{nil, {""}, {`""`}, {`"open`}, {"a", "b"}, {"é"}, {`"\n"`}, {strings.Repeat("k", 256)}} {
		s.explains(newRequest("POST", "/", "", keys...), 400, 0)
	}
	s.explains(newRequest("POST", "/", "nine bytes", "k"), 413, 0)
	s.answers(post(strings.Repeat("k", 255)), 201, 1)
	s.answers(newRequest("GET", "/", ""), 201, 2)

	s = newService(t, echo)
	for runs := range int64(2) {
		s.answers(newRequest("POST", "/", ""), 201, 2*runs+1)
		s.answers(newRequest("GET", "/", "", "k"), 201, 2*runs+2)
	}
}

func TestTheWorkOfACallerWhoHangsUpIsFinishedForTheRetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, func(w http.ResponseWriter, r *http.Request) {
			select {
			case <-time.After(time.Minute):
				echo(w, r)
			case <-r.Context().Done():
			}
		})
		ctx, hangUp := context.WithCancel(t.Context())
		go s.ServeHTTP(httptest.NewRecorder(), post("k").WithContext(ctx))
		time.Sleep(time.Second)
		hangUp()
		s.explains(post("k"), 409, 1)
		time.Sleep(time.Minute)
		s.answers(post("k"), 201, 1)

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		s.explains(post("late").WithContext(ctx), 503, 2)
		s.answers(post("late"), 201, 3)
	})
}

func TestADuplicateCanWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, func(http.ResponseWriter, *http.Request) { time.Sleep(time.Second) },
			idempotency.WithLockOptions(anylock.WithWait(2*time.Second)), idempotency.WithKeep(time.Minute))
		time.Sleep(time.Hour)
		go s.ServeHTTP(httptest.NewRecorder(), post("k"))
		synctest.Wait()
		s.answers(post("k"), 200, 1)
		time.Sleep(time.Minute)
		s.answers(post("k"), 200, 2)
	})
}

func TestWhichStatusesAreStored(t *testing.T) {
	for status, runs := range map[int][2]int64{204: {1, 1}, 402: {1, 1}, 429: {2, 2}, 500: {2, 1}, 503: {2, 1}} {
		for i, option := range []idempotency.Option{nil, idempotency.StoreFailures()} {
			s := newService(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }, option)
			s.answers(post("k"), status, 1)
			s.answers(post("k"), status, runs[i])
		}
	}
}

func TestAPanicGoesOnAndIsStoredOnlyOnRequest(t *testing.T) {
	panics := func(s *service) {
		defer func() {
			if v := recover(); v != "bug" {
				t.Errorf("the panic was %v", v)
			}
		}()
		s.ServeHTTP(httptest.NewRecorder(), post("k"))
	}
	bug := func(http.ResponseWriter, *http.Request) { panic("bug") }
	s := newService(t, bug)
	panics(s)
	panics(s)
	s = newService(t, bug, idempotency.StoreFailures())
	panics(s)
	s.explains(post("k"), 500, 1)
}

func TestAPanicAfterTheStatusWasSentIsStillDone(t *testing.T) {
	s := newService(t, func(w http.ResponseWriter, r *http.Request) {
		echo(w, r)
		w.(http.Flusher).Flush()
		panic(http.ErrAbortHandler) // as a reverse proxy does when its caller has gone
	})
	func() {
		defer func() { recover() }()
		s.ServeHTTP(httptest.NewRecorder(), post("k"))
	}()
	s.explains(post("k"), 201, 1)
}

func TestAFormThatHasBeenReadIsStillCompared(t *testing.T) {
	s := newService(t, echo)
	for i, form := range []string{"amount=1", "amount=1", "amount=999"} {
		r := newRequest("POST", "/", form, "k")
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		r.FormValue("csrf")
		s.answers(r, []int{201, 201, 422}[i], 1)
	}
}

func TestAResponseThatIsTooLargeIsStillDone(t *testing.T) {
	for _, size := range []int{backend.MaxResult - 10, backend.MaxResult + 1, 10 * backend.MaxResult} {
		s, body := newService(t, echo), strings.Repeat("x", size)
		if w := s.answers(newRequest("POST", "/", body, "k"), 201, 1); w.Body.String() != body {
			t.Errorf("the first response has %d bytes of %d", w.Body.Len(), size)
		}
		if h := s.explains(newRequest("POST", "/", body, "k"), 201, 1).Header(); h.Get("Location") != "/orders/1" || h.Get("Idempotent-Replayed") != "true" {
			t.Errorf("the replay has %v", h)
		}
	}
}

func TestAFlushedResponseIsSentAndStored(t *testing.T) {
	first := httptest.NewRecorder()
	s := newService(t, func(w http.ResponseWriter, _ *http.Request) {
		io.WriteString(w, "a")
		held := first.Body.String()
		if w.(http.Flusher).Flush(); held != "" || first.Body.String() != "a" {
			t.Errorf("%q was sent before the flush, and %q after it", held, first.Body)
		}
		io.WriteString(w, "b")
	})
	s.ServeHTTP(first, post("k"))
	if replay := s.answers(post("k"), 200, 1); first.Body.String() != "ab" || replay.Body.String() != "ab" {
		t.Errorf("got %q and then %q", first.Body, replay.Body)
	}
}

func TestAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s *service
		s = newService(t, func(w http.ResponseWriter, r *http.Request) {
			s.store.SetDown(true)
			echo(w, r)
		})
		s.answers(post("unrecorded"), 201, 1)
		s.explains(post("k"), 503, 1)
	})
}

func TestTheFirstFormatIsRead(t *testing.T) {
	const (
		key    = "idempotency/e3b0c44298fc1c149afbf4c8996fb924/k"
		stored = "1 5ffdc132373a549dd3ce270bd501583e9aceccf1480babc22a687065e19074ab 201 false\nLocation: /orders/1\r\n\r\nthe first"
	)
	s := newService(t, echo)
	_, _, err := s.locks.Once(t.Context(), key, time.Hour, func(context.Context) ([]byte, error) { return []byte(stored), nil })
	storetest.Must(t, err)
	if w := s.answers(post("k"), 201, 0); w.Body.String() != "the first" || w.Header().Get("Location") != "/orders/1" {
		t.Errorf("got %v %q", w.Header(), w.Body)
	}
}

func ExampleMiddleware() {
	locks, err := anylock.Open(context.Background(), "mem://")
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()
	customer := func(r *http.Request) string { return r.Header.Get("Authorization") }
	orders := 0

	protect := idempotency.Middleware(locks, customer, idempotency.Required())
	handler := protect(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		orders++
		fmt.Fprint(w, "order ", orders)
	}))

	for range 2 {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, post("8e03978e"))
		fmt.Println(w.Body, w.Header()["Idempotent-Replayed"])
	}
	// Output:
	// order 1 []
	// order 1 [true]
}
