package main

import (
	"context"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
)

// A fetch takes one job for each free worker, so there are many, as in River's own benchmark.
// From 500 to 10,000 of them drain alike.
// The cooldown is the least that River allows.
const (
	maxWorkers        = 2000
	fetchCooldown     = time.Millisecond
	fetchPollInterval = 10 * time.Millisecond
	poolSize          = 30
)

const handlers = 3

var note = strings.Repeat("Card payment settled; receipt to follow. ", 5)[:180]

type job struct {
	Handler int    `json:"handler"`
	N       int    `json:"n"`
	Note    string `json:"note"`
}

func (job) Kind() string { return "transaction.created" }

// runs is what the handlers did with one event.
type runs struct {
	counts [handlers]atomic.Int32
	first  atomic.Pointer[time.Time]
}

type queue struct {
	pool   *pgxpool.Pool
	client *river.Client[pgx.Tx]
	tally  []runs
	total  atomic.Int64
}

func open(ctx context.Context, url string) *queue {
	config := must(pgxpool.ParseConfig(url))
	config.MaxConns = poolSize
	q := &queue{pool: must(pgxpool.NewWithConfig(ctx, config))}
	driver := riverpgxv5.New(q.pool)
	logger := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
	migrator := must(rivermigrate.New(driver, &rivermigrate.Config{Logger: logger}))
	must(migrator.Migrate(ctx, rivermigrate.DirectionUp, nil))

	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(q.work))
	q.client = must(river.NewClient(driver, &river.Config{
		FetchCooldown:     fetchCooldown,
		FetchPollInterval: fetchPollInterval,
		Logger:            logger,
		Queues:            map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: maxWorkers}},
		Workers:           workers,
	}))
	return q
}

func (q *queue) work(_ context.Context, job *river.Job[job]) error {
	now, runs := time.Now(), &q.tally[job.Args.N]
	runs.first.CompareAndSwap(nil, &now)
	runs.counts[job.Args.Handler].Add(1)
	q.total.Add(1)
	return nil
}

// publish adds a job for each handler and each event from first up to end.
func (q *queue) publish(ctx context.Context, tx pgx.Tx, first, end int) {
	var jobs []river.InsertManyParams
	for n := first; n < end; n++ {
		for handler := range handlers {
			jobs = append(jobs, river.InsertManyParams{Args: job{handler, n, note}})
		}
	}
	must(q.client.InsertManyTx(ctx, tx, jobs))
}

// backlog counts the jobs that are not yet recorded as done.
func (q *queue) backlog(ctx context.Context) (jobs int) {
	check(q.pool.QueryRow(ctx, "SELECT count(*) FROM river_job WHERE state <> 'completed'").Scan(&jobs))
	return jobs
}
