package web

import (
	"slices"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

// maxBranches bounds the branches in one response, and with them the page's element count.
const maxBranches = 200

// A treeResponse is the most recently used part of the prefix tree, parents first.
type treeResponse struct {
	Now         time.Time     `json:"now"` // the browser's clock may differ
	Branches    []chat.Branch `json:"branches"`
	HiddenCount int           `json:"hidden_count"`
	Tenants     []string      `json:"tenants"` // of the whole tree, before the filter
}

// listBranches returns the viewer's branches, latest expiry first. A read renews a whole prefix, so no branch
// outlives its parent, and the stable sort keeps parents first.
func (h *handlers) listBranches(c *gin.Context) []chat.Branch {
	return slices.SortedStableFunc(slices.Values(h.service.Tree(wire.Viewer(c))), compareExpiry)
}

// compareExpiry orders by descending expiry. The zero time means never, and comes first.
func compareExpiry(a, b chat.Branch) int {
	if a.Expires.IsZero() || b.Expires.IsZero() {
		return a.Expires.Compare(b.Expires)
	}
	return b.Expires.Compare(a.Expires)
}

func (h *handlers) getTree(c *gin.Context) (treeResponse, error) {
	response, tenant := treeResponse{Now: h.Now()}, c.Query("tenant")
	for _, branch := range h.listBranches(c) {
		if branch.Parent == "" {
			response.Tenants = append(response.Tenants, branch.Tenant)
		}
		switch {
		case tenant != "" && branch.Tenant != tenant:
		case len(response.Branches) < maxBranches:
			response.Branches = append(response.Branches, branch)
		default:
			response.HiddenCount++
		}
	}
	slices.Sort(response.Tenants)
	response.Tenants = slices.Compact(response.Tenants)
	return response, nil
}

// A branchResponse is one branch with its neighbours in the tree.
type branchResponse struct {
	Branch     chat.Branch   `json:"branch"`
	Ancestors  []chat.Branch `json:"ancestors"` // the root first
	Children   []chat.Branch `json:"children"`  // at most maxBranches
	ChildCount int           `json:"child_count"`
}

func (h *handlers) getBranch(c *gin.Context) (branchResponse, error) {
	var response branchResponse
	id, branchByID := c.Query("id"), map[string]chat.Branch{}
	for _, branch := range h.listBranches(c) {
		branchByID[branch.ID] = branch
		if branch.Parent == id {
			response.Children = append(response.Children, branch)
		}
	}
	branch, found := branchByID[id]
	if !found {
		return response, chat.Errorf(chat.NotFound, "branch %q is no longer in the tree", wire.Clip(id))
	}
	response.Branch, response.ChildCount = branch, len(response.Children)
	response.Children = response.Children[:min(response.ChildCount, maxBranches)]
	for branch.Parent != "" {
		childID := branch.ID
		branch = branchByID[branch.Parent]
		delete(branchByID, childID) // IDs are short hashes, so a collision could otherwise form a cycle
		response.Ancestors = append(response.Ancestors, branch)
	}
	slices.Reverse(response.Ancestors)
	return response, nil
}
