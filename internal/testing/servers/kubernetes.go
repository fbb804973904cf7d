package servers

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
)

var (
	kubernetesSoftware = software{"KUBERNETES", "kube-apiserver", "registry.k8s.io/kube-apiserver:v1.34.3", "kube-apiserver 1.34 or later"}
	schedulerSoftware  = software{"SCHEDULER", "kube-scheduler", "registry.k8s.io/kube-scheduler:v1.34.3", "kube-scheduler"}
)

var kubernetesRecipe = recipe{software: kubernetesSoftware, sizes: []int{1}, start: startKubernetes, secure: true}

func startKubernetes(ctx context.Context, s *Store) (err error) {
	if s.backing, err = etcdRecipe.run(ctx, Etcd, Options{}); err != nil {
		return err
	}
	s.Nodes = s.newNodes("apiserver", 1)
	n := s.Nodes[0]
	n.spec.files = map[string]string{"tokens.csv": lines(s.Password + "," + s.User + ",1,system:masters")}
	n.spec.argv = append([]string{
		"kube-apiserver",
		"--etcd-servers=" + s.backing.Nodes[0].baseURL(),
		"--bind-address=" + loopback,
		"--advertise-address=" + loopback,
		"--endpoint-reconciler-type=none",
		fmt.Sprint("--secure-port=", n.port),
		"--tls-cert-file=" + s.server.certFile,
		"--tls-private-key-file=" + s.server.keyFile,
		"--token-auth-file=" + n.path("tokens.csv"),
		"--authorization-mode=RBAC",
		"--service-account-issuer=" + n.baseURL(),
		"--service-account-key-file=" + s.server.certFile,
		"--service-account-signing-key-file=" + s.server.keyFile,
		"--service-cluster-ip-range=10.0.0.0/24",
		"--shutdown-watch-termination-grace-period=1s",
	}, s.options.Settings...)
	n.spec.ready = func(ctx context.Context) error {
		if _, err := s.Kubernetes(ctx, http.MethodGet, "/readyz", ""); err != nil {
			return err
		}
		_, err := s.Kubernetes(ctx, http.MethodGet, "/api/v1/namespaces/default", "")
		return err
	}
	return launch(ctx, s.Nodes)
}

// Kubernetes makes a request as the administrator. The body is YAML or JSON, and the answer is JSON.
func (s *Store) Kubernetes(ctx context.Context, method, path, body string) (string, error) {
	contentType := cmp.Or(map[string]string{http.MethodPatch: "application/merge-patch+json"}[method], "application/yaml")
	r := s.Nodes[0].request(ctx, method, path, body, http.Header{"Authorization": {"Bearer " + s.Password}, "Content-Type": {contentType}})
	return r.text, r.err
}

// Compact has a Kubernetes cluster's etcd forget its first revision, as the API server has it do with all that are some minutes old.
func (s *Store) Compact(ctx context.Context) error {
	return s.backing.Nodes[0].request(ctx, http.MethodPost, "/v3/kv/compaction", `{"revision": 2}`, nil).err
}

// Scheduler runs kube-scheduler until stop is called, which shuts it down in good order. It is there for its
// leader election, which is client-go's.
func (s *Store) Scheduler(ctx context.Context, kubeconfig string, flags ...string) (stop func() error, err error) {
	r, err := newRunner(schedulerSoftware)
	if err != nil {
		return nil, err
	}
	n := &Node{store: &Store{runner: r, dir: s.dir}, name: "scheduler", dir: s.dir + "/scheduler"}
	n.spec.files = map[string]string{"kubeconfig": kubeconfig}
	n.spec.argv = append([]string{"kube-scheduler", "--secure-port=0", "--kubeconfig=" + n.path("kubeconfig")}, flags...)
	return func() error { return n.Stop(context.WithoutCancel(ctx)) }, n.spawn(ctx)
}
