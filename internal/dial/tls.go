package dial

import (
	"context"
	"crypto/tls"
	"net"
	"strings"
	"time"
)

// WithTLS returns a Func that adds a TLS handshake to dial's connections. Both together take at most limit.
func WithTLS(dial Func, configFor func(address string) *tls.Config, limit time.Duration) Func {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		raw, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		conn := tls.Client(raw, configFor(address))
		if err := conn.HandshakeContext(ctx); err != nil {
			_ = raw.Close()
			return nil, err
		}
		return conn, nil
	}
}

// RefusedCertificate says whether an error is that of a TLS handshake in which either
// side refused the other. It goes by the text, since some clients keep nothing else.
func RefusedCertificate(text string) bool {
	_, alert, _ := strings.Cut(text, "remote error: tls: ")
	return strings.Contains(text, "x509: ") || strings.Contains(alert, "certificate")
}
