package servers

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// CuratorClassPath returns the class path of a Java program that uses Apache
// Curator's recipes. If Java or a jar is missing, it skips or fails the test
// as [Need] does, but only skips it when ANYLOCK_SERVERS is "docker": no image
// has Curator, and a Docker engine alone must be enough to run the tests.
func CuratorClassPath(t testing.TB) string {
	t.Helper()
	_, noJava := findProgram(zooKeeperSoftware.program, zooKeeperSoftware.install)
	path, err := classPath("libcurator-recipes-java", "curator-recipes",
		"slf4j-api", "slf4j-nop", "curator-client", "curator-framework", "zookeeper", "zookeeper-jute", "guava")
	err = errors.Join(noJava, err)
	if err != nil && os.Getenv("ANYLOCK_SERVERS") == "docker" {
		t.Skip(err)
	}
	check(t, err)
	return path
}

func zooKeeperClassPath() (string, error) {
	// Debian's zookeeper.jar names its dependencies itself, but for some that TLS needs.
	return classPath("libzookeeper-java and libslf4j-java", "zookeeper",
		"slf4j-simple", "netty-codec", "netty-resolver", "netty-transport-native-unix-common")
}

// classPath returns every jar in ANYLOCK_JARS, which must include main, or else
// main and the others from Debian's folder.
func classPath(packages, main string, others ...string) (string, error) {
	if dir := os.Getenv("ANYLOCK_JARS"); dir != "" {
		if found, _ := filepath.Glob(filepath.Join(dir, main+"*.jar")); len(found) == 0 {
			return "", fmt.Errorf("%w: no %s jar in ANYLOCK_JARS (%s)", ErrMissing, main, dir)
		}
		return filepath.Abs(filepath.Join(dir, "*"))
	}
	var jars []string
	for _, name := range append([]string{main}, others...) {
		jar := "/usr/share/java/" + name + ".jar"
		if !exists(jar) {
			return "", missing(jar, "Debian's "+packages+", or set ANYLOCK_JARS")
		}
		jars = append(jars, jar)
	}
	return strings.Join(jars, string(os.PathListSeparator)), nil
}
