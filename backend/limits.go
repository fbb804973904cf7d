package backend

import "time"

// A client checks these limits, so a driver can rely on them.
const (
	// MaxBatch is the most items in a call of Acquire, Check, Release or Inspect.
	MaxBatch = 64
	// MaxRenewBatch is the most claims in a call of Renew.
	MaxRenewBatch = 1024

	// MaxName is the most bytes in a name. A user's has 512, and the client may add two.
	MaxName = 514
	// MaxOwner is the most bytes in an owner.
	MaxOwner = 256
	// MaxValue is the most bytes in a claim's value.
	MaxValue = 4 << 10
	// MaxResult is the most bytes in a result.
	MaxResult = 64 << 10

	// MinTTL is a claim's shortest TTL.
	MinTTL = 100 * time.Millisecond
	// MaxTTL is a claim's longest TTL.
	MaxTTL = 24 * time.Hour
	// MinKeep is the shortest time for which a result is kept.
	MinKeep = 100 * time.Millisecond
	// MaxKeep is the longest time for which a result is kept.
	MaxKeep = 366 * 24 * time.Hour
)
