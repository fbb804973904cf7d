package console

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/lockset"
)

func (c *console) unlock(w http.ResponseWriter, r *http.Request) {
	// A form on another site cannot set a header, whatever the browser's age.
	if !c.canUnlock || r.Header.Get("X-Anylock") == "" {
		http.Error(w, "This console is read-only, or the request is not from its page.", http.StatusForbidden)
		return
	}
	// The log must have the outcome, even if the browser goes.
	ctx, locks, name, id := context.WithoutCancel(r.Context()), lockset.Of(c.client, meansOnce(r)), decoded(r, "key"), decoded(r, "claim")
	find := func() (anylock.Claim, error) {
		status, err := locks.Inspect(ctx, name)
		claims := slices.Concat(status.Holders, status.Waiters)
		if i := slices.IndexFunc(claims, func(cl anylock.Claim) bool { return cl.ID == id }); i >= 0 {
			return claims[i], nil
		} else if err == nil {
			err = anylock.ErrNotHeld
		}
		return anylock.Claim{}, err
	}
	claim, err := find()
	log, unknown := c.log.With("name", name, "once", meansOnce(r), "claim", id, "owner", claim.Owner, "from", r.RemoteAddr), false
	if err == nil {
		err = locks.ForceUnlock(ctx, name, id)
		if errors.Is(err, anylock.ErrUnavailable) { // Perhaps only the reply was lost.
			_, again := find()
			if unknown = !errors.Is(again, anylock.ErrNotHeld); !unknown {
				err = nil
			}
		}
	}
	c.findings.expire()
	switch {
	case err == nil:
		log.Warn("anylock console: forced a release")
		w.WriteHeader(http.StatusNoContent)
	case unknown:
		log.Warn("anylock console: a forced release had no answer, and may have happened", "error", err)
		http.Error(w, "The store did not answer. The claim may or may not have been released.", http.StatusBadGateway)
	case errors.Is(err, anylock.ErrNotHeld) && claim.ID != "": // A driver that repeats a request whose reply was lost finds nothing.
		log.Warn("anylock console: a claim went while its release was forced")
		http.Error(w, "That claim has gone, by this request or just before it.", http.StatusConflict)
	default:
		log.Warn("anylock console: a forced release failed", "error", err)
		refuse(w, err)
	}
}

func refuse(w http.ResponseWriter, err error) {
	switch {
	case errors.Is(err, anylock.ErrNotHeld):
		http.Error(w, "That claim had already gone. Nothing was released.", http.StatusConflict)
	case errors.Is(err, anylock.ErrInvalid):
		http.Error(w, err.Error(), http.StatusBadRequest)
	default:
		http.Error(w, err.Error(), http.StatusBadGateway)
	}
}
