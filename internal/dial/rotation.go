package dial

import "sync/atomic"

// A Rotation sends all requests to one of its hosts, and to the next once that fails.
type Rotation struct {
	Hosts []string
	turn  atomic.Int64
}

// Pick returns the host to use, and a function to call if it fails. Requests that
// fail together move on by one host, not one each.
func (r *Rotation) Pick() (host string, failed func()) {
	turn := r.turn.Load()
	return r.Hosts[turn%int64(len(r.Hosts))], func() { r.turn.CompareAndSwap(turn, turn+1) }
}
