package main

import (
	"context"
	"net"
	"net/netip"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
)

func TestLeadsTo(t *testing.T) {
	for _, c := range []struct {
		url, listener string
		want          bool
	}{
		{"http://127.0.0.1:8640/", "127.0.0.1:8640", true},
		{"http://localhost:8640", "127.0.0.1:8640", true},
		{"http://0.0.0.0:8640", "127.0.0.1:8640", true},
		{"http://:8640", "127.0.0.1:8640", true},
		{"http://[::]:8640", "[::1]:8640", true},
		{"http://127.0.0.2:8640", "[::]:8640", true},
		{"http://127.0.0.1", "0.0.0.0:80", true},
		{"http://127.0.0.1:11434", "127.0.0.1:8640", false},
		{"http://127.0.0.2:8640", "127.0.0.1:8640", false},
		{"http://203.0.113.1:8640", "[::]:8640", false},
	} {
		u, _ := url.Parse(c.url)
		if got := leadsTo(t.Context(), u, *net.TCPAddrFromAddrPort(netip.MustParseAddrPort(c.listener))); got != c.want {
			t.Errorf("%s, listening on %s: got %v", c.url, c.listener, got)
		}
	}
}

func TestIsOrigin(t *testing.T) {
	for origin, want := range map[string]bool{
		"*": true, "null": true, "HTTPS://App.example/": true, "http://[::1]:3000": true, "chrome-extension://abc": true,
		"": false, "app.example": false, "localhost:3000": false, "https://": false, "https://app.example/chat": false, "https://*.example": false,
	} {
		if isOrigin(origin) != want {
			t.Errorf("%q: want %v", origin, want)
		}
	}
}

func TestServeRefusesBadAddresses(t *testing.T) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	own := free.Addr().String()
	free.Close()
	for want, change := range map[string]func(*serveFlags){
		"warmkv's own address": func(*serveFlags) {},
		"is not HOST:PORT":     func(f *serveFlags) { f.listen = "18302" },
		"is not an origin":     func(f *serveFlags) { f.config.AllowOrigins = []string{"app.example"} },
	} {
		f := serveFlags{serviceFlags: newServiceFlags(), listen: own}
		f.ollama = own
		change(&f)
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second) // ends a server that starts after all
		cmd := new(cobra.Command)
		cmd.SetContext(ctx)
		if err := f.serve(cmd, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		cancel()
	}
}
