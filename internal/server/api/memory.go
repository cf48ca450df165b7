package api

import (
	"context"
	"time"

	"slipway.dev/slipway/internal/server/api/wire"
	"slipway.dev/slipway/internal/service/manifest"
)

// What one replica's requests may take of its memory.
const (
	// Request and response bodies count as transfers at their length, unless they are within the size limit for headers.
	transferCapacity = 128 << 20
	transferShare    = 32 << 20
	freeTransfer     = maxHeaderBytes

	// Work on a body counts at its weight. Light work has a quota of its own, so that it never waits for heavy work.
	lightCapacity = 64 << 20
	lightShare    = 16 << 20
	maxLightWork  = 4 << 20
	heavyCapacity = 512 << 20
	heavyShare    = 128 << 20
	// The heaviest request that the limits allow still leaves a share for another user.
	maxWork     = heavyCapacity - heavyShare
	maxWorkWait = 10 * time.Second

	// The weights cover the parser's tree, the object and its copies, validation and the answer.
	weightPerValue = 400
	weightPerByte  = 12
	maxBodyValues  = 1_000_000
)

var (
	errTransfers = refuse(wire.TooManyRequests, "bodies and answers in transit are at the limit of %d MiB for each user or %d MiB in all; try again in a moment",
		transferShare>>20, transferCapacity>>20)
	errBusy   = refuse(wire.TooManyRequests, "the server is busy with other large requests; try again in a moment")
	errValues = refuse(wire.TooLarge,
		"the body is past the limit of %d values, counted by its commas, colons, opening brackets and dashes; send fewer resources at a time", maxBodyValues)
)

// memory admits requests by what they will cost.
type memory struct{ transfers, light, heavy *quota }

func newMemory() *memory {
	return &memory{transfers: newQuota(transferCapacity, transferShare), light: newQuota(lightCapacity, lightShare), heavy: newQuota(heavyCapacity, heavyShare)}
}

func weigh(size manifest.Size) int64 {
	return min(int64(size.Values)*weightPerValue+int64(size.Bytes)*weightPerByte, maxWork)
}

// reservation is what one request holds of the memory. While it waits for the network, that is only a transfer,
// so a slow client holds up nobody's work.
type reservation struct {
	from   *memory
	caller string
	weight int64
	// These are nil while nothing is held.
	endTransfer, endWork func()
}

// transfer reserves room for a body or an answer, in place of an earlier one. It never waits.
func (r *reservation) transfer(length int64) error {
	end(&r.endTransfer)
	if length <= freeTransfer {
		return nil
	}
	release, ok := r.from.transfers.take(r.caller, min(length, transferShare))
	if !ok {
		return errTransfers
	}
	r.endTransfer = release
	return nil
}

// work reserves room for reading a text. It gives up a smaller reservation before
// it waits, so that two requests cannot each wait for what the other holds.
func (r *reservation) work(ctx context.Context, size manifest.Size) error {
	weight := weigh(size)
	if weight <= r.weight {
		return nil
	}
	r.finishWork()
	lane := r.from.light
	if weight > maxLightWork {
		lane = r.from.heavy
	}
	ctx, cancel := context.WithTimeout(ctx, maxWorkWait)
	defer cancel()
	release, ok := lane.await(ctx, r.caller, weight)
	if !ok {
		return errBusy
	}
	r.weight, r.endWork = weight, release
	return nil
}

func estimate(texts [][]byte) (size manifest.Size) {
	for _, text := range texts {
		size = size.Plus(manifest.Estimate(text))
	}
	return size
}

// decode reserves room for decoding texts of YAML or JSON, or refuses them for their size.
func (r *reservation) decode(ctx context.Context, texts ...[]byte) error {
	size := estimate(texts)
	if size.Values > maxBodyValues {
		return errValues
	}
	return r.work(ctx, size)
}

// parse is decode for texts whose YAML aliases will be written out.
func (r *reservation) parse(ctx context.Context, texts ...[]byte) error {
	if err := r.decode(ctx, texts...); err != nil {
		return err
	}
	size := estimate(texts)
	for _, text := range texts {
		if weigh(size) < maxWork {
			size = size.Plus(manifest.Expansion(text))
		}
	}
	return r.work(ctx, size)
}

func (r *reservation) finishWork() {
	end(&r.endWork)
	r.weight = 0
}

func (r *reservation) release() {
	r.finishWork()
	end(&r.endTransfer)
}

func end(release *func()) {
	if *release != nil {
		(*release)()
		*release = nil
	}
}
