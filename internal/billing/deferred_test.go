package billing

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/warmkv/warmkv/kvstore"
)

func TestDeferredHistoryAgreesWithHistory(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	eager := &newMemory(1).history
	deferred := deferredHistory{&newMemory(1).history, newRecent[suffix](1 << 20)}
	prompts, now, hitCount := [][]int32{nil}, monday, 0
	for range 2000 {
		tokens := prompts[rng.IntN(len(prompts))]
		tokens = slices.Clone(tokens[:rng.IntN(len(tokens)+1)])
		for range rng.IntN(8) {
			tokens = append(tokens, rng.Int32N(3))
		}
		prompts, now = append(prompts, tokens), now.Add(time.Second)
		chain, salt := kvstore.NewChain(kvstore.Root(), tokens, 1), rng.Uint64N(2)
		lookUp := func(h *history) [3]int {
			const ttl = lifetime(5 * time.Minute)
			return [3]int{
				h.countLive(chain, now, ttl),
				h.countLiveWithSalt(chain, now, ttl, salt),
				h.countRereads(chain, now, ttl),
			}
		}
		deferred.restore(chain)
		actual, expected := lookUp(deferred.history), lookUp(eager)
		if actual != expected {
			t.Fatalf("%v: got %v, expected %v", tokens, actual, expected)
		}
		hitCount += expected[0]
		eager.recordChain(chain, now, []uint64{salt})
		deferred.record(chain, now, []uint64{salt})
	}
	if hitCount == 0 || len(deferred.young) >= len(eager.young) {
		t.Errorf("%d hits, %d blocks inserted of %d", hitCount, len(deferred.young), len(eager.young))
	}
}
