package dsn

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strconv"
)

// tlsConfig reads the tls parameters. Any of them turns TLS on.
func tlsConfig(params map[string]string) (*tls.Config, error) {
	ca, cert, key, name := params["tls_ca"], params["tls_cert"], params["tls_key"], params["tls_server_name"]
	on := ca+cert+key+name != ""
	if v, ok := params["tls"]; ok {
		asked, err := strconv.ParseBool(v)
		if v != "" && err != nil {
			return nil, errors.New("tls must be true or false")
		}
		if asked = asked || v == ""; on && !asked {
			return nil, errors.New("tls is false, but another tls parameter is set")
		}
		on = asked
	}
	if !on {
		return nil, nil
	}

	config := &tls.Config{ServerName: name, MinVersion: tls.VersionTLS12}
	if ca != "" {
		pem, err := readFile(ca)
		if err != nil {
			return nil, fmt.Errorf("tls_ca: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("tls_ca: %s has no PEM certificate", ca)
		}
	}
	if (cert == "") != (key == "") {
		return nil, errors.New("tls_cert and tls_key go together")
	}
	if cert != "" {
		if _, err := tls.LoadX509KeyPair(cert, key); err != nil {
			return nil, fmt.Errorf("tls_cert and tls_key: %w", err)
		}
		// Read at each handshake, so that a rotated certificate is picked up.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			pair, err := tls.LoadX509KeyPair(cert, key)
			return &pair, err
		}
	}
	return config, nil
}
