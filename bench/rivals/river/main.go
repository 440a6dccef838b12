// River itself. ../README.md describes the arguments and the answers.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"strconv"
	"time"
)

const timeout = 10 * time.Minute

func main() {
	if len(os.Args) < 3 {
		log.Fatal("usage: river river SCENARIO [NUMBER...]")
	}
	var numbers []int
	for _, argument := range os.Args[3:] {
		numbers = append(numbers, must(strconv.Atoi(argument)))
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	queue := open(ctx, os.Getenv("DATABASE_URL"))

	var answer figures
	switch scenario := os.Args[2]; {
	case scenario == "drain" && len(numbers) == 1:
		answer = drain(ctx, queue, numbers[0])
	case scenario == "load" && len(numbers) == 3:
		answer = load(ctx, queue, numbers[0], numbers[1], numbers[2])
	case scenario == "publish":
		answer = publish(ctx, queue)
	default:
		log.Fatalf("there is no scenario %q with %d numbers", scenario, len(numbers))
	}
	check(json.NewEncoder(os.Stdout).Encode(answer))
}

// Any error ends the run.
func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
