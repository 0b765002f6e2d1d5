package service

import (
	"time"

	"github.com/warmkv/warmkv/internal/billing"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/internal/explain"
	"github.com/warmkv/warmkv/kvstore"
)

// finish builds the reply and the receipt of a request that has its answer.
func (c *completion) finish(r *runner) (*chat.Reply, error) {
	s, outcome, result := c.service, &c.outcome, c.outcome.Result
	promptTokens := result.Reused + result.Computed
	if promptTokens == 0 { // it only warmed the cache, in chunks
		promptTokens = len(c.prepared.prompt.Tokens)
	}
	reusedTokens := max(0, promptTokens-outcome.ComputedTokens)
	c.openBill()
	if !c.streamed {
		if err := c.sendPrefilled(promptTokens, reusedTokens); err != nil {
			return nil, err
		}
	}
	ttft := outcome.FirstToken.Sub(c.request.Arrived)
	tokenizeTime, restoreTime := c.tokenizeTime+outcome.Render, c.lookupTime+outcome.Restore
	receipt := &chat.Receipt{
		ID: c.entry.ID, Time: c.request.Arrived, Model: r.info.Name, Synthetic: r.info.Synthetic,
		Protocol: c.request.Protocol, Tenant: c.request.Tenant.Label(),
		PromptTokens: promptTokens, ReusedTokens: reusedTokens, ReuseInferred: result.Inferred,
		ExpectedTokens: outcome.ExpectedTokens, OutputTokens: result.OutputTokens, Source: outcome.Source,
		TTFT: chat.Millis(ttft), Decode: chat.Millis(outcome.Decode),
		Phases: chat.Phases{
			Load: chat.Millis(c.loadTime), Queue: chat.Millis(outcome.Queue), Tokenize: chat.Millis(tokenizeTime),
			Save: chat.Millis(outcome.Save), Restore: chat.Millis(restoreTime),
			Prefill: chat.Millis(max(0, ttft-c.loadTime-outcome.Queue-tokenizeTime-outcome.Save-restoreTime)),
		},
		Bill: c.bill.Close(result.OutputTokens), Ignored: c.prepared.normalized.Ignored,
	}
	if reusedTokens < kvstore.BlockTokens && 2*reusedTokens < promptTokens { // no more than the template's header
		receipt.Source = chat.FromNone
	}
	receipt.PrefetchedTokens = r.prefetcher.recordRequest(c.request, c.prepared.sequence, reusedTokens)
	receipt.Miss = c.explainMiss(r, reusedTokens)
	receipt.ColdTTFT, receipt.ColdBasis = c.findColdTTFT(r, receipt)
	s.receipts.add(c.request.Tenant.Key, receipt)
	s.models.recordSuccess(r)
	c.log(receipt)

	usage := c.computeUsage(promptTokens, reusedTokens)
	usage.OutputTokens = result.OutputTokens
	reply := &chat.Reply{
		Text: string(c.reply.text), Reasoning: string(c.reply.reasoning), ToolCalls: c.reply.toolCalls,
		Logprobs: c.reply.logprobs, Finish: result.Finish, StopSequence: result.StopSequence, Usage: usage, Receipt: receipt,
	}
	if !s.options.NoPrefetch && r.info.NoRestores == "" && !r.info.SharedCache {
		r.prefetcher.enqueue(c.request, reply, s.readWallClock())
	}
	c.forgetIfCleared(r)
	return reply, nil
}

func (c *completion) explainMiss(r *runner, reusedTokens int) *chat.Miss {
	s, prepared := c.service, c.prepared
	miss := s.history.Explain(explain.Case{
		Scope: c.request.Tenant.Scope() + string(prepared.sequence.Root[:]), Model: r.info.Name,
		Request: c.request, Prompt: prepared.prompt, Arrived: c.request.Arrived, At: s.readWallClock(), TTL: s.options.TTL,
		Reused: min(reusedTokens, len(prepared.prompt.Tokens)), Expected: c.outcome.ExpectedTokens, Known: c.knownTokens,
		ExtendOnly: c.lacksCheckpoint, Ollama: r.info.SharedCache, NoRestores: r.info.NoRestores,
		Fault: c.outcome.Fault,
	})
	if c.request.DisableReuse && !r.info.SharedCache {
		return &chat.Miss{Cause: chat.New, Detail: "The request set cache_prompt to false."}
	}
	if miss != nil && miss.LostTokens > 0 {
		lostTime := r.scheduler.EstimatePrefill(reusedTokens, reusedTokens+miss.LostTokens)
		miss.LostUSD, miss.LostSeconds = c.bill.LostUSD(miss.Cause, miss.LostTokens), lostTime.Round(time.Millisecond).Seconds()
	}
	return miss
}

// forgetIfCleared removes the text that a request has left since a `cache clear` that ran during it.
func (c *completion) forgetIfCleared(r *runner) {
	var cleared bool
	c.service.requests.update(func() { cleared = c.entry.cleared })
	if cleared {
		r.forgetText(func(time.Time) bool { return true })
		c.service.history.Forget(func(model string, _ time.Time) bool { return model == r.info.Name })
		c.service.receipts.removeQuotations(func(receipt *chat.Receipt) bool { return receipt.ID == c.entry.ID })
	}
}

// findColdTTFT records a cold run, or finds that of a prompt that differs only in its last few blocks.
func (c *completion) findColdTTFT(r *runner, receipt *chat.Receipt) (milliseconds float64, basis string) {
	prefixes, chain := c.service.prefixes, c.prepared.sequence.Chain
	// A miss that is only inferred, where a hit was expected, may have been a slow hit.
	if receipt.Source == chat.FromNone && (!receipt.ReuseInferred || receipt.ExpectedTokens == 0) {
		run := coldRun{receipt.Phases.Tokenize + receipt.Phases.Prefill, receipt.PromptTokens}
		prefixes.addColdRun(chain, run)
		return run.milliseconds, "measured"
	}
	if run, found := prefixes.findColdRun(chain, receipt.PromptTokens); found {
		return run.milliseconds, "measured"
	}
	return chat.Millis(r.scheduler.EstimatePrefill(0, receipt.PromptTokens)) + receipt.Phases.Tokenize, "estimated"
}

func (c *completion) log(receipt *chat.Receipt) {
	options, cause := c.service.options, chat.Cause("none")
	if receipt.Miss != nil {
		cause = receipt.Miss.Cause
	}
	options.Log.Info("request", "id", receipt.ID, "model", receipt.Model, "tenant", receipt.Tenant,
		"prompt", receipt.PromptTokens, "reused", receipt.ReusedTokens, "expected", receipt.ExpectedTokens,
		"source", receipt.Source, "ttft_ms", receipt.TTFT, "cold_ttft_ms", receipt.ColdTTFT, "miss", cause,
		"as_sent", billing.USD(receipt.Bill.AsSent), "billed", billing.USD(receipt.Bill.Billed),
		"uncached", billing.USD(receipt.Bill.Uncached))
	if options.Record != nil {
		err := options.Record.Add(receipt.Time, c.prepared.sequence.Chain, receipt.PromptTokens, receipt.OutputTokens)
		c.service.warn("the request was not recorded", err)
	}
}
