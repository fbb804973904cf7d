// Package adapters connects anylock to go-co-op/gocron, robfig/cron and pressly/goose, and imports none of them.
//
// # Ticks
//
// A lock alone does not make a scheduled job run once: a quick job is over before the next replica's
// clock reaches the tick, and that replica finds the lock free. So the adapters record each tick with
// [anylock.Client.Once]. A scheduler does not say which tick it is running, but each replica fires when its
// own clock shows that tick. The adapters therefore name a tick by that clock, rounded down to a period, and
// clocks may differ by up to an hour.
//
// The period is from 100 ms to 365 days, and any other is a panic. A job runs at most once in each:
//
//   - For a cron expression give time.Minute, or time.Second if it has seconds. A replica may then
//     fire late by nine tenths of the period, or 59 s in a minute, before it takes the next one's tick.
//   - For a job that runs at an interval from each replica's start, give that interval.
//
// A tick is recorded before its job starts, so a job that fails or crashes is not repeated until the next.
// While the store is down no job runs.
package adapters
