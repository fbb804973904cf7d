package dial

import "strings"

// RefusedCertificate says whether an error is that of a TLS handshake in which either
// side refused the other. It goes by the text, since some clients keep nothing else.
func RefusedCertificate(text string) bool {
	_, alert, _ := strings.Cut(text, "remote error: tls: ")
	return strings.Contains(text, "x509: ") || strings.Contains(alert, "certificate")
}
