package main

import (
	"cmp"
	"context"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"
)

// leadsTo reports whether a request to u would arrive at the listener.
func leadsTo(ctx context.Context, u *url.URL, listener net.TCPAddr) bool {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if port, _ := net.DefaultResolver.LookupPort(ctx, "tcp", cmp.Or(u.Port(), u.Scheme)); port != listener.Port {
		return false
	}
	ips, _ := net.DefaultResolver.LookupIP(ctx, "ip", cmp.Or(u.Hostname(), "0.0.0.0")) // the name may resolve only later
	if slices.ContainsFunc(ips, net.IP.IsUnspecified) {                                // dialled, it stands for loopback
		ips = append(ips, net.IPv4(127, 0, 0, 1), net.IPv6loopback)
	}
	if listener.IP.IsUnspecified() {
		return slices.ContainsFunc(ips, isLocal)
	}
	return slices.ContainsFunc(ips, listener.IP.Equal)
}

func isLocal(ip net.IP) bool {
	own, _ := net.InterfaceAddrs() // without them, loopback is still known
	return ip.IsLoopback() || slices.ContainsFunc(own, func(a net.Addr) bool {
		network, ok := a.(*net.IPNet)
		return ok && network.IP.Equal(ip)
	})
}

// isOrigin reports whether the server could ever match s to an Origin header. Local files send "null".
func isOrigin(s string) bool {
	if s == "*" || s == "null" {
		return true
	}
	s = strings.TrimSuffix(s, "/")
	u, err := url.Parse(s)
	return err == nil && strings.EqualFold(s, u.Scheme+"://"+u.Host) && !strings.Contains(s, "*")
}
