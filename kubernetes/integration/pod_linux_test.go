package integration

import (
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/anylock/anylock/internal/testing/storetest"
)

// asPod mounts a service account where a pod has it, and then runs its arguments.
const asPod = `set -e
account=/var/run/secrets/kubernetes.io/serviceaccount
authority=$(cat "$POD_CA")
mount -t tmpfs pod /var/run
mkdir -p $account
echo "$authority" >$account/ca.crt
printf %s "$POD_TOKEN" >$account/token
printf kube-public >$account/namespace
exec "$@"`

func TestInAPod(t *testing.T) {
	if os.Getenv("POD_TOKEN") != "" {
		storetest.Busy(t, storetest.Open(t, "kubernetes://"), "job")
		return
	}
	c := startCluster(t)
	storetest.Lock(t, storetest.Open(t, strings.Replace(c.URL(), "/default", "/kube-public", 1)), "job")
	host, port, err := net.SplitHostPort(c.Addrs()[0])
	storetest.Must(t, err)
	pod := exec.CommandContext(storetest.Within(t), "unshare", "--map-root-user", "--mount", "sh", "-c", asPod, "sh", os.Args[0], "-test.run=TestInAPod")
	pod.Env = append(os.Environ(), "KUBECONFIG=", "HOME="+t.TempDir(), "KUBERNETES_SERVICE_HOST="+host, "KUBERNETES_SERVICE_PORT="+port, "POD_CA="+c.CA, "POD_TOKEN="+c.Password)
	if output, err := pod.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}
