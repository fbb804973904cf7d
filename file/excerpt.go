package file

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"slices"
)

// An excerpt is the part of a lock's file that a request needs. Decoding and encoding are most of
// what a long queue costs, so the other claims pass through as text. The file's strings have no
// braces, brackets or quotes, so a search finds each place.
type excerpt struct {
	content []byte // as a whole file with only those claims would have it
	// These are empty unless claims are left out.
	opening, before, after []byte
}

// A selector picks the excerpt of a file's content.
type selector func(content []byte) excerpt

const claimStart, closing = `{"id":"`, "]}"

func everything(content []byte) excerpt { return excerpt{content: content} }

// upTo leaves out the claims behind the last of some, which depend only on those before them.
func upTo(ids ...string) selector {
	return func(content []byte) excerpt {
		last := -1
		for _, id := range ids {
			at := bytes.Index(content, []byte(claimStart+id+`"`))
			if at < 0 {
				return everything(content)
			}
			last = max(last, at)
		}
		opening, claims := split(content)
		if last < len(opening) || claims == nil {
			return everything(content)
		}
		end := last - len(opening) + bytes.IndexByte(content[last:], '}') + 1
		if end >= len(claims) {
			return everything(content)
		}
		return excerpt{content: slices.Concat(opening, claims[:end], []byte(closing)), opening: opening, after: claims[end+1:]}
	}
}

// readUpTo returns the content of upTo's excerpt, without reading the rest.
func readUpTo(r io.Reader, id string) (content []byte, err error) {
	own := []byte(claimStart + id + `"`)
	for buffered := bufio.NewReader(r); err == nil; {
		var piece []byte
		if piece, err = buffered.ReadBytes('}'); err == nil && bytes.Contains(piece, own) {
			return slices.Concat(content, piece, []byte(closing)), nil
		}
		content = append(content, piece...)
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return content, err
}

// lastClaim is enough for adding another, whose number must be higher.
func lastClaim(content []byte) excerpt {
	opening, claims := split(content)
	start := bytes.LastIndex(claims, []byte(claimStart))
	if start <= 0 {
		return everything(content)
	}
	return excerpt{content: slices.Concat(opening, claims[start:], []byte(closing)), opening: opening, before: claims[:start-1]}
}

// split returns the text of a file's claims and what comes before them, or nil unless the file
// ends with them.
func split(content []byte) (opening, claims []byte) {
	start := bytes.Index(content, []byte(claimStart))
	if start < 0 || !bytes.HasSuffix(content, []byte("}"+closing)) {
		return nil, nil
	}
	return content[:start], content[start : len(content)-len(closing)]
}

// restore puts back the claims that were left out. edited has no result.
func (e excerpt) restore(edited []byte) []byte {
	if e.opening == nil {
		return edited
	}
	_, claims := split(edited)
	parts := slices.DeleteFunc([][]byte{e.before, claims, e.after}, func(part []byte) bool { return len(part) == 0 })
	return slices.Concat(e.opening, bytes.Join(parts, []byte(",")), []byte(closing))
}
