package integration

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
	"github.com/anylock/anylock/mongodb"
)

func TestOneServer(t *testing.T) {
	s := servers.Need(t, servers.MongoDB, servers.Options{Auth: true, TLS: true})
	least, admin := leastURL(t, s), connect(t, s)
	collection := admin.Database("anylock").Collection("anylock")
	t.Run("layout", func(t *testing.T) {
		storetest.KitLayout(t, s.URL(), func(key string) string {
			var document struct{ Value string }
			storetest.Must(t, collection.FindOne(t.Context(), bson.M{"_id": key}).Decode(&document))
			return document.Value
		}, func(key, value string) {
			_, err := collection.InsertOne(t.Context(), bson.M{"_id": key, "version": "FIRST", "value": value})
			storetest.Must(t, err)
		})
	})
	t.Run("secure", func(t *testing.T) { storetest.Secure(t, s, least) })
	t.Run("own client", func(t *testing.T) {
		storetest.Contract(t, mongodb.New(collection))
		storetest.Must(t, admin.Ping(t.Context(), nil))
	})
	t.Run("URLs", func(t *testing.T) {
		storetest.Lock(t, storetest.Open(t, least), "urls")
		storetest.Busy(t, storetest.Open(t, least+"&retryWrites=true&w=1&readPreference=secondary&appName=a%20b&authMechanism=DEFAULT&names=plain"), "urls")
		storetest.Lock(t, storetest.Open(t, s.URL()+"&collection=other"), "urls")
		storetest.Backend(t, "mongodb+srv://cluster.example.net/db?srvMaxHosts=2&srvServiceName=locks") // This only parses it.
		_ = storetest.Refused(t, least+"&collection=other", anylock.ErrDenied, "app-secret")
		for params, cause := range map[string]string{"&replicaset_name=rs": "unknown parameter", "&maxPoolSize=many": "maxPoolSize", "&collection=a$b": "amespace", "&replicaSet=rs": `not "rs"`} {
			if err := storetest.Refused(t, s.URL()+params, anylock.ErrInvalid, s.Password); !strings.Contains(err.Error(), cause) {
				t.Errorf("the error does not say %q: %v", cause, err)
			}
		}
	})
	t.Run("the database local", func(t *testing.T) {
		err := storetest.Over(t, mongodb.New(admin.Database("local").Collection("anylock")))().Ping(t.Context())
		storetest.Is(t, err, anylock.ErrInvalid)
	})
	t.Run("a hung connection", func(t *testing.T) { storetest.ReplacesAHungConnection(t, s) })
	t.Run("passwords rotate", func(t *testing.T) {
		storetest.RotatesPasswords(t, s, "app", func(publish func(string)) {
			password := rand.Text()
			command(t, admin, fmt.Sprintf(`{updateUser: "app", pwd: %q}`, password))
			publish(password)
		})
	})
	t.Run("certificates rotate", func(t *testing.T) { storetest.RotatesCertificates(t, s) })
}
