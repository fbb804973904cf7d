package redisq

import (
	"crypto/sha1"
	"embed"
	"encoding/hex"
)

//go:embed lua
var lua embed.FS

type script struct{ source, sha string }

func load(parts ...string) *script {
	var source []byte
	for _, part := range append([]string{"head"}, parts...) {
		text, err := lua.ReadFile("lua/" + part + ".lua")
		if err != nil {
			panic(err) // it is embedded
		}
		source = append(source, text...)
	}
	sum := sha1.Sum(source)
	return &script{string(source), hex.EncodeToString(sum[:])}
}

var (
	acquire  = load("acquire_free", "lib", "queue", "acquire")
	check    = load("lib", "queue", "check")
	renew    = load("renew_held", "lib", "queue", "renew")
	release  = load("release_free", "lib", "queue", "release")
	yield    = load("lib", "queue", "yield")
	write    = load("lib", "queue", "write")
	remember = load("lib", "queue", "remember")
	recall   = load("lib", "recall")
	archived = load("lib", "results")
	forget   = load("lib", "forget")
	inspect  = load("lib", "inspect")
	voters   = load("lib", "voters")
)
