package install

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/warmkv/warmkv/internal/backend/models"
)

// verifyTimeout allows for a driver that compiles the kernels on first use.
const verifyTimeout = 5 * time.Minute

// verifyBuild has program decode one token of a synthetic model. Listing devices launches no kernel, so a CUDA
// build that is too new for the driver passes that check and fails this one.
func verifyBuild(ctx context.Context, program string, b build, directory string) error {
	model, err := models.Find(ctx, "synth:tiny", models.Options{Dir: directory})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, verifyTimeout)
	defer cancel()
	if b != cpu && b != metal {
		devices, err := runProgram(ctx, program, "--list-devices")
		if err != nil {
			return fmt.Errorf("%w: %w", errUnusable, err)
		}
		if !gpuLine.Match(devices) {
			return fmt.Errorf("%w: it finds no GPU", errUnusable)
		}
	}
	if err := decodeToken(ctx, program, model.Path); err != nil {
		return fmt.Errorf("%w: it cannot decode a token: %w", errUnusable, err)
	}
	return nil
}

var gpuLine = regexp.MustCompile(`\([1-9]\d* MiB, \d+ MiB free\)`)

func decodeToken(ctx context.Context, program, modelPath string) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	address := listener.Addr().(*net.TCPAddr)
	if err := listener.Close(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	key := rand.Text()
	var log bytes.Buffer
	cmd := exec.CommandContext(ctx, program, "-m", modelPath, "-c", "512", "-np", "1", "-ngl", "99",
		"--host", "127.0.0.1", "--port", strconv.Itoa(address.Port))
	cmd.Env = append(FilterEnvironment(os.Environ()), "LLAMA_API_KEY="+key)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &log, &log, time.Second
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan error, 1)
	go func() {
		exited <- cmd.Wait()
		cancel()
	}()
	requestErr := requestToken(ctx, "http://"+address.String(), key)
	cancel()
	exitErr := <-exited
	if requestErr == nil {
		return nil
	}
	if errors.Is(requestErr, context.Canceled) && exitErr != nil {
		requestErr = exitErr
	}
	return fmt.Errorf("%w: %s", requestErr, findErrorLine(log.Bytes()))
}

var errorLine = regexp.MustCompile(`(?im)^.*\berror\b.*$`)

// findErrorLine prefers the first error, since an abort ends with a backtrace.
func findErrorLine(log []byte) []byte {
	if line := errorLine.Find(log); line != nil {
		return bytes.TrimSpace(line)
	}
	return getLastLine(log)
}

// requestToken repeats the request until the engine has loaded the model, or ctx ends.
func requestToken(ctx context.Context, baseURL, key string) error {
	// A prompt of this length takes the batched matrix kernels, and the second token the single-token ones.
	body := fmt.Sprintf(`{"prompt":%q,"n_predict":2,"temperature":0}`, strings.Repeat("a b c d ", 32))
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}} // without a proxy
	for tick := time.Tick(20 * time.Millisecond); ; {
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, baseURL+"/completion", strings.NewReader(body))
		if err != nil {
			return err
		}
		req.Header.Set("Authorization", "Bearer "+key)
		resp, err := client.Do(req)
		if err == nil {
			isLoading := resp.StatusCode == http.StatusServiceUnavailable
			err = errors.Join(checkCompletion(resp), resp.Body.Close())
			if !isLoading {
				return err
			}
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-tick:
		}
	}
}

func checkCompletion(resp *http.Response) error {
	var completion struct {
		TokenCount int `json:"tokens_predicted"`
	}
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("/completion answered %s", resp.Status)
	}
	if err := json.UnmarshalRead(resp.Body, &completion); err != nil {
		return err
	}
	if completion.TokenCount == 0 {
		return errors.New("/completion generated no token")
	}
	return nil
}
