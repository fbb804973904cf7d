package console

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/text"
)

const pageSize = 50

// A key is a lock's name in a URL, since names are any bytes.
var keys = base64.RawURLEncoding

// decoded gives "" for a parameter that is malformed, which the client then refuses.
func decoded(r *http.Request, param string) string {
	value, err := keys.DecodeString(r.URL.Query().Get(param))
	if err != nil {
		return ""
	}
	return string(value)
}

type claimView struct {
	ID    string `json:"id"`
	Owner string `json:"owner"`
	Mode  string `json:"mode"`
	Token int64  `json:"token,string"`
	AgeMS int64  `json:"ageMs"` // -1 if it is not known
	TTLMS int64  `json:"ttlMs"`
	Value string `json:"value,omitempty"`
	Holds bool   `json:"holds"`
}

func viewOf(cl anylock.Claim, holds bool) claimView {
	v := claimView{ID: keys.EncodeToString([]byte(cl.ID)), Owner: text.Show(cl.Owner), Mode: string(cl.Mode), Token: cl.Token,
		AgeMS: -1, TTLMS: cl.TTL.Milliseconds(), Value: text.Show(string(cl.Value)), Holds: holds}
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
	Holder  claimView `json:"holder"`
	Holders int       `json:"holders"`
	Waiters int       `json:"waiters"`
}

type listView struct {
	Health  health    `json:"health"`
	Samples []sample  `json:"samples"`
	StaleMS int64     `json:"staleMs"`
	Matches int       `json:"matches"`
	Page    int       `json:"page"`
	Pages   int       `json:"pages"`
	Rows    []rowView `json:"rows"`
}

func (c *console) healthView(failure error) health {
	h := c.health.get()
	if h.Backend, h.CanUnlock = c.client.Backend(), c.canUnlock; failure != nil {
		h.Known, h.Error = true, failure.Error()
	}
	return h
}

func (c *console) locks(w http.ResponseWriter, r *http.Request) {
	found := c.findings.get()
	search := strings.ToLower(r.URL.Query().Get("q"))
	var matches []*row
	for i := range found.rows {
		if strings.Contains(found.rows[i].search, search) {
			matches = append(matches, &found.rows[i])
		}
	}
	v := listView{Health: c.healthView(found.err), Samples: found.samples, Matches: len(matches), Pages: max((len(matches)+pageSize-1)/pageSize, 1)}
	if n := len(found.samples); n > 0 {
		v.StaleMS = time.Now().UnixMilli() - found.samples[n-1].At
	}
	page, _ := strconv.Atoi(r.URL.Query().Get("page"))
	v.Page = min(max(page, 1), v.Pages)
	for _, m := range matches[(v.Page-1)*pageSize : min(v.Page*pageSize, len(matches))] {
		v.Rows = append(v.Rows, rowView{keys.EncodeToString([]byte(m.name)), m.shown, viewOf(m.first, true), m.holders, m.waiters})
	}
	respond(w, v)
}

type lockView struct {
	Health health      `json:"health"`
	Name   string      `json:"name"`
	Claims []claimView `json:"claims"`
}

func (c *console) lock(w http.ResponseWriter, r *http.Request) {
	name := decoded(r, "key")
	status, err := c.client.Inspect(r.Context(), name)
	if errors.Is(err, anylock.ErrInvalid) {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	v := lockView{Health: c.healthView(err), Name: text.Show(name)}
	for i, cl := range append(status.Holders, status.Waiters...) {
		v.Claims = append(v.Claims, viewOf(cl, i < len(status.Holders)))
	}
	respond(w, v)
}

func (c *console) unlock(w http.ResponseWriter, r *http.Request) {
	// A form on another site cannot set a header, whatever the browser's age.
	if !c.canUnlock || r.Header.Get("X-Anylock") == "" {
		http.Error(w, "This console is read-only, or the request is not from its page.", http.StatusForbidden)
		return
	}
	name, id := decoded(r, "key"), decoded(r, "claim")
	var owner string
	status, _ := c.client.Inspect(r.Context(), name) // only for the log
	for _, cl := range append(status.Holders, status.Waiters...) {
		if cl.ID == id {
			owner = cl.Owner
		}
	}
	err := c.client.ForceUnlock(r.Context(), name, id)
	if log := c.log.With("name", name, "claim", id, "owner", owner, "from", r.RemoteAddr); err == nil {
		log.Warn("anylock console: forced a release")
	} else {
		log.Warn("anylock console: a forced release failed", "error", err)
	}
	c.findings.expire()
	switch {
	case err == nil:
		w.WriteHeader(http.StatusNoContent)
	case errors.Is(err, anylock.ErrNotHeld):
		http.Error(w, "That claim had already gone. Nothing was released.", http.StatusConflict)
	case errors.Is(err, anylock.ErrInvalid):
		http.Error(w, err.Error(), http.StatusBadRequest)
	default:
		http.Error(w, err.Error(), http.StatusBadGateway)
	}
}

func respond[V listView | lockView](w http.ResponseWriter, v V) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(v) // the browser may have gone
}
