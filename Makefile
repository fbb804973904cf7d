# These have a go.mod of their own, so that importers do not inherit their requirements.
SIDE_MODULES := adapters/libraries bench console/browser examples/metrics
MODULES := . $(SIDE_MODULES)
DRIVERS := $(patsubst %,./%/integration,redis mysql etcd consul zookeeper raft postgres redlock file memory)
KIT_DRIVERS := $(patsubst %,./%/integration,mongodb nats kubernetes)
PACKAGES = $(patsubst github.com/anylock/anylock%,.%,$(shell go list ./...))

# RACE=1 adds the race detector. TESTFLAGS go to `go test`. The tests mostly wait,
# so more packages run at once than a small machine has cores, and the compiler yields
# to those that are running.
GO_TEST := $(CURDIR)/scripts/in-memory go test -count=1 -p 4 -toolexec='nice -n 10' -timeout=20m $(if $(filter 1,$(RACE)),-race) $(TESTFLAGS)

CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/anylock
LINT_VERSION := 2.12.2
LINT_HOME := $(CACHE)/golangci-lint-$(LINT_VERSION)
LINT := $(LINT_HOME)/bin/golangci-lint

.PHONY: test test-main test-kit test-side-modules lint guards cross api simulate mutants soak newest newest-modules compare bench scale servers

# Every test, on real servers. None is skipped for want of one.
test: test-main
	$(MAKE) --jobs=2 --keep-going --output-sync test-kit test-side-modules

# The drivers take longest, so they start first.
test-main:
	scripts/with-servers $(GO_TEST) $(DRIVERS) ./internal/move/integration $(filter-out $(KIT_DRIVERS),$(PACKAGES))

# These make a request for every lock, and under the race detector two cores cannot keep up with the suite's TTLs.
# The tutorial's suite runs the kit under it, and the flash sale these drivers.
test-kit:
	scripts/with-servers $(GO_TEST) -race=false -p 2 $(KIT_DRIVERS)

test-side-modules:
	set -e; for module in $(SIDE_MODULES); do (cd $$module && $(CURDIR)/scripts/with-servers $(GO_TEST) ./...); done

lint: $(LINT)
	@set -e; for module in $(MODULES); do \
		echo "lint $$module"; \
		(cd $$module && go build -o /dev/null ./... && go vet ./... && \
			"$(LINT)" run --config "$(CURDIR)/.golangci.yml" ./...); \
	done

# conda-forge's build saves minutes of compiling.
$(LINT):
	micromamba create --yes --quiet --prefix "$(LINT_HOME)" --override-channels --channel conda-forge \
		golangci-lint=$(LINT_VERSION) 2>/dev/null || \
		GOBIN="$(@D)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINT_VERSION)

guards:
	scripts/check-api
	@set -e; for module in $(MODULES); do (cd $$module && go mod tidy -diff); done

cross:
	@set -e; for os in darwin windows; do \
		echo "build for $$os"; GOOS=$$os go build -race=false -gcflags='all=-N -l' -o /dev/null ./cmd/anylock; \
	done

api:
	scripts/check-api --record

# GRANTS sets the length of the run, which takes about an hour on two cores as it is.
simulate:
	go test ./internal/engine -count=1 -race=false -v -timeout=24h -run TestSimulat -grants $(or $(GRANTS),100000000)

# The simulator must pass on the code as it is, and fail on each deliberate bug.
mutants:
	go test ./internal/engine -count=1 -race=false -run TestSimulat -grants 500000
	go test ./internal/guards -count=1 -race=false -timeout=1h -run TestMutants -mutate

# One store runs at a time, because each needs about two cores. With a quarter of that, etcd takes
# minutes to restart, a MySQL replica falls behind, and Redis Cluster cannot renew 100,000 locks.
soak:
	ANYLOCK_SOAK=1 scripts/with-servers $(GO_TEST) -p 1 -timeout=3h -v -run 'TestConformance/faults/(random_workload|nothing_grows|dead_holder)' $(DRIVERS) $(KIT_DRIVERS)

# The installed etcd and Consul are years old, so this builds the newest that it can.
newest:
	scripts/build-etcd
	scripts/build-consul
	ANYLOCK_SERVERS=process ANYLOCK_PROGRAMS="$(CACHE)/newest" scripts/with-servers $(GO_TEST) ./etcd/... ./consul/...

# go.mod has the oldest versions of these that pass. This tests the newest, and leaves go.mod as it is.
HELD_BACK := google.golang.org/grpc github.com/jackc/pgx/v5 go.etcd.io/etcd/client/v3 go.opentelemetry.io/otel/sdk/metric
newest-modules:
	@set -e; copy=$$(mktemp -d); trap 'rm -rf "$$copy"' EXIT; cp go.mod go.sum "$$copy"; \
	export GOFLAGS="-modfile=$$copy/go.mod $$GOFLAGS"; \
	go get $(HELD_BACK:=@latest); go mod tidy; \
	scripts/with-servers $(GO_TEST) $(DRIVERS) $(filter-out $(KIT_DRIVERS),$(PACKAGES))

# Several stores run at once, so its figures are rough. A failure shows in the table too.
compare:
	@reports=$$(mktemp -d); \
	ANYLOCK_REPORT=$$reports scripts/with-servers $(GO_TEST) -p 5 -run TestConformance $(DRIVERS); status=$$?; \
	ANYLOCK_REPORT=$$reports scripts/with-servers $(GO_TEST) -p 2 -run TestConformance $(KIT_DRIVERS) || status=$$?; \
	go run ./internal/cmd/comparison $$reports docs && exit $$status

# BENCHFLAGS can pick some, as in BENCHFLAGS='-stores redis -workloads hot'. Without it, these
# rewrite the figures in docs.
bench:
	cd bench && ../scripts/with-servers go run . $(or $(BENCHFLAGS),-docs ../docs)

scale:
	cd bench && ../scripts/with-servers go run . -scale $(or $(BENCHFLAGS),-docs ../docs)

# The servers as local programs, where plain `go test` finds them.
servers:
	scripts/install-servers
