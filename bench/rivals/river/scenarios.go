package main

import (
	"context"
	"log"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	seedBatch          = 1000
	publishConnections = 8
	publishSlices      = 6
	publishSlice       = 500 * time.Millisecond
	warmUp             = time.Second
)

type figures map[string]float64

func drain(ctx context.Context, q *queue, events int) figures {
	q.tally = make([]runs, events)
	for first := 0; first < events; first += seedBatch {
		tx := must(q.pool.Begin(ctx))
		q.publish(ctx, tx, first, min(events, first+seedBatch))
		check(tx.Commit(ctx))
	}
	must(q.pool.Exec(ctx, "VACUUM ANALYZE"))

	started := time.Now()
	check(q.client.Start(ctx))
	return figures{"seconds": finish(ctx, q, events).Sub(started).Seconds()}
}

func load(ctx context.Context, q *queue, rate, seconds, connections int) figures {
	most := rate * seconds
	q.tally = make([]runs, most)
	committing := make([]time.Time, most)
	check(q.client.Start(ctx))
	time.Sleep(warmUp)

	var next atomic.Int64
	started := time.Now()
	inParallel(connections, func() {
		for time.Since(started).Seconds() < float64(seconds) {
			n := int(next.Add(1) - 1)
			if n >= most {
				return
			}
			time.Sleep(time.Until(started.Add(time.Duration(n) * time.Second / time.Duration(rate))))
			committing[n] = transact(ctx, q, n, n+1)
		}
	})
	events := min(int(next.Load()), most)
	achieved := float64(events) / time.Since(started).Seconds()
	finish(ctx, q, events)

	var waits []float64
	for n, at := range committing[:events] {
		if at.Sub(started) >= warmUp {
			waits = append(waits, q.tally[n].first.Load().Sub(at).Seconds()*1000)
		}
	}
	slices.Sort(waits)
	percentile := func(percent int) float64 { return waits[(len(waits)*percent+99)/100-1] }
	return figures{"events_per_second": achieved, "p50_ms": percentile(50), "p99_ms": percentile(99)}
}

func publish(ctx context.Context, q *queue) figures {
	var published atomic.Int64
	rate := func(eventsEach int, length time.Duration) float64 {
		var commits atomic.Int64
		started := time.Now()
		inParallel(publishConnections, func() {
			for ; time.Since(started) < length; commits.Add(1) {
				end := int(published.Add(int64(eventsEach)))
				transact(ctx, q, end-eventsEach, end)
			}
		})
		return float64(commits.Load()) / time.Since(started).Seconds()
	}

	rate(1, warmUp)
	// Plans made for the empty tables would be slow until autovacuum came by.
	must(q.pool.Exec(ctx, "ANALYZE"))
	var bare, publishing float64
	for range publishSlices {
		bare += rate(0, publishSlice)
		publishing += rate(1, publishSlice)
	}
	if waiting := q.backlog(ctx); waiting != int(published.Load())*handlers {
		log.Fatalf("%d jobs wait", waiting)
	}
	return figures{"ratio": publishing / bare}
}

// transact runs a business transaction with the events from first up to end, and returns when
// COMMIT was about to be sent.
func transact(ctx context.Context, q *queue, first, end int) time.Time {
	tx := must(q.pool.Begin(ctx))
	must(tx.Exec(ctx, "INSERT INTO transactions (amount) VALUES ($1)", first))
	if first < end {
		q.publish(ctx, tx, first, end)
	}
	committing := time.Now()
	check(tx.Commit(ctx))
	return committing
}

// finish waits until every run is recorded as done, checks the tally and returns when that was.
func finish(ctx context.Context, q *queue, events int) time.Time {
	// The time that the count takes is not River's.
	asked := time.Now()
	for ; q.total.Load() < int64(events*handlers) || q.backlog(ctx) > 0; asked = time.Now() {
		check(ctx.Err())
		time.Sleep(5 * time.Millisecond)
	}
	check(q.client.Stop(ctx))
	for n := range events {
		for handler := range handlers {
			if count := q.tally[n].counts[handler].Load(); count != 1 {
				log.Fatalf("handler %d ran %d times for event %d", handler, count, n)
			}
		}
	}
	return asked
}

func inParallel(width int, body func()) {
	var group sync.WaitGroup
	for range width {
		group.Go(body)
	}
	group.Wait()
}
