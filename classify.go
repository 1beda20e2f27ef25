package txguard

import (
	"encoding/binary"
	"hash/maphash"
	"strings"
	"sync/atomic"

	"github.com/txguard/txguard/internal/classify"
)

const (
	classCacheSlots = 512
	// maxCachedText is the size of the largest text whose class is remembered.
	maxCachedText = 2 << 10
)

var classSeed = maphash.MakeSeed()

// classCache remembers the classes of repeated texts in a bounded amount of memory. A hit writes
// nothing, so cores that run the same statement do not slow each other.
type classCache [classCacheSlots]classSlot

type classSlot struct {
	known atomic.Pointer[knownText]
	// missed is the hash of the last text that was not known. A text must miss twice running to
	// take the slot, so one that is seen only once allocates nothing.
	missed atomic.Uint64
}

type knownText struct {
	text  string // a copy, since some callers reuse the memory of a query's string
	class classify.Statement
}

// classify says what query is, in the dialect's default quoting mode. known is its entry in the
// cache, if it had one.
func (g *connector) classify(query string) (class classify.Statement, known *knownText) {
	slot := &g.classes[sample(query)%classCacheSlots]
	if known = slot.known.Load(); known != nil && known.text == query {
		if class = known.class; slot.missed.Load() != 0 {
			slot.missed.Store(0) // a rival's run is over
		}
	} else {
		class, known = g.traits.Grammar.Classify(query), nil
		slot.offer(query, class)
	}
	if class.Kind == classify.Read && g.hidden.Load() != nil && g.hidden.has(query) {
		class.Kind = classify.Other
	}
	return class, known
}

// sample is a hash of a text's length, its middle and its end, which costs far less than one of
// the whole. Texts that agree in those only share a slot.
func sample(text string) uint64 {
	const word, mix = 8, 0x9e3779b97f4a7c15
	n := len(text)
	if n < word {
		return uint64(n)
	}
	middle := binary.LittleEndian.Uint64([]byte(text[(n-word)/2:][:word]))
	end := binary.LittleEndian.Uint64([]byte(text[n-word:]))
	return (middle*mix ^ end + uint64(n)) * mix >> 48
}

// offer notes a text that the slot did not know.
func (s *classSlot) offer(query string, class classify.Statement) {
	// A savepoint's name may point into the query.
	if len(query) > maxCachedText || class.Name != "" {
		return
	}
	if hash := maphash.String(classSeed, query); s.missed.Swap(hash) == hash {
		s.known.Store(&knownText{strings.Clone(query), class})
	}
}

// classifyInMode settles the class of a text that depends on its connection's quoting mode.
func (c *call) classifyInMode() error {
	mode, err := c.conn.Link.Mode(c.ctx)
	if c.conn.Unproven && c.foundDead(err) {
		if err = c.conn.Redial(c.ctx); err == nil {
			mode, err = c.conn.Link.Mode(c.ctx)
		}
	}
	if err != nil {
		return err
	}
	wasControl := isControl(c.Class)
	c.Class = c.handle.guard.traits.Grammar.ClassifyIn(c.Query, mode)
	if isControl(c.Class) && !wasControl {
		c.Class.Kind = classify.Script // too late to be followed
	}
	return nil
}
