package layout

import (
	"bytes"
	"context"
	"fmt"
	"math/bits"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/anylock/anylock/backend"
)

// Stores that cannot expire a result keep it under Results, with an empty entry
// under Expiries and a bucket, so that a sweep reads only what is due.
const (
	Results  = "=r"
	Expiries = "=x"
)

// Result returns the stored form of a result: "1 <expiry in Unix ms> <result>".
func Result(result []byte, expires time.Time) []byte {
	return append(fmt.Appendf(nil, "1 %d ", expires.UnixMilli()+1), result...)
}

// parseResult undoes Result. The first two fields keep their place in every version.
func parseResult(stored []byte) (result []byte, expires time.Time, err error) {
	if fields := bytes.SplitN(stored, []byte(" "), 3); len(fields) == 3 {
		if ms, err := strconv.ParseInt(string(fields[1]), 10, 64); err == nil {
			return fields[2], time.UnixMilli(ms), nil
		}
	}
	return nil, time.Time{}, fmt.Errorf("a stored result of %d bytes cannot be read", len(stored))
}

// Unexpired returns a stored result, unless it has expired.
func Unexpired(stored []byte, now time.Time) (backend.Archived, error) {
	result, expires, err := parseResult(stored)
	if err != nil || now.After(expires) {
		return backend.Archived{}, err
	}
	return backend.Archived{Recalled: backend.Recalled{Result: result, Found: true}, Left: expires.Sub(now)}, nil
}

// Expired says whether a stored result can be removed. One that cannot be read stays.
func Expired(stored []byte, now time.Time) bool {
	a, err := Unexpired(stored, now)
	return !a.Found && err == nil
}

// Bucket returns the name of the bucket for a result: the Unix second by which all
// in it have expired. There are about 32 buckets in one keep.
func Bucket(expires time.Time, keep time.Duration) string {
	width := int64(1) << bits.Len64(uint64(keep/time.Second/32))
	return fmt.Sprintf("%012d", (expires.Add(time.Millisecond).Unix()/width+1)*width)
}

// SweepAfter returns how soon to sweep once a result has been written. Ask for that sweep after
// the write: one that is already due stands in for it, and must not run too early to see the result.
func SweepAfter(keep time.Duration) time.Duration { return min(keep+time.Second, time.Minute) }

// untilDue returns how long it is until a bucket can be swept, or a minute if that is sooner:
// other clients may make earlier ones.
func untilDue(bucket string, now time.Time) time.Duration {
	second, _ := strconv.ParseInt(path.Base(bucket), 10, 64)
	return min(time.Unix(second, 0).Sub(now), time.Minute)
}

// Sweep empties the buckets that are due, of those that list gives. It returns how
// soon to sweep again, or 0 if no bucket is left.
func Sweep(ctx context.Context, now func() time.Time, list func(context.Context) ([]string, error), empty func(context.Context, string) error) time.Duration {
	buckets, err := list(ctx)
	if err != nil {
		return time.Minute
	}
	slices.Sort(buckets)
	for _, bucket := range buckets {
		if due := untilDue(bucket, now()); due > 0 {
			return due
		}
		if empty(ctx, bucket) != nil {
			return time.Minute
		}
	}
	return 0
}

// ResultNames is that of backend.Archive, from the functions that list the buckets and the entries of
// one. These stores have no pages of their own, so each bucket is one.
func ResultNames(ctx context.Context, prefix, cursor string, list func(context.Context) ([]string, error),
	entries func(context.Context, string) ([]string, error),
) (names []string, next string, err error) {
	buckets, err := list(ctx)
	buckets = slices.DeleteFunc(buckets, func(bucket string) bool { return bucket <= cursor })
	if err != nil || len(buckets) == 0 {
		return nil, "", err
	}
	next = slices.Min(buckets)
	keys, err := entries(ctx, next)
	for _, key := range keys {
		if name, ok := Plain.Unescape(path.Base(key)); ok && strings.HasPrefix(name, prefix) {
			names = append(names, name)
		}
	}
	return names, next, err
}
