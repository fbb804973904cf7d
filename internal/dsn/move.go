package dsn

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/anylock/anylock/backend"
)

// readMove takes from and token_base. query is as it was written.
func (t *Target) readMove(common map[string]string, query string, opts *Options) error {
	if strings.Contains(t.URL.Path, "&from=") || strings.Contains(t.URL.Path, "&token_base=") {
		return errors.New("the first parameter must follow a ?, not an &")
	}
	if text, ok := common["token_base"]; ok {
		base, err := strconv.ParseInt(text, 10, 64)
		if err != nil || base < 0 || base >= backend.MaxSeq {
			return fmt.Errorf("token_base must be a whole number from 0 to %d, or tokens would overflow", int64(backend.MaxSeq-1))
		}
		t.TokenBase = &base
	}
	from, ok := common["from"]
	switch {
	case !ok:
		return nil
	case slices.ContainsFunc(strings.Split(query, "&"), func(pair string) bool { return strings.HasPrefix(pair, "from=") && strings.Contains(pair, "?") }):
		return errors.New("the URL in from must be escaped, or its parameters cannot be told from the new store's")
	case strings.Contains(from, "%3A%2F%2F") && !strings.Contains(from, "://"):
		return errors.New("the URL in from has been escaped twice")
	case t.TokenBase == nil:
		return errors.New(`from needs token_base, or tokens could fall at the switch; "anylock move plan" gives both`)
	}
	oldOpts := DefaultOptions()
	old, err := parse(from, &oldOpts, t.Secrets)
	if err == nil && old.Old != nil {
		err = errors.New("it has a from of its own; finish one move before the next")
	}
	if err == nil {
		err = CheckNamespace(oldOpts.Namespace)
	}
	if err != nil {
		return fmt.Errorf("from: %w", err)
	}
	t.Old, opts.OldNamespace = &old, oldOpts.Namespace
	if oldOpts.PlainNames && !opts.PlainNames { // Other libraries still lock the old store.
		opts.PlainNames, t.CheckPlain = true, func(_, name string) error { return old.CheckPlain(oldOpts.Namespace, name) }
	}
	return nil
}

// SameAs says whether two URLs plainly lead to one store.
func (t *Target) SameAs(other *Target) bool {
	a, b := &t.URL, &other.URL
	private := a.Scheme == "mem" && len(a.Hosts) == 0
	// A PostgreSQL role may have a schema or a database of its own.
	return !private && a.Scheme == b.Scheme && slices.Equal(a.Hosts, b.Hosts) && a.Path == b.Path && a.User == b.User && maps.Equal(a.Params, b.Params)
}

// MoveURLs returns the URLs of the two rollouts from one store to another. They keep all that was
// written, and have no secret that was not.
func MoveURLs(from, to string, base int64) (during, after string) {
	address, query, _ := strings.Cut(asURL(unquote(to)), "?")
	params := slices.DeleteFunc(strings.Split(query, "&"), func(pair string) bool { return pair == "" || strings.HasPrefix(pair, "token_base=") })
	with := func(more ...string) string { return address + "?" + strings.Join(slices.Concat(params, more), "&") }
	tokenBase := fmt.Sprint("token_base=", base)
	return with("from="+strings.ReplaceAll(url.QueryEscape(asURL(unquote(from))), "+", "%20"), tokenBase), with(tokenBase)
}
