package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/console"
	"github.com/anylock/anylock/internal/secret"
)

const minToken = 16

func newConsole(s *store) *cobra.Command {
	var address, tokenFile string
	var allowUnlock bool
	cmd := &cobra.Command{
		Use: "console", Short: "Serve a web page that shows the locks", Args: exactly(0),
		Long: `Console is read-only and on loopback by default. Another address needs an access
token of at least 16 characters, in ANYLOCK_CONSOLE_TOKEN or --token-file, which the
browser asks for as the password. It speaks plain HTTP, so put TLS in front of it there.`,
		Example: "  anylock console\n  anylock console --allow-unlock --listen :7070 --token-file /run/secrets/console",
		RunE: func(cmd *cobra.Command, _ []string) error {
			token, err := readToken(tokenFile)
			if err != nil {
				return err
			}
			listener, err := net.Listen("tcp", address)
			if err != nil {
				return failed(err)
			}
			defer func() { _ = listener.Close() }()
			if token == "" && !listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
				return errors.New("an address beyond loopback needs an access token, in ANYLOCK_CONSOLE_TOKEN or --token-file")
			}
			opts := []console.Option{console.WithLogger(slog.New(slog.NewTextHandler(os.Stderr, nil)))}
			if token != "" {
				opts = append(opts, console.WithToken(token))
			}
			if allowUnlock {
				opts = append(opts, console.AllowUnlock())
			}
			return s.use(cmd.Context(), func(c *anylock.Client) error {
				server := &http.Server{Handler: console.New(c, opts...), ReadHeaderTimeout: 10 * time.Second}
				defer context.AfterFunc(cmd.Context(), func() { _ = server.Close() })()
				fmt.Printf("The console is at http://%s/\n", listener.Addr())
				if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
					return failed(err)
				}
				return nil
			}, anylock.Lazy()) // It is needed most while the store is down.
		},
	}
	cmd.Flags().StringVar(&address, "listen", "127.0.0.1:7070", "the address to serve on")
	cmd.Flags().BoolVar(&allowUnlock, "allow-unlock", false, "let the page force a claim's release")
	cmd.Flags().StringVar(&tokenFile, "token-file", "", "a file with the access token")
	return cmd
}

func readToken(file string) (token string, err error) {
	if token = os.Getenv("ANYLOCK_CONSOLE_TOKEN"); file != "" {
		if token, err = secret.ReadText(file); err != nil {
			return "", err
		}
	}
	if token != "" && len(strings.TrimSpace(token)) < minToken {
		return "", fmt.Errorf("the access token must have at least %d characters", minToken)
	}
	return token, nil
}
