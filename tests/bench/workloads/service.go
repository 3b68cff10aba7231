// A JSON-over-HTTP service on loopback that prices orders. For each line on stdin it prints how
// many bytes it has allocated and how many collections it has finished.
package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"runtime"
)

type item struct {
	Name     string `json:"name"`
	Quantity int    `json:"quantity"`
	Price    int    `json:"price"`
}

type order struct {
	Items []item `json:"items"`
	Total int    `json:"total"`
}

func price(response http.ResponseWriter, request *http.Request) {
	var received order
	if err := json.NewDecoder(request.Body).Decode(&received); err != nil {
		http.Error(response, err.Error(), http.StatusBadRequest)
		return
	}
	for _, line := range received.Items {
		received.Total += line.Quantity * line.Price
	}
	if err := json.NewEncoder(response).Encode(received); err != nil {
		log.Print(err)
	}
}

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go func() { log.Fatal(http.Serve(listener, http.HandlerFunc(price))) }()
	fmt.Println("ready", listener.Addr().(*net.TCPAddr).Port)
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		fmt.Println("done", stats.TotalAlloc, stats.NumGC)
	}
}
