package mongodb

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/cas"
)

const pageSize = 250

type store struct {
	// A deposed primary still answers reads of majority, but none of linearizable.
	majority, linearizable *mongo.Collection
	prefix                 string
	disconnect             func(context.Context) error
}

type document struct {
	Key     string `bson:"_id"`
	Version string `bson:"version"`
	Value   string `bson:"value"`
}

func (d *document) record() cas.Record {
	return cas.Record{Key: d.Key, Version: d.Version, Value: []byte(d.Value)}
}

type hello struct {
	LocalTime time.Time `bson:"localTime"`
	SetName   string    `bson:"setName"`
	Msg       string    `bson:"msg"`
}

func newStore(ctx context.Context, c *mongo.Collection, prefix string, disconnect func(context.Context) error) (cas.Store, error) {
	c = c.Clone(options.Collection().SetReadPreference(readpref.Primary()).SetReadConcern(readconcern.Majority()).
		SetWriteConcern(&writeconcern.WriteConcern{W: writeconcern.WCMajority, Journal: new(true)}))
	s := &store{majority: c, linearizable: c, prefix: prefix, disconnect: disconnect}
	h, err := s.hello(ctx)
	if err == nil && c.Database().Name() == "local" {
		err = fmt.Errorf("%w: the database local is not replicated, so a failover would forget its locks", backend.ErrInvalid)
	}
	if err != nil {
		_ = disconnect(ctx)
		return nil, err
	}
	if h.SetName != "" || h.Msg == "isdbgrid" { // A single server refuses it, and does not need it.
		s.linearizable = c.Clone(options.Collection().SetReadConcern(readconcern.Linearizable()))
	}
	return s, nil
}

func classify(err error) error {
	has := func(codes ...int) bool {
		return slices.ContainsFunc(mongo.ErrorCodes(err), func(code int) bool { return slices.Contains(codes, code) })
	}
	const unauthorized, authenticationFailed, atlasError, invalidNamespace, notACollection, failedValidation = 13, 18, 8000, 73, 166, 121
	switch {
	case has(authenticationFailed):
		return fmt.Errorf("%w: is the password right, and authSource the user's database? %w", backend.ErrDenied, err)
	case has(unauthorized, atlasError):
		return fmt.Errorf("%w: %w", backend.ErrDenied, err)
	case has(invalidNamespace, notACollection, failedValidation):
		return fmt.Errorf("%w: %w", backend.ErrInvalid, err)
	}
	return err
}

func (s *store) hello(ctx context.Context) (h hello, err error) {
	err = s.majority.Database().RunCommand(ctx, bson.M{"hello": 1}).Decode(&h)
	return h, classify(err)
}

func (s *store) Now(ctx context.Context) (time.Time, error) {
	h, err := s.hello(ctx)
	return h.LocalTime, err
}

func findOne(ctx context.Context, c *mongo.Collection, key string) (cas.Record, error) {
	var d document
	if err := c.FindOne(ctx, bson.M{"_id": key}).Decode(&d); !errors.Is(err, mongo.ErrNoDocuments) {
		return d.record(), classify(err)
	}
	return cas.Record{}, nil
}

func (s *store) Get(ctx context.Context, key string) (cas.Record, error) {
	return findOne(ctx, s.linearizable, key)
}

func (s *store) Peek(ctx context.Context, key string) (cas.Record, error) {
	return findOne(ctx, s.majority, key)
}

// Swap can leave MongoDB's retryable writes on, since a retry gets the first try's outcome.
func (s *store) Swap(ctx context.Context, r cas.Record) (string, error) {
	next := document{r.Key, rand.Text(), string(r.Value)}
	if r.Version == "" {
		_, err := s.majority.InsertOne(ctx, next)
		if mongo.IsDuplicateKeyError(err) {
			return "", cas.ErrConflict
		}
		return next.Version, classify(err)
	}
	result, err := s.majority.ReplaceOne(ctx, bson.M{"_id": r.Key, "version": r.Version}, next)
	if err == nil && result.MatchedCount == 0 {
		return "", cas.ErrConflict
	}
	return next.Version, classify(err)
}

func (s *store) Delete(ctx context.Context, key, version string) error {
	_, err := s.majority.DeleteOne(ctx, bson.M{"_id": key, "version": version})
	return classify(err)
}

func (s *store) List(ctx context.Context, cursor string) (records []cas.Record, next string, err error) {
	var page []document
	found, err := s.majority.Find(ctx, bson.M{"_id": bson.M{"$gt": max(s.prefix, cursor), "$lt": s.prefix + "~"}},
		options.Find().SetSort(bson.M{"_id": 1}).SetLimit(pageSize).SetBatchSize(pageSize))
	if err == nil {
		err = found.All(ctx, &page)
	}
	for i := range page {
		records = append(records, page[i].record())
	}
	if len(page) == pageSize {
		next = page[pageSize-1].Key
	}
	return records, next, classify(err)
}

func (s *store) Close(ctx context.Context) error { return s.disconnect(ctx) }
