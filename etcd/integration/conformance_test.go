package integration

import (
	"context"
	"os"
	"slices"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/anylock/anylock/conformance"
	_ "github.com/anylock/anylock/etcd"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
)

func TestConformance(t *testing.T) {
	conformance.Run(t, func(t *testing.T) conformance.Store {
		options := servers.Options{Nodes: 3}
		if os.Getenv("ANYLOCK_SOAK") == "1" { // so long a run needs the compaction that the docs ask for
			options.Settings = []string{"--auto-compaction-mode=periodic", "--auto-compaction-retention=10s"}
		}
		s := servers.Need(t, servers.Etcd, options)
		store := storetest.Store("etcd", s, slices.Concat(storetest.Outages(s), storetest.Failovers(s),
			[]conformance.Fault{storetest.Restart(s), switchover(s), noSpace(t, s)})...)
		store.Lateness = 500 * time.Millisecond
		store.Capacity = 100_000
		return store
	})
}

// switchover is what "etcdctl move-leader" does.
func switchover(s *servers.Store) conformance.Fault {
	return conformance.Fault{Name: "switchover", Planned: true, Available: true, Heal: s.Settle,
		Inject: func(ctx context.Context) error { return errOf(s.SwitchOver(ctx)) }}
}

// noSpace raises the alarm that a member raises when it reaches its quota.
func noSpace(t *testing.T, s *servers.Store) conformance.Fault {
	alarm := func(action pb.AlarmRequest_AlarmAction) func(context.Context) error {
		return func(ctx context.Context) error {
			raw := direct(t, s)
			defer raw.Close()
			members, err := raw.MemberList(ctx)
			if err != nil {
				return err
			}
			request := &pb.AlarmRequest{Action: action, Alarm: pb.AlarmType_NOSPACE, MemberID: members.Members[0].ID}
			return errOf(pb.NewMaintenanceClient(raw.ActiveConnection()).Alarm(ctx, request))
		}
	}
	return conformance.Fault{Name: "store full", Renews: true, Refusal: noSpaceText,
		Inject: alarm(pb.AlarmRequest_ACTIVATE), Heal: alarm(pb.AlarmRequest_DEACTIVATE)}
}
