import { CHECKPOINT_INTERVAL } from './download-task.js'

// The total time for which claims alone can set `syncing`: enough to find an ancestor and a first block on a slow link.
const MAX_CLAIM_BUDGET_MS = 30_000

// The refill per block while most peers are not ahead. It is far below a block interval, so a malicious peer cannot
// sustain `syncing`.
const CLAIM_BUDGET_PER_BLOCK_MS = 100

// `#catchUpMs` reaches its maximum only if blocks keep arriving faster than one per this interval, as when catching up.
const CATCH_UP_PER_BLOCK_MS = 500
const MAX_CATCH_UP_MS = 10_000

export interface ClaimSummary {
  /** The highest claim of a credible peer, if one is ahead of the local head. */
  claimedHeight: number | undefined
  /** Whether a majority or imported blocks support a claim. Without that, the head does not become stale. */
  isSupported: boolean
  localHeight: number
  isMajorityAhead: boolean
  /** Whether the local chain is importing downloaded blocks. */
  isImporting: boolean
}

/**
 * Determines whether the local head is stale. Claims and peer ids are free to generate, so all claims share one time
 * budget. It decreases while the node is syncing and waits for peers, and only downloaded blocks that advance the head refill it.
 */
export class StalenessTracker {
  /** The claimed height, while the local head is stale. */
  targetHeight: number | undefined
  /** Whether blocks are being imported quickly, and many remain. */
  isFarBehind: boolean = false
  #claimBudgetMs: number = MAX_CLAIM_BUDGET_MS
  #catchUpMs: number = 0
  #isMajorityAhead: boolean = false
  #isImporting: boolean = false
  #updatedAt: number = 0

  updateClaims(summary: ClaimSummary, now: number): void {
    const { claimedHeight, isSupported, localHeight, isMajorityAhead, isImporting } = summary
    this.#deductElapsedTime(now)
    this.#isMajorityAhead = isMajorityAhead
    this.#isImporting = isImporting
    const isStale = this.#claimBudgetMs > 0 && (isSupported || this.targetHeight !== undefined)
    this.targetHeight = isStale ? claimedHeight : undefined
    if ((this.targetHeight ?? 0) - localHeight <= CHECKPOINT_INTERVAL) this.#catchUpMs = 0
    if (this.#catchUpMs === 0) this.isFarBehind = false
  }

  /** Records downloaded blocks that moved the local head. */
  recordImportedBlocks(blockCount: number, now: number): void {
    if (blockCount === 0) return
    this.#deductElapsedTime(now)
    this.#claimBudgetMs = this.#isMajorityAhead
      ? MAX_CLAIM_BUDGET_MS
      : Math.min(this.#claimBudgetMs + blockCount * CLAIM_BUDGET_PER_BLOCK_MS, MAX_CLAIM_BUDGET_MS)
    this.#catchUpMs = Math.min(this.#catchUpMs + blockCount * CATCH_UP_PER_BLOCK_MS, MAX_CATCH_UP_MS)
    if (this.#catchUpMs === MAX_CATCH_UP_MS) this.isFarBehind = true
  }

  /** Called when the local chain throws, as the delay is then no evidence against the claims. */
  resetClaimBudget(now: number): void {
    this.#deductElapsedTime(now)
    this.#claimBudgetMs = MAX_CLAIM_BUDGET_MS
  }

  #deductElapsedTime(now: number): void {
    const elapsedMs = now - this.#updatedAt
    this.#updatedAt = now
    if (this.#isImporting) return
    if (this.targetHeight !== undefined) this.#claimBudgetMs = Math.max(this.#claimBudgetMs - elapsedMs, 0)
    this.#catchUpMs = Math.max(this.#catchUpMs - elapsedMs, 0)
  }
}
