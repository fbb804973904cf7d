package engine

// A lock is everything that a client knows about one name.
type lock struct {
	key  string
	refs int32 // the calls and claims that refer to it
	// expedited is set if each of pendingRemovals is being removed as fast as it can be. It saves each of many
	// calls from going through them all.
	expedited bool

	// Calls with a fallback queue apart, so as not to wait behind a leader that rides out an outage.
	queue         localQueue
	fallbackQueue *localQueue // nil until there is one, since it would be a third of a lock's memory

	holders    holderCounts
	contenders int32 // the claims for which contends is true
	line       *line // nil while it would be empty

	// pendingRemovals are the claims that a new one would find in its way, oldest first.
	pendingRemovals list[claim]
	// clearing are the calls that wait for some of them, in order of arrival.
	clearing list[Call]
}

// useLock returns the lock of a key, with one more reference to it.
func (e *Engine) useLock(key string) *lock {
	lk := e.locks[key]
	if lk == nil {
		if lk, e.spare = e.spare, nil; lk == nil {
			lk = new(lock)
		}
		*lk = lock{key: key}
		e.locks[key] = lk
	}
	lk.refs++
	return lk
}

// dropLock gives up a reference, so that an idle name costs no memory.
func (e *Engine) dropLock(lk *lock) {
	lk.refs--
	if lk.refs == 0 {
		delete(e.locks, lk.key)
		e.spare = lk
	}
}

// holderCounts are a client's granted claims on one name. The store knows nothing of local
// claims, so only these counts keep them from overlapping with the client's other holders.
type holderCounts struct{ all, exclusive, local int32 }

func (n *holderCounts) add(cl *claim, change int32) {
	n.all += change
	if cl.Limit == 1 {
		n.exclusive += change
	}
	if cl.local {
		n.local += change
	}
}

// admits says whether the holders leave room for a claim with this limit.
func (n *holderCounts) admits(limit int) bool { return n.exclusive == 0 && int(n.all) < limit }

// barredLocally says whether a grant of the store's must wait for a local lease.
func (n *holderCounts) barredLocally(limit int) bool { return n.local > 0 && !n.admits(limit) }
