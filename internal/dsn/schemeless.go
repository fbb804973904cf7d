package dsn

import (
	"net/url"
	"regexp"
	"strings"
)

var (
	withScheme = regexp.MustCompile(`^[A-Za-z0-9+.:-]+://`)
	// mysqlDSN is go-sql-driver/mysql's user:password@tcp(host)/database, in which nothing is escaped.
	mysqlDSN    = regexp.MustCompile(`^(?:([^:]*)(?::(.*))?@)?((?:tcp[46]?|unix)\([^)]*\)/.*)$`)
	hostlessDSN = regexp.MustCompile(`^([^:=\s]+)(?::(.*))?@(/[^/@]+)$`)
	// keywords is libpq's host=name dbname='a b'.
	keywords       = regexp.MustCompile(`^(?:` + keywordPattern + `(?:\s+|$))+$`)
	keyword        = regexp.MustCompile(keywordPattern)
	keywordEscapes = regexp.MustCompile(`\\(.)`)
)

const keywordPattern = `([\w.]+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|((?:[^\s'\\]|\\.)+))`

// asURL rewrites the two kinds of connection string that are not URLs. They cannot go to their
// libraries as they are, since anylock's parameters and the secrets must be taken from them first.
func asURL(text string) string {
	if withScheme.MatchString(text) {
		return text
	}
	for _, form := range []*regexp.Regexp{mysqlDSN, hostlessDSN} {
		if m := form.FindStringSubmatch(text); m != nil {
			return "mysql://" + url.UserPassword(m[1], m[2]).String() + "@" + m[3]
		}
	}
	if !keywords.MatchString(text) {
		return text
	}
	params := map[string]string{}
	for _, m := range keyword.FindAllStringSubmatch(text, -1) {
		if m[1] != "password" && strings.Contains(m[3], ";") { // The rest of a list in ODBC's style may have a password.
			return text
		}
		params[m[1]] = keywordEscapes.ReplaceAllString(m[2]+m[3], "$1")
	}
	// Anything else with an = in it, such as URL=redis://host, must not lead to a local PostgreSQL.
	if params["host"]+params["dbname"]+params["service"] == "" || strings.Contains(params["host"], "://") {
		return text
	}
	return "postgres://?" + Query(params)
}
