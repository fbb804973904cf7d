// Package move lets a running fleet change stores. It is a driver made of two others, so a client works
// as it always does, and one whose URL has neither from nor token_base never meets it.
//
// A fleet goes through three kinds of client, of which only neighbours run together:
//
//   - An old-only client knows nothing of the move.
//   - A "during" client takes each lock in the old store and then in the new one. It thus excludes
//     old-only clients in the first, and "after" clients in the second.
//   - An "after" client uses the new store alone, and adds a base to its sequence numbers, which puts
//     them above the old store's.
//
// Until there is an "after" client every holder has the old store's lock, so that store's tokens and
// results count. An "after" client writes the switch record before its first acquire. A "during" client
// reads it after each grant, and once it has found it, the new store's count.
//
// [Plan], [Copy] and [Status] are the operator's tools.
package move
