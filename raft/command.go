package raft

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// An op says what a request asks for. The numbers are part of the log's format, and
// of the protocol.
type op uint8

// These go through the log.
const (
	opTick     op = 1 // changes nothing; shows that the leader still leads
	opAcquire  op = 2
	opRelease  op = 3
	opSetValue op = 4
	opRemember op = 5
	opExpire   op = 6 // as opRelease, if Term is the entry's; also drops old results
)

// These do not.
const (
	opCheck op = 64 + iota
	opRenew
	opInspect
	opNames
	opRecall
	opAwait
	opResidue
	opHello
	opJoin
	opMembers
	opRemove
	opResultNames // its item has the page in Seq, and their number in Keep, or 0 to be told
	opReadResult
)

// A command is a batch. Its fields are exported for net/rpc.
type command struct {
	Op    op
	Time  int64 // the leader's, in Unix µs
	Term  uint64
	Items []item
}

type item struct {
	Key    string // the namespace, a NUL and the name
	ID     string
	Seq    int64
	Keep   int64 // in µs; opSetValue has the claim's Since here
	NoWait bool
	Data   []byte // a record, a value or a result
}

const formatVersion = 1

func appendText[T string | []byte](b []byte, text T) []byte {
	return append(binary.AppendVarint(b, int64(len(text))), text...)
}

func appendNumbers(b []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		b = binary.AppendVarint(b, n)
	}
	return b
}

func (c *command) encode() []byte {
	b := appendNumbers(make([]byte, 0, 32+128*len(c.Items)), formatVersion, int64(c.Op), c.Time, int64(c.Term), int64(len(c.Items)))
	for _, it := range c.Items {
		var flags int64
		if it.NoWait {
			flags = 1
		}
		b = appendText(appendNumbers(appendText(appendText(b, it.Key), it.ID), it.Seq, it.Keep, flags), it.Data)
	}
	return b
}

func decodeCommand(data []byte) (c command, err error) {
	d := newDecoder(data)
	c.Op, c.Time, c.Term = op(d.number()), d.number(), uint64(d.number())
	for n := d.number(); n > 0 && d.err == nil; n-- {
		c.Items = append(c.Items, item{Key: string(d.text()), ID: string(d.text()), Seq: d.number(), Keep: d.number(), NoWait: d.number()&1 != 0, Data: d.text()})
	}
	if d.err == nil && (c.Op < opTick || c.Op > opExpire) {
		d.err = fmt.Errorf("operation %d is from a later release", c.Op)
	}
	return c, d.err
}

// A decoder reads zeros after its first error.
type decoder struct {
	rest []byte
	err  error
}

var errTruncated = errors.New("the data is cut short")

func newDecoder(data []byte) *decoder {
	d := &decoder{rest: data}
	if v := d.number(); d.err == nil && v != formatVersion {
		d.err = fmt.Errorf("format %d is from a later release", v)
	}
	return d
}

func (d *decoder) number() int64 {
	n, size := binary.Varint(d.rest)
	if d.err == nil && size <= 0 {
		d.err = errTruncated
	}
	if d.err != nil {
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

// text returns a copy, so that nothing keeps the whole of the data alive.
func (d *decoder) text() []byte {
	n := d.number()
	if n < 0 || n > int64(len(d.rest)) {
		d.err = errTruncated
		return nil
	}
	text := append([]byte(nil), d.rest[:n]...)
	d.rest = d.rest[n:]
	return text
}
