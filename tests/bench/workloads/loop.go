// The worst case for an allocation profiler: a loop that does nothing but allocate.
package main

import (
	"fmt"
	"time"
)

var last *[64]byte

//go:noinline
func allocate(count int) {
	for i := 0; i < count; i++ {
		last = new([64]byte)
	}
}

func main() {
	fmt.Println("ready")
	for count := 0; ; {
		if _, err := fmt.Scan(&count); err != nil {
			return
		}
		start := time.Now()
		allocate(count)
		fmt.Println("done", time.Since(start).Nanoseconds())
	}
}
