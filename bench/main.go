// Command bench measures anylock beside each store's own lock library, on servers
// that it starts. It is a module of its own, to keep those out of anylock's go.mod.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"runtime/pprof"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9/logging"

	_ "github.com/anylock/anylock/all"
)

type settings struct {
	stores, workloads, contenders string
	rounds                        int
	length                        time.Duration
}

func chosen(list, name string) bool {
	return list == "" || slices.Contains(strings.Split(strings.ToLower(list), ","), strings.ToLower(name))
}

func main() {
	log.SetFlags(0)
	logging.Disable()
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	var s settings
	flag.StringVar(&s.stores, "stores", "", "only these stores, such as redis,etcd")
	flag.StringVar(&s.workloads, "workloads", "", "only these workloads or groups of them (loopback, network, growth, kit), or with -scale these cases")
	flag.StringVar(&s.contenders, "contenders", "", "only these libraries")
	flag.IntVar(&s.rounds, "rounds", 5, "rounds for each library; the median counts")
	flag.DurationVar(&s.length, "time", time.Second, "the length of a round")
	scale := flag.Bool("scale", false, "run the scale cases in place of the workloads")
	docs := flag.String("docs", "", "write the chart and the tables to this folder")
	profile := flag.String("cpuprofile", "", "write a CPU profile to this file")
	flag.Parse()
	if *profile != "" {
		f, err := os.Create(*profile)
		if err != nil {
			return err
		}
		if err := pprof.StartCPUProfile(f); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	if *scale {
		return runScale(ctx, s, *docs)
	}

	fmt.Println(tableHead)
	var all []row
	var failures error
	for _, st := range stores {
		if !chosen(s.stores, st.name) {
			continue
		}
		rows, err := st.measure(ctx, s)
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", st.name, err))
		}
		all = append(all, rows...)
	}
	if *docs == "" {
		return failures
	}
	return errors.Join(failures, writeReport(*docs, all))
}
