package layout

import (
	"bytes"
	"fmt"
	"math/bits"
	"strconv"
	"time"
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

// ParseResult undoes Result. The first two fields keep their place in every version.
func ParseResult(stored []byte) (result []byte, expires time.Time, err error) {
	if fields := bytes.SplitN(stored, []byte(" "), 3); len(fields) == 3 {
		if ms, err := strconv.ParseInt(string(fields[1]), 10, 64); err == nil {
			return fields[2], time.UnixMilli(ms), nil
		}
	}
	return nil, time.Time{}, fmt.Errorf("a stored result of %d bytes cannot be read", len(stored))
}

// Bucket returns the name of the bucket for a result: the Unix second by which all
// in it have expired. There are about 32 buckets in one keep.
func Bucket(expires time.Time, keep time.Duration) string {
	width := int64(1) << bits.Len64(uint64(keep/time.Second/32))
	return fmt.Sprintf("%012d", (expires.Add(time.Millisecond).Unix()/width+1)*width)
}

// Due returns how long it is until a bucket can be swept.
func Due(bucket string, now time.Time) time.Duration {
	second, _ := strconv.ParseInt(bucket, 10, 64)
	return time.Unix(second, 0).Sub(now)
}
