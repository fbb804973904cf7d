// Package adapters connects anylock to go-co-op/gocron, robfig/cron and pressly/goose, and imports none of them.
//
// # Ticks
//
// A lock alone does not make a scheduled job run once: a quick job is over before the next replica's
// clock reaches the tick, and that replica finds the lock free. So the adapters record each tick with
// [anylock.Client.Once]. A scheduler does not say which tick it is running, but each replica fires when its
// own clock shows that tick. The adapters therefore name a tick by that clock, rounded down to a period, and
// clocks may differ by up to an hour. All replicas must schedule in the same time zone.
//
// The period is from 100 ms to 365 days, and any other causes a panic. Periods are counted in UTC, and
// a job runs at most once in each, even if it is started by hand:
//
//   - For a cron expression give the longest of time.Hour, time.Minute and time.Second that fits between two runs.
//     A replica that fires so late that the next period has begun runs the job again.
//   - For a job that runs at an interval from each replica's start, give that interval. Its runs are then
//     one for each period, and not evenly spaced.
//
// A tick is recorded before its job starts, so a job that fails or crashes is not repeated until the next.
// While the store is down no job runs, and neither does one whose last run still holds its lock, so give
// [anylock.WithMaxHold] if it could hang. A job's name has at most 480 bytes.
package adapters
