import { Exchange, hasCode, printable } from '@chainmesh/core'
import { LRUCache } from 'lru-cache'
import { BranchProver } from './headers/branch-prover.js'
import { HeaderClient } from './headers/header-client.js'
import { BLOCK_HEADERS, serveHeaders } from './headers/headers-wire.js'
import { resolveHashes } from './headers/resolve-hashes.js'
import { isExclusion } from './schedule/sync-failure.js'
import { getExchangeLimits } from './wire.js'
import type { ProofState } from './headers/branch-prover.js'
import type { HeaderClientContext } from './headers/header-client.js'
import type { BranchCheck, ExcludedBlock, ProofJob, ProofResult } from './schedule/actions.js'
import type { SyncScheduler } from './schedule/scheduler.js'
import type { SyncContext } from './sync-context.js'
import type { ChainHeaders } from '@chainmesh/core'
import type { Logger } from '@libp2p/interface'

// Each has about 1 MB of hashes, and the chain's recent headers.
const MAX_PROOF_STATES = 32

// A `HeadersQuery` has three integers. The rest is for the fields of later releases.
const MAX_QUERY_BYTES = 1024

export interface BranchCheckerInit extends SyncContext {
  blocksExchange: Exchange
  timeoutMs: number
  maxProofHeaders: number
  log: Logger
  updateScheduler(update: (scheduler: SyncScheduler, now: number) => void): void
}

/** Executes the scheduler's `BranchCheck`s, and serves headers. */
export class BranchChecker {
  /** Undefined if the chain has no `headers`. */
  readonly exchange: Exchange | undefined
  readonly #init: BranchCheckerInit
  readonly #sources: HeaderClientContext
  readonly #controllers = new Map<BranchCheck, AbortController>()
  readonly #proofStates = new LRUCache<string, ProofState>({ max: MAX_PROOF_STATES })

  constructor(init: BranchCheckerInit) {
    const { components, chain, gate, rateLimiter, maxBlockBytes } = init
    const { headers } = components.intake.chain
    const rules: ChainHeaders | undefined =
      headers && gate.wrap(headers, ['getHeader', 'link', 'openBranch', ...(headers.read ? (['read'] as const) : [])])
    this.#init = init
    this.exchange =
      rules &&
      new Exchange(components, {
        ...getExchangeLimits(maxBlockBytes),
        name: BLOCK_HEADERS,
        maxRequestBytes: MAX_QUERY_BYTES,
        handler: async (request, { peer }) =>
          rateLimiter.serveWithinLimit(peer, request, async () =>
            serveHeaders(chain, rules, request, bytes => rateLimiter.charge(peer, bytes))
          )
      })
    this.#sources = { ...init, rules, headersExchange: this.exchange }
  }

  startCheck(check: BranchCheck): void {
    const controller = new AbortController()
    this.#controllers.set(check, controller)
    void this.#runCheck(check, controller.signal).finally(() => this.cancelCheck(check))
  }

  cancelCheck(check: BranchCheck): void {
    this.#controllers.get(check)?.abort()
    this.#controllers.delete(check)
  }

  cancelAllChecks(): void {
    for (const check of this.#controllers.keys()) this.cancelCheck(check)
  }

  async #runCheck(check: BranchCheck, signal: AbortSignal): Promise<void> {
    const { log, timeoutMs, updateScheduler } = this.#init
    const createClient = (peer: string, factor: number = 1): HeaderClient =>
      new HeaderClient(this.#sources, peer, timeoutMs * factor, signal)
    const logError = (error: unknown): undefined => {
      if (signal.aborted) return undefined
      if (hasCode(error, 'PORT_FAILURE')) this.#reportChainFailure(error)
      else log('%s check failed - %e', check.type, error)
      return undefined
    }
    switch (check.type) {
      case 'proof': {
        const result = await this.#proveClaim(check, createClient(check.peer, check.timeoutFactor), signal).catch(
          logError
        )
        return updateScheduler((scheduler, now) => scheduler.onProofEnded(check, result, now))
      }
      case 'resolve': {
        const hashes = await resolveHashes(createClient(check.peer), check).catch(logError)
        return updateScheduler((scheduler, now) => scheduler.onHashesResolved(check, hashes, now))
      }
      case 'exclusion-probe': {
        const hashes = await createClient(check.peer).requestHashes(check.heights).catch(logError)
        return updateScheduler((scheduler, now) => scheduler.exclusions.onProbeEnded(check, hashes, now))
      }
      case 'exclusion-retry': {
        const isExcluded = (await this.#isStillExcluded(check.block).catch(logError)) ?? true
        return updateScheduler((scheduler, now) => scheduler.exclusions.onRetryEnded(check, isExcluded, now))
      }
    }
  }

  #reportChainFailure(error: Error): void {
    const { message } = this.#init.components.intake.blocks.reportBranchCheckFailure(error.cause ?? error)
    this.#init.updateScheduler(scheduler => (scheduler.status.importFailure = printable(message)))
  }

  async #proveClaim(job: ProofJob, client: HeaderClient, signal: AbortSignal): Promise<ProofResult> {
    const { maxProofHeaders } = this.#init
    // The channel opens during the ancestor search.
    if (job.hasCapability) this.exchange!.prepare(job.peer)
    return new BranchProver(job, {
      sources: this.#sources,
      client,
      states: this.#proofStates,
      maxProofHeaders,
      signal
    }).prove()
  }

  /** A chain emits no event when it reconsiders a block that it does not store, so the block is offered again. */
  async #isStillExcluded({ evidence }: ExcludedBlock): Promise<boolean> {
    const { components, gate } = this.#init
    const [verdict] =
      'header' in evidence
        ? [await gate.call(() => evidence.branch.extend([evidence.header]))]
        : await components.intake.blocks.importRange([evidence.block], [evidence.link], [evidence.sender])
    return verdict !== undefined && isExclusion(verdict)
  }
}
