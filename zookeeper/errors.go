package zookeeper

import (
	"errors"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/backend"
)

var (
	errLoginRequired = errors.New("zk: the server requires authentication")
	errNoSession     = errors.New("gave no session: it may have no quorum, be read-only, or be at maxClientCnxns")
)

// laterErrors are the server's codes that go-zookeeper has no error for, by the text
// that it gives them.
var laterErrors = map[string]error{
	"unknown error: -119": errors.New("zk: the server is read-only"),
	"unknown error: -124": errLoginRequired,
	"unknown error: -125": errors.New("zk: quota exceeded"),
	"unknown error: -127": errors.New("zk: the server is overloaded, and dropped the request"),
}

// explain replaces an error that is only a number.
func explain(err error) error {
	if err != nil && laterErrors[err.Error()] != nil {
		return laterErrors[err.Error()]
	}
	return err
}

func (*conn) Classify(err error) error {
	switch {
	case isAny(err, zk.ErrNoAuth, zk.ErrAuthFailed, zk.ErrInvalidACL, errLoginRequired):
		return backend.ErrDenied
	case isAny(err, zk.ErrInvalidPath, zk.ErrBadArguments, zk.ErrNoChildrenForEphemerals, errTooManyClaims):
		return backend.ErrInvalid
	}
	return backend.ErrUnavailable
}

func isAny(err error, kinds ...error) bool {
	for _, kind := range kinds {
		if errors.Is(err, kind) {
			return true
		}
	}
	return false
}

// ignore turns the listed errors into nil.
func ignore(err error, harmless ...error) error {
	if isAny(err, harmless...) {
		return nil
	}
	return err
}
