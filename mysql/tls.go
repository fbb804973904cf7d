package mysql

import (
	"cmp"
	"errors"
	"strconv"
	"strings"

	"github.com/anylock/anylock/internal/dsn"
)

// driverTLS has a value of tls that only go-sql-driver/mysql knows: preferred, or a name that was registered with it.
const driverTLS = "driver.tls"

// An sslMode is one of MySQL's own. A greater one is stricter.
type sslMode int

const (
	unset sslMode = iota
	disabled
	preferred
	required
	verifyCA
	verifyIdentity
)

// spellings has the patterns by which other software asks for each mode.
var spellings = [...]string{
	disabled:  `ssl-mode=disabled ssl-mode=disable ssl=false ssl_disabled=true`,
	preferred: `ssl-mode=preferred ssl-mode=prefer`,
	required: `ssl-mode=required ssl-mode=require ssl-mode=trust tls=skip-verify sslaccept=accept_invalid_certs
		requireSSL=true useSSL=true ssl={"rejectUnauthorized":false}`,
	verifyCA: `ssl-mode=verify_ca ssl_verify_cert=true verifyServerCertificate=true`,
	verifyIdentity: `ssl-mode=verify_identity ssl-mode=verify_full sslaccept=strict ssl ssl_verify_identity=true
		ssl-verify-server-cert=true sslverify=true`,
}

// adaptTLS rewrites what a URL says of TLS as anylock's parameters. The strictest counts, unless tls_verify is set.
func adaptTLS(params map[string]string) error {
	mode := unset
	for m, patterns := range spellings {
		if dsn.Remove(params, patterns) {
			mode = sslMode(m)
		}
	}
	if dsn.Remove(params, "ssl-mode sslaccept") {
		return errors.New("ssl-mode must be DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY, and sslaccept strict or accept_invalid_certs")
	}
	ca := dsn.Take(params, "ssl-ca")
	if ca != "" && mode != disabled { // MySQL's own tools then check no name.
		dsn.SetDefault(params, "tls_ca", strings.Trim(ca, "()"))
		mode = max(mode, verifyCA)
	}
	dsn.SetDefault(params, "tls_ca", cmp.Or(dsn.Take(params, "ssl_ca"), dsn.Take(params, "sslca")))
	if cert := dsn.Take(params, "ssl-cert"); params["tls_key"] != "" {
		dsn.SetDefault(params, "tls_cert", cert)
	} else { // Prisma's sslcert is the authority's.
		dsn.SetDefault(params, "tls_ca", cert)
	}

	value, given := params["tls"]
	on, err := strconv.ParseBool(dsn.Fold(cmp.Or(value, "true")))
	if err != nil {
		params[driverTLS] = dsn.Take(params, "tls")
	}
	switch {
	case given && on, params["tls_server_name"] != "": // These check everything by themselves.
	case mode == disabled:
		dsn.SetDefault(params, "tls", "false")
	case mode == preferred:
		dsn.SetDefault(params, driverTLS, "preferred")
	case mode == required && params["tls_ca"] == "": // An authority is given to be checked.
		dsn.SetDefault(params, "tls_verify", "none")
	case mode == required, mode == verifyCA:
		dsn.SetDefault(params, "tls_verify", "ca")
	case mode == verifyIdentity:
		dsn.SetDefault(params, "tls_verify", "full")
	}
	return nil
}
