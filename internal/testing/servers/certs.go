package servers

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

// keyPair is a certificate with its key, in memory and as PEM files.
type keyPair struct {
	cert                          *x509.Certificate
	key                           *ecdsa.PrivateKey
	certFile, keyFile, bundleFile string
}

// issueCertificates makes a CA, and signs one certificate for all the servers
// and one for clients.
func (s *Store) issueCertificates() error {
	ca, err := issue(s.dir, "ca", nil, &x509.Certificate{
		IsCA:     true,
		KeyUsage: x509.KeyUsageCertSign,
	})
	if err != nil {
		return err
	}
	s.server, err = issue(s.dir, "server", &ca, &x509.Certificate{
		KeyUsage: x509.KeyUsageDigitalSignature,
		// Replicas and sentinels are clients of other servers.
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		DNSNames:    []string{"localhost"},
		IPAddresses: []net.IP{net.ParseIP(loopback)},
	})
	if err != nil {
		return err
	}
	client, err := issue(s.dir, "client", &ca, &x509.Certificate{
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	if err != nil {
		return err
	}
	s.CA, s.Cert, s.Key = ca.certFile, client.certFile, client.keyFile
	s.clientTLS = &tls.Config{
		ServerName:   loopback,
		RootCAs:      x509.NewCertPool(),
		Certificates: []tls.Certificate{{Certificate: [][]byte{client.cert.Raw}, PrivateKey: client.key}},
	}
	s.clientTLS.RootCAs.AddCert(ca.cert)
	return nil
}

// issue completes the template and signs it, by itself if signer is nil.
func issue(dir, name string, signer *keyPair, template *x509.Certificate) (keyPair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return keyPair{}, err
	}
	// There is no common name, which etcd would take for a user.
	template.Subject = pkix.Name{Organization: []string{"anylock test " + name}}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(0, 1, 0)
	template.BasicConstraintsValid = true
	if signer == nil {
		signer = &keyPair{cert: template, key: key}
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, signer.cert, key.Public(), signer.key)
	if err != nil {
		return keyPair{}, err
	}
	cert, err := x509.ParseCertificate(certDER)
	if err != nil {
		return keyPair{}, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return keyPair{}, err
	}
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
	base := filepath.Join(dir, name)
	pair := keyPair{cert, key, base + ".pem", base + "-key.pem", base + "-bundle.pem"}
	return pair, errors.Join(
		os.WriteFile(pair.certFile, certPEM, 0o600),
		os.WriteFile(pair.keyFile, keyPEM, 0o600),
		os.WriteFile(pair.bundleFile, slices.Concat(keyPEM, certPEM), 0o600),
	)
}

// PeerTLS returns the URL parameters of a new authority, and of a certificate from it
// that will do for both ends of a connection on loopback.
func PeerTLS(t testing.TB) string {
	t.Helper()
	s := &Store{dir: t.TempDir()}
	check(t, s.issueCertificates())
	return url.Values{"tls_ca": {s.CA}, "tls_cert": {s.server.certFile}, "tls_key": {s.server.keyFile}}.Encode()
}

// Reissue replaces the authority and all certificates, in the same files. The nodes must be stopped.
func (s *Store) Reissue() error { return s.issueCertificates() }
