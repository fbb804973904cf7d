package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"

	"github.com/anylock/anylock"
)

const nestVariable = "ANYLOCK_HELD"

// A nest has the locks of the runs that enclose a command. Releases may be mixed in one.
type nest []enclosure

type enclosure struct {
	Store string `json:"store"`
	Name  []byte `json:"name"`
	Once  bool   `json:"once,omitempty"`
	Owner string `json:"owner"`
	Token int64  `json:"token,string"`
	// Leaves is set if that run does not wait for its descendants.
	Leaves bool `json:"leaves,omitempty"`
}

func inheritedNest() (n nest) {
	_ = json.Unmarshal([]byte(os.Getenv(nestVariable)), &n) // Without it a run waits as any other.
	return n
}

func (n nest) variable() string {
	encoded, _ := json.Marshal(n) // It has only strings and numbers.
	return nestVariable + "=" + string(encoded)
}

func (r *runner) storeName() string { return r.client.Address() + " " + r.client.Namespace() }

func (r *runner) hold(q queue, lease *anylock.Lease) {
	r.leases = append(r.leases, lease)
	r.nest = append(r.nest, enclosure{r.storeName(), []byte(q.name), q.once, r.owner, lease.Token(), r.leave})
}

// meetEnclosing returns an error if taking a lock would wait for a run that waits for this one.
// It returns that run's token if --reenter lets this one in.
func (r *runner) meetEnclosing(ctx context.Context, q queue) (token int64, err error) {
	for _, e := range slices.Backward(r.nest) {
		if string(e.Name) != q.name || e.Once != q.once {
			continue
		}
		status, err := q.inspect(ctx)
		if err != nil {
			return 0, err
		}
		sameStore, reenters := e.Store == r.storeName(), r.reenter && !q.once
		i := slices.IndexFunc(status.Holders, func(cl anylock.Claim) bool { return cl.Token == e.Token && (sameStore || cl.Owner == e.Owner) })
		if i < 0 && sameStore && reenters && !e.Leaves {
			return 0, fmt.Errorf("%w: the enclosing run no longer holds %s", anylock.ErrLost, q)
		} else if i < 0 {
			continue
		}
		outer := status.Holders[i]
		covers := outer.Mode == anylock.ModeExclusive || outer.Mode == anylock.ModeShared && r.shared || outer.Mode == anylock.ModePermit && r.permits > 1
		switch {
		case covers && reenters:
			return e.Token, nil
		case e.Leaves:
			warn("%s is held by the run that encloses this one, so this waits for ever unless it is in the background", q)
		case covers && outer.Mode != anylock.ModeExclusive:
			if len(status.Waiters) > 0 || len(status.Holders) == outer.Permits {
				warn("this may wait for ever, since the run that encloses it holds %s too; --reenter would let it in", q)
			}
		case covers && !q.once:
			return 0, exit{code: r.busyCode, err: fmt.Errorf("this run would wait for ever for the one that encloses it, which holds %s; --reenter lets it in", q)}
		default:
			return 0, exit{code: r.busyCode, err: fmt.Errorf("this run would wait for ever for the one that encloses it, which holds %s in a way that cannot be re-entered", q)}
		}
		return 0, nil
	}
	return 0, nil
}
