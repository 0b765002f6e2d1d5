package synth

import (
	"math"
	"math/rand/v2"
)

// poolBlocks is small enough for a pool to stay in the CPU's cache.
const poolBlocks = 4096

// A spread is a normal distribution about zero, in an encoding.
type spread struct {
	encoding  encoding
	deviation float64
}

// weights collects tensors. Their blocks are drawn from pools that are encoded once,
// which makes writing billions of weights about as fast as copying them.
type weights struct {
	random  *rand.Rand
	pools   map[spread][]byte
	tensors []tensor
}

func newWeights() *weights {
	return &weights{random: rand.New(rand.NewPCG(revision, 1)), pools: map[spread][]byte{}}
}

func (w *weights) add(name string, dims []int, e encoding, runs int, run func(out []byte, i int) []byte) {
	w.tensors = append(w.tensors, tensor{name + ".weight", dims, e, runs, run})
}

// norm adds a vector that holds one value throughout.
func (w *weights) norm(name string, length int, value float32) {
	var b block
	for i := range b {
		b[i] = value
	}
	w.add(name, []int{length}, f32, length/blockValues, func(out []byte, _ int) []byte { return f32.append(out, b) })
}

// noise adds a small unquantised matrix, whose rows need not be whole blocks.
func (w *weights) noise(name string, columns, rows int) {
	w.add(name, []int{columns, rows}, f32, 1, func(out []byte, _ int) []byte {
		return w.draw(out, columns*rows, spread{f32, 1 / math.Sqrt(float64(columns))})
	})
}

// matrix adds a matrix that scales a vector by about gain. Its first zeroRows rows are zero.
func (w *weights) matrix(name string, columns, rows int, e encoding, gain float64, zeroRows int) {
	w.add(name, []int{columns, rows}, e, rows, func(out []byte, row int) []byte {
		if row < zeroRows {
			return w.draw(out, columns, spread{e, 0})
		}
		return w.draw(out, columns, spread{e, gain / math.Sqrt(float64(columns))})
	})
}

// table adds a matrix with a row for each token: its script block, then noise of the given deviation.
func (w *weights) table(name string, columns, rows int, e encoding, row func(token int) (block, float64)) {
	w.add(name, []int{columns, rows}, e, rows, func(out []byte, token int) []byte {
		script, deviation := row(token)
		return w.draw(e.append(out, script), columns-blockValues, spread{e, deviation})
	})
}

func (w *weights) draw(out []byte, values int, from spread) []byte {
	pool, size := w.pools[from], from.encoding.blockBytes
	if pool == nil {
		for range poolBlocks {
			var b block
			for i := range b {
				b[i] = float32(w.random.NormFloat64() * from.deviation)
			}
			pool = from.encoding.append(pool, b)
		}
		w.pools[from] = pool
	}
	for range values / blockValues {
		at := int(w.random.Uint64()%poolBlocks) * size
		out = append(out, pool[at:at+size]...)
	}
	return out
}
