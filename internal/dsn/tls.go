package dsn

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/anylock/anylock/internal/secret"
)

// UsesTLS says whether the tls parameters ask for TLS. Any of them turns it on.
func UsesTLS(params map[string]string) (bool, error) {
	implied := params["tls_ca"]+params["tls_cert"]+params["tls_key"]+params["tls_server_name"]+params["tls_verify"] != ""
	v, ok := params["tls"]
	if !ok {
		return implied, nil
	}
	asked, err := strconv.ParseBool(Fold(cmp.Or(v, "true")))
	switch {
	case err != nil:
		return false, errors.New("tls must be true or false")
	case implied && !asked:
		return false, errors.New("tls is false, but another tls parameter is set")
	}
	return asked, nil
}

// followTLS returns a function that makes a configuration from the tls parameters and the present
// contents of their files, or nil if there is to be no TLS.
func followTLS(params map[string]string) (func() *tls.Config, error) {
	if on, err := UsesTLS(params); !on {
		return nil, err
	}
	verify := strings.ToLower(cmp.Or(params["tls_verify"], "full"))
	if verify != "full" && verify != "ca" && verify != "none" {
		return nil, errors.New("tls_verify must be full, ca or none")
	}
	roots, err := followAuthorities(params["tls_ca"])
	if err != nil {
		return nil, fmt.Errorf("tls_ca: %w", err)
	}
	certificate, err := followCertificate(params["tls_cert"], params["tls_key"])
	if err != nil {
		return nil, err
	}
	return func() *tls.Config {
		config := &tls.Config{
			MinVersion: tls.VersionTLS12, ServerName: params["tls_server_name"],
			RootCAs: roots(), GetClientCertificate: certificate, InsecureSkipVerify: verify != "full",
		}
		if verify == "ca" {
			config.VerifyConnection = verifyChain(config.RootCAs)
		}
		return config
	}, nil
}

// verifyChain checks all but the name.
func verifyChain(roots *x509.CertPool) func(tls.ConnectionState) error {
	return func(state tls.ConnectionState) error {
		options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
		for _, certificate := range state.PeerCertificates[1:] {
			options.Intermediates.AddCert(certificate)
		}
		_, err := state.PeerCertificates[0].Verify(options)
		return err
	}
}

// followAuthorities takes a file or a folder of them. With neither it gives nil, which stands for the system's.
func followAuthorities(path string) (func() *x509.CertPool, error) {
	if path == "" {
		return func() *x509.CertPool { return nil }, nil
	}
	return secret.Follow(func() (*x509.CertPool, error) {
		pool, found := x509.NewCertPool(), false
		for _, file := range filesAt(path) {
			pem, err := secret.ReadFile(file)
			if err != nil {
				return nil, err
			}
			found = pool.AppendCertsFromPEM(pem) || found
		}
		if !found {
			return nil, fmt.Errorf("%s has no PEM certificate", path)
		}
		return pool, nil
	}, path)
}

func filesAt(path string) (files []string) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return []string{path}
	}
	entries, _ := os.ReadDir(path)
	for _, entry := range entries {
		file := filepath.Join(path, entry.Name())
		if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() {
			files = append(files, file)
		}
	}
	return files
}

func followCertificate(certFile, keyFile string) (func(*tls.CertificateRequestInfo) (*tls.Certificate, error), error) {
	switch {
	case certFile == "" && keyFile == "":
		return nil, nil
	case certFile == "" || keyFile == "":
		return nil, errors.New("tls_cert and tls_key go together")
	}
	latest, err := secret.Follow(func() (tls.Certificate, error) {
		cert, certErr := secret.ReadFile(certFile)
		key, keyErr := secret.ReadFile(keyFile)
		if err := cmp.Or(certErr, keyErr); err != nil {
			return tls.Certificate{}, err
		}
		return tls.X509KeyPair(cert, key)
	}, certFile, keyFile)
	if err != nil {
		return nil, fmt.Errorf("tls_cert and tls_key: %w", err)
	}
	return func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return new(latest()), nil }, nil
}
