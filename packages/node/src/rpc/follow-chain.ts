/** The client's loop over `chain_changes`. */
import { getBackoffMs } from '@chainmesh/core/internal/backoff'
import { sleep, systemClock } from '@chainmesh/core/internal/clock'
import { ChainmeshError } from '@chainmesh/core/internal/errors'
import type { ChainChangesParams, ChainChangesResult, ChainCursor, ChangedBlock } from './messages.js'

// Soon enough for a restart of a second, and at most 12 calls a minute in a long outage.
const RETRY_BACKOFF = { initialMs: 100, maxMs: 5000 }

/** These end by themselves. A proxy's error page for a node that is down is a `BAD_RPC_RESPONSE`. */
const TRANSIENT_CODES = ['RPC_UNREACHABLE', 'BAD_RPC_RESPONSE', 'BUSY', 'STARTING', 'NODE_BEHIND']

export interface FollowChainOptions {
  /** The `cursor` of the last change that was processed. Without it, the first change applies the genesis. */
  after?: ChainCursor | null | undefined
  /** Ends the iteration, which then throws its reason. */
  signal?: AbortSignal | undefined
  /**
   * Called before each retry, while the node is down, busy or behind. Throw to end the iteration.
   *
   * @default a warning on the console, for the first failure in a row
   */
  onRetry?: ((error: ChainmeshError) => void) | undefined
}

export interface ChainChange<Block = ChangedBlock> {
  type: 'apply' | 'undo'
  block: Block
  /** The last applied block after this change. Store it atomically with the change's effects. */
  cursor: ChainCursor
  /** The node's head, and its final height: no block at or below that is undone once it is applied. */
  head: ChainCursor
  finalized: number
}

export async function* followChain(
  requestPage: (params: ChainChangesParams) => Promise<ChainChangesResult>,
  { after, ...retryOptions }: FollowChainOptions
): AsyncGenerator<ChainChange, never> {
  if (after !== undefined && after !== null && typeof after.hash !== 'string')
    throw new ChainmeshError('BAD_OPTION', 'after must be the cursor of a change, with hash and height')
  let cursor = after ?? undefined
  for (;;) {
    const params = { hash: cursor?.hash, height: cursor?.height }
    const { undo, apply, head, finalized } = await retryCall(async () => requestPage(params), retryOptions)
    for (const block of undo) {
      retryOptions.signal?.throwIfAborted()
      cursor = { hash: block.parent, height: block.height - 1 }
      yield { type: 'undo', block, cursor: { ...cursor }, head, finalized }
    }
    for (const block of apply) {
      retryOptions.signal?.throwIfAborted()
      cursor = { hash: block.hash, height: block.height }
      yield { type: 'apply', block, cursor: { ...cursor }, head, finalized }
    }
  }
}

/** Repeats `call` until it succeeds, or fails with an error that is not transient. */
export async function retryCall<Result>(
  call: () => Promise<Result>,
  { signal, onRetry }: Omit<FollowChainOptions, 'after'>
): Promise<Result> {
  for (let attempt = 1; ; attempt++) {
    try {
      return await call()
    } catch (error) {
      if (!(error instanceof ChainmeshError) || !TRANSIENT_CODES.includes(error.code)) throw error
      if (onRetry !== undefined) onRetry(error)
      else if (attempt === 1) console.warn(`${error.message}; retrying`)
    }
    await sleep(systemClock, getBackoffMs(RETRY_BACKOFF, attempt), signal)
  }
}
