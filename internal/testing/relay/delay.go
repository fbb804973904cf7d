package relay

import (
	"bytes"
	"sync"
	"time"
)

// maxPieces is the most that are on their way in one direction. A sender of more has to wait.
const maxPieces = 256

// A delayLine delivers one direction's traffic in order, each piece after its own delay.
type delayLine struct {
	deliver func([]byte)
	pieces  chan piece // nil while nothing is being delayed
	running sync.WaitGroup
}

type piece struct {
	data []byte
	due  time.Time
}

func (l *delayLine) send(data []byte, delay time.Duration) {
	if delay == 0 {
		l.drain()
		l.deliver(data)
		return
	}
	if l.pieces == nil {
		pieces := make(chan piece, maxPieces)
		l.pieces = pieces
		l.running.Go(func() {
			for p := range pieces {
				time.Sleep(time.Until(p.due))
				l.deliver(p.data)
			}
		})
	}
	l.pieces <- piece{bytes.Clone(data), time.Now().Add(delay)}
}

// drain returns when all that was sent has been delivered.
func (l *delayLine) drain() {
	if l.pieces != nil {
		close(l.pieces)
		l.running.Wait()
		l.pieces = nil
	}
}
