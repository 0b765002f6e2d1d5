package main

import (
	"strings"
	"testing"

	"github.com/warmkv/warmkv/server"
)

func TestOwnerLinkIsPrintedOnlyOnRequest(t *testing.T) {
	cacheDir := t.TempDir()
	secret, err := server.LoadOwnerSecret(getOwnerSecretPath("", cacheDir))
	if err != nil {
		t.Fatal(err)
	}
	for _, isRequested := range []bool{false, true} {
		var output strings.Builder
		flags := serveFlags{printOwnerLink: isRequested, config: server.Config{OwnerSecret: secret}}
		err := flags.printAddresses(&output, "http://127.0.0.1:8640")
		if err != nil || strings.Contains(output.String(), secret) != isRequested {
			t.Errorf("--print-owner-link=%v: output %q, error %v", isRequested, &output, err)
		}
	}

	var output strings.Builder
	cmd := newPageCommand()
	cmd.SetOut(&output)
	cmd.SetArgs([]string{"--cache-dir", cacheDir, "--listen", "0.0.0.0:9000"})
	expected := "http://127.0.0.1:9000/#owner=" + secret + "\n"
	if err := cmd.Execute(); err != nil || output.String() != expected {
		t.Errorf("page: output %q, error %v; expected %q", &output, err, expected)
	}
}
