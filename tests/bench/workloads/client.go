// Keeps a service on a loopback port busy with a given number of orders, and checks each answer.
// It speaks HTTP by hand, so that most of the machine is left for the service.
package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const connections = 8

func makeRequest() []byte {
	items := make([]string, 20)
	for i := range items {
		items[i] = fmt.Sprintf(`{"name":"article %d","quantity":2,"price":25}`, i)
	}
	body := `{"items":[` + strings.Join(items, ",") + `]}`
	const head = "POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s"
	return []byte(fmt.Sprintf(head, len(body), body))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func send(request []byte, remaining *int64) {
	connection, err := net.Dial("tcp", "127.0.0.1:"+os.Args[1])
	check(err)
	defer connection.Close()
	check(connection.SetDeadline(time.Now().Add(2 * time.Minute)))
	reader := bufio.NewReader(connection)
	var answer bytes.Buffer
	for atomic.AddInt64(remaining, -1) >= 0 {
		_, err = connection.Write(request)
		check(err)
		response, err := http.ReadResponse(reader, nil)
		check(err)
		answer.Reset()
		_, err = io.Copy(&answer, response.Body)
		check(err)
		if !bytes.Contains(answer.Bytes(), []byte(`"total":1000}`)) {
			log.Fatalf("wrong answer: %s", answer.Bytes())
		}
	}
}

func main() {
	request := makeRequest()
	fmt.Println("ready")
	for {
		var remaining int64
		if _, err := fmt.Scan(&remaining); err != nil {
			return
		}
		var senders sync.WaitGroup
		start := time.Now()
		for i := 0; i < connections; i++ {
			senders.Add(1)
			go func() {
				defer senders.Done()
				send(request, &remaining)
			}()
		}
		senders.Wait()
		fmt.Println("done", time.Since(start).Nanoseconds())
	}
}
