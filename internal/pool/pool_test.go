package pool

import (
	"context"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txguard/txguard/internal/sqldb"
)

type slot struct{ held atomic.Bool }

func (*slot) Empty() bool        { return false }
func (*slot) Dialled() time.Time { return epoch }
func (*slot) Hangup()            {}

func newPool(size int) *Pool[*slot] {
	p := New(func() *slot { return new(slot) })
	p.Configure(sqldb.Settings{MaxOpen: size, MaxIdle: size})
	return p
}

func TestWaitersAreServedInOrderUnlessTheyLeaveOrThePoolCloses(t *testing.T) {
	p := newPool(1)
	only, err := p.Get(t.Context(), nil)
	require.NoError(t, err)
	var outcomes [5]chan error
	var leave [5]context.CancelFunc
	for i := range outcomes {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		outcomes[i], leave[i] = make(chan error), cancel
		go func() {
			_, err := p.Get(ctx, nil)
			outcomes[i] <- err
		}()
		require.Eventually(t, func() bool { return p.Stats().Waiting == i+1 }, time.Minute, time.Millisecond)
	}
	for _, i := range []int{2, 0} {
		leave[i]()
		assert.ErrorIs(t, <-outcomes[i], context.Canceled)
	}
	for _, i := range []int{1, 3} {
		p.Put(only)
		assert.NoError(t, <-outcomes[i])
	}
	p.Close()
	assert.ErrorIs(t, <-outcomes[4], ErrClosed)
	_, err = p.Get(t.Context(), nil)
	assert.ErrorIs(t, err, ErrClosed)
}

func TestWaitersThatGiveUpNeitherLoseNorShareASlot(t *testing.T) {
	const size = 3
	p := newPool(size)
	var all sync.WaitGroup
	for seed := range uint64(32) {
		all.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for range 300 {
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(random.IntN(200))*time.Microsecond)
				if s, err := p.Get(ctx, nil); err == nil {
					assert.False(t, s.held.Swap(true))
					runtime.Gosched()
					s.held.Store(false)
					p.Put(s)
				}
				cancel()
			}
		})
	}
	all.Wait()
	stats := p.Stats()
	assert.NotZero(t, stats.Waits)
	assert.Equal(t, []int{size, 0, 0}, []int{stats.Open, stats.InUse, stats.Waiting})
}
