package console

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/lockset"
	"github.com/anylock/anylock/internal/text"
)

const (
	pageSize = 50
	// inspectLimit is below the time after which the page takes the console itself for silent.
	inspectLimit = 4 * time.Second
)

// A key is a lock's name in a URL, since names are any bytes.
var keys = base64.RawURLEncoding.Strict()

// decoded gives "" for a parameter that is malformed, which the client then refuses.
func decoded(r *http.Request, param string) string {
	value, err := keys.DecodeString(r.URL.Query().Get(param))
	if err != nil {
		return ""
	}
	return string(value)
}

func meansOnce(r *http.Request) bool { return r.URL.Query().Get("once") != "" }

type claimView struct {
	ID      string `json:"id"` // as a key
	ShownID string `json:"shownId"`
	Owner   string `json:"owner"`
	Mode    string `json:"mode"`
	Token   int64  `json:"token,string"`
	AgeMS   int64  `json:"ageMs"` // -1 if it is not known
	TTLMS   int64  `json:"ttlMs"`
	Value   string `json:"value,omitempty"`
	Holds   bool   `json:"holds"`
}

func viewOf(cl anylock.Claim, holds bool) claimView {
	v := claimView{ID: keys.EncodeToString([]byte(cl.ID)), ShownID: text.Readable(cl.ID), Owner: text.Readable(cl.Owner), Mode: string(cl.Mode), Token: cl.Token,
		AgeMS: -1, TTLMS: cl.TTL.Milliseconds(), Value: text.Readable(string(cl.Value)), Holds: holds}
	if !cl.Since.IsZero() {
		v.AgeMS = max(time.Since(cl.Since).Milliseconds(), 0)
	} else if cl.ID != "" {
		v.Owner = "(another library)"
	}
	if cl.Mode == anylock.ModePermit {
		v.Mode = "permit of " + strconv.Itoa(cl.Permits)
	}
	return v
}

type rowView struct {
	Key     string    `json:"key"`
	Name    string    `json:"name"`
	Once    bool      `json:"once,omitempty"`
	Holder  claimView `json:"holder"`
	Holders int       `json:"holders"`
	Waiters int       `json:"waiters"`
}

func (r *row) view() rowView {
	return rowView{keys.EncodeToString([]byte(r.name)), text.Readable(r.name), r.once, viewOf(r.oldest, true), r.holders, r.waiters}
}

// A page is one of a list's.
type page struct {
	Health  health `json:"health"`
	StaleMS int64  `json:"staleMs"` // -1 until the list has been read
	Matches int    `json:"matches"`
	Page    int    `json:"page"`
	Pages   int    `json:"pages"`
}

// pageOf returns the items that a request asks for, of a list that was read at the given time.
func pageOf[T any](r *http.Request, items []T, h health, read time.Time) (page, []T) {
	p := page{Health: h, StaleMS: -1, Matches: len(items), Pages: max((len(items)+pageSize-1)/pageSize, 1)}
	if !read.IsZero() {
		p.StaleMS = time.Since(read).Milliseconds()
	}
	asked, _ := strconv.Atoi(r.URL.Query().Get("page"))
	p.Page = min(max(asked, 1), p.Pages)
	return p, items[(p.Page-1)*pageSize : min(p.Page*pageSize, len(items))]
}

func (c *console) healthView(failure error) health {
	h := c.health.get()
	h.Backend, h.Address, h.Namespace, h.CanUnlock = c.client.Backend(), text.Readable(c.client.Address()), c.client.Namespace(), c.canUnlock
	h.note(failure)
	return h
}

type listView struct {
	page
	Samples []sample  `json:"samples"`
	Rows    []rowView `json:"rows"`
}

func (c *console) locks(w http.ResponseWriter, r *http.Request) {
	found, query := c.findings.get(), r.URL.Query()
	search, show := strings.ToLower(query.Get("q")), query.Get("show")
	var matches []*row
	for i := range found.rows {
		if row := &found.rows[i]; strings.Contains(row.search, search) && (show != "waiters" || row.waiters > 0) && (show != "once" || row.once) {
			matches = append(matches, row)
		}
	}
	if show == "waiters" {
		slices.SortStableFunc(matches, func(a, b *row) int { return cmp.Compare(b.waiters, a.waiters) })
	}
	var read time.Time
	if n := len(found.samples); n > 0 {
		read = time.UnixMilli(found.samples[n-1].At)
	}
	v := listView{Samples: found.samples}
	v.page, matches = pageOf(r, matches, c.healthView(found.err), read)
	for _, m := range matches {
		v.Rows = append(v.Rows, m.view())
	}
	respond(w, v)
}

type recordView struct {
	Name   string `json:"name"`
	Size   int    `json:"size"`
	LeftMS int64  `json:"leftMs"`
}

type recordsView struct {
	page
	Records []recordView `json:"records"`
}

func (c *console) finished(w http.ResponseWriter, r *http.Request) {
	found, search := c.records.get(), strings.ToLower(r.URL.Query().Get("q"))
	var matches []*anylock.Result
	for i := range found.results {
		if search == "" || strings.Contains(searchable(found.results[i].Key), search) {
			matches = append(matches, &found.results[i])
		}
	}
	var v recordsView
	v.page, matches = pageOf(r, matches, c.healthView(found.err), found.at)
	for _, m := range matches {
		v.Records = append(v.Records, recordView{text.Readable(m.Key), m.Size, max(time.Until(m.Expires).Milliseconds(), 0)})
	}
	respond(w, v)
}

type lockView struct {
	Health health      `json:"health"`
	Name   string      `json:"name"`
	Claims []claimView `json:"claims"`
	// Related are the running keys of Once that "anylock run" and the schedulers make of a lock's name, or that lock for such a key.
	Related []rowView `json:"related,omitempty"`
	// Damaged says that the name is unused and unreadable, as that of a link which was cut short often is.
	Damaged bool `json:"damaged,omitempty"`
}

func (c *console) lock(w http.ResponseWriter, r *http.Request) {
	name := decoded(r, "key")
	ctx, cancel := context.WithTimeout(r.Context(), inspectLimit)
	defer cancel()
	status, err := lockset.Of(c.client, meansOnce(r)).Inspect(ctx, name)
	if name == "" {
		http.Error(w, "This link is damaged.", http.StatusBadRequest)
		return
	} else if errors.Is(err, anylock.ErrInvalid) {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	v := lockView{Health: c.healthView(err), Name: text.Readable(name)}
	for i, cl := range slices.Concat(status.Holders, status.Waiters) {
		v.Claims = append(v.Claims, viewOf(cl, i < len(status.Holders)))
	}
	v.Damaged = err == nil && len(v.Claims) == 0 && v.Name != name
	rows, once := c.findings.get().rows, meansOnce(r)
	for i := 0; i < len(rows) && len(v.Related) < pageSize; i++ {
		lock, key := name, rows[i].name
		if once {
			lock, key = key, lock
		}
		if rest, ok := strings.CutPrefix(key, lock); ok && rows[i].once != once && strings.HasPrefix(rest, "@") {
			v.Related = append(v.Related, rows[i].view())
		}
	}
	respond(w, v)
}

func respond[V listView | recordsView | lockView](w http.ResponseWriter, v V) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(v) // the browser may have gone
}
