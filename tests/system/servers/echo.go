// "echo PORT" is an echo server, and "echo" alone echoes the socket that is its stdin.
// "echo HOST:PORT CONNECTIONS BYTES" sends random bytes to one, and checks what returns.
package main

import (
	"bytes"
	"fmt"
	"io"
	"math/rand"
	"net"
	"os"
	"strconv"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func echo(connection net.Conn) {
	must(io.Copy(connection, connection))
	connection.Close()
}

func check(address string, seed int, size int) int {
	sent := make([]byte, size)
	must(rand.New(rand.NewSource(int64(seed))).Read(sent))
	connection := must(net.Dial("tcp", address)).(*net.TCPConn)
	go func() {
		must(connection.Write(sent))
		connection.CloseWrite()
	}()
	if !bytes.Equal(must(io.ReadAll(connection)), sent) {
		panic("other bytes came back")
	}
	return size
}

func main() {
	switch words := os.Args[1:]; len(words) {
	case 0:
		echo(must(net.FileConn(os.Stdin)))
	case 1:
		listener := must(net.Listen("tcp", ":"+words[0]))
		for {
			go echo(must(listener.Accept()))
		}
	default:
		count, size := must(strconv.Atoi(words[1])), must(strconv.Atoi(words[2]))
		sizes, total := make(chan int), 0
		for seed := 0; seed < count; seed++ {
			go func(seed int) { sizes <- check(words[0], seed, size) }(seed)
		}
		for ; count > 0; count-- {
			total += <-sizes
		}
		fmt.Println(total)
	}
}
