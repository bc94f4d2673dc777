// A counter in a file, for goroutines that change their stack and their thread within an operation.
package main

import (
	"encoding/binary"
	"fmt"
	"os"
	"runtime"
	"syscall"
)

//go:noinline
func growStack(depth int) int {
	var room [256]int
	room[depth%256] = depth
	if depth == 0 {
		return 0
	}
	return growStack(depth-1) + room[depth*7%256]
}

// Another goroutine takes this one's thread for good.
func changeThread() {
	taken := make(chan bool)
	go func() { runtime.LockOSThread(); taken <- true; select {} }()
	<-taken
}

//go:noinline
func add(file *os.File, mapped []byte, syncs bool) {
	growStack(300)
	binary.LittleEndian.PutUint64(mapped, binary.LittleEndian.Uint64(mapped)+1) // inlined
	go func() { select {} }()
	changeThread()
	if syncs {
		file.Sync()
	}
}

//go:noinline
func write(file *os.File) {
	file.WriteAt([]byte{1}, 512) // through the library
}

func main() {
	file, _ := os.OpenFile(os.Args[1], os.O_RDWR, 0)
	mapped, _ := syscall.Mmap(int(file.Fd()), 0, 4096, 3, syscall.MAP_SHARED)
	if os.Args[2] == "dump" {
		fmt.Println(mapped[0], mapped[512])
		return
	}
	done := make(chan bool)
	go func() {
		add(file, mapped, os.Args[2] == "fixed")
		file.Sync()
		write(file)
		done <- true
	}()
	<-done
}
