/** Proves the weight of one peer's claim from its headers. It stores nothing, and its memory is bounded. */
import { equalBytes, sleep } from '@chainmesh/core'
import { AncestorSearch } from '../schedule/ancestor-search.js'
import { classifyRejection, excusePrunedPeer, isExclusion } from '../schedule/sync-failure.js'
import { getHashes, guardChainRead } from '../serve.js'
import { HashCommitments } from './hash-commitments.js'
import { areLinked } from './header-client.js'
import type { ProofJob, ProofResult, SyncFailure } from '../schedule/actions.js'
import type { Checkpoint } from '../wire.js'
import type { HeaderClient, HeaderClientContext } from './header-client.js'
import type { HeaderBatch } from './headers-wire.js'
import type { HeaderBranch, Verdict } from '@chainmesh/core'

// A throttled job reads this many blocks at full speed, which covers any ordinary reorganisation, and then few.
const THROTTLE = { maxFreeBlocks: 2048, batchBlocks: 64, intervalMs: 5000 }

// A header check may take many milliseconds, so a reply is verified in slices of about this duration.
const SLICE_MS = 20

/** A peer's verified headers. It outlasts failures and reconnections, so that no header is downloaded twice. */
export interface ProofState {
  branch: HeaderBranch
  commitments: HashCommitments
  /** The number of headers that have not led to a proof. */
  unprovenCount: number
}

export interface ProofStates {
  get(peer: string): ProofState | undefined
  set(peer: string, state: ProofState): unknown
  delete(peer: string): unknown
}

export interface BranchProverInit {
  sources: HeaderClientContext
  client: HeaderClient
  states: ProofStates
  maxProofHeaders: number
  signal: AbortSignal
}

export class BranchProver {
  readonly #job: ProofJob
  readonly #init: BranchProverInit
  #sliceCount: number = 4

  constructor(job: ProofJob, init: BranchProverInit) {
    this.#job = job
    this.#init = init
  }

  /** Rejects if a request fails, the signal aborts, or the local chain throws. */
  async prove(): Promise<ProofResult> {
    const { claim, localHead, peer, hasCapability } = this.#job
    const { sources, client, states } = this.#init
    const search = await this.#searchAncestor(localHead.finalized, Math.min(localHead.height, claim.height))
    const { ancestor } = search
    if (search.conflictsWithFinality) return this.#proveConflict()
    if (ancestor === undefined) return this.#createUnprovenFailure('no common ancestor was found', localHead.finalized)
    // Each of these blocks becomes the head, so downloading them twice would keep nothing off the disk.
    if (!hasCapability && equalBytes(ancestor.hash, localHead.hash) && localHead.weight >= this.#job.minimumWeight)
      return { type: 'proven', proof: { ancestor, target: claim, localHead, commitments: undefined } }

    const state = states.get(peer)
    if (state !== undefined) {
      const { height, hash } = state.branch.tip
      const [localHash] = await guardChainRead(async () => getHashes(sources.chain, [height]))
      if (!equalBytes(localHash!, hash)) {
        const canResume = state.commitments.base.height <= ancestor.height && ancestor.height < height
        if (canResume && equalBytes((await client.requestHashes([height]))[0]!, hash))
          return this.#verifyHeaders(state, ancestor)
        if (state.unprovenCount > 0) return this.#discardState(state)
      }
    }
    const branch = await this.#openBranch(ancestor)
    if (branch === undefined) return this.#createFailure('temporary', 'the common ancestor is no longer stored')
    const newState = { branch, commitments: new HashCommitments(ancestor), unprovenCount: 0 }
    states.set(peer, newState)
    return this.#verifyHeaders(newState, ancestor)
  }

  async #searchAncestor(minHeight: number, maxHeight: number): Promise<AncestorSearch> {
    const { sources, client } = this.#init
    const { height, hash } = this.#job.localHead
    const search = new AncestorSearch(minHeight, maxHeight)
    // The handshake has already compared the genesis.
    if (height === 0) search.narrowRange([0], [hash], [hash])
    while (search.ancestor === undefined && !search.isExhausted) {
      const heights = search.getProbeHeights()
      const remoteHashes = await client.requestHashes(heights)
      search.narrowRange(heights, remoteHashes, await guardChainRead(async () => getHashes(sources.chain, heights)))
    }
    return search
  }

  async #verifyHeaders(state: ProofState, ancestor: Checkpoint): Promise<ProofResult> {
    const { branch, commitments } = state
    const job = this.#job
    const { claim, localHead } = job
    const { maxProofHeaders } = this.#init
    const isSufficient = (): boolean => branch.tip.weight > localHead.weight && branch.tip.weight >= job.minimumWeight
    // Without the capability each header costs a block, so only as much is proven as makes the branch the best one.
    const isComplete = (): boolean => branch.tip.weight >= claim.weight || (!job.hasCapability && isSufficient())
    const createProof = (): ProofResult => {
      const { height, hash, weight } = branch.tip
      state.unprovenCount = 0
      const target = { ...claim, height, hash: Uint8Array.from(hash), weight }
      return { type: 'proven', proof: { ancestor, target, localHead, commitments } }
    }
    const maxHeight = Math.min(claim.height, localHead.height + maxProofHeaders)

    if (isComplete()) return createProof()
    for await (const { headers, links } of this.#readHeaders(ancestor, branch.tip.height + 1, maxHeight)) {
      const startHeight = branch.tip.height
      const verdict = await this.#extendBranch(branch, { headers, links })
      const validCount = branch.tip.height - startHeight
      commitments.append(links.slice(0, validCount).map(({ hash }) => hash))
      state.unprovenCount += validCount
      job.verifiedHeight = branch.tip.height
      job.hasOvertaken = isSufficient()
      if (verdict?.outcome === 'early') return this.#discardState(state)
      // The headers before a refused one, such as one from the future, may be enough.
      if (verdict === undefined ? isComplete() : verdict.outcome === 'refused' && isSufficient()) return createProof()
      if (verdict === undefined) continue
      if (!isExclusion(verdict)) return this.#handleRejection(branch.tip.height + 1, verdict)
      this.#init.states.delete(job.peer)
      const evidence = { branch, header: Uint8Array.from(headers[validCount]!) }
      return {
        type: 'excluded',
        block: { height: branch.tip.height + 1, hash: Uint8Array.from(links[validCount]!.hash), evidence }
      }
    }

    const { height, hash, weight } = branch.tip
    if (height >= maxHeight && maxHeight < claim.height) {
      if (isSufficient()) return createProof()
      return this.#createFailure(
        'unproven',
        `the branch is still too light after maxProofHeaders (${maxProofHeaders}) headers`
      )
    }
    if (height + 1 < claim.lowest)
      return this.#createFailure('pruned', `the peer has pruned the header at height ${height + 1}`)
    const reason = `the headers up to height ${height} have the weight ${weight}, below the claimed ${claim.weight}`
    return this.#createFailure(equalBytes(hash, claim.hash) ? 'dishonest' : 'unproven', reason)
  }

  /** As with `ConflictProof`, the chain must find the first header obsolete, and the others need only be linked. */
  async #proveConflict(): Promise<ProofResult> {
    const { claim, localHead, hasProvenConflict } = this.#job
    const reason = `the peers' branch forks below the finalized height ${localHead.finalized}`
    const failure = this.#createFailure(hasProvenConflict ? 'local' : 'unproven', reason)
    if (hasProvenConflict || claim.height <= localHead.height) return failure
    const { ancestor } = await this.#searchAncestor(0, localHead.finalized - 1)
    const branch = ancestor && (await this.#openBranch(ancestor))
    if (ancestor === undefined || branch === undefined) return failure
    let tip = ancestor
    for await (const { headers, links } of this.#readHeaders(ancestor, tip.height + 1, localHead.height + 1)) {
      if (!areLinked(tip.hash, links)) return failure
      if (tip === ancestor) {
        const verdict = await this.#extendBranch(branch, { headers: headers.slice(0, 1), links: links.slice(0, 1) })
        if (verdict === undefined) return failure
        if (verdict.outcome !== 'obsolete') return this.#handleRejection(tip.height + 1, verdict)
      }
      tip = { height: tip.height + links.length, hash: links.at(-1)!.hash }
    }
    return tip.height > localHead.height ? { type: 'conflict' } : this.#createUnprovenFailure(reason, tip.height + 1)
  }

  #createUnprovenFailure(reason: string, neededHeight: number): ProofResult {
    const { peer, claim } = this.#job
    return { type: 'failed', failure: excusePrunedPeer({ peer, fault: 'unproven', reason }, claim, neededHeight) }
  }

  /** Ends early if the peer has no more. With the capability, each batch is requested while the last is verified. */
  async *#readHeaders(ancestor: Checkpoint, fromHeight: number, maxHeight: number): AsyncGenerator<HeaderBatch> {
    const { client, sources, signal } = this.#init
    const job = this.#job
    const forkDepth = job.localHead.height - ancestor.height
    const freeHeight = ancestor.height + Math.min(2 * forkDepth + THROTTLE.batchBlocks, THROTTLE.maxFreeBlocks)
    const requestBatch = async (from: number): Promise<HeaderBatch | undefined> => {
      if (from > maxHeight) return undefined
      if (job.isThrottled && from > freeHeight)
        await sleep(sources.components.nodeManager.clock, THROTTLE.intervalMs, signal)
      const maxCount = job.isThrottled ? Math.max(freeHeight - from + 1, THROTTLE.batchBlocks) : Infinity
      return client.requestHeaders(from, Math.min(maxHeight - from + 1, maxCount))
    }
    let nextBatch: Promise<HeaderBatch | undefined> | undefined
    for (let from = fromHeight; ;) {
      const batch = await (nextBatch ?? requestBatch(from))
      if (batch === undefined || batch.headers.length === 0) return
      from += batch.headers.length
      nextBatch = job.hasCapability ? requestBatch(from) : undefined
      // The job may end before this is awaited.
      nextBatch?.catch(() => {})
      yield* this.#sliceBatch(batch)
    }
  }

  /** Lets the event loop run between slices. Their size follows the time that the caller takes for one. */
  async *#sliceBatch({ headers, links }: HeaderBatch): AsyncGenerator<HeaderBatch> {
    const { clock } = this.#init.sources.components.nodeManager
    for (let start = 0; start < headers.length;) {
      const [end, startedAt] = [Math.min(start + this.#sliceCount, headers.length), clock.now()]
      yield { headers: headers.slice(start, end), links: links.slice(start, end) }
      const elapsedMs = clock.now() - startedAt
      this.#sliceCount = Math.ceil(Math.min(4 * this.#sliceCount, ((end - start) * SLICE_MS) / (elapsedMs || 0.01)))
      if (elapsedMs >= SLICE_MS / 4) await sleep(clock, 0, this.#init.signal)
      start = end
    }
  }

  async #openBranch({ hash }: Checkpoint): Promise<HeaderBranch | undefined> {
    return guardChainRead(async () => this.#init.sources.rules!.openBranch(hash))
  }

  async #extendBranch(branch: HeaderBranch, { headers, links }: HeaderBatch): Promise<Verdict | undefined> {
    const { sources, states } = this.#init
    return guardChainRead(async () => sources.gate.call(() => branch.extend(headers, links))).catch(
      (error: unknown) => {
        // The branch may have advanced past its commitments.
        states.delete(this.#job.peer)
        throw error
      }
    )
  }

  #handleRejection(height: number, verdict: Verdict): ProofResult {
    if (verdict.outcome !== 'invalid') {
      const { fault, reason } = classifyRejection(height, verdict)
      return this.#createFailure(fault, reason)
    }
    // Intake bans the peer, unless it suspects the local rules.
    this.#init.sources.components.intake.blocks.reportInvalidHeader(this.#job.peer, verdict)
    return this.#createFailure('local', `the header at height ${height} is invalid under the local rules`)
  }

  #discardState({ unprovenCount }: ProofState): ProofResult {
    this.#init.states.delete(this.#job.peer)
    const failure = {
      peer: this.#job.peer,
      fault: 'unproven',
      reason: 'the peer has left the branch of its headers'
    } as const
    return { type: 'failed', failure, discardedCount: unprovenCount }
  }

  #createFailure(fault: SyncFailure['fault'], reason: string): ProofResult {
    return { type: 'failed', failure: { peer: this.#job.peer, fault, reason } }
  }
}
