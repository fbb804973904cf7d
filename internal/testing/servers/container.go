package servers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"
	"github.com/testcontainers/testcontainers-go"
	tclog "github.com/testcontainers/testcontainers-go/log"
)

// engine returns a client of the Docker engine, or why it cannot be used.
var engine = sync.OnceValues(func() (docker *testcontainers.DockerClient, err error) {
	if runtime.GOOS != "linux" {
		return nil, errors.New("containers cannot share this system's network")
	}
	// testcontainers panics on some broken set-ups.
	defer func() {
		if r := recover(); r != nil {
			docker, err = nil, fmt.Errorf("%v", r)
		}
	}()
	tclog.SetDefault(log.New(io.Discard, "", 0))
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	if docker, err = testcontainers.NewDockerClientWithOpts(ctx); err != nil {
		return nil, err
	}
	result, err := docker.Info(ctx, client.InfoOptions{})
	if err != nil {
		return nil, err
	}
	if host, _ := os.Hostname(); result.Info.Name != host {
		return nil, fmt.Errorf("the engine runs on %s, whose network and files are not ours", result.Info.Name)
	}
	if slices.Contains(result.Info.SecurityOptions, "name=rootless") {
		return nil, errors.New("the engine is rootless, so it does not share our network")
	}
	return docker, nil
})

// containerRunner runs each command in a new container of one image.
type containerRunner struct {
	docker *testcontainers.DockerClient
	image  string
}

func newContainerRunner(sw software) (runner, error) {
	docker, err := engine()
	if err != nil {
		return nil, fmt.Errorf("%w: containers need a rootful Docker engine on this Linux machine: %w", ErrMissing, err)
	}
	return containerRunner{docker, cmp.Or(os.Getenv("ANYLOCK_IMAGE_"+sw.name), sw.image)}, nil
}

func (r containerRunner) start(ctx context.Context, c command) (instance, error) {
	uid, gid := os.Getuid(), os.Getgid() // so that we can delete its files
	if c.unprivileged && uid == 0 {
		uid, gid = nobody, nobody
		if err := filepath.WalkDir(c.dir, func(path string, _ fs.DirEntry, err error) error {
			return errors.Join(err, os.Lchown(path, uid, gid))
		}); err != nil {
			return nil, err
		}
	}
	created, err := testcontainers.Run(ctx, r.image,
		testcontainers.WithNoStart(),
		// The image's own entry point would set the server up in its own way.
		testcontainers.WithEntrypoint(c.argv[0]),
		testcontainers.WithCmd(c.argv[1:]...),
		testcontainers.WithConfigModifier(func(config *container.Config) {
			config.User = fmt.Sprintf("%d:%d", uid, gid)
			config.StopSignal = "SIGKILL" // so that stopping is a crash
		}),
		testcontainers.WithHostConfigModifier(func(host *container.HostConfig) {
			host.NetworkMode, host.UsernsMode = "host", "host"
			host.Binds = []string{c.dir + ":" + c.dir}
			host.SecurityOpt = []string{"label=disable"} // SELinux would deny the mount
		}),
	)
	if err == nil {
		started := &dockerContainer{exit: newExit(), docker: r.docker, container: created}
		if err = started.start(ctx, c); err == nil {
			return started, nil
		}
	}
	return nil, errors.Join(fmt.Errorf("image %s: %w", r.image, err), testcontainers.TerminateContainer(created))
}

type dockerContainer struct {
	*exit
	docker    *testcontainers.DockerClient
	container *testcontainers.DockerContainer
}

// start attaches to the container before it runs, so that no output is lost.
func (d *dockerContainer) start(ctx context.Context, c command) error {
	log, err := c.openLog()
	if err != nil {
		return err
	}
	output, err := d.docker.ContainerAttach(ctx, d.container.ID,
		client.ContainerAttachOptions{Stream: true, Stdout: true, Stderr: true})
	if err != nil {
		return errors.Join(err, log.Close())
	}
	if err := d.container.Start(ctx); err != nil {
		output.Close()
		return errors.Join(err, log.Close())
	}
	go func() {
		_, err := stdcopy.StdCopy(log, log, output.Reader)
		output.Close()
		d.finish(errors.Join(err, log.Close(), d.exitStatus()))
	}()
	return nil
}

func (d *dockerContainer) exitStatus() error {
	wait := d.docker.ContainerWait(context.Background(), d.container.ID, client.ContainerWaitOptions{})
	select {
	case err := <-wait.Error:
		return err
	case result := <-wait.Result:
		if result.StatusCode != 0 {
			return fmt.Errorf("exit status %d", result.StatusCode)
		}
		return nil
	}
}

func (d *dockerContainer) pause() error {
	ctx, cancel := context.WithTimeout(context.Background(), serverTimeout)
	defer cancel()
	_, err := d.docker.ContainerPause(ctx, d.container.ID, client.ContainerPauseOptions{})
	return err
}

func (d *dockerContainer) resume() error {
	ctx, cancel := context.WithTimeout(context.Background(), serverTimeout)
	defer cancel()
	_, err := d.docker.ContainerUnpause(ctx, d.container.ID, client.ContainerUnpauseOptions{})
	return err
}

func (d *dockerContainer) signal(s syscall.Signal) error {
	ctx, cancel := context.WithTimeout(context.Background(), serverTimeout)
	defer cancel()
	_, err := d.docker.ContainerKill(ctx, d.container.ID, client.ContainerKillOptions{Signal: strconv.Itoa(int(s))})
	return err
}

func (d *dockerContainer) kill() error {
	ctx, cancel := context.WithTimeout(context.Background(), serverTimeout)
	defer cancel()
	return d.container.Terminate(ctx)
}
